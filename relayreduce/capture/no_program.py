"""Answers for a script whose failure no program repeats."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from relayreduce.capture import advice
from relayreduce.capture.failures import (
    Failure,
    ending_of,
    have_same_tensors,
    is_plain_check,
    last_calls,
    raised_in_tvm,
)
from relayreduce.capture.observation import Observation
from relayreduce.capture.replay import OtherFailureError
from relayreduce.capture.script_job import ScriptJob
from relayreduce.capture.standalone import standalone
from relayreduce.capture.worker import run
from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NotFound, NothingFoundError, Reason
from relayreduce.find.session import Notes
from relayreduce.formats.source import Source
from relayreduce.oracle.same_bug import is_same_error
from relayreduce.oracle.sides import SCRIPT
from relayreduce.oracle.symptom import TIMEOUT
from relayreduce.runners.messages import LEFT_ASIDE, tvm_named


def without_a_program(
    job: ScriptJob,
    seen: Observation,
    failures: Sequence[Failure],
    reasons: Mapping[int, list[InputError | NoFailureError]],
) -> Failing:
    """Cuts the script's own statements if it has ended in an error, and else says what was seen."""
    certain = next((at for at, failure in enumerate(failures) if failure.is_certain), None)
    obstacle = "" if certain is None else job.obstacle(failures[certain])
    is_known = certain is not None and is_refused(job, failures[certain], reasons.get(certain, []))
    is_lacking = is_known or advice.lacks_something(seen)
    is_overruled = job.has_own_sides and job.good_tvm is None
    if not (is_lacking or is_overruled) and (failing := _by_statements(job, seen)):
        return failing
    if certain is not None:
        unrepeated = _unrepeated(job, seen, failures[certain], reasons.get(certain, []))
        if obstacle:
            return _extracted_or_raise(job, unrepeated)
        raise unrepeated
    errors = [error for listed in reasons.values() for error in listed]
    is_asserted = any(complaint["is_assertion"] for complaint in seen.complaints)
    if seen.unseen and (is_asserted or (seen.ended_well and not seen.steps)):
        reason = f"{job.name}: not all that it does could be followed ({seen.unseen[0]})"
        raise InputError(reason)
    if seen.ended_well:
        return _passing(job, seen, errors)
    if len(last_calls(seen)) > 1 and is_asserted:
        raise InputError(advice.differing_modules(job.name, seen, errors))
    reason = advice.own_failure(job.name, seen, job.environment, job.host.python_for())
    if is_asserted and any(isinstance(error, NothingFoundError) for error in errors):
        reason += ". The usual sides agree on its program"
    if advice.lacks_something(seen):
        return _extracted_or_raise(job, InputError(reason))
    raise InputError(reason)


def is_refused(job: ScriptJob, failure: Failure, errors: Sequence[Exception]) -> bool:
    """Tells whether the failure is known to lie with the program or the machine, however it is repeated."""
    if failure.step.attempt["forms"] and job.obstacle(failure):
        return True
    return any(not isinstance(error, (NoFailureError, OtherFailureError)) for error in errors[:1])


def _by_statements(job: ScriptJob, seen: Observation) -> Failing | None:
    """Takes the script as the program.

    Without the statements that it checks, any assertion would fail. So they stay, unless a good TVM is given.
    """
    ending = ending_of(seen)
    complaint = next(iter(seen.complaints), None)
    good = job.good_tvm
    is_checked = good is None and complaint is not None and is_plain_check(seen, complaint)
    if ending is None or ending.kind == TIMEOUT or not (good or is_checked or raised_in_tvm(seen)):
        return None
    skipped = [*job.host.options.skip, *["script-statements"] * is_checked]
    options = replace(
        job.host.options, good=str(good or SCRIPT), bad=SCRIPT, skip=skipped, entry=None
    )
    job.listener.progress("repeating the script's failure", 0, 0)
    for text in standalone(job.script.code.text, complaint, list(seen.plugins)):
        source = Source(job.name, text.encode(), job.script.home / job.script.file)
        case = Case.of(source, None, None, options)
        notes = Notes()
        with contextlib.suppress(InputError, NoFailureError):
            failing = first_failure(
                subjects_of(case, options, job.session, notes.say, run.start), notes
            )
            symptom = failing.found.bug.symptom
            is_open = good is not None and symptom.on_both_sides and not raised_in_tvm(seen)
            if is_same_error(ending, symptom) and not is_open:
                line = complaint["line"] if complaint else next(iter(seen.last_lines), 0)
                lead = f"ran {job.name}: at line {line} it ends with {ending.message[:200]}"
                notes.release(
                    job.listener,
                    f"{lead}. No program repeats that, so its own statements are cut",
                )
                return failing
    return None


def _unrepeated(
    job: ScriptJob, seen: Observation, failure: Failure, errors: list[InputError | NoFailureError]
) -> InputError | NoFailureError:
    is_overruled = job.has_own_sides or job.has_own_tensors or job.tolerance is not None
    if is_overruled and errors and isinstance(errors[0], NoFailureError):
        return errors[0]
    texts = [str(error).rstrip(".") for error in errors] or [job.obstacle(failure)]
    steps = [step for form in failure.step.attempt["forms"][-1:] for step in form["left_out"]]
    if not all(have_same_tensors(failure.step, peer) for peer in failure.peers):
        texts = [
            "The two runs that it compares were given different tensors, so they differ by chance"
        ]
    elif steps and errors:
        texts[1:-1] = []
        texts.append(f"No side repeats {', '.join(steps)}, but --test can run anything")
    texts += advice.passes_elsewhere(seen, failure)
    return InputError(
        f"{job.name}:{failure.line}: {advice.described(failure)}, but that cannot be shrunk. "
        + ". ".join(dict.fromkeys(texts))
    )


def _passing(
    job: ScriptJob, seen: Observation, errors: list[InputError | NoFailureError]
) -> Failing:
    if errors and job.has_own_sides:
        return _extracted_or_raise(job, errors[0])
    facts = job.environment
    if not seen.steps:
        idle = "it ends without an error, and compiles nothing in its own process"
        error = NoFailureError(f"no failure found in {job.name}: {idle}")
        return _extracted_or_raise(job, error)
    hints = [f"Its program could not be checked: {e}" for e in errors if isinstance(e, InputError)]
    if any(isinstance(error, NothingFoundError) for error in errors) and not seen.comparisons:
        hints.append(
            "The usual sides agree on its program. If it prints a result that you know to be "
            "wrong, let it assert the right one"
        )
    hints.append("--good and --bad compare its program in other ways")
    if LEFT_ASIDE in facts:
        hints.append(f"The TVM on PYTHONPATH, {facts[LEFT_ASIDE]}, was left aside")
    raise NothingFoundError(
        f"no failure found: {job.name} passes on {tvm_named(facts)}. {'. '.join(hints[-3:])}",
        NotFound(Reason.AGREE, facts),
    )


def _extracted_or_raise(job: ScriptJob, error: InputError | NoFailureError) -> Failing:
    """Tries the program in the text of a script that never got to it, and else raises `error`.

    The text holds the programs of all its tests, so it cannot stand for one that was named.
    """
    if job.script.source.test:
        raise error
    try:
        failing = job.failing(job.given, job.host.options)
    except (InputError, NoFailureError, SetupError):
        raise error from None
    failing.notes.release(job.listener, f"{error}. So only the program in its text is used")
    return failing
