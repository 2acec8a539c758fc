"""Runs the pipeline for a shrink and publishes its result, also after `--max-time` and Ctrl-C."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.location import Location
from relayreduce.diagnosis.verdict import NO_BUGS, UNDECIDED
from relayreduce.errors import InputError, NoFailureError, SetupError, UnfinishedError
from relayreduce.find.first import Failing
from relayreduce.formats.registry import every_pass
from relayreduce.job.conditions import find_conditions
from relayreduce.job.destination import Destination
from relayreduce.job.pipeline import Pipeline
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.publisher import Published, Publisher
from relayreduce.job.recheck import Tried, result_on_releases
from relayreduce.job.search import NothingHoldsError
from relayreduce.oracle import same_bug
from relayreduce.oracle.invariants import Requirement
from relayreduce.oracle.timing import OutOfTime
from relayreduce.report.report import IN_RELAX, Status
from relayreduce.search.passes import PASSES, Pass, like_known, to_pieces


def shrink(
    failing: Failing, destination: Destination | None = None, known: Sequence[BugKey] = ()
) -> Published:
    """Shrinks a failure and publishes the result. Stops early once the bug turns out to be among those `known`."""
    job = _Shrink(failing, destination, known)
    try:
        return job.finished()
    except OutOfTime:
        return job.stopped(Status.OUT_OF_TIME)
    except KeyboardInterrupt:
        with contextlib.suppress(NoFailureError, SetupError):
            job.stopped(Status.INTERRUPTED)
        raise


def chosen_passes(skipped: Sequence[str], passes: Sequence[Pass] = PASSES) -> list[Pass]:
    names = [chosen.name for chosen in every_pass()]
    if unknown := [name for name in skipped if name not in names]:
        raise InputError(f"--skip {unknown[0]}: no such pass. They are: {', '.join(names)}")
    return [chosen for chosen in passes if chosen.name not in skipped]


class _Shrink:
    def __init__(
        self, failing: Failing, destination: Destination | None, known: Sequence[BugKey]
    ) -> None:
        self._context = context = failing.context
        passes = chosen_passes(context.options.skip, context.form.passes)
        if likely := [key.operators for key in known if key.may_explain(failing.found.bug.symptom)]:
            passes.insert(0, like_known(likely))
        if failing.likely:
            passes.insert(0, to_pieces(failing.likely, failing.found.original.graph))
        self._publisher = Publisher(context, destination, failing.files)
        start = Reduction.of(failing.found)
        self._progress = Progress(
            context.session, failing.notes, start, self._publisher.publish_if_due
        )
        self._pipeline = Pipeline(failing, self._progress, passes, self._shrink_imported, known)
        self._imported: Published | None = None

    def _shrink_imported(self, failing: Failing) -> Location:
        published = shrink(failing)
        if published.location.finding:
            self._imported = published
        return published.location

    def finished(self) -> Published:
        """A result is published only if stock builds and its own `repro.py` show the bug."""
        self._pipeline.run()
        if published := self._published():
            return published
        in_script = Requirement(
            "the failure in repro.py", lambda graph: self._publisher.is_shown(self._progress, graph)
        )
        with contextlib.suppress(NothingHoldsError):
            self._pipeline.require(in_script)
            published = self._published()
        return published or self._last_confirmed(Status.REDUCED)

    def _published(self) -> Published | None:
        result = self._pipeline.result
        diagnosis = self._pipeline.diagnosis
        if self._pipeline.is_duplicate:
            return self._publisher.publish(self._progress, result, Status.DUPLICATE, diagnosis)
        conditions = find_conditions(self._context, self._progress, result, diagnosis)
        tried = result_on_releases(self._context, result)
        files = self._carried_over(tried)
        result = replace(result, conditions=conditions, releases=[each.release for each in tried])
        status = Status.REDUCED
        if self._imported is not None:
            status = self._imported.report.status
            files |= {
                f"ir/{name}": content for name, content in self._imported.result.files.items()
            }
        return self._publisher.publish(self._progress, result, status, diagnosis, files)

    def _carried_over(self, tried: Sequence[Tried]) -> dict[str, bytes]:
        """Shrinks a Relay result as Relax, on the newest release on which it fails in the same way."""
        for release, failing in reversed(tried):
            if failing is not None and release.form == IN_RELAX:
                with (
                    self._progress.optional(f"an issue for TVM {release.tvm}"),
                    contextlib.suppress(NoFailureError),
                ):
                    published = shrink(failing)
                    if published.report.verdict not in (*NO_BUGS, UNDECIDED):
                        release.issue = f"{IN_RELAX}/issue.md"
                    return {
                        f"{IN_RELAX}/{name}": content
                        for name, content in published.result.files.items()
                    }
        return {}

    def stopped(self, status: Status) -> Published:
        session = self._context.session
        session.threads.end_checks(session.workers.cancel)
        session.deadline.grant_grace()
        self._progress.enter("confirming the best so far", self._progress.latest)
        try:
            published = self._publisher.publish_unfinished(self._progress, status)
            return published or self._last_confirmed(status)
        except OutOfTime:
            if published := self._publisher.publish_again(self._progress, status):
                return published
        raise UnfinishedError("--max-time ran out before a stock build had confirmed the failure")

    def _last_confirmed(self, status: Status) -> Published:
        """Publishes the last result that was confirmed, or else the original."""
        checker = self._context.checker
        latest = self._progress.latest
        bug = latest.bug
        original = latest.original.graph
        if self._publisher.confirmed is None and original.is_as_given:
            if not same_bug.shows(checker, bug, replace(original, is_as_given=False)):
                raise SetupError(
                    f"TVM fails on the file as it is ({bug.symptom}), but not on relayreduce's own text "
                    "of it, so it cannot be shrunk. That is a fault of relayreduce"
                )
        self._progress.notes.say(
            "the smallest program did not fail the same way when it was confirmed, "
            "so a larger one is written, with no diagnosis"
        )
        for earlier in filter(
            None, (self._publisher.confirmed, replace(latest, best=latest.original))
        ):
            if published := self._publisher.publish(self._progress, earlier, status):
                return published
        if not bug.may_be_flaky and same_bug.confirmed(checker, bug, original):
            raise SetupError(
                f"stock builds show the failure ({bug.symptom}), but the script that was written for "
                "it does not. That is a fault of relayreduce"
            )
        if status is Status.OUT_OF_TIME:
            raise OutOfTime
        raise NoFailureError(
            "the failure did not show again on a stock build; if it is rare, raise --repeat"
        )
