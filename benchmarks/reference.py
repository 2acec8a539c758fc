"""Evaluates what TVM imports of onnx's node tests with the reference, and compares that with their expected outputs.

Where they differ, TVM runs the imported module. If it gives the reference's values, the import is what is wrong.
"""

import argparse
import collections
import contextlib
import warnings

import numpy as np
from onnx.backend.test.case.node import collect_testcases

from relayreduce import RelayReduceError
from relayreduce.find.tensors import supply
from relayreduce.formats.registry import read_program
from relayreduce.formats.source import Source
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.options import Options
from relayreduce.oracle.runs import Effort, Mode
from relayreduce.runners.selection import Runners
from relayreduce.workers import Workers
from relayreduce.workers.host import Host


def loaded(host, data, inputs, params=None):
    program = read_program(Source("test", data), host)
    graph = supply(program, inputs, params, host.say).graph
    runners = Runners(host, program.form, graph)
    return graph, runners, runners.pairs(None, None)[0]


def agree(first, second):
    return len(first) == len(second) and all(
        x.size == y.size
        and np.allclose(*(z.astype(float).ravel() for z in (x, y)), 2e-3, 1e-4, True)
        for x, y in zip(first, second, strict=True)
    )


def unchecked(node, operands):
    raise UncheckedError(node.op)


def outcome_of(case, host):
    ((inputs, expected),) = case.data_sets[:1]
    if not all(
        isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biuf"
        for x in [*inputs, *expected]
    ):
        return "not imported", ""
    named = dict(zip((x.name for x in case.model.graph.input), inputs, strict=False))
    imported = None
    with contextlib.suppress(RelayReduceError):
        graph, runners, (_, side) = loaded(host, case.model.SerializeToString(), named)
        imported = runners.compiler_of(side).imported(graph, side)
    if imported is None:
        return "not imported", ""
    try:
        graph, runners, (side, _) = loaded(
            host, imported["source"].encode(), imported["inputs"], imported["params"]
        )
        evaluation = runners.own_reference.evaluation(graph)
        evaluation.stand_in = unchecked
        ours = evaluation.outputs()
    except (UncheckedError, UndefinedError) as lack:
        return "unchecked", "; ".join(evaluation.unchecked) or str(lack)
    except RelayReduceError as error:
        return "not imported", str(error)[:200]
    if agree(ours, expected):
        return "as expected", ""
    runs = runners.run(graph, side, Effort(Mode.FAST, 60)).runs
    if runs and agree(runs[0], ours):
        return "the import is wrong", ""
    return "TVM is right" if runs and agree(runs[0], expected) else "unexplained", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", help="has the TVM to import with")
    parser.add_argument("names", nargs="*", help="parts of the names of the tests to take")
    options, counts = parser.parse_args(), collections.Counter()
    with warnings.catch_warnings(action="ignore"), Workers() as workers:
        host = Host(workers, Options(python=options.python, trust=True, jobs=1), lambda note: None)
        for case in collect_testcases(None):
            if "expanded" not in case.name and any(x in case.name for x in options.names or [""]):
                outcome, detail = outcome_of(case, host)
                counts[outcome] += 1
                if outcome != "as expected" and (detail or outcome != "not imported"):
                    print(case.name, outcome, detail, sep="; ", flush=True)
    print(dict(counts))


if __name__ == "__main__":
    main()
