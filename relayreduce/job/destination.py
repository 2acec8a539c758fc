"""Writes a job's result to its output folder, taking account of what the folder already holds."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from relayreduce.find.case import Case
from relayreduce.find.first import Failing
from relayreduce.find.session import Notes
from relayreduce.folder import identity, migrate
from relayreduce.folder.folder import JOURNAL_PREFIX, OutputFolder
from relayreduce.folder.journal import Journal
from relayreduce.options import Options
from relayreduce.report.report import BugSummary, Report, Status, rank


class Destination:
    """A destination is an output folder that one job has claimed."""

    def __init__(
        self, folder: OutputFolder, job_id: str, journal: Journal, options: Options
    ) -> None:
        self.path, self.job_id = folder.path, job_id
        self._folder, self._journal, self._options = folder, journal, options
        self._journal_name = JOURNAL_PREFIX + identity.own_build()
        self._holds_earlier_format = migrate.is_earlier_result(folder.report)
        self._stored: Sequence[BugSummary] = ()  # An earlier run of this job left these bugs.
        if folder.holds_this_job():
            self._stored = _bugs_in(folder)
            if options.test is None:  # A user's test may have changed, so its checks run again.
                journal.load(self.path / self._journal_name)

    def accept(self, failing: Failing) -> None:
        """Decides, once the failure is found, whether the folder's stored checks and result belong to this job."""
        if self._journal.has_replayed:
            failing.notes.say(f"resuming from {len(self._journal.loaded)} checks in {self.path}")
        else:  # The TVM or the program has changed, so the stored checks are of no use.
            self._journal.forget_loaded()
        if self._holds_earlier_format:
            facts = failing.context.form.name, failing.found.given, failing.found.bug
            is_same = migrate.may_be_same_job(self._folder.report, *facts, self._options)
            if not is_same and not self._options.force:
                raise self._folder.refusal()
            self._stored = _bugs_in(self._folder) if is_same else ()

    def write(
        self, files: Mapping[str, bytes], report: Report, is_final: bool, notes: Notes
    ) -> None:
        """Publishes the files, unless an unfinished result would replace a better one, or one bug several."""
        is_complete = is_final and (len(self._stored) < 2 or bool(report.bugs))
        if self._stored and not is_complete and rank(self._stored) < rank(report.all_bugs):
            is_midway = self._options.all and report.status is Status.REDUCED
            if report.status is not Status.PARTIAL and not is_midway:
                notes.say(f"{self.path} holds a better result of this job, which stays")
            if (self.path / self._journal_name).is_file():
                self._journal.append_to(self.path / self._journal_name)
            return
        if self._holds_earlier_format:
            kept, self._holds_earlier_format = self._folder.keep_earlier(), False
            notes.say(f"the result of an earlier release is kept in {self.path / kept}")
        self._journal.append_to(None)
        for name in self._folder.publish({**files, self._journal_name: self._journal.dump()}):
            notes.say(f"a file of yours was in the way, and is now {name}")
        self._journal.append_to(self.path / self._journal_name)
        self._stored = ()


def _bugs_in(folder: OutputFolder) -> list[BugSummary]:
    report = folder.report
    with contextlib.suppress(msgspec.ValidationError):  # The user may have edited it.
        first = {**report, "operators": []}  # A report lists its operators in another form.
        return msgspec.convert([first, *report.get("bugs", [])[1:]], list[BugSummary])
    return []


@contextlib.contextmanager
def claimed(
    path: Path | None, case: Case, options: Options, journal: Journal
) -> Iterator[Destination | None]:
    if path is None:
        yield None
        return
    job_id = identity.job_id(
        case.source.data + case.source.test.encode(), [case.inputs, case.params], options
    )
    folder = OutputFolder(path, job_id)
    with folder.claimed(options.force, case.files):
        try:
            yield Destination(folder, job_id, journal, options)
        finally:
            journal.append_to(None)
