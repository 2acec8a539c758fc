"""Shrinks one triage case. The task takes and returns plain values, so it can run on another machine."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec

from relayreduce.campaign import stamps
from relayreduce.campaign.case_files import Bundle
from relayreduce.campaign.luggage import Luggage
from relayreduce.capture.entry import failure_in
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.errors import InputError, NoFailureError, OptionError, SetupError
from relayreduce.find.case import Case
from relayreduce.find.outcome import NotComparedError, NothingFoundError
from relayreduce.find.session import open_session
from relayreduce.graph.model import digest_of
from relayreduce.job.every_bug import shrink_bugs
from relayreduce.options import Listener, Options
from relayreduce.report.report import FORMAT_VERSION, BugSummary, Status


class Outcome(str, Enum):
    BUG = "bug"
    NO_FAILURE = "no-failure"
    BUILD_FAULT = "build-fault"
    OTHER_SYSTEM = "other-system"
    UNREADABLE = "unreadable"
    WRONG_OPTION = "wrong-option"
    ERROR = "error"


class CaseResult(msgspec.Struct):
    """Holds the result of one case, as a line of a triage's journal."""

    outcome: Outcome
    message: str = ""
    remarks: str | None = None  # Remarks are the part of the message particular to this case.
    bugs: list[BugSummary] = []  # A case has several bugs only with `--all`.
    not_as_recorded: str = ""
    # A result is reused only while the following fields stay the same.
    stamp: str = ""  # The stamp is a digest of the case's files and the options.
    tvm: str = ""  # The TVM that the case ran on is stored as a digest.
    release: str = ""  # A bug holds for later relayreduce releases too, but other results do not.
    files_read: list[str] = []  # A reporter's script read these files.
    state_of_files_read: str = ""
    version: int = FORMAT_VERSION

    @property
    def ran_out_of_time(self) -> bool:
        return bool(self.bugs) and self.bugs[0].status is Status.OUT_OF_TIME


Done = tuple[CaseResult, Mapping[str, bytes]]  # A result comes with its output folder's files.


def shrink_case(bundle: Bundle, options: Mapping[str, Any], known: Sequence[BugKey]) -> Done:
    files_read: list[str] = []
    try:
        result, files = _shrunk(bundle, options, known, files_read)
    except Exception as error:  # One bad case must not stop the run.
        result, files = _without_bug(error), {}
        if bundle.loose_tensors and result.outcome is Outcome.NO_FAILURE:
            remark = f"{bundle.loose_tensors} was taken for its inputs if it fits them"
            result.message = f"{result.message}. {remark}"
            result.remarks = ". ".join(filter(None, [result.remarks, remark]))
    result.files_read, result.state_of_files_read = files_read, stamps.state_of_files(files_read)
    return result, files


def shrink_case_elsewhere(
    luggage: Luggage, bundle: Bundle, options: Mapping[str, Any], known: Sequence[BugKey]
) -> Done:
    """Shrinks a case on a cluster and records the TVM, since each machine may have a different one."""
    tvm = digest_of(stamps.installed(Options(**options)))
    with luggage.unpacked(bundle.source.path or Path()) as (program, moved, root):
        here = replace(bundle, source=replace(bundle.source, path=program))
        result, files = shrink_case(here, {**options, **moved}, known)
    read = [path.removeprefix(root) for path in result.files_read]
    return msgspec.structs.replace(result, tvm=tvm, files_read=read), files


def _shrunk(
    bundle: Bundle, options: Mapping[str, Any], known: Sequence[BugKey], files_read: list[str]
) -> Done:
    own, log = ({}, None) if options.get("test") else (bundle.settings, bundle.fuzzer_log)
    has_sides = options.get("good") or options.get("bad")
    if has_sides:
        own = {name: value for name, value in own.items() if name not in ("good", "bad")}
    if log and bundle.system != "tvm" and not has_sides:
        message = f"{log.by} found it in {bundle.system}. To try it on TVM, give --bad O4"
        return CaseResult(Outcome.OTHER_SYSTEM, message), {}
    settings = Options(**{**own, **options, "jobs": 1})
    case = replace(Case.of(bundle.source, bundle.inputs, bundle.params, settings), fuzzer_log=log)
    if bundle.loose_tensors:
        case = replace(case, found_beside=(bundle.loose_tensors,))
    with open_session(settings, Listener()) as session:
        failing = failure_in(case, settings, session, on_script_read=files_read.extend)
        report, result = shrink_bugs(failing, None, known)
    remark = log.not_as_recorded if log and not report.is_as_recorded else ""
    return CaseResult(Outcome.BUG, bugs=report.all_bugs, not_as_recorded=remark), result.files


def _without_bug(error: Exception) -> CaseResult:
    if isinstance(error, (NothingFoundError, NotComparedError)):
        outcome = Outcome.NO_FAILURE if isinstance(error, NoFailureError) else Outcome.ERROR
        outcome = Outcome.BUILD_FAULT if error.outcome.met_build_fault else outcome
        return CaseResult(outcome, str(error), ". ".join(error.outcome.remarks))
    kinds = {
        NoFailureError: Outcome.NO_FAILURE,
        SetupError: Outcome.ERROR,
        OptionError: Outcome.WRONG_OPTION,
        InputError: Outcome.UNREADABLE,
    }
    for kind in (kind for kind in kinds if isinstance(error, kind)):
        return CaseResult(kinds[kind], str(error))
    return CaseResult(Outcome.ERROR, f"{type(error).__name__}: {error}")
