"""Defines what the oracle needs from runners: a way to run a graph, and to list and switch its passes."""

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
    FAST = "fast"  # A fast check is incremental where the format allows, and else a stock build.
    STOCK = "stock"  # A stock check does a whole build in a reused worker.
    FRESH = "fresh"  # A fresh check does a whole build in a new process.


@dataclass(frozen=True)
class Effort:
    mode: Mode
    seconds: float
    repeats: int = 1
    last_stage: str = ""  # A fast build may stop without running once it is past this stage.
    most: Usage | None = None  # A run that exceeds this time or memory is ended.
    poison: int = 0  # Unless it is 0, a stock build's new memory holds this byte.


@dataclass(frozen=True)
class Outcome:
    failure: Symptom | None = None
    runs: Sequence[Outputs] = ()
    is_incremental: bool = False
    trace: Sequence[tuple[int, float]] = ()  # A trace lists each tensor's size and absolute sum.
    # The workaround holds the extra options that the build needed.
    workaround: Mapping[str, bool] = field(default_factory=dict)
    usage: Usage = field(default_factory=Usage)
    is_only_built: bool = False  # A build for a GPU has no result to compare.
    replaces_lets: bool = False  # The build needed the code of `runners/debug_records.py`.
    loses_shape: bool = False  # The importer gave an output no shape.
    optimised: str = ""  # This is the digest of the module that the passes have made.

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for run in self.runs for array in run)


@dataclass(frozen=True)
class PassRun:
    name: str
    changed: bool  # The pass in which a build died also counts as having changed the program.
    before: str | None = None
    after: str | None = None

    @property
    def only_checks(self) -> bool:
        """A verifier rejects what was made before it, so it is neither at fault nor a cure."""
        return "Verify" in self.name


class PassControl(Protocol):
    essential_passes: frozenset[str]

    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]:
        """Returns the innermost passes that run, in order, with the program before and after each pass in `shown`.

        Passes that lower kernels are included only with `whole`.
        """

    def switch(self, side: Side, name: str, on: bool) -> Side: ...

    def optimised_digest(self, graph: Graph, side: Side, seconds: float) -> str: ...


class SideRunner(Protocol):
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome: ...

    def compiler_of(self, side: Side) -> PassControl | None: ...

    def environment(self, side: Side) -> Mapping[str, str]: ...
