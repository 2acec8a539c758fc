"""The answers of `find`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from relayreduce.errors import NoFailureError, RelayReduceError, SetupError
from relayreduce.find.context import Question
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Bounds
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.sides import Pair
from relayreduce.runners.messages import tvms_named
from relayreduce.search.problem import State
from relayreduce.workers.remote.messages import Environment


def state_of(graph: Graph, finding: Finding) -> State:
    difference = finding.difference
    return State(graph, finding, (difference.output, difference.index) if difference else None)


@dataclass(frozen=True)
class Found:
    question: Question
    bug: Bug
    original: State  # with all its tensors, and its constants marked
    given: Graph  # the original with its undefined operators, if those had to be cut out
    notes: tuple[str, ...]  # what was chosen for the user


class Reason(Enum):
    AGREE = auto()
    NOTHING_COMPARED = auto()  # The good side gave no result.
    UNCHECKED = auto()  # A fault of the TVM build or of relayreduce kept the sides from running.


@dataclass(frozen=True)
class NotFound:
    reason: Reason
    environment: Environment
    pairs: Sequence[Pair] = ()  # those that were compared, or else those that were meant to be
    remarks: Sequence[str] = ()  # what limits the answer, each a sentence
    notes: Sequence[str] = ()
    bounds: Bounds = field(default_factory=Bounds)
    drawn: str = ""  # says which tensors were drawn
    met_build_fault: bool = False
    operators: int = 0
    entries: Sequence[str] = ()  # the functions that were tried, where there are several

    @property
    def explanation(self) -> str:
        """Why no failure was found, in sentences."""
        if self.reason is Reason.UNCHECKED:
            return ". ".join(self.remarks)
        lead = f"the sides agree within rtol {self.bounds.rtol:g}, atol {self.bounds.atol:g}"
        if self.reason is Reason.NOTHING_COMPARED:
            lead = "the good side gave no result to compare with"
        pairs = "; ".join(f"'{good}' with '{bad}'" for good, bad in self.pairs)
        entries = f" in the functions {', '.join(self.entries)}" if self.entries else ""
        compared = f"Compared {pairs}{entries}, on {tvms_named(self.environment)}"
        return ". ".join(filter(None, [lead, compared, self.drawn, *self.remarks]))

    def error(self) -> RelayReduceError:
        if self.reason is Reason.UNCHECKED:
            return UncheckedError(f"the program could not be checked. {self.explanation}", self)
        return NothingFoundError(f"no failure found: {self.explanation}", self)


class _WithOutcome(RelayReduceError):
    def __init__(self, message: str, outcome: NotFound | None = None) -> None:
        super().__init__(message)
        self.outcome = outcome or NotFound(Reason.AGREE, {})


class NothingFoundError(_WithOutcome, NoFailureError):
    """All that was tried works."""


class UncheckedError(_WithOutcome, SetupError):
    """No side could be compared."""
