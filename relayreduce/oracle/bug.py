"""Describes the bug that a job preserves, as plain data: its symptom, its repairs and its path."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import INTERPRETER, REFERENCE, Pair, Side
from relayreduce.oracle.symptom import CRASH, NONDETERMINISTIC, TEST, Symptom
from relayreduce.oracle.witness import Witness

_MISS_CHANCE = 0.02
Path = frozenset[tuple[str, int]]
"""A path holds the lines that run for a program in the Python of the layer at fault, with their files."""


@dataclass(frozen=True)
class Cure:
    """A cure is the repair that switches passes of the bad side off, or on."""

    passes: tuple[str, ...]
    enables: bool = False  # An enabling cure adds passes that the bad side lacks.


def culprits_of(cures: Iterable[Cure]) -> list[str]:
    return list(dict.fromkeys(name for cure in cures for name in cure.passes))


@dataclass(frozen=True)
class Bug:
    good: Side
    bad: Side
    symptom: Symptom
    mode: Mode
    rate: float = 1.0  # The rate is the fraction of runs that show the bug.
    stock_symptoms: tuple[Symptom, ...] = ()
    """If set, stock builds must show one of these symptoms, since the incremental check sees garbage as a mismatch."""
    cures: tuple[Cure, ...] = ()
    sufficient_passes: tuple[str, ...] | None = None
    cures_of_original: tuple[Cure, ...] | None = None
    """The original's cures are set only if `cures` do not heal the original, which then holds several bugs."""
    verdict: str | None = None
    witness: Witness | None = None
    path: Path = frozenset()
    other_pairs: tuple[Pair, ...] = ()  # The original was seen to fail on these sides too.
    origin: int | None = None  # The failure follows from this operator, whose result has no shape.
    is_of_a_piece: bool = False  # The job's original is a piece of the user's model.
    shows_against_reference: bool = False  # The reference can tell that a candidate has lost it.
    is_as_recorded: bool = True  # The flag is False if a fuzzer recorded a different failure.
    tolerance: Tolerance = Tolerance(least_size=1.0)  # noqa: RUF009

    @property
    def compares_import(self) -> bool:
        """Returns whether the good side is the model's own runtime, so that the importer may be at fault."""
        return self.good.is_framework

    @property
    def compares_interpreter(self) -> bool:
        return self.good.runner == INTERPRETER

    @property
    def compares_reference(self) -> bool:
        return self.good.runner == REFERENCE

    @property
    def trials(self) -> int:
        """Returns how many runs it takes to be fairly sure of seeing a flaky bug."""
        if self.rate >= 1:
            return 1
        return max(2, math.ceil(math.log(_MISS_CHANCE) / math.log(1 - self.rate)))

    @property
    def confirming_symptoms(self) -> tuple[Symptom, ...]:
        return self.stock_symptoms or (self.symptom,)

    @property
    def is_garbage(self) -> bool:
        return Symptom(NONDETERMINISTIC) in (self.symptom, *self.stock_symptoms)

    @property
    def may_be_flaky(self) -> bool:
        return self.rate < 1 or self.symptom.kind in (CRASH, NONDETERMINISTIC, TEST)
