"""Shrinks a failure in two stages, with its cause settled between them."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from relayreduce.diagnosis import verdict
from relayreduce.diagnosis.explain import Diagnosis, explain
from relayreduce.errors import InputError, NoFailureError
from relayreduce.graph import Graph
from relayreduce.job.cause import Cause
from relayreduce.job.find import Failure
from relayreduce.job.kinship import Kinship
from relayreduce.job.lowering import lowered_setup
from relayreduce.job.problem import state_of
from relayreduce.job.publisher import Publisher
from relayreduce.job.pursuit import Pursuit
from relayreduce.job.setup import Setup
from relayreduce.oracle.bench import OutOfTime
from relayreduce.oracle.cures import with_fewest_steps
from relayreduce.oracle.runner import Mode
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, Symptom
from relayreduce.report.result import Result
from relayreduce.search.passes import PASSES, Pass, for_garbage, like_known
from relayreduce.search.problem import State

_MOST_OPERATORS_TO_CONFIRM = 150


def chosen_passes(skipped: Sequence[str]) -> list[Pass]:
    names = [chosen.name for chosen in PASSES]
    if unknown := [name for name in skipped if name not in names]:
        raise InputError(f"--skip {unknown[0]}: no such pass. They are: {', '.join(names)}")
    return [chosen for chosen in PASSES if chosen.name not in skipped]


class Shrink(Pursuit):
    def __init__(
        self, setup: Setup, publisher: Publisher, failure: Failure, known: Sequence[Kinship]
    ) -> None:
        likely = [kin.operators for kin in known if kin.may_explain(failure.bug.symptom)]
        passes = [like_known(likely)] * bool(likely) + chosen_passes(setup.options.skip)
        super().__init__(setup, publisher, failure, passes)
        self._cause = Cause(self, known)

    def run(self) -> Result:
        try:
            core = self._cause.settle(self._confirmed_core())
            if self._cause.is_known(core.graph):
                nature = verdict.Verdict(self._cause.verdict_on(core.graph))
                return self._final("duplicate", Diagnosis(self.cures, verdict=nature))
            self.publish("partial")
            self._use_fast_check_if_it_sees(core.graph)
            passes = for_garbage(self.passes) if self.bug.is_garbage else self.passes
            guards = self._cause.guards(core.graph)
            return self._finish(self.stage("shrinking shapes and values", core, passes, guards))
        except OutOfTime:
            return self._stop("out-of-time")
        except KeyboardInterrupt:
            with contextlib.suppress(NoFailureError):
                self._stop("interrupted")
            raise

    def _confirmed_start(self) -> State | None:
        """The original if stock builds show the bug in it, or for a large one a window that they do."""
        original = self.original
        if len(original.graph.operators) <= _MOST_OPERATORS_TO_CONFIRM:
            return original if self.is_confirmed(original.graph) else None
        windows = [chosen for chosen in self.passes if chosen.name == "windows"]
        start = self.stage("removing operators", original, windows, [], [self.is_confirmed])
        return None if start is original else start

    def _allow_for_garbage(self, core: Graph) -> None:
        """A mismatch that is unsteady on stock builds must stay so, if the original is.

        A large original is too costly to ask, so for it either will do.
        """
        original, unsteady = self.original.graph, Symptom(NONDETERMINISTIC)
        garbage = replace(self.bug, on_stock=(unsteady,))
        if garbage.confirmed(core) is None:
            return
        if len(original.operators) > _MOST_OPERATORS_TO_CONFIRM:
            self.bug = replace(self.bug, on_stock=(self.bug.symptom, unsteady))
        elif garbage.confirmed(original) is not None:
            self.bug = garbage

    def _confirmed_core(self) -> State:
        core = self.remove_operators()
        if self.bug.mode is Mode.FAST and self.bug.symptom.kind == MISMATCH:
            self._allow_for_garbage(core.graph)
        if self.bug.mode is Mode.FAST and not self.is_confirmed(core.graph):
            self.setup.listener.detail("stock builds see something else in that; going back")
            if (start := self._confirmed_start()) is not None:
                core = self.remove_operators([self.is_confirmed], start)
            else:
                self.setup.say(
                    "the incremental check misjudges this failure, so stock builds take over"
                )
                self.adopt(self.setup.find(is_stock=True))
                finding = self.bug.confirmed(core.graph)
                core = self.remove_operators() if finding is None else state_of(core.graph, finding)
        self.best = core
        self.publish("partial")
        return core

    def _use_fast_check_if_it_sees(self, graph: Graph) -> None:
        """Control flow or an executor may have ruled it out for the original, and be gone now."""
        bug, options = self.bug, self.setup.options
        if bug.mode is Mode.STOCK and not options.stock and bug.symptom.kind != NONDETERMINISTIC:
            finding = (fast := replace(bug, mode=Mode.FAST)).look(graph)
            if finding.is_incremental and finding.symptom == bug.symptom:
                self.bug = fast

    def _finish(self, result: State) -> Result:
        self.best = result
        self.enter("diagnosing")
        finding = self.bug.confirmed(result.graph)
        if finding is not None and finding.symptom not in (None, self.bug.symptom):
            self.bug = replace(self.bug, symptom=Symptom(NONDETERMINISTIC), mode=Mode.STOCK)
        self.bug = with_fewest_steps(self.bug, result.graph, self.cures)
        diagnosis = explain(
            self.setup.form,
            self.bug,
            result.graph,
            self.original.graph,
            self.cures,
            self._cause.sufficient,
            self.recorder.values,
        )
        diagnosis = replace(
            diagnosis, remarks=tuple(self._cause.remarks), is_verified=not self._cause.remarks
        )
        if self.cures and (lowered := lowered_setup(self.setup, self.bug, result.graph)):
            with contextlib.suppress(NoFailureError, InputError):
                self.publisher.attach("ir", shrink(lowered, None).files)
        return self._final("reduced", diagnosis)

    def _final(self, status: str, diagnosis: Diagnosis | None = None) -> Result:
        result = self.publish(status, diagnosis)
        if result is None:
            self.best = self.publisher.confirmed or self.original
            result = self.publish(status)
        if result is None:
            raise NoFailureError(
                "the failure did not show again on a stock build; if it is rare, raise --repeat"
            )
        return result

    def _stop(self, status: str) -> Result:
        self.bug.bench.deadline = math.inf
        if status == "interrupted":
            self.setup.form.host.workers.cancel()
        self.enter("confirming the best so far")
        if not self.has_known_cures(self.best.graph):
            self.best = self.publisher.confirmed or self.original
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
