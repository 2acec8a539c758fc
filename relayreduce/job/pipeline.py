"""Holds the one list of stages that `shrink`, `check --explain` and `--all` go through."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from relayreduce.descent.paths import paths_of
from relayreduce.diagnosis.explain import Diagnosis, explain
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.location import Location
from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.verdict import NO_BUGS, Verdict
from relayreduce.find.context import Context
from relayreduce.find.find import find, find_bug_behind
from relayreduce.find.first import Failing
from relayreduce.find.outcome import Found, NotFound
from relayreduce.find.tensors import bytes_of_values
from relayreduce.graph import Graph
from relayreduce.job import cause
from relayreduce.job.locating import located
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.removal import piece_of
from relayreduce.job.search import NothingHoldsError, Phase, Reducer
from relayreduce.job.witness import proven
from relayreduce.oracle import cures, same_bug
from relayreduce.oracle.bug import Bug, Path
from relayreduce.oracle.invariants import Requirement, of_cures, on_stock_builds
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import NONDETERMINISTIC, Symptom
from relayreduce.report.data import several_bugs
from relayreduce.search.passes import Pass


class _UnconfirmedError(Exception):
    """Stock builds do not show the bug in a result that only the incremental check has seen."""


class Pipeline:
    """Takes one failure to a diagnosed result. Whoever runs it publishes that result."""

    def __init__(
        self,
        failing: Failing,
        progress: Progress,
        passes: Sequence[Pass],
        examine: Callable[[Failing], Location],
        known: Sequence[BugKey] = (),
    ) -> None:
        """`examine` runs a pipeline on a model's imported form. A bug that is `known` ends the run early."""
        self._context = failing.context
        self._checker = failing.context.checker
        self._progress = progress
        self._passes = passes
        self._examine = examine
        self._known = known
        self._standing: list[Requirement] = []  # These hold from the original on.
        self._of_path: list[Requirement] = []
        self._path_of: Callable[[Graph], Path] = lambda graph: frozenset()
        self._tests: list[Callable[[Graph], bool]] = []  # These verify the cause on the original.
        self._waits: list[Callable[[], object]] = []
        self._found = failing.found
        self._is_careful = failing.found.bug.mode is not Mode.FAST
        self._reducer = self._reducer_for(failing.found)
        self.diagnosis = Diagnosis()
        self.is_duplicate = False

    def run(self) -> None:
        """Trusts the incremental check until the end, and starts again with care if stock builds disagree."""
        try:
            self._run_stages()
        except _UnconfirmedError:
            self._progress.detail("stock builds do not confirm that; starting again with care")
            self._is_careful = True
            self._standing = []
            self._reducer = self._reducer_for(self._found)
            self._run_stages()

    def _run_stages(self) -> None:
        for stage in (
            self._remove_operators,
            self._find_cause,
            self._look_behind,
            self._stop_if_known,
            self._shrink_tensors,
            self._verify_on_original,
            self._conclude,
        ):
            if not self.is_duplicate:
                stage()

    def require(self, requirement: Requirement) -> None:
        """Backs up from a finished result that lacks something, and finishes again."""
        self._standing.append(requirement)
        self._reducer.search(Phase.TENSORS, self._requirements)
        self._conclude()

    @property
    def result(self) -> Reduction:
        return self._reducer.now

    @property
    def _bug(self) -> Bug:
        return self._reducer.bug

    @property
    def _probe(self) -> Probe:
        return self._context.probe(self._bug)

    @property
    def _original(self) -> Graph:
        return self.result.original.graph

    @property
    def _requirements(self) -> list[Requirement]:
        stock = [on_stock_builds(self._checker, self._bug)] * self._is_careful
        return [*self._of_path, *stock, *of_cures(self._checker, self._bug), *self._standing]

    def _learn(self, **facts: object) -> None:
        self._reducer.bug = replace(self._bug, **facts)  # type: ignore[arg-type]

    def _reducer_for(self, found: Found) -> Reducer:
        limit_candidates(self._context, found)
        self._of_path = []
        return Reducer(self._context, self._progress, found, self._passes)

    def _remove_operators(self) -> None:
        """Finds the witness, removes operators, and ends at a program in which stock builds show the bug."""
        self._reducer.search(Phase.OPERATORS, self._standing)
        is_incremental = self._bug.mode is Mode.FAST
        self._is_careful |= not is_incremental
        if not self._is_careful:
            self._progress.keep(self.result)
            return
        if is_incremental:
            self._reducer.bug = cause.allowing_for_garbage(
                self._probe, self._reducer.best, self._original
            )
        try:
            self._reducer.search(
                Phase.OPERATORS, self._requirements, None if is_incremental else self._original
            )
        except NothingHoldsError:
            self._progress.notes.say(
                "the incremental check misjudges this failure, so stock builds take over"
            )
            outcome = find(self._context, self.result.question, is_stock=True)
            self._progress.notes.say(*outcome.notes)
            if isinstance(outcome, NotFound):
                raise outcome.error() from None
            self._reducer = self._reducer_for(outcome)
            self._remove_operators()
        self._progress.keep(self.result)

    def _find_cause(self) -> None:
        """Finds the cures in the small program, where each check costs little, and holds it to the witness's path."""
        self._progress.enter("finding a workaround", self.result)
        small = self._reducer.best
        self._learn(cures=cause.cures_of(self._probe, small))
        self._take_path()
        if self._reducer.best is not small:
            self._learn(cures=cause.cures_of(self._probe, self._reducer.best))
        self._take_verdict()

    def _take_path(self) -> None:
        witness = self._bug.witness
        start = self._reducer.best if witness is None else witness.graph
        self._path_of = paths_of(self._context, self._bug, self._reducer.best)
        self._of_path = [
            *cause.same_path(self._path_of, start),
            *cause.same_attributes(self._probe),
            *cause.same_meaning(self._probe, start),
        ]
        self._reducer.search(Phase.OPERATORS, self._requirements, start)
        self._of_path += cause.same_rule(self._context, self._bug, self._reducer.best)

    def _take_verdict(self) -> None:
        small = self._reducer.best
        self._learn(verdict=cause.verdict_on(self._probe, small), path=self._path_of(small))
        if not self._is_known():
            self._learn(sufficient_passes=cures.sufficient_passes(self._checker, self._bug, small))
        self._tests = [] if small is self._original else cause.tests_of_cause(self._probe, small)

    def _is_known(self) -> bool:
        return any(map(BugKey.of(self._bug, self._reducer.best).is_like, self._known))

    def _look_behind(self) -> None:
        """Takes up another failure if this one is no bug, but the original has one in some output or on some sides."""
        verdict = self._bug.verdict
        if verdict in NO_BUGS:
            self._require_confirmed()
        if verdict in NO_BUGS and (found := find_bug_behind(self._context, self.result.question)):
            lead = f"the first result was no bug ({verdict}), but the original also has one"
            self._progress.notes.say(lead, *found.notes)
            self._reducer = self._reducer_for(found)
            self._standing = [cause.other_verdict(self._probe, verdict)]
            self._remove_operators()
            self._find_cause()

    def _stop_if_known(self) -> None:
        if self._is_known():
            self._require_confirmed()
            self._verify_on_original()
            self.is_duplicate = self._is_known()
            self.diagnosis = Diagnosis(Verdict(self._bug.verdict))

    def _shrink_tensors(self) -> None:
        """Spare threads meanwhile make the builds of the original that later stages will ask for."""
        small = self._reducer.best
        ahead: list[Callable[[], object]] = [
            functools.partial(test, self._original) for test in self._tests
        ]
        ahead.append(functools.partial(proven, self._context, self._bug, self._original))
        self._waits = list(map(self._checker.threads.ahead, ahead))
        # The incremental check is tried again, since the control flow or executor that ruled it out may be gone.
        may_be_fast = self._bug.mode is Mode.STOCK and self._bug.symptom.kind != NONDETERMINISTIC
        if may_be_fast and not self._context.options.stock:
            finding = same_bug.look(self._checker, replace(self._bug, mode=Mode.FAST), small)
            if finding.is_incremental and finding.symptom == self._bug.symptom:
                self._learn(mode=Mode.FAST)
        self._learn(
            shows_against_reference=cause.shows_against_reference(self._context, self._bug, small)
        )
        self._reducer.search(
            Phase.TENSORS, [*self._requirements, *cause.same_verdict(self._probe)], small
        )
        self._learn(shows_against_reference=False)
        self._require_confirmed()
        self._learn(path=self._path_of(self._reducer.best))

    def _require_confirmed(self) -> None:
        if not self._is_careful:
            if not self._progress.ask(
                on_stock_builds(self._checker, self._bug), self._reducer.best
            ):
                raise _UnconfirmedError
            self._is_careful = True  # The search seldom goes on from here.

    def _verify_on_original(self) -> None:
        """If the original has another cause, the search backs up to where the original's own cures hold."""
        self._progress.enter("verifying on the original", self.result)
        for wait in self._waits:
            wait()
        tests = self._tests
        self._tests = []
        if all(self._checker.threads.map(lambda test: test(self._original), tests)):
            return
        own = self._bug.cures
        if self._context.options.all and self._is_one_of_several(tests):
            self._learn(cures_of_original=() if own else None)
            return
        slipped = self._reducer.best
        needed = cures.find_cures(self._checker, self._bug, self._original)
        self._learn(cures=needed)
        self._of_path = []
        self._reducer.search(Phase.OPERATORS, self._requirements, self._original)
        if self._reducer.best is not slipped:
            self._progress.notes.say(
                "the first result had another cause than the original, so it is shrunk again"
            )
            self._progress.others.setdefault(self._bug.confirming_symptoms[0], slipped)
            self._take_path()
            own = cures.find_cures(self._checker, self._bug, self._reducer.best)
        if own and set(own).isdisjoint(needed):
            self._learn(cures=own, cures_of_original=needed)
            self._progress.notes.say(several_bugs(needed))
        self._take_verdict()
        self._tests = []
        if self._reducer.best is not slipped and not self._is_known():
            self._shrink_tensors()

    def _is_one_of_several(self, tests: Sequence[Callable[[Graph], bool]]) -> bool:
        """Returns whether an unedited piece of the original has this bug, whatever other bugs the original has."""
        piece = piece_of(self._context, self.result)
        if piece is None or not same_bug.shows(self._checker, self._bug, piece):
            return False
        return not self._bug.cures or all(test(piece) for test in tests)

    def _conclude(self) -> None:
        """Takes the symptom that stock builds see, drops each needless `+Pass`, proves the witness and locates."""
        self._progress.enter("diagnosing", self.result)
        graph = self._reducer.best
        finding = same_bug.confirmed(self._checker, self._bug, graph)
        if finding is not None and finding.symptom != self._bug.symptom:
            self._learn(symptom=Symptom(NONDETERMINISTIC), mode=Mode.STOCK, witness=None)
        self._progress.enter("running the original with right values", self.result)
        with self._progress.optional("the proof of the first wrong operator"):
            self._learn(witness=proven(self._context, self._bug, self._original))
        self._reducer.bug = cures.with_fewest_steps(self._checker, self._bug, graph)
        diagnosis = explain(self._probe, graph, self._original)
        self.diagnosis = located(
            self._context, self._progress, self.result, diagnosis, self._examine
        )


def limit_candidates(context: Context, found: Found) -> None:
    original = found.original.graph
    value_bytes = sum(bytes_of_values(original, context.form).values())
    context.checker.limit_candidates(found.bug, original, value_bytes)
