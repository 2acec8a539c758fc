"""Repeats a script's failure as a program and two sides, which no longer need the script."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import replace
from pathlib import Path

from relayreduce.capture import advice
from relayreduce.capture.command import plain_command
from relayreduce.capture.failures import (
    Failure,
)
from relayreduce.capture.messages import Form
from relayreduce.capture.observation import Observation
from relayreduce.capture.replay import OtherFailureError, Replay, case_of, options_of
from relayreduce.capture.script_job import ScriptJob
from relayreduce.capture.ways import Way
from relayreduce.errors import InputError, NoFailureError, OptionError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.first import Failing
from relayreduce.find.outcome import NothingFoundError, Reason
from relayreduce.find.session import Notes
from relayreduce.runners.messages import is_own_step


def _names_own_importer(word: str) -> bool:
    return word.startswith("importer=") and is_own_step(word)


def forms_to_replay(job: ScriptJob, seen: Observation, failure: Failure) -> list[Form]:
    """Returns the saved forms of the program to replay. An uncertain failure needs a form with a reference."""
    forms = failure.step.attempt["forms"]
    # The script's own call of the importer is needed only if it does more than a side says.
    if job.has_own_sides or not (seen.tvm_ran_own_code or any(x["left_out"] for x in forms)):
        forms = [
            x for x in forms if not (x["is_model"] and any(map(_names_own_importer, x["words"])))
        ]
    if job.has_own_sides:
        # Later snapshots already include the steps of the script's own side.
        return forms[: 1 + any(form["is_model"] for form in forms)]
    if job.obstacle(failure):
        return []
    needs_reference = not failure.is_certain and failure.symptom is not None
    return [form for form in forms if form["has_reference"] or not needs_reference]


def replayed(job: ScriptJob, seen: Observation, way: Way) -> tuple[Case, Failing]:
    """Replays a failure, and returns a case that no longer needs the script, together with its failure."""
    failure = way.failure
    form = way.form
    notes = Notes()
    case = case_of(job.given, seen, failure.step, form, job.folder)
    options = options_of(job.host.options, failure, form, case.source)
    options = replace(options, imports=[*options.imports, *filter(None, [way.own_module])])
    try:
        context, question = next(subjects_of(case, options, job.session, notes.say))
    except InputError as error:
        is_of_the_program = isinstance(error, OptionError) or "not well formed" in form["remark"]
        kind = type(error) if is_of_the_program else OtherFailureError
        raise kind(advice.unreadable(case.source.name, form, error)) from None
    is_healthy = functools.partial(_is_expected_module_healthy, job, seen, failure)
    replay = Replay(context, question, seen, failure, form, not job.has_own_tensors, is_healthy)
    try:
        found = replay.verified()
    except (OtherFailureError, NoFailureError) as error:
        if not job.has_own_sides and (of_shapes := replay.of_shapes(case, job.folder)):
            with contextlib.suppress(InputError, NoFailureError):
                failing = job.failing(of_shapes, options)
                failing.notes.say(
                    "the values are right, so the shapes that TVM infers are compared"
                )
                return of_shapes, failing
        message = advice.unrepeated(context.form.name, question, form, error)
        if isinstance(error, NothingFoundError):
            raise NothingFoundError(message, error.outcome) from None
        raise type(error)(message) from None
    case = replace(case, good=found.question.good, bad=found.question.bad)
    narrowed = None if job.has_own_sides else replay.narrowed(case, found, job.folder)
    if narrowed is not None:
        with contextlib.suppress(InputError, NoFailureError):
            failing = job.failing(narrowed, replace(options, outputs=()))
            failing.notes.say(f"kept only output {failure.output}, which the script compares")
            return narrowed, failing
    notes.say(*found.notes)
    return case, Failing(context, found, notes)


def _is_expected_module_healthy(job: ScriptJob, seen: Observation, failure: Failure) -> bool:
    """Tells whether the module that a failed check wanted builds, and gives the right values."""
    if failure.expected_module is not None:
        case = case_of(job.given, seen, failure.step, failure.expected_module, job.folder)
        try:
            job.failing(case, job.host.options)
        except NothingFoundError as error:
            return error.outcome.reason is Reason.AGREE
        except InputError:
            pass
    return False


def announced(
    job: ScriptJob,
    seen: Observation,
    case: Case,
    failing: Failing,
    failure: Failure,
    output: Path | None,
) -> Failing:
    command, files = plain_command(case, failing.context.form, output)
    what = f": at line {failure.line}, {advice.described(failure)}" if failure.is_certain else ""
    if failure.symptom is None and not (job.has_own_sides or job.has_own_tensors):
        is_checked = any(complaint["is_assertion"] for complaint in seen.complaints)
        unseen = "No comparison of its results was seen, so the usual sides were compared"
        what = f": at line {failure.line}, a check fails" if is_checked else f". {unseen}"
    lead = f"ran {job.name} and took its {failing.context.form.name} program{what}"
    failing.notes.release(job.listener, lead)
    if output is not None:
        failing.notes.say(f"the same without the script: {command}")
    return replace(failing, files=files)
