"""Draws calls of each Relay operator, carries them over, and compares stock Relay with stock Relax.

Run it with a Python that has TVM 0.19. It prints each call on which the two differ although the reference agrees with
Relay, and each operator that no call was carried over for.
"""

import argparse
import collections

from differential import comparing  # noqa: F401  # It registers the drawers.
from differential.drawing import DRAWERS, Call

from relayreduce.errors import RelayReduceError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.session import open_session
from relayreduce.formats.source import Source
from relayreduce.job.carry_over import in_relax
from relayreduce.options import Listener, Options
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.reference.spellings import SPELLINGS


def outcome(session, call, python):
    """Returns `agree`, or what kept the two stock builds from agreeing, and the details."""
    level = "O1" if call.op.startswith("qnn.") else "O0"  # Level 0 does not lower these.
    options = Options(jobs=1, good=level, bad=level)
    try:
        case = Case.of(Source("drawn", call.program.encode()), call.rounds[0], {}, options)
        relay, question = next(subjects_of(case, options, session, lambda note: None))
    except RelayReduceError as error:
        return "Relay rejects it", str(error)
    old = relay.checker.run(question.graph, question.pairs[0].bad, Mode.STOCK)
    right = relay.checker.run(question.graph, Side(REFERENCE), Mode.STOCK)
    if not (old.runs and right.runs) or compare(right.runs[0], old.runs[0], Tolerance()).margin > 1:
        return "Relay is not confirmed", ""
    try:
        relax, carried = in_relax(relay, question.graph, Options(jobs=1, python=python))
    except RelayReduceError as error:
        return "not carried over", str(error)
    new = relax.checker.run(carried.graph, carried.pairs[0].good, Mode.STOCK)
    if new.failure is not None:
        return "Relax fails", str(new.failure)
    difference = compare(old.runs[0], new.runs[0], Tolerance())
    return ("agree", "") if difference.margin <= 1 else ("differ", difference.description)


def outcomes(operators, seeds, python):
    with open_session(Options(jobs=1), Listener()) as session:
        for op in operators:
            for seed in seeds:
                call = Call("Relay", "0.19", op, seed)
                yield call, *outcome(session, call, python)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="has TVM 0.27")
    parser.add_argument(
        "operators", nargs="*", default=sorted(SPELLINGS.keys() & DRAWERS["Relay"].keys())
    )
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 3], metavar=("FIRST", "END"))
    options = parser.parse_args()
    counts, agreeing = collections.Counter(), set()
    for call, kind, details in outcomes(options.operators, range(*options.seeds), options.python):
        counts[kind] += 1
        agreeing |= {call.op} if kind == "agree" else set()
        if kind != "agree" and not kind.startswith("Relay"):
            dtypes = ", ".join(f"{x.dtype}{list(x.shape)}" for x in call.rounds[0].values())
            print(f"{kind}: {call.expression} of {dtypes}: {details[-200:]}", flush=True)
    print(
        dict(counts),
        f"{len(agreeing)} operators agree; not:",
        *sorted(set(options.operators) - agreeing),
    )


if __name__ == "__main__":
    main()
