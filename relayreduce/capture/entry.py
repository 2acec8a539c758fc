"""Finds the failure in the user's input, which is either a program or a Python script."""

from __future__ import annotations

import contextlib
import functools
import itertools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.capture import advice
from relayreduce.capture.command import plain_command
from relayreduce.capture.failures import (
    Failure,
    ending_of,
    failed_module_checks,
    failing_call,
    failures_in,
    have_same_tensors,
    is_plain_check,
    last_calls,
    last_use,
    raised_in_tvm,
    unchecked_uses,
)
from relayreduce.capture.messages import Form
from relayreduce.capture.observation import Observation, observe
from relayreduce.capture.own_modules import OwnModules
from relayreduce.capture.replay import OtherFailureError, Replay, case_of, options_of
from relayreduce.capture.script import Script, syntax_error
from relayreduce.capture.standalone import standalone
from relayreduce.capture.ways import Way, ways_to_repeat
from relayreduce.capture.worker import run
from relayreduce.errors import InputError, NoFailureError, OptionError, SetupError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NotFound, NothingFoundError, Reason
from relayreduce.find.session import Notes, Session
from relayreduce.formats.source import Source
from relayreduce.options import Listener, Options
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.same_bug import is_same_error
from relayreduce.oracle.sides import DEFAULT_TARGET, SCRIPT, Side
from relayreduce.oracle.symptom import TIMEOUT
from relayreduce.runners.messages import LEFT_ASIDE, is_own_step, tvm_named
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
        capture = _Capture(script, case, host, session, Path(folder))
        seen = capture.observed()
        on_script_read(seen.files_read)
        return capture.failure(seen, output)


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


def _names_own_importer(word: str) -> bool:
    return word.startswith("importer=") and is_own_step(word)


