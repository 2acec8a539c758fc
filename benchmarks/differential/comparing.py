"""Draws calls, compares the reference with the others on each, and classes every disagreement."""

import collections
import hashlib
import pickle
import warnings
from dataclasses import dataclass, field, replace

import numpy as np

from differential import arithmetic, layout, networks  # noqa: F401  # They register the drawers.
from differential.cases import Case
from differential.classes import CLASSES, OPEN, TVM_IS_WRONG
from differential.drawing import DRAWERS, Call
from differential.observing import STAND_IN, TVM, UNDOUBTED, in_dtype, reference_result

DIALECTS = [("Relay", "0.19"), ("Relax", "0.27"), ("Relax", "0.19")]


@dataclass
class Tally:
    counts: collections.Counter = field(default_factory=collections.Counter)
    classed: dict = field(default_factory=lambda: collections.defaultdict(list))
    unclassed: list = field(default_factory=list)


def calls(seeds, is_wanted=lambda op: True):
    for seed in seeds:
        for language, release in DIALECTS:
            for op in filter(is_wanted, DRAWERS[language]):
                yield Call(language, release, op, seed)


def compare_all(drawn, observer, kept):
    """`kept` maps a call to what the others gave, so a second run only needs the reference."""
    tally = Tally()
    for call in drawn:
        key = repr([call.name, call.program, call.torch_twin, call.onnx_twin]).encode()
        key = hashlib.sha256(key + pickle.dumps(call.rounds)).hexdigest()
        if key not in kept:
            kept[key] = observer.observe(call)
        with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
            _compare(call, kept[key], tally)
    return tally


def filed(tally, observer):
    """Returns the disagreements with TVM that count as open, yet would be filed as bugs."""
    left_open = (
        case for known, cases in tally.classed.items() if known.kind == OPEN for case in cases
    )
    return [x for x in left_open if x.other == TVM and observer.is_filed(x.call, x.arrays)]


def not_on_stock(tally, observer):
    """Returns a case of each fault of TVM that a stock build shows in none of its cases."""

    def shows(case):
        return replace(case, theirs=observer.on_stock(case.call, case.arrays)).differs

    steady = ((known, cases) for known, cases in tally.classed.items() if not known.is_stray)
    faults = (cases for known, cases in steady if known.kind == TVM_IS_WRONG)
    return [cases[0] for cases in faults if not any(map(shows, cases))]


def _compare(call, observation, tally):
    tally.counts["calls that TVM rejects" if observation.rejection else "calls"] += 1
    for at, arrays in enumerate(() if observation.rejection else call.rounds):
        ours = reference_result(observation.reading, arrays)
        if isinstance(ours, str):
            tally.counts["cases that the reference leaves unchecked"] += 1
            continue
        cases = {
            other: Case(call, arrays, observation.reading, ours, other, theirs)
            for other, results in observation.results.items()
            if not isinstance(results[at], str)
            for theirs in [results[at] if other == TVM else in_dtype(results[at], ours.dtype)]
        }
        if (undoubted := cases.get(UNDOUBTED)) is not None:
            state = "differs" if undoubted.differs else "agrees"
            fate = "stands in" if STAND_IN in cases else "is refused"
            tally.counts[f"cases in which onnx.reference {state} and {fate}"] += 1
        compared = {other: case for other, case in cases.items() if other != UNDOUBTED}
        tally.counts["cases compared" if compared else "cases that nothing else runs"] += 1
        for other, case in compared.items():
            name = f"TVM {call.release} ({call.language})" if other == TVM else other
            tally.counts[f"cases compared with {name}"] += 1
            if case.differs:
                found = next((known for known in CLASSES if known.holds(case, cases)), None)
                (tally.classed[found] if found else tally.unclassed).append(case)
