"""Tracks the state of a running job: the best program so far, the checks made and other failures seen."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from relayreduce.errors import NoAnswerError, RelayReduceError
from relayreduce.find.context import Question
from relayreduce.find.outcome import Found
from relayreduce.find.session import Notes, Session
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.invariants import Requirement
from relayreduce.oracle.same_bug import is_another
from relayreduce.oracle.symptom import Symptom
from relayreduce.oracle.timing import OutOfTime
from relayreduce.report.report import Condition, Counts, InvariantCount, PassCount, Release
from relayreduce.search.problem import State, Trial
from relayreduce.workers.pool import Cancelled

_MOST_OPERATORS_TO_KEEP = 6


@dataclass(frozen=True)
class Reduction:
    """Holds a bug, its original program and the best program so far."""

    bug: Bug
    original: State  # The original has all its tensors, and its constants are marked.
    best: State
    given: Graph  # The given graph still has any undefined operators that `original` lacks.
    question: Question
    conditions: Sequence[Condition] = ()
    releases: Sequence[Release] = ()

    @staticmethod
    def of(found: Found) -> Reduction:
        return Reduction(found.bug, found.original, found.original, found.given, found.question)


def _key(bug: Bug, graph: Graph) -> tuple[object, ...]:
    return bug.good, bug.bad, graph.content_digest, repr(graph.extras)


class Progress:
    """Receives updates from the stages. A job that is stopped publishes from `latest`."""

    def __init__(
        self,
        session: Session,
        notes: Notes,
        start: Reduction,
        on_gain: Callable[[Progress, bool], None] = lambda progress, is_milestone: None,
    ) -> None:
        self._session = session
        self._on_gain = on_gain
        self._phase = ""
        self._findings: dict[tuple[object, ...], Finding] = {}
        self._passing: dict[str, Graph] = {}  # The key is a small program's structure.
        self.notes = notes
        self.detail = session.listener.detail
        self.latest = start
        self.checked: set[str] = set()
        self.others: dict[Symptom, Graph] = {}  # Each other symptom keeps its smallest program.
        self.steps: list[dict[str, float]] = []
        self.counts = Counts()

    def enter(self, phase: str, reduction: Reduction) -> None:
        self._phase = phase
        self.latest = reduction
        self._show()

    def step(self, reduction: Reduction) -> None:
        self.latest = reduction
        size = reduction.best.size
        seconds = round(self._session.deadline.elapsed, 2)
        self.steps.append(
            {"seconds": seconds, "operators": size.operators, "elements": size.elements}
        )
        self.detail(
            f"check {len(self.checked)}: {size.operators} operators, {size.elements} elements"
        )
        self._session.listener.gained()
        self._on_gain(self, False)

    def keep(self, reduction: Reduction) -> None:
        """Marks a result as worth having on disk at once."""
        self.latest = reduction
        self._on_gain(self, True)

    def on_fault(self, error: Exception, consequence: str) -> None:
        """Goes on after a fault of relayreduce's own, and tells the user what the answer lacks for it."""
        ends_job = isinstance(error, (RelayReduceError, OutOfTime, Cancelled, OSError))
        is_strict = os.environ.get("RELAYREDUCE_STRICT")
        if is_strict or (ends_job and not isinstance(error, NoAnswerError)):
            raise error
        cause = f"{type(error).__name__} ({str(error)[:200]})"
        self.notes.say(f"relayreduce itself raised {cause}, so {consequence}")

    @contextlib.contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """Leaves a part of the answer out if it cannot be measured."""
        try:
            yield
        except Exception as error:
            self.on_fault(error, f"the answer lacks {what}")

    def ask(self, requirement: Requirement, graph: Graph) -> bool:
        holds = requirement.holds(graph)
        self._count_invariant(requirement.name, holds)
        return holds

    def count(
        self, name: str, trials: Sequence[Trial], ill_typed: int, invariants: Sequence[str]
    ) -> None:
        """Counts a search pass's candidates. Each was held to the `invariants` in turn, until one broke."""
        counted = self.counts.passes.setdefault(name, PassCount())
        counted.invalid += ill_typed
        for trial in trials:
            counted.checks += trial.evidence is not None
            counted.invalid += trial.evidence is None
            counted.gains += trial.state is not None
            for invariant in invariants:
                self._count_invariant(invariant, invariant != trial.broken)
                if invariant == trial.broken:
                    break
            self._note(trial.graph, trial.evidence)

    def _count_invariant(self, name: str, holds: bool) -> None:
        counted = self.counts.invariants.setdefault(name, InvariantCount())
        counted.checks += 1
        counted.refusals += not holds

    def _note(self, graph: Graph, finding: Finding | None) -> None:
        """A candidate that was rejected without a run has no finding."""
        self.checked.add(graph.digest)
        if finding is not None:
            self._findings[_key(self.latest.bug, graph)] = finding
        if finding and finding.is_healthy and len(graph.operators) <= _MOST_OPERATORS_TO_KEEP:
            self._passing[graph.structure] = graph
        if finding and finding.symptom is not None and is_another(self.latest.bug, finding.symptom):
            known = self.others.get(finding.symptom)
            if known is None or len(graph.nodes) < len(known.nodes):
                self.others[finding.symptom] = graph
        self._show()

    def finding_for(self, bug: Bug, graph: Graph) -> Finding | None:
        """Returns what the search saw in this program, under whichever names."""
        return self._findings.get(_key(bug, graph))

    @property
    def has_seen_one_pass(self) -> bool:
        return bool(self._passing)

    def passing_like(self, graph: Graph) -> list[Graph]:
        """Returns the candidates with this program's operators that passed, the latest first."""
        ops = [node.op for node in graph.operators]
        others = (x for key, x in reversed(self._passing.items()) if key != graph.structure)
        return [other for other in others if [node.op for node in other.operators] == ops]

    def _show(self) -> None:
        operators = len(self.latest.best.graph.operators)
        self._session.listener.progress(self._phase, operators, len(self.checked))
