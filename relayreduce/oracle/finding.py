"""Turns the outcomes of two sides into a finding, which says whether and how the program fails."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from relayreduce.graph import Tensor
from relayreduce.oracle.compare import Difference, Tolerance, compare
from relayreduce.oracle.runs import Outcome
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, Symptom


class Answer(Enum):
    """Every measurement ends as one of these. One that could not be taken is unknown."""

    RIGHT = auto()
    WRONG = auto()
    UNKNOWN = auto()

    def __bool__(self) -> bool:
        raise TypeError("An answer may be unknown, so it is neither true nor false.")

    @staticmethod
    def of(is_right: bool) -> Answer:
        return Answer.RIGHT if is_right else Answer.WRONG


@dataclass(frozen=True)
class Finding:
    symptom: Symptom | None = None
    difference: Difference | None = None
    good_failure: Symptom | None = None  # The good side may fail differently from the bad side.
    is_incremental: bool = False
    distinct_runs: int = 1

    @property
    def is_healthy(self) -> bool:
        return self.symptom is None and self.good_failure is None


def judge(good: Outcome, bad: Outcome, tolerance: Tolerance) -> Finding:
    seen = Finding(is_incremental=bad.is_incremental)
    if good.failure is not None:
        if good.failure == bad.failure:
            return replace(seen, symptom=replace(good.failure, on_both_sides=True))
        return replace(seen, good_failure=good.failure)
    if bad.failure is not None:
        return replace(seen, symptom=bad.failure)
    if good.is_only_built or bad.is_only_built:
        return seen
    if (drift := _unsteadiness(bad, tolerance)) is not None:
        return drift
    if (drift := _unsteadiness(good, tolerance)) is not None:
        return replace(seen, good_failure=drift.symptom)
    difference = compare(good.runs[0], bad.runs[0], tolerance)
    symptom = Symptom(MISMATCH, message=difference.description) if difference.margin > 1 else None
    return replace(seen, symptom=symptom, difference=difference)


def _unsteadiness(outcome: Outcome, tolerance: Tolerance) -> Finding | None:
    first, *others = outcome.runs
    drifts = [compare(first, other, tolerance) for other in others]
    drift = max(drifts, key=lambda difference: difference.margin, default=None)
    if drift is None or drift.margin <= 1:
        return None
    distinct = len({tuple(Tensor(array).digest for array in run) for run in outcome.runs})
    message = f"{distinct} distinct results in {len(outcome.runs)} runs; {drift.description}"
    return Finding(Symptom(NONDETERMINISTIC, message=message), drift, distinct_runs=distinct)
