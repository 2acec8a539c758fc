"""Shrinks the first bug. With `--all`, removes each bug from the original and looks again until none is left."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from relayreduce.blockers.look import Blocker
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.find.context import Context, Question
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NothingFoundError, Reason
from relayreduce.find.session import Notes
from relayreduce.graph import Edit, Graph
from relayreduce.job.destination import Destination
from relayreduce.job.progress import Reduction
from relayreduce.job.publisher import Published
from relayreduce.job.removal import without
from relayreduce.job.shrink import shrink
from relayreduce.job.whole_model import WholeModel
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.repair import cured_side
from relayreduce.oracle.sides import Pair
from relayreduce.oracle.timing import OutOfTime
from relayreduce.report.report import Report, Status, WorkaroundEntry, json_text
from relayreduce.report.result import Result

_MOST_REPEATS = 2  # A bug that comes back more often is switched off by its cure.


def shrink_bugs(
    failing: Failing, destination: Destination | None, known: Sequence[BugKey] | None = None
) -> tuple[Report, Result]:
    """A triage gives the bugs that it already has as `known`, and wants no whole model rewritten."""
    if destination is not None:
        destination.accept(failing)
    return _Bugs(failing, destination, known).shrunk()


class _Bugs:
    def __init__(
        self, failing: Failing, destination: Destination | None, known: Sequence[BugKey] | None
    ) -> None:
        self._failing = failing
        self._destination = destination
        self._known = known or ()
        self._wants_all = failing.context.options.all
        self._is_in_triage = known is not None
        self._found: list[Published] = []
        self._counts: list[int] = []
        self._model: WholeModel | None = None
        self._workaround: WorkaroundEntry | None = None
        self._files: dict[str, bytes] = {}

    def shrunk(self) -> tuple[Report, Result]:
        notes = self._failing.notes
        with contextlib.suppress(OutOfTime):  # The shrink then publishes what there is.
            if self._wants_all or not self._is_in_triage:
                self._model = WholeModel.of(self._failing)
        blockers = self._model.blockers if self._model and self._wants_all else []
        first = self._first(blockers)
        status = first.report.status
        if not self._wants_all and (self._model is None or status is not Status.REDUCED):
            return first.report, first.result
        try:
            if self._model is not None and not self._is_in_triage and status is Status.REDUCED:
                self._workaround, self._files = self._model.mend()
            if self._wants_all:
                self._publish(status, is_clean=False, is_final=False)
                for _ in self._further(blockers):
                    self._publish(status, is_clean=False, is_final=False)
        except OutOfTime:
            lack = (
                "the program may hold more bugs" if self._wants_all else "no workaround was written"
            )
            notes.say(f"--max-time ran out, so {lack}")
            return self._publish(Status.OUT_OF_TIME, is_clean=False, is_final=False)
        except (InputError, NoFailureError, SetupError) as error:
            notes.say(
                f"{'the program may hold more bugs' if self._wants_all else 'no workaround was written'}: {error}"
            )
            return self._publish(status, is_clean=False, is_final=True)
        return self._publish(status, is_clean=True, is_final=True)

    def _first(self, blockers: list[Blocker]) -> Published:
        """Shrinks the failure that the user has seen. With `--all`, a model's first blocker stands for it."""
        failing = self._failing
        count = 1
        if self._model is not None:
            symptom = failing.found.bug.symptom
            blockers.sort(key=lambda blocker: not blocker.bug.symptom.is_like(symptom))
            if blockers and (of_piece := self._model.failure_of(blockers[0])):
                failing = replace(of_piece, notes=failing.notes)
                count = len(blockers[0].pieces)
            else:
                failing = replace(failing, likely=self._model.likely_pieces())
        self._found.append(shrink(failing, self._destination, self._known))
        self._counts.append(count)
        return self._found[0]

    def _shrink(self, failing: Failing, count: int) -> tuple[Published, bool]:
        """Shrinks a further failure, and tells whether it is a new bug."""
        keys = [published.report.kinship for published in self._found]
        last = shrink(failing, None, [*keys, *self._known])
        if last.report.status not in (Status.REDUCED, Status.DUPLICATE):
            raise OutOfTime
        for at, key in enumerate(keys):
            if last.report.kinship.is_like(key):
                self._counts[at] += count
                return last, False
        self._found.append(last)
        self._counts.append(count)
        return last, True

    def _further(self, blockers: list[Blocker]) -> Iterator[None]:
        """Yields after each further bug, until every function is clean. Raises if that cannot be reached."""
        last = self._found[0]
        if last.report.status not in (Status.REDUCED, Status.DUPLICATE):
            raise OutOfTime
        failing = self._failing
        notes = Notes(failing.context.session.listener)
        if self._model is not None and last.reduction.bug.is_of_a_piece:
            for blocker in blockers[1:]:
                if (of_piece := self._model.failure_of(blocker)) is None:
                    raise NoFailureError(f"the failure of {blocker.node.op} did not show again")
                self._shrink(of_piece, len(blocker.pieces))
                yield
            if self._model.has_no_other_bug():
                return
            if (rest := self._model.without_blockers()) is None:
                raise NoFailureError("its blockers cannot be cut out")
            question = _about(failing.found.question, rest)
        else:
            question = _cleared(failing.context, last.reduction, False, notes)
        repeats = 0
        later = failing.later
        while True:
            try:
                failing = first_failure(
                    itertools.chain([(failing.context, question)], later), notes
                )
            except NothingFoundError as error:
                if error.outcome.reason is Reason.AGREE and not error.outcome.left_out_a_function:
                    return
                raise
            last, is_new = self._shrink(failing, 1)
            repeats = 0 if is_new else repeats + 1
            yield
            notes = Notes(failing.context.session.listener)
            question = _cleared(failing.context, last.reduction, repeats > _MOST_REPEATS, notes)

    def _publish(self, status: Status, is_clean: bool, is_final: bool) -> tuple[Report, Result]:
        """Writes the first bug's report and files, with the further bugs under `bugs/`."""
        first = self._found[0]
        is_last = is_final or status is Status.OUT_OF_TIME
        files = {
            **first.result.files,
            **(self._files if is_last else {}),
        }  # A whole model is large.
        bugs = []
        for number, (published, count) in enumerate(zip(self._found, self._counts, strict=True), 1):
            folder = "." if number == 1 else f"bugs/{number}"
            bugs.append(msgspec.structs.replace(published.report.summary(folder), count=count))
            if number > 1:
                files |= {f"{folder}/{name}": data for name, data in published.result.files.items()}
        report = msgspec.structs.replace(
            first.report,
            status=status,
            notes=list(self._failing.notes.texts),
            seconds=round(self._failing.context.session.deadline.elapsed, 1),
            blockers=self._model.entries if self._model else [],
            workaround=self._workaround if is_last else None,
        )
        if self._wants_all:
            report = msgspec.structs.replace(report, bugs=bugs, has_no_other_bug=is_clean)
        files["report.json"] = json_text(report).encode()
        if self._destination is not None:
            self._destination.write(files, report, is_final, self._failing.notes)
        return report, replace(first.result, content=report, files=files)


