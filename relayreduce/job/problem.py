"""Presents a bug to the search, and runs one search under guards."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from dataclasses import replace

from relayreduce.diagnosis.undefined import all_flaws
from relayreduce.diagnosis.verdict import MISCOMPILE
from relayreduce.errors import RelayReduceError
from relayreduce.find.context import Context
from relayreduce.find.outcome import state_of
from relayreduce.graph import Graph, Types, Values
from relayreduce.job.progress import Progress, Reduction
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.same_bug import Guards
from relayreduce.oracle.symptom import COMPILE_ERROR, MISMATCH, TEST, TIMEOUT
from relayreduce.oracle.timing import OutOfTime
from relayreduce.search.driver import Search
from relayreduce.search.passes import Pass
from relayreduce.search.problem import State, Trial
from relayreduce.workers.pool import Cancelled

_FLAWS_KEPT = 8
_ROUNDING_MARGIN = 0.01  # This share of the tolerance is some 80 ulps of float32.


class BugProblem:
    def __init__(self, context: Context, bug: Bug, progress: Progress, guards: Guards) -> None:
        self.rules, self.seed = context.form.rules, context.options.seed
        self._context, self._bug, self._progress = context, bug, progress
        self._guards, self._probe = guards, context.probe(bug)
        self._flaws = functools.lru_cache(_FLAWS_KEPT)(functools.partial(all_flaws, self._probe))

    def infer(self, graph: Graph) -> Types | None:
        return self._context.form.types(graph) or None

    def record(self, graph: Graph) -> Values:
        return self._context.recorder.values(self._bug.good, graph)

    def suspect(self, graph: Graph) -> int | None:
        return self._context.recorder.suspect(self._bug, graph)

    def test(self, graph: Graph, current: State, is_faithful: bool) -> Trial:
        bug, checker = self._bug, self._context.checker
        if not same_bug.keeps_kind(current.graph, graph, self._context.form.types, self.rules):
            return Trial(graph, is_hopeless=True)
        doubts = self._probe.flaws(current.graph)
        if not same_bug.stays_valid(doubts, self._probe.flaws(graph)):
            return Trial(graph, is_hopeless=True)
        finding = same_bug.look(checker, bug, graph)
        if same_bug.keeps(bug, current.evidence, finding, is_faithful):
            if (
                same_bug.keeps_error(checker, bug, current.graph, graph)
                and same_bug.keeps_wrong_operator(checker, bug, current.graph, graph)
                and same_bug.is_as_frequent(checker, bug, graph)
                and same_bug.stays_valid(self._flaws(current.graph), self._flaws(graph))
                and same_bug.meets(self._guards, graph)
            ):
                types = self._context.form.types
                if is_faithful or same_bug.keeps_generality(
                    checker, bug, current.graph, graph, types, self.rules
                ):
                    return Trial(graph, state_of(graph, finding), evidence=finding)
                return Trial(graph, evidence=finding)  # Other tensors may make the failure general.
            return Trial(graph, is_hopeless=True, evidence=finding)
        needs_values = bug.symptom.kind in (MISMATCH, TEST) or bug.symptom.signature == "run"
        ran = finding.good_failure is None and finding.symptom in (None, bug.symptom)
        is_costly = bug.rate < 1 or bug.symptom.kind in (COMPILE_ERROR, TIMEOUT)
        # A miscompile is not brought back by tensors that make mere rounding larger.
        faintest = _ROUNDING_MARGIN if bug.verdict == MISCOMPILE else 0
        is_near = finding.difference is not None and finding.difference.margin > faintest
        return Trial(graph, None, is_costly or not (needs_values and ran), finding, is_near)

    def count(self, trial: Trial) -> None:
        self._progress.count(trial.graph, trial.evidence)

    def on_fault(self, name: str, error: Exception) -> None:
        ends_job = isinstance(error, (RelayReduceError, OutOfTime, Cancelled, OSError))
        if ends_job or os.environ.get("RELAYREDUCE_STRICT"):
            raise error
        self._progress.notes.say(
            f"relayreduce's own pass `{name}` raised {type(error).__name__} ({str(error)[:200]}), "
            "so an edit was skipped and the result may be larger than it could be"
        )


def guarded_search(
    context: Context,
    progress: Progress,
    phase: str,
    start: Reduction,
    passes: Sequence[Pass],
    guards: Guards,
    in_force: Guards,
) -> Reduction:
    """Searches with the guards `in_force` checked at every step. To save time, `guards` check only the result.

    If a guard rejects the result, the search resumes from a step that it accepts, with that guard in force.
    """
    steps = [start]
    progress.enter(phase, start)

    def on_step(state: State) -> None:
        steps.append(replace(start, best=state))
        progress.step(steps[-1])

    problem = BugProblem(context, start.bug, progress, in_force)
    result = Search(problem, start.best, context.checker.threads, on_step).run(passes).graph
    unasked = [name for name in guards if name not in in_force and len(steps) > 1]
    if not (broken := {name: guards[name] for name in unasked if not guards[name](result)}):
        return steps[-1]
    progress.detail(f"that has lost {' and '.join(broken)}; going back")
    in_force = {**in_force, **broken}
    # Steps are tried from the end in doubling strides, since a step may be sound although an earlier one was not.
    earlier = (steps[-1 - (1 << n)] for n in range((len(steps) - 2).bit_length()))
    sound = next((step for step in earlier if same_bug.meets(in_force, step.best.graph)), start)
    return guarded_search(context, progress, phase, sound, passes, guards, in_force)
