"""Runs the triage of a folder. Only this process reads the cases and writes the results."""

from __future__ import annotations

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

import msgspec

from relayreduce.campaign import executors, grouping, stamps
from relayreduce.campaign.case_files import CaseFiles
from relayreduce.campaign.cases import find_cases
from relayreduce.campaign.executors import Place
from relayreduce.campaign.luggage import Luggage
from relayreduce.campaign.task import CaseResult, Done, Outcome, shrink_case, shrink_case_elsewhere
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.errors import InputError, OptionError, SetupError
from relayreduce.folder import migrate
from relayreduce.folder.folder import OutputFolder, exclusive, names_in
from relayreduce.folder.identity import own_build
from relayreduce.folder.journal import Journal
from relayreduce.graph.model import digest_of
from relayreduce.job.shrink import chosen_passes
from relayreduce.options import Listener, Options
from relayreduce.report.report import Status, json_text, rank
from relayreduce.runners.messages import LEFT_ASIDE, build_of

_JOURNAL = ".journal"
_SECONDS_BETWEEN_SUMMARIES = 5
_ANSWERS = (Outcome.BUG, Outcome.NO_FAILURE, Outcome.BUILD_FAULT)


class Triage:
    def __init__(
        self, folder: Path, output: Path, options: Mapping[str, Any], listener: Listener
    ) -> None:
        self._output, self._options, self._listener = output, dict(options), listener
        self._checked = Options(**options)
        chosen_passes(self._checked.skip)
        self._stamps = stamps.Stamps(self._checked)
        if not os.path.isdir(folder):
            raise InputError(f"{folder}: not a folder")
        if folder.resolve().is_relative_to(os.path.realpath(output)):
            raise InputError(f"{output}: the output folder cannot be, or hold, the folder of cases")
        listing = find_cases(folder, output, self._checked.trust)
        self._cases, self._left_out = listing.cases, listing.left_out
        if not self._cases:
            raise InputError(f"{folder}: found no programs in it{listing.first_reasons}")
        self._folder, self._journal = OutputFolder(output), Journal()
        self._tvms: dict[str, stamps.Installed] = {}  # Each machine's TVMs are kept by digest.
        self._results: dict[str, CaseResult] = {}
        self._issues: dict[str, str] = {}
        self._earlier: set[str] = set()  # A previous run found a bug in these cases.
        self._known: list[BugKey] = []

    def run(self, scheduler: str | None) -> dict[str, Any]:
        jobs = self._checked.job_count
        opening = executors.cluster(scheduler) if scheduler else executors.local(jobs)
        with exclusive(self._output), opening as place:
            self._open()
            if not self._journal:
                self._write_summary()
            self._ask_for_tvms(place)
            waiting = self._reuse_stored_results()
            try:
                self._work(waiting, place, is_local=not scheduler)
            finally:
                summary = self._write_summary()
        self._require_usable_options()
        return summary

    def _open(self) -> None:
        journal = self._output / _JOURNAL
        self._folder.settle()
        try:
            if names_in(self._output) and not journal.exists() and not self._checked.force:
                raise InputError(
                    f"{self._output}: holds other files. Choose another with -o, or give --force"
                )
            self._journal.load(journal)
            with journal.open("ab") as file:
                file.write(b"\n")  # The newline ends any journal line that a kill cut short.
        except OSError as error:
            raise InputError(f"{self._output}: cannot write there ({error.strerror})") from None
        self._journal.append_to(journal)
        self._earlier = {name for name in self._journal if self._stored(name).bugs}

    def _stored(self, name: str) -> CaseResult:
        try:
            return msgspec.convert(migrate.triage_entry(self._journal[name]), CaseResult)
        except (KeyError, msgspec.ValidationError):
            raise InputError(
                f"{self._output}: its record of {name} is damaged, or of a later release. "
                "Choose another folder with -o"
            ) from None

    def _ask_for_tvms(self, place: Place) -> None:
        if not place.capacity():
            self._listener.note("waiting for a worker to join the cluster")
        while not place.capacity():
            time.sleep(0.2)
        for tvms in place.on_each_machine(functools.partial(stamps.installed, self._checked)):
            self._tvms[digest_of(tvms)] = tvms
            for facts in (facts for facts in tvms if facts and LEFT_ASIDE in facts):
                self._listener.note(f"the TVM on PYTHONPATH, {facts[LEFT_ASIDE]}, is left aside")

    def _reuse_stored_results(self) -> deque[CaseFiles]:
        """Takes over the stored results that still hold, and returns the cases that are not done."""
        waiting = deque[CaseFiles]()
        for case in self._cases:
            result = self._still_valid_result(case) if case.name in self._journal else None
            if result is not None:
                self._note(case, result)
            if result is None or result.ran_out_of_time:
                waiting.append(case)
        if done := len(self._cases) - len(waiting):
            self._listener.note(f"{done} of {len(self._cases)} cases were done before")
        return waiting

    def _still_valid_result(self, case: CaseFiles) -> CaseResult | None:
        result = self._stored(case.name)
        stamp = self._stamps.of(case)
        is_answer = result.outcome in (*_ANSWERS, Outcome.OTHER_SYSTEM)
        state = stamps.state_of_files(result.files_read)
        is_unchanged = result.stamp == stamp and result.state_of_files_read == state
        if result.bugs:
            is_kept = self._issue_of(case) is not None
        else:  # Nothing tells all that a test depends on, and asking it again costs one run.
            is_kept = result.release == own_build() and self._checked.test is None
        holds = is_answer and is_unchanged and is_kept and result.tvm in self._tvms
        return result if holds else None

    def _folder_of(self, name: str) -> OutputFolder:
        return OutputFolder(self._output / grouping.output_name(name))

    def _issue_of(self, case: CaseFiles) -> str | None:
        """Returns the path of a case's issue. A pass's bug in a Keras or TensorFlow model has one only in `ir/`."""
        folder = grouping.output_name(case.name)
        names = (f"{folder}/issue.md", f"{folder}/ir/issue.md")
        return next((name for name in names if (self._output / name).is_file()), None)

    def _save(self, case: CaseFiles, result: CaseResult, stamp: str) -> CaseResult:
        tvm = result.tvm or next(iter(self._tvms))
        saved = msgspec.structs.replace(result, stamp=stamp, tvm=tvm, release=own_build())
        self._journal[case.name] = msgspec.to_builtins(saved)
        return saved

    def _note(self, case: CaseFiles, result: CaseResult) -> None:
        self._results[case.name] = result
        if result.bugs and (issue := self._issue_of(case)):
            self._issues[case.name] = issue
        for bug in result.bugs:
            key = grouping.key_of(bug)
            if bug.status is Status.REDUCED and not any(map(key.is_like, self._known)):
                self._known.append(key)
        self._listener.case_done(len(self._results), len(self._cases), len(self._known))

    def _work(self, waiting: deque[CaseFiles], place: Place, is_local: bool) -> None:
        """Runs the cases, loading only as many as can run, so memory stays flat and each gets the latest known bugs."""
        running: dict[Future[Done], tuple[CaseFiles, str]] = {}
        written_at = time.monotonic()
        while waiting or running:
            while waiting and len(running) < max(place.capacity(), 1):
                case = waiting.popleft()
                stamp = self._stamps.of(case)  # Stamp before loading, as a fuzzer may still write.
                try:
                    task = case.load(), self._options, tuple(self._known)
                    work: Callable[..., Done] = shrink_case
                    if not is_local:
                        luggage = Luggage.of(case, self._checked)
                        work = functools.partial(shrink_case_elsewhere, luggage)
                    running[place.executor.submit(work, *task)] = case, stamp
                except InputError as error:
                    self._record(case, stamp, CaseResult(Outcome.UNREADABLE, str(error)), {})
                except MemoryError:
                    self._record(case, stamp, CaseResult(Outcome.ERROR, "out of memory"), {})
            for future in wait(running, _SECONDS_BETWEEN_SUMMARIES, FIRST_COMPLETED).done:
                try:
                    done = future.result()
                except Exception as lost:  # Dask gives up on a case that kills its workers.
                    done = CaseResult(Outcome.ERROR, repr(lost)), {}
                self._record(*running.pop(future), *done)
            place.capacity()
            if time.monotonic() - written_at > _SECONDS_BETWEEN_SUMMARIES:
                self._write_summary()
                written_at = time.monotonic()

    def _require_usable_options(self) -> None:
        """Raises if the options suit no case at all. A side that suits only some formats is no error."""
        results = self._results.values()
        refusals = [result.message for result in results if result.outcome is Outcome.WRONG_OPTION]
        if refusals and not any(result.outcome in _ANSWERS for result in results):
            raise OptionError(refusals[0])

    def _record(
        self, case: CaseFiles, stamp: str, result: CaseResult, files: Mapping[str, bytes]
    ) -> None:
        self._listener.detail(f"{case.name}: {result.message or result.bugs[0].status.value}")
        if earlier := self._results.get(case.name):  # Only a case that ran out of time runs twice.
            is_worse = result.ran_out_of_time and rank(earlier.bugs) < rank(result.bugs)
            if result.outcome in (Outcome.ERROR, Outcome.WRONG_OPTION) or is_worse:
                return
        try:
            if files:
                self._publish(self._folder_of(case.name), files)
        except SetupError as error:
            result = CaseResult(Outcome.ERROR, str(error))
        self._note(case, self._save(case, result, stamp))

    def _publish(self, folder: OutputFolder, files: Mapping[str, bytes]) -> None:
        for name in folder.publish(files):
            self._listener.note(f"a file of yours was in the way, and is now {folder.path / name}")

    def _write_summary(self) -> dict[str, Any]:
        tvms = {build_of(facts): facts for each in self._tvms.values() for facts in each if facts}
        total, environments = len(self._cases), list(tvms.values())
        summary = grouping.summarise(
            self._results, self._earlier, total, self._issues, self._left_out, environments
        )
        texts = {
            "triage.json": json_text(summary),
            "triage.md": grouping.markdown(summary, self._results),
        }
        self._publish(self._folder, {k: text.encode(errors="replace") for k, text in texts.items()})
        return summary