def _cleared(context: Context, shrunk: Reduction, prefers_cure: bool, notes: Notes) -> Question:
    """Cuts the bug out of the original, or else applies its cure, which also hides the other bugs of that pass."""
    bug = shrunk.bug
    question = shrunk.question
    runners = context.runners
    cure = next(iter(bug.cures), None)
    if not (prefers_cure and cure) and (rest := without(context, shrunk)) is not None:
        notes.say("looking for more, with the bugs that were found cut out of the original")
        return _about(question, rest)
    cured = [
        Pair(good, cured_side(context.checker, bad, cure) if cure else bad)
        for good, bad in question.pairs
        if runners.compiler_of(bad) is runners.compiler_of(bug.bad)
    ]
    if cure is None or cured == question.pairs:
        raise NoFailureError("the last one has no workaround, and no operator that can be cut out")
    notes.say(f"looking for more, but not in {' and '.join(culprits_of([cure]))}")
    return replace(_about(question, shrunk.original.graph), pairs=cured)


def _about(question: Question, graph: Graph) -> Question:
    """Asks about a new graph, with the parameters that `find` bound set free, as other bugs may need others bound."""
    given = question.graph.parameters
    free = [replace(graph[node.id], kind=node.kind) for node in given if node.id in graph.nodes]
    return replace(question, graph=Edit(put=free).apply(graph), fuzzer_log=None, is_as_read=False)
