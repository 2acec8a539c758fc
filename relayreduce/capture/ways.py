"""Lists the ways to repeat a script's failure: with TVM alone first, and then with the user's own code."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from relayreduce.capture.failures import Failure, failing_call, last_calls
from relayreduce.capture.messages import Form, ScriptCall
from relayreduce.capture.observation import Observation, Step
from relayreduce.capture.own_modules import OwnModules
from relayreduce.runners.messages import is_own_step


@dataclass(frozen=True)
class Way:
    failure: Failure
    form: Form
    own_module: Path | None = None
    follows_own_code: bool = False  # The user's code has made this program, and is not repeated.


def _own_calls(seen: Observation, step: Step, form: Form) -> list[ScriptCall]:
    words = filter(is_own_step, [*form["words"], *step.attempt["words"]])
    return [seen.calls[word.removeprefix("+").removeprefix("importer=")] for word in words]


def _calls_of_both_sides(seen: Observation, failure: Failure, form: Form) -> list[ScriptCall]:
    calls = _own_calls(seen, failure.step, form)
    for peer in failure.peers:
        for other in (x for x in peer.attempt["forms"] if x["program"] == form["program"]):
            calls += [call for call in _own_calls(seen, peer, other) if call not in calls]
    return calls


def _call_at(seen: Observation, step: Step) -> ScriptCall | None:
    """Returns the script's last call with a program that has led to the step, or else its last before it."""
    calls = list(seen.calls.values())
    earlier = [call for call in calls if seen.call_positions[call["step"]] < step.position] or calls
    led = [call for call in earlier if step.attempt["line"] in call["lines"]]
    return (led or earlier)[-1] if calls else None


def ways_to_repeat(failure: Failure, forms: Sequence[Form], modules: OwnModules) -> Iterator[Way]:
    seen = modules.seen
    step = failure.step
    with_own = [form for form in forms if _own_calls(seen, step, form)]
    plain = [form for form in forms if form not in with_own]
    own_calls = (call for form in with_own for call in _own_calls(seen, step, form))
    follows_own_code = any(call["step"] in seen.own_steps for call in own_calls)
    is_error = failure.symptom is not None and not failure.symptom.is_wrong_result
    ends_script = is_error and any(step.attempt["line"] in x["lines"] for x in last_calls(seen))
    call = failing_call(seen) if ends_script and step.attempt["stage"] != "run" else None
    if call is not None and step.attempt["stage"] == "pass":  # What was left out is what fails.
        plain = [form for form in plain if not form["left_out"]]
    yield from (Way(failure, form, None, follows_own_code) for form in plain)

    tried = [(failure, form) for form in with_own]
    for form in plain[:1] if seen.tvm_ran_own_code else ():
        # TVM's own importer takes any smaller model, and the script's call of it may not.
        is_freer = form["is_model"] and not form["left_out"]
        tried.insert(0 if is_freer else len(tried), (failure, form))
    if call is not None and call.step.attempt != step.attempt:
        tried += [(call, form) for form in call.step.attempt["forms"]]
    for module_for in (modules.cut, modules.whole):
        for repeated, form in tried:
            calls = _calls_of_both_sides(seen, repeated, form)
            if until := _call_at(seen, repeated.step):
                yield from (Way(repeated, form, path) for path in module_for(calls, until))
