"""The bug that a job is after, the best program so far, and the stages of search that improve it.

Guards such as "the same passes cure it" cost several checks each. So a stage first runs without
them and only its result is put to them; if one objects, the stage goes back to a step that it
accepts, and on from there with that guard in force.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.graph import Graph
from relayreduce.job.find import Failure
from relayreduce.job.problem import BugProblem, Guard, Tally, state_of
from relayreduce.job.publisher import Publisher
from relayreduce.job.recording import Recorder
from relayreduce.job.setup import Setup
from relayreduce.oracle.cures import Cure
from relayreduce.oracle.runner import Mode
from relayreduce.report.result import Result
from relayreduce.search.driver import Search
from relayreduce.search.passes import Pass
from relayreduce.search.problem import State


class Pursuit:
    def __init__(
        self, setup: Setup, publisher: Publisher, failure: Failure, passes: Sequence[Pass]
    ) -> None:
        self.setup, self.publisher, self.passes = setup, publisher, passes
        self.cures: list[Cure] = []
        self._tally = Tally(self._show_progress)
        self._phase = ""
        self.adopt(failure)

    def adopt(self, failure: Failure) -> None:
        self.bug, self.original = failure.bug, state_of(failure.graph, failure.finding)
        self.best = self.original
        self.recorder = Recorder(self.setup.form, self.bug)

    def enter(self, phase: str) -> None:
        self._phase = phase
        self._show_progress()

    def _show_progress(self) -> None:
        operators, checks = len(self.best.graph.operators), len(self._tally.checked)
        self.setup.listener.progress(self._phase, operators, checks)

    def is_confirmed(self, graph: Graph) -> bool:
        return self.bug.confirmed(graph) is not None

    @property
    def cure_guards(self) -> list[Guard]:
        return [functools.partial(cure.heals, self.bug) for cure in self.cures]

    def has_known_cures(self, graph: Graph) -> bool:
        return all(guard(graph) for guard in self.cure_guards)

    def _on_step(self, state: State) -> None:
        self.best, size = state, state.size
        self.publisher.note_size(state)
        self.setup.listener.detail(
            f"check {len(self._tally.checked)}: {size.operators} operators, {size.elements} elements"
        )
        if self.publisher.is_due(state) and self.has_known_cures(state.graph):
            self.publish("partial")

    def stage(
        self,
        phase: str,
        start: State,
        passes: Sequence[Pass],
        guards: Sequence[Guard],
        in_force: Sequence[Guard] = (),
    ) -> State:
        self.best, steps = start, [start]
        self.enter(phase)

        def on_step(state: State) -> None:
            steps.append(state)
            self._on_step(state)

        problem = BugProblem(self.setup.form, self.bug, self.recorder, self._tally, in_force)
        result = Search(problem, start, self.setup.options.job_count, on_step).run(passes)
        broken = [guard for guard in guards if guard not in in_force and not guard(result.graph)]
        if not broken or result is start:
            return result
        self.setup.listener.detail("that is no longer the same bug; going back")
        objectors = [*in_force, *broken]
        # In growing strides from the end: a step may be sound although an earlier one was not.
        earlier = (steps[-1 - (1 << n)] for n in range((len(steps) - 2).bit_length()))
        sound = next((s for s in earlier if all(guard(s.graph) for guard in objectors)), start)
        return self.stage(phase, sound, passes, guards, objectors)

    def remove_operators(self, in_force: Sequence[Guard] = (), start: State | None = None) -> State:
        passes = [chosen for chosen in self.passes if chosen.is_structural]
        guards = [self.is_confirmed] if in_force or self.bug.mode is not Mode.FAST else []
        return self.stage("removing operators", start or self.original, passes, guards, in_force)

    def publish(self, status: str, diagnosis: Diagnosis | None = None) -> Result | None:
        return self.publisher.publish(
            self.bug,
            self.best,
            self.original.graph,
            status,
            diagnosis or Diagnosis(),
            len(self._tally.checked),
            self._tally.others if status == "reduced" else {},
        )
