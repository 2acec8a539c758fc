"""The bug that a job keeps, as plain data. `same_bug.py` says whether a program shows it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from relayreduce.graph.code import Flaw
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side, SideKind
from relayreduce.oracle.symptom import CRASH, NONDETERMINISTIC, TEST, Symptom
from relayreduce.oracle.witness import Witness

_MISS_CHANCE = 0.02


@dataclass(frozen=True)
class Cure:
    """A change to the bad side's passes that makes the bug vanish."""

    passes: tuple[str, ...]
    enables: bool = False  # the passes are missing from the bad side, not at fault in it


def culprits_of(cures: Iterable[Cure]) -> list[str]:
    return list(dict.fromkeys(name for cure in cures for name in cure.passes))


@dataclass(frozen=True)
class Bug:
    good: Side
    bad: Side
    symptom: Symptom
    mode: Mode
    rate: float = 1.0  # the share of runs that show it
    stock_symptoms: tuple[Symptom, ...] = ()
    """What confirms it, if not `symptom`: garbage is a plain mismatch to the incremental check."""
    cures: tuple[Cure, ...] = ()
    sufficient_passes: tuple[str, ...] | None = None
    cures_of_original: tuple[Cure, ...] | None = None
    """Set if `cures` do not heal the original, which then holds several bugs."""
    verdict: str | None = None
    undefined: Flaw | None = None  # the undefined behaviour that it needs
    witness: Witness | None = None
    is_as_recorded: bool = True  # False if a fuzzer saw another failure in this program.
    tolerance: Tolerance = Tolerance(least_size=1.0)  # noqa: RUF009

    @property
    def compares_import(self) -> bool:
        """Whether the good side is the model's own runtime, so that the importer may be at fault."""
        return self.good.kind is SideKind.FRAMEWORK

    @property
    def compares_interpreter(self) -> bool:
        return self.good.kind is SideKind.INTERPRETER

    @property
    def trials(self) -> int:
        """How many runs it takes to be fairly sure of seeing it."""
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
