"""Presents a bug to the search."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from relayreduce.formats.base import Format
from relayreduce.graph import Graph, Types, Values
from relayreduce.job.recording import Recorder
from relayreduce.oracle.bench import Finding
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.symptom import COMPILE_ERROR, MISMATCH, TEST, TIMEOUT, Symptom
from relayreduce.search.problem import State, Trial

Guard = Callable[[Graph], bool]


@dataclass
class Tally:
    """What the searches of one job have met."""

    on_check: Callable[[], None]
    checked: set[str] = field(default_factory=set)
    others: dict[Symptom, Graph] = field(default_factory=dict)


def state_of(graph: Graph, finding: Finding) -> State:
    difference = finding.difference
    return State(graph, finding, (difference.output, difference.index) if difference else None)


class BugProblem:
    def __init__(
        self, form: Format, bug: Bug, recorder: Recorder, tally: Tally, guards: Sequence[Guard]
    ) -> None:
        self.rules, self.seed = form.rules, form.host.options.seed
        self._form, self._bug, self._recorder = form, bug, recorder
        self._tally, self._guards = tally, guards

    def infer(self, graph: Graph) -> Types | None:
        return self._form.types(graph) or None

    def record(self, graph: Graph) -> Values:
        return self._recorder.values(graph)

    def suspect(self, graph: Graph) -> int | None:
        return self._recorder.suspect(graph)

    def test(self, graph: Graph, current: State, is_faithful: bool) -> Trial:
        bug = self._bug
        finding = bug.look(graph)
        if bug.is_kept(current.evidence, finding, is_faithful):
            if bug.is_as_frequent_in(graph) and all(guard(graph) for guard in self._guards):
                return Trial(graph, state_of(graph, finding), evidence=finding)
            return Trial(graph, is_hopeless=True, evidence=finding)
        needs_values = bug.symptom.kind in (MISMATCH, TEST) or bug.symptom.signature == "run"
        ran = finding.good_failure is None and finding.symptom in (None, bug.symptom)
        is_costly = bug.rate < 1 or bug.symptom.kind in (COMPILE_ERROR, TIMEOUT)
        is_near = finding.difference is not None and finding.difference.margin > 0
        return Trial(graph, None, is_costly or not (needs_values and ran), finding, is_near)

    def count(self, trial: Trial) -> None:
        self._tally.checked.add(trial.graph.digest)
        other = trial.evidence.symptom
        if other is not None and other.kind != TIMEOUT and not other.on_both_sides:
            known = self._tally.others.get(other)
            is_same = (other.kind, other.signature) == (
                self._bug.symptom.kind,
                self._bug.symptom.signature,
            )
            if not is_same and (known is None or len(trial.graph.nodes) < len(known.nodes)):
                self._tally.others[other] = trial.graph
        self._tally.on_check()
