"""Finds the failure in the user's input, which is either a program or a Python script."""

from __future__ import annotations

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from relayreduce.capture.failures import (
    failed_module_checks,
    failing_call,
    failures_in,
    last_use,
    raised_in_tvm,
    unchecked_uses,
)
from relayreduce.capture.no_program import is_refused, without_a_program
from relayreduce.capture.observation import Observation, observe
from relayreduce.capture.own_modules import OwnModules
from relayreduce.capture.repeating import announced, forms_to_replay, replayed
from relayreduce.capture.script import Script, syntax_error
from relayreduce.capture.script_job import ScriptJob
from relayreduce.capture.ways import ways_to_repeat
from relayreduce.errors import InputError, NoFailureError, OptionError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.session import Notes, Session
from relayreduce.options import Options
from relayreduce.oracle.sides import SCRIPT
from relayreduce.workers.host import READING_SECONDS, Host

_MOST_FAILURES = 6  # A script may run many cases, so only this many failures are tried.
_TRUST = "With --trust the script is run, and its own program, tensors and sides are taken"


def failure_in(
    case: Case,
    options: Options,
    session: Session,
    output: Path | None = None,
    on_script_read: Callable[[Sequence[str]], None] = lambda paths: None,
) -> Failing:
    """Finds the failure in `case`, or raises if nothing fails. `output` is the folder for the reduced result.

    `on_script_read` receives the paths of the files that a script has imported or opened.
    """
    script = Script.of(case.source) if options.pick is None and options.bad != SCRIPT else None
    if script is None or not options.trust:
        return _failure_without_running(case, options, session, script is not None)
    with tempfile.TemporaryDirectory(prefix="relayreduce-capture-") as folder:
        host = Host(session.workers, options, session.listener.note)
        job = ScriptJob(script, case, host, session, Path(folder))
        seen = _observed(job)
        on_script_read(seen.files_read)
        return _failure_of_script(job, seen, output)


def _failure_without_running(
    case: Case, options: Options, session: Session, is_script: bool
) -> Failing:
    notes = Notes(session.listener)
    subjects = subjects_of(case, options, session, notes.say)
    try:
        first = next(subjects)
    except OptionError:
        raise
    except InputError as error:
        cause = None if is_script else syntax_error(case.source)
        hint = _TRUST if is_script else cause and f"Nor can --trust run it as a script: {cause}"
        raise InputError(f"{str(error).rstrip('.')}. {hint}") if hint else error from None
    if is_script:
        notes.say(f"{case.source.name} is a script, and only its program was read. {_TRUST}")
    return first_failure(itertools.chain([first], subjects), notes)


def _observed(job: ScriptJob) -> Observation:
    job.listener.progress("running the script", 0, 0)
    seconds = job.host.options.timeout or READING_SECONDS
    if repairs := job.script.code.repairs:
        job.listener.note(f"repaired {job.name}: {'; '.join(repairs)}")
    seen = observe(job.script, job.host, job.folder, seconds)
    for text in dict.fromkeys(seen.unseen):
        job.listener.detail(f"not observed: {text}")
    return seen


def _failure_of_script(job: ScriptJob, seen: Observation, output: Path | None) -> Failing:
    failures = list(itertools.islice(failures_in(seen, job.tolerance), _MOST_FAILURES))
    if job.has_own_sides or job.has_own_tensors:
        failures += filter(None, [last_use(seen.steps, seen)])
    elif not any(failure.is_certain for failure in failures):
        if raised_in_tvm(seen):
            failures[:0] = filter(None, [failing_call(seen)])
        failures += list(failed_module_checks(seen)) or unchecked_uses(seen)
    reasons: dict[int, list[InputError | NoFailureError]] = {}
    modules = OwnModules(job.script, seen, job.session.workers)
    for at, failure in enumerate(failures):
        deferred = None
        for way in ways_to_repeat(failure, forms_to_replay(job, seen, failure), modules):
            if way.failure is not failure and is_refused(job, failure, reasons.get(at, [])):
                continue
            job.listener.progress("repeating the script's failure", 0, 0)
            try:
                case, failing = replayed(job, seen, way)
            except (InputError, NoFailureError) as error:
                if isinstance(error, OptionError) and not reasons and job.has_own_sides:
                    raise
                job.listener.detail(f"as {Path(way.form['program']).suffix}: {error}")
                # Without the user's code, TVM may know neither a pipeline nor an operator.
                is_telling = way.own_module or not seen.tvm_ran_own_code
                if is_telling or isinstance(error, NoFailureError) or not seen.calls:
                    reasons.setdefault(at, []).append(error)
                continue
            # If no build takes a module that the user's code has made, that code may be at fault.
            if not (way.follows_own_code and failing.found.bug.symptom.on_both_sides):
                return announced(job, seen, case, failing, way.failure, output)
            deferred = deferred or (case, failing, way.failure)
        if deferred:
            return announced(job, seen, *deferred, output)
    return without_a_program(job, seen, failures, reasons)
