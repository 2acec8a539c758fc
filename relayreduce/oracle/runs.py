"""What the oracle needs from runners: a way to run a graph, and to see and switch its passes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Protocol

from relayreduce.graph import Graph
from relayreduce.oracle.compare import Outputs
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.oracle.timing import Usage


class Mode(Enum):
    FAST = "fast"  # incrementally where the format can, else as STOCK
    STOCK = "stock"  # whole builds, in a worker that has run others
    FRESH = "fresh"  # a whole build in a new process


@dataclass(frozen=True)
class Effort:
    mode: Mode
    seconds: float
    repeats: int = 1
    traced: bool = False
    last_stage: str = ""  # a fast build that comes through this stage may stop, with no runs
    most: Usage | None = None  # A run that takes more is ended.


@dataclass(frozen=True)
class Outcome:
    failure: Symptom | None = None
    runs: Sequence[Outputs] = ()
    is_incremental: bool = False
    trace: Sequence[tuple[int, float]] = ()  # of each inner tensor: its size and sum of magnitudes
    workaround: Mapping[str, bool] = field(default_factory=dict)  # options that the build needed
    usage: Usage = field(default_factory=Usage)

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for run in self.runs for array in run)


@dataclass(frozen=True)
class PassRun:
    name: str
    changed: bool  # also true of the pass in which a build died
    before: str | None = None
    after: str | None = None


class PassControl(Protocol):
    essential_passes: frozenset[str]

    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]:
        """The innermost passes that run, in order, with the program around those `shown`.

        Those that lower kernels are among them only with `whole`.
        """

    def switch(self, side: Side, name: str, on: bool) -> Side: ...


class SideRunner(Protocol):
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome: ...

    def compiler_of(self, side: Side) -> PassControl | None: ...

    def environment(self, side: Side) -> Mapping[str, str]: ...
