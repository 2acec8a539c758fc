"""Shrinks a failure in two stages, and keeps it the same bug.

Guards such as "the same passes cure it" cost several checks each. So a stage first runs without
them and only its result is put to them; if one objects, the stage goes back to a step that it
accepts, and on from there with that guard in force.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from relayreduce.diagnosis import verdict
from relayreduce.diagnosis.explain import Diagnosis, explain
from relayreduce.errors import InputError, NoFailureError
from relayreduce.graph import Graph
from relayreduce.job.find import Failure
from relayreduce.job.kinship import Kinship
from relayreduce.job.lowering import lowered_setup
from relayreduce.job.problem import BugProblem, Guard, Tally, state_of
from relayreduce.job.publisher import Publisher
from relayreduce.job.recording import Recorder
from relayreduce.job.setup import Setup
from relayreduce.oracle.bench import OutOfTime
from relayreduce.oracle.cures import (
    Cure,
    culprits_of,
    find_cures,
    isolating_side,
    sufficient_passes,
    with_fewest_steps,
)
from relayreduce.oracle.runner import Mode
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, Symptom
from relayreduce.report.result import Result
from relayreduce.search.driver import Search
from relayreduce.search.passes import PASSES, Pass, for_garbage
from relayreduce.search.problem import State

_MOST_OPERATORS_TO_CONFIRM = 150


def chosen_passes(skipped: Sequence[str]) -> list[Pass]:
    names = [chosen.name for chosen in PASSES]
    if unknown := [name for name in skipped if name not in names]:
        raise InputError(f"--skip {unknown[0]}: no such pass. They are: {', '.join(names)}")
    return [chosen for chosen in PASSES if chosen.name not in skipped]


class Shrink:
    def __init__(
        self, setup: Setup, publisher: Publisher, failure: Failure, known: Sequence[Kinship]
    ) -> None:
        self._known = known
        self._setup, self._form, self._publisher = setup, setup.form, publisher
        self._passes = chosen_passes(setup.options.skip)
        self._tally = Tally(self._show_progress)
        self._phase = ""
        self._remarks: list[str] = []
        self._sufficient: tuple[str, ...] | None = None
        self._cures: list[Cure] = []
        self._verdicts: dict[object, str | None] = {}
        self._adopt(failure)

    def _adopt(self, failure: Failure) -> None:
        self._bug, self._original = failure.bug, state_of(failure.graph, failure.finding)
        self._best = self._original
        self._recorder = Recorder(self._form, self._bug)

    def run(self) -> Result:
        try:
            core = self._same_bug_core(self._confirmed_core())
            if any(map(self._kinship(core.graph).is_like, self._known)):
                verdict_name = self._verdict(core.graph)
                return self._final(
                    "duplicate", Diagnosis(self._cures, verdict=verdict.Verdict(verdict_name))
                )
            self._publish("partial")
            self._use_fast_check_if_it_sees(core.graph)
            passes = for_garbage(self._passes) if self._bug.is_garbage else self._passes
            result = self._stage(
                "shrinking shapes and values", core, passes, self._guards(core.graph)
            )
            return self._finish(result)
        except OutOfTime:
            return self._stop("out-of-time")
        except KeyboardInterrupt:
            with contextlib.suppress(NoFailureError):
                self._stop("interrupted")
            raise

    def _enter(self, phase: str) -> None:
        self._phase = phase
        self._show_progress()

    def _show_progress(self) -> None:
        self._setup.listener.progress(
            self._phase, len(self._best.graph.operators), len(self._tally.checked)
        )

    def _on_step(self, state: State) -> None:
        self._best = state
        self._publisher.note_size(state)
        self._setup.listener.detail(
            f"check {len(self._tally.checked)}: {state.size.operators} operators, {state.size.elements} elements"
        )
        if self._publisher.is_due(state) and self._has_known_cures(state.graph):
            self._publish("partial")

    def _stage(
        self,
        phase: str,
        start: State,
        passes: list[Pass],
        guards: list[Guard],
        in_force: Sequence[Guard] = (),
    ) -> State:
        self._best, steps = start, [start]
        self._enter(phase)

        def on_step(state: State) -> None:
            steps.append(state)
            self._on_step(state)

        problem = BugProblem(self._form, self._bug, self._recorder, self._tally, in_force)
        result = Search(problem, start, self._setup.options.job_count, on_step).run(passes)
        broken = [guard for guard in guards if guard not in in_force and not guard(result.graph)]
        if not broken or result is start:
            return result
        self._setup.listener.detail("that is no longer the same bug; going back")
        objectors = [*in_force, *broken]
        # In growing strides from the end: a step may be sound although an earlier one was not.
        earlier = (steps[-1 - (1 << n)] for n in range((len(steps) - 2).bit_length()))
        sound = next((s for s in earlier if all(guard(s.graph) for guard in objectors)), start)
        return self._stage(phase, sound, passes, guards, objectors)

    def _remove_operators(
        self, in_force: Sequence[Guard] = (), start: State | None = None
    ) -> State:
        passes = [chosen for chosen in self._passes if chosen.is_structural]
        guards: list[Guard] = (
            [self._is_confirmed] if in_force or self._bug.mode is not Mode.FAST else []
        )
        return self._stage("removing operators", start or self._original, passes, guards, in_force)

    def _is_confirmed(self, graph: Graph) -> bool:
        return self._bug.confirmed(graph) is not None

    def _confirmed_start(self) -> State | None:
        """The original if stock builds show the bug in it, or for a large one a window that they do."""
        original = self._original
        if len(original.graph.operators) <= _MOST_OPERATORS_TO_CONFIRM:
            return original if self._is_confirmed(original.graph) else None
        windows = [chosen for chosen in self._passes if chosen.name == "windows"]
        start = self._stage("removing operators", original, windows, [], [self._is_confirmed])
        return None if start is original else start

    def _allow_for_garbage(self, core: Graph) -> None:
        """A mismatch that is unsteady on stock builds must stay so, if the original is.

        A large original is too costly to ask, so for it either will do.
        """
        original, unsteady = self._original.graph, Symptom(NONDETERMINISTIC)
        garbage = replace(self._bug, on_stock=(unsteady,))
        if garbage.confirmed(core) is None:
            return
        if len(original.operators) > _MOST_OPERATORS_TO_CONFIRM:
            self._bug = replace(self._bug, on_stock=(self._bug.symptom, unsteady))
        elif garbage.confirmed(original) is not None:
            self._bug = garbage

    def _confirmed_core(self) -> State:
        core = self._remove_operators()
        if self._bug.mode is Mode.FAST and self._bug.symptom.kind == MISMATCH:
            self._allow_for_garbage(core.graph)
        if self._bug.mode is Mode.FAST and not self._is_confirmed(core.graph):
            self._setup.listener.detail("stock builds see something else in that; going back")
            if (start := self._confirmed_start()) is not None:
                core = self._remove_operators([self._is_confirmed], start)
            else:
                self._setup.say(
                    "the incremental check misjudges this failure, so stock builds take over"
                )
                self._adopt(self._setup.find(is_stock=True))
                finding = self._bug.confirmed(core.graph)
                core = (
                    self._remove_operators() if finding is None else state_of(core.graph, finding)
                )
        self._best = core
        self._publish("partial")
        return core

    def _same_bug_core(self, core: State) -> State:
        """Cures are found on the small program, where that is cheap, and tried on the original."""
        self._enter("finding the cure")
        bug, original = self._bug, self._original.graph
        self._cures = find_cures(bug, core.graph)
        self._sufficient = sufficient_passes(bug, core.graph, self._cures)
        self._enter("verifying on the original")
        if not self._explains_original(core.graph):
            found_small, self._cures = self._cures, find_cures(bug, original)
            if not self._has_known_cures(core.graph):
                self._setup.say(
                    "the first result had another cause than the original, so it is shrunk again"
                )
                core = self._remove_operators(self._cure_guards())
                found_small = find_cures(bug, core.graph)
            if found_small and not set(found_small) & set(self._cures):
                self._note_several_bugs(found_small)
            self._sufficient = sufficient_passes(bug, core.graph, self._cures)
        if self._verdict(core.graph) == verdict.ROUNDING and verdict.persists_in_float64(
            self._form, bug, original
        ):
            self._setup.say(
                "the first result was mere rounding, which the original is not, so it is shrunk again"
            )
            core = self._remove_operators(
                [*self._cure_guards(), lambda graph: self._verdict(graph) != verdict.ROUNDING]
            )
        self._best = core
        return core

    def _explains_original(self, core: Graph) -> bool:
        """Each cure must heal it. And with all other passes off it must still fail, or it has more."""
        bug, original = self._bug, self._original.graph
        if core is original:
            return True
        if not self._cures:
            return self._is_importer_bug(core) and self._is_importer_bug(original)
        tests = self._cure_guards()
        if self._sufficient is not None:
            tests.append(replace(bug, bad=isolating_side(bug, core, self._sufficient)).shows_in)
        return all(bug.bench.map(lambda test: test(original), tests))

    def _is_importer_bug(self, graph: Graph) -> bool:
        return verdict.blames_importer(self._form, self._bug, graph)

    def _note_several_bugs(self, found_small: list[Cure]) -> None:
        needed = " and ".join(culprits_of(self._cures))
        rest = (
            f"it takes {needed} off together" if needed else "no set of passes was found that does"
        )
        self._remarks.append(
            f"The original holds several bugs, and this is one of them: its cure does not heal the original; {rest}."
        )
        self._setup.say(self._remarks[-1])
        self._cures = found_small

    def _verdict(self, graph: Graph) -> str | None:
        if self._bug.symptom.kind != MISMATCH or self._bug.on_stock:
            return None
        key = graph.digest, *self._cures
        if key not in self._verdicts:
            self._verdicts[key] = verdict.weigh(
                self._form, self._bug, graph, self._cures, self._recorder.values
            ).name
        return self._verdicts[key]

    def _kinship(self, graph: Graph) -> Kinship:
        return Kinship.of(
            (self._bug.on_stock or [self._bug.symptom])[0], self._cures, self._verdict(graph), graph
        )

    def _cure_guards(self) -> list[Guard]:
        return [functools.partial(cure.heals, self._bug) for cure in self._cures]

    def _has_known_cures(self, graph: Graph) -> bool:
        return all(guard(graph) for guard in self._cure_guards())

    def _guards(self, core: Graph) -> list[Guard]:
        guards: list[Guard] = [self._is_confirmed, *self._cure_guards()]
        if (nature := self._verdict(core)) not in (None, verdict.UNDECIDED):
            guards.append(lambda graph: self._verdict(graph) == nature)
        return guards

    def _use_fast_check_if_it_sees(self, graph: Graph) -> None:
        """Control flow or an executor may have ruled it out for the original, and be gone now."""
        bug, options = self._bug, self._setup.options
        if bug.mode is Mode.STOCK and not options.stock and bug.symptom.kind != NONDETERMINISTIC:
            finding = (fast := replace(bug, mode=Mode.FAST)).look(graph)
            if finding.is_incremental and finding.symptom == bug.symptom:
                self._bug = fast

    def _finish(self, result: State) -> Result:
        self._best = result
        self._enter("diagnosing")
        finding = self._bug.confirmed(result.graph)
        if finding is not None and finding.symptom not in (None, self._bug.symptom):
            self._bug = replace(self._bug, symptom=Symptom(NONDETERMINISTIC), mode=Mode.STOCK)
        self._bug = with_fewest_steps(self._bug, result.graph, self._cures)
        diagnosis = explain(
            self._form,
            self._bug,
            result.graph,
            self._original.graph,
            self._cures,
            self._sufficient,
            self._recorder.values,
        )
        diagnosis = replace(diagnosis, remarks=tuple(self._remarks), is_verified=not self._remarks)
        if self._cures and (lowered := lowered_setup(self._setup, self._bug, result.graph)):
            with contextlib.suppress(NoFailureError, InputError):
                self._publisher.attach("ir", shrink(lowered, None).files)
        return self._final("reduced", diagnosis)

    def _publish(self, status: str, diagnosis: Diagnosis | None = None) -> Result | None:
        others = self._tally.others if status == "reduced" else {}
        return self._publisher.publish(
            self._bug,
            self._best,
            self._original.graph,
            status,
            diagnosis or Diagnosis(),
            len(self._tally.checked),
            others,
        )

    def _final(self, status: str, diagnosis: Diagnosis | None = None) -> Result:
        result = self._publish(status, diagnosis)
        if result is None:
            self._best = self._publisher.confirmed or self._original
            result = self._publish(status)
        if result is None:
            raise NoFailureError(
                "the failure did not show again on a stock build; if it is rare, raise --repeat"
            )
        return result

    def _stop(self, status: str) -> Result:
        self._bug.bench.deadline = math.inf
        if status == "interrupted":
            self._form.host.workers.cancel()
        self._enter("confirming the best so far")
        if not self._has_known_cures(self._best.graph):
            self._best = self._publisher.confirmed or self._original
        return self._final(status)


def shrink(setup: Setup, folder: Path | None, known: Sequence[Kinship] = ()) -> Result:
    """A bug that is among those `known` is shrunk only until that is clear."""
    chosen_passes(setup.options.skip)
    with Publisher(setup, folder) as publisher:
        failure = setup.find(setup.options.stock)
        bug, form = failure.bug, setup.form
        if (
            form.hands_over_pass_bugs
            and not bug.symptom.on_both_sides
            and not verdict.blames_importer(form, bug, failure.graph)
        ):
            if (lowered := lowered_setup(setup, bug, failure.graph)) is not None:
                setup.say("the importer is not at fault, so the search carries on in Relay")
                publisher.hand_over(lowered)
                setup, failure = lowered, lowered.find(setup.options.stock)
        return Shrink(setup, publisher, failure, known).run()