@dataclass(frozen=True)
class _Capture:
    script: Script
    given: Case
    host: Host
    session: Session
    folder: Path

    @property
    def listener(self) -> Listener:
        return self.session.listener

    @property
    def _name(self) -> str:
        return self.script.source.name

    @property
    def _has_own_sides(self) -> bool:
        """Returns whether the user's options replace the comparison that the script makes."""
        options = self.host.options
        return bool(options.good or options.bad or options.test) or options.target != DEFAULT_TARGET

    @property
    def _good_tvm(self) -> Side | None:
        """Returns the side that runs the script itself on another TVM, if that is all that the user gave."""
        good = self.given.good
        if good is None or self.given.bad is not None or not good.names_tvm:
            return None
        is_bare = replace(good, python=None, tvm=None) == Side()
        return replace(good, runner=SCRIPT) if is_bare else None

    @property
    def _has_own_tensors(self) -> bool:
        return self.given.inputs is not None or self.given.params is not None

    @property
    def _tolerance(self) -> Tolerance | None:
        options = self.host.options
        is_given = options.rtol is not None or options.atol is not None
        return Tolerance.given(options.rtol, options.atol) if is_given else None

    def observed(self) -> Observation:
        self.listener.progress("running the script", 0, 0)
        seconds = self.host.options.timeout or READING_SECONDS
        if repairs := self.script.code.repairs:
            self.listener.note(f"repaired {self._name}: {'; '.join(repairs)}")
        seen = observe(self.script, self.host, self.folder, seconds)
        for text in dict.fromkeys(seen.unseen):
            self.listener.detail(f"not observed: {text}")
        return seen

    def failure(self, seen: Observation, output: Path | None) -> Failing:
        failures = list(itertools.islice(failures_in(seen, self._tolerance), _MOST_FAILURES))
        if self._has_own_sides or self._has_own_tensors:
            failures += filter(None, [last_use(seen.steps, seen)])
        elif not any(failure.is_certain for failure in failures):
            if raised_in_tvm(seen):
                failures[:0] = filter(None, [failing_call(seen)])
            failures += list(failed_module_checks(seen)) or unchecked_uses(seen)
        reasons: dict[int, list[InputError | NoFailureError]] = {}
        modules = OwnModules(self.script, seen, self.session.workers)
        for at, failure in enumerate(failures):
            deferred = None
            for way in ways_to_repeat(failure, self._forms(seen, failure), modules):
                if way.failure is not failure and self._is_refused(failure, reasons.get(at, [])):
                    continue
                self.listener.progress("repeating the script's failure", 0, 0)
                try:
                    case, failing = self._replayed(seen, way)
                except (InputError, NoFailureError) as error:
                    if isinstance(error, OptionError) and not reasons and self._has_own_sides:
                        raise
                    self.listener.detail(f"as {Path(way.form['program']).suffix}: {error}")
                    # Without the user's code, TVM may know neither a pipeline nor an operator.
                    is_telling = way.own_module or not seen.tvm_ran_own_code
                    if is_telling or isinstance(error, NoFailureError) or not seen.calls:
                        reasons.setdefault(at, []).append(error)
                    continue
                # If no build takes a module that the user's code has made, that code may be at fault.
                if not (way.follows_own_code and failing.found.bug.symptom.on_both_sides):
                    return self._announced(seen, case, failing, way.failure, output)
                deferred = deferred or (case, failing, way.failure)
            if deferred:
                return self._announced(seen, *deferred, output)
        return self._without_a_program(seen, failures, reasons)

    def _without_a_program(
        self,
        seen: Observation,
        failures: Sequence[Failure],
        reasons: Mapping[int, list[InputError | NoFailureError]],
    ) -> Failing:
        """Cuts the script's own statements if it has ended in an error, and else says what was seen."""
        certain = next((at for at, failure in enumerate(failures) if failure.is_certain), None)
        obstacle = "" if certain is None else self._obstacle(failures[certain])
        is_refused = certain is not None and self._is_refused(
            failures[certain], reasons.get(certain, [])
        )
        is_lacking = is_refused or advice.lacks_something(seen)
        is_overruled = self._has_own_sides and self._good_tvm is None
        if not (is_lacking or is_overruled) and (failing := self._by_statements(seen)):
            return failing
        if certain is not None:
            unrepeated = self._unrepeated(seen, failures[certain], reasons.get(certain, []))
            if obstacle:
                return self._extracted_or_raise(unrepeated)
            raise unrepeated
        errors = [error for listed in reasons.values() for error in listed]
        is_asserted = any(complaint["is_assertion"] for complaint in seen.complaints)
        if seen.unseen and (is_asserted or (seen.ended_well and not seen.steps)):
            reason = f"{self._name}: not all that it does could be followed ({seen.unseen[0]})"
            raise InputError(reason)
        if seen.ended_well:
            return self._passing(seen, errors)
        if len(last_calls(seen)) > 1 and is_asserted:
            raise InputError(advice.differing_modules(self._name, seen, errors))
        reason = advice.own_failure(self._name, seen, self._environment, self.host.python_for())
        if is_asserted and any(isinstance(error, NothingFoundError) for error in errors):
            reason += ". The usual sides agree on its program"
        if advice.lacks_something(seen):
            return self._extracted_or_raise(InputError(reason))
        raise InputError(reason)

    def _is_refused(self, failure: Failure, errors: Sequence[Exception]) -> bool:
        """Tells whether the failure is known to lie with the program or the machine, however it is repeated."""
        if failure.step.attempt["forms"] and self._obstacle(failure):
            return True
        return any(
            not isinstance(error, (NoFailureError, OtherFailureError)) for error in errors[:1]
        )

    def _by_statements(self, seen: Observation) -> Failing | None:
        """Takes the script as the program.

        Without the statements that it checks, any assertion would fail. So they stay, unless a good TVM is given.
        """
        ending = ending_of(seen)
        complaint = next(iter(seen.complaints), None)
        good = self._good_tvm
        is_checked = good is None and complaint is not None and is_plain_check(seen, complaint)
        if (
            ending is None
            or ending.kind == TIMEOUT
            or not (good or is_checked or raised_in_tvm(seen))
        ):
            return None
        skipped = [*self.host.options.skip, *["script-statements"] * is_checked]
        options = replace(
            self.host.options, good=str(good or SCRIPT), bad=SCRIPT, skip=skipped, entry=None
        )
        self.listener.progress("repeating the script's failure", 0, 0)
        for text in standalone(self.script.code.text, complaint, list(seen.plugins)):
            source = Source(self._name, text.encode(), self.script.home / self.script.file)
            case = Case.of(source, None, None, options)
            notes = Notes()
            with contextlib.suppress(InputError, NoFailureError):
                failing = first_failure(
                    subjects_of(case, options, self.session, notes.say, run.start), notes
                )
                symptom = failing.found.bug.symptom
                is_open = good is not None and symptom.on_both_sides and not raised_in_tvm(seen)
                if is_same_error(ending, symptom) and not is_open:
                    line = complaint["line"] if complaint else next(iter(seen.last_lines), 0)
                    lead = f"ran {self._name}: at line {line} it ends with {ending.message[:200]}"
                    notes.release(
                        self.listener,
                        f"{lead}. No program repeats that, so its own statements are cut",
                    )
                    return failing
        return None

    @property
    def _environment(self) -> dict[str, str]:
        return self.host.environment(self.host.tvm_runtime(run.start))

    def _obstacle(self, failure: Failure) -> str:
        return advice.obstacle(failure, self._environment, self.host.python_for())

    def _forms(self, seen: Observation, failure: Failure) -> list[Form]:
        """Returns the saved forms of the program to replay. An uncertain failure needs a form with a reference."""
        forms = failure.step.attempt["forms"]
        # The script's own call of the importer is needed only if it does more than a side says.
        if self._has_own_sides or not (seen.tvm_ran_own_code or any(x["left_out"] for x in forms)):
            forms = [
                x
                for x in forms
                if not (x["is_model"] and any(map(_names_own_importer, x["words"])))
            ]
        if self._has_own_sides:
            # Later snapshots already include the steps of the script's own side.
            return forms[: 1 + any(form["is_model"] for form in forms)]
        if self._obstacle(failure):
            return []
        needs_reference = not failure.is_certain and failure.symptom is not None
        return [form for form in forms if form["has_reference"] or not needs_reference]

    def _replayed(self, seen: Observation, way: Way) -> tuple[Case, Failing]:
        """Replays a failure, and returns a case that no longer needs the script, together with its failure."""
        failure = way.failure
        form = way.form
        notes = Notes()
        case = case_of(self.given, seen, failure.step, form, self.folder)
        options = options_of(self.host.options, failure, form, case.source)
        options = replace(options, imports=[*options.imports, *filter(None, [way.own_module])])
        try:
            context, question = next(subjects_of(case, options, self.session, notes.say))
        except InputError as error:
            is_of_the_program = (
                isinstance(error, OptionError) or "not well formed" in form["remark"]
            )
            kind = type(error) if is_of_the_program else OtherFailureError
            raise kind(advice.unreadable(case.source.name, form, error)) from None
        is_healthy = functools.partial(self._is_expected_module_healthy, seen, failure)
        replay = Replay(
            context, question, seen, failure, form, not self._has_own_tensors, is_healthy
        )
        try:
            found = replay.verified()
        except (OtherFailureError, NoFailureError) as error:
            if not self._has_own_sides and (of_shapes := replay.of_shapes(case, self.folder)):
                with contextlib.suppress(InputError, NoFailureError):
                    failing = self._failing(of_shapes, options)
                    failing.notes.say(
                        "the values are right, so the shapes that TVM infers are compared"
                    )
                    return of_shapes, failing
            message = advice.unrepeated(context.form.name, question, form, error)
            if isinstance(error, NothingFoundError):
                raise NothingFoundError(message, error.outcome) from None
            raise type(error)(message) from None
        case = replace(case, good=found.question.good, bad=found.question.bad)
        narrowed = None if self._has_own_sides else replay.narrowed(case, found, self.folder)
        if narrowed is not None:
            with contextlib.suppress(InputError, NoFailureError):
                failing = self._failing(narrowed, replace(options, outputs=()))
                failing.notes.say(f"kept only output {failure.output}, which the script compares")
                return narrowed, failing
        notes.say(*found.notes)
        return case, Failing(context, found, notes)

    def _is_expected_module_healthy(self, seen: Observation, failure: Failure) -> bool:
        """Tells whether the module that a failed check wanted builds, and gives the right values."""
        if failure.expected_module is not None:
            case = case_of(self.given, seen, failure.step, failure.expected_module, self.folder)
            try:
                self._failing(case, self.host.options)
            except NothingFoundError as error:
                return error.outcome.reason is Reason.AGREE
            except InputError:
                pass
        return False

    def _failing(self, case: Case, options: Options) -> Failing:
        """Returns the failure of `case`, or raises if it passes. Notes are held back until the failure is chosen."""
        notes = Notes()
        return first_failure(subjects_of(case, options, self.session, notes.say), notes)

    def _announced(
        self, seen: Observation, case: Case, failing: Failing, failure: Failure, output: Path | None
    ) -> Failing:
        command, files = plain_command(case, failing.context.form, output)
        what = (
            f": at line {failure.line}, {advice.described(failure)}" if failure.is_certain else ""
        )
        if failure.symptom is None and not (self._has_own_sides or self._has_own_tensors):
            is_checked = any(complaint["is_assertion"] for complaint in seen.complaints)
            unseen = "No comparison of its results was seen, so the usual sides were compared"
            what = f": at line {failure.line}, a check fails" if is_checked else f". {unseen}"
        lead = f"ran {self._name} and took its {failing.context.form.name} program{what}"
        failing.notes.release(self.listener, lead)
        if output is not None:
            failing.notes.say(f"the same without the script: {command}")
        return replace(failing, files=files)

    def _unrepeated(
        self, seen: Observation, failure: Failure, errors: list[InputError | NoFailureError]
    ) -> InputError | NoFailureError:
        is_overruled = self._has_own_sides or self._has_own_tensors or self._tolerance is not None
        if is_overruled and errors and isinstance(errors[0], NoFailureError):
            return errors[0]
        texts = [str(error).rstrip(".") for error in errors] or [self._obstacle(failure)]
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
            f"{self._name}:{failure.line}: {advice.described(failure)}, but that cannot be shrunk. "
            + ". ".join(dict.fromkeys(texts))
        )

    def _passing(self, seen: Observation, errors: list[InputError | NoFailureError]) -> Failing:
        if errors and self._has_own_sides:
            return self._extracted_or_raise(errors[0])
        facts = self._environment
        if not seen.steps:
            idle = "it ends without an error, and compiles nothing in its own process"
            error = NoFailureError(f"no failure found in {self._name}: {idle}")
            return self._extracted_or_raise(error)
        hints = [
            f"Its program could not be checked: {e}" for e in errors if isinstance(e, InputError)
        ]
        if any(isinstance(error, NothingFoundError) for error in errors) and not seen.comparisons:
            hints.append(
                "The usual sides agree on its program. If it prints a result that you know to be "
                "wrong, let it assert the right one"
            )
        hints.append("--good and --bad compare its program in other ways")
        if LEFT_ASIDE in facts:
            hints.append(f"The TVM on PYTHONPATH, {facts[LEFT_ASIDE]}, was left aside")
        raise NothingFoundError(
            f"no failure found: {self._name} passes on {tvm_named(facts)}. {'. '.join(hints[-3:])}",
            NotFound(Reason.AGREE, facts),
        )

    def _extracted_or_raise(self, error: InputError | NoFailureError) -> Failing:
        """Tries the program in the text of a script that never got to it, and else raises `error`.

        The text holds the programs of all its tests, so it cannot stand for one that was named.
        """
        if self.script.source.test:
            raise error
        try:
            failing = self._failing(self.given, self.host.options)
        except (InputError, NoFailureError, SetupError):
            raise error from None
        failing.notes.release(self.listener, f"{error}. So only the program in its text is used")
        return failing
