"""Works out what went wrong in a script from its recorded calls, since many scripts print and assert nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relayreduce.capture.messages import Attempt, Comparison, Complaint, Form, ScriptCall
from relayreduce.capture.observation import Observation, Step
from relayreduce.graph.tensor import Array
from relayreduce.oracle.compare import Tolerance, compare, margins
from relayreduce.oracle.sides import PASSES_ONLY
from relayreduce.oracle.symptom import MISMATCH, Symptom, error_symptom

EXACT = Tolerance(0, 0)
# If a script's assertion is not observed, these tolerances are tried on its results, the loosest first.
_GUESSES = (Tolerance(), Tolerance(1e-5, 1e-5), EXACT)


@dataclass(frozen=True)
class Expected:
    """Holds the array that a script compared a result with, perhaps after reshaping or transposing the result."""

    array: Array
    is_reordered: bool = False

    def is_among(self, outputs: Sequence[Array], tolerance: Tolerance) -> bool:
        whole = [np.concatenate(outputs, axis=None)] if len(outputs) > 1 else []
        return any(self._is_like(output, tolerance) for output in [*outputs, *whole])

    def _is_like(self, output: Array, tolerance: Tolerance) -> bool:
        is_numeric = self.array.dtype.kind not in "US" and output.dtype.kind not in "US"
        if self.array.size != output.size or not is_numeric:
            return False
        pair = [array.reshape(-1).astype(np.float64) for array in (self.array, output)]
        left, right = map(np.sort, pair) if self.is_reordered else pair
        return bool((margins(left, right, *tolerance.bounds(output)[:2], False) <= 1).all())


@dataclass(frozen=True)
class Failure:
    step: Step  # The failing step ran on the bad side.
    symptom: Symptom | None  # A symptom of None accepts any failure.
    line: int
    peers: tuple[Step, ...] = ()  # The peers are steps that may serve as the good side.
    expected: Expected | None = None
    tolerance: Tolerance | None = None  # The tolerance is the one that the script used.
    output: int | None = None  # `output` is the index of the output that the script compared.
    is_certain: bool = True  # An uncertain failure must be confirmed by the program's reference.
    expected_module: Form | None = None  # The script compared its module with this one.


def _programs(step: Step) -> set[str]:
    return {form["program"] for form in step.attempt["forms"]}


def _words(step: Step) -> list[str]:
    forms = step.attempt["forms"]
    return (forms[0]["words"] if forms else []) + step.attempt["words"]


def _effort(step: Step) -> tuple[int, ...]:
    """Ranks a step by how much it optimises. Scripts compare in either order, so the lower rank is the good side."""
    words = _words(step)
    level = next((int(word[1]) for word in words if word[0] == "O" and word[1:].isdigit()), 2)
    switched_off = sum(w[0] == "-" or ("disable" in w and w.endswith("=true")) for w in words)
    added = sum(word[0] == "+" or word in ("optimize-first", "schedule") for word in words)
    others = sum("=" in word and word != "pipeline=default" for word in words)
    return added, level, -switched_off, others, "debug" not in words, "vm" in words


def _tolerance_of(compared: Comparison) -> Tolerance:
    return Tolerance(compared["rtol"], compared["atol"], exact_integers=False)


def _runs(seen: Observation) -> list[Step]:
    return [step for step in seen.steps if step.outputs]


def _outputs(seen: Observation, step: Step) -> list[Array]:
    return list(map(seen.load, step.outputs))


def _producer(seen: Observation, stored: str, position: int) -> tuple[Step, bool] | None:
    """Returns the last run before `position` that produced an array, and whether its elements were reordered."""
    earlier = [step for step in reversed(_runs(seen)) if step.position < position]
    if (same := next((step for step in earlier if stored in step.outputs), None)) is not None:
        return same, False
    for is_reordered, step in itertools.product((False, True), earlier):
        if Expected(seen.load(stored), is_reordered).is_among(_outputs(seen, step), EXACT):
            return step, is_reordered
    return None


def _of_comparison(seen: Observation, position: int, compared: Comparison) -> Failure | None:
    arrays = compared["actual"], compared["desired"]
    producers = [_producer(seen, stored, position) for stored in arrays]
    # If one run matches both arrays, the array that matches only after reordering is the script's reference.
    if producers[0] and producers[1] and producers[0][0] is producers[1][0]:
        producers[0 if producers[0][1] > producers[1][1] else 1] = None
    made = [(producer, arrays[1 - at]) for at, producer in enumerate(producers) if producer]
    if not made:
        return None
    (bad, is_reordered), other = max(made, key=lambda item: _effort(item[0][0]))
    peers = tuple(step for (step, _), _ in made if step is not bad)
    expected = Expected(seen.load(other), is_reordered)
    own = arrays[1] if arrays[0] == other else arrays[0]
    result = Expected(seen.load(own), is_reordered)
    places = (at for at, x in enumerate(_outputs(seen, bad)) if result.is_among([x], EXACT))
    line = compared["line"]
    tolerance = _tolerance_of(compared)
    return Failure(bad, Symptom(MISMATCH), line, peers, expected, tolerance, next(places, None))


def _failed_comparisons(seen: Observation) -> dict[int, Comparison]:
    """Returns the failed comparisons, except those whose arrays pass another comparison in a script that ends well."""

    def arrays(compared: Comparison) -> frozenset[str]:
        return frozenset((compared["actual"], compared["desired"]))

    close = {arrays(c) for c in seen.comparisons.values() if c["holds"] and seen.ended_well}
    return {
        position: compared
        for position, compared in seen.comparisons.items()
        if not (compared["holds"] or arrays(compared) in close or position in seen.excused)
    }


def _errors(seen: Observation) -> Iterator[tuple[int, Failure]]:
    """Yields the steps that raised or crashed. The good side is a build of the same program that never failed."""
    broken = [_words(step) for step in seen.steps if step.symptom is not None]
    builds = (step for step in seen.steps if step.attempt["stage"] == "build")
    working = [step for step in builds if _words(step) not in broken]
    for step in seen.steps:
        if step.symptom is not None and step.position not in seen.excused:
            peers = [peer for peer in reversed(working) if _programs(peer) & _programs(step)]
            yield step.position, Failure(step, step.symptom, step.attempt["line"], tuple(peers[:1]))


def _tensors(step: Step) -> dict[str, str]:
    params = {k: v for form in step.attempt["forms"] for k, v in form["params"].items()}
    inputs = list(step.attempt["inputs"].items())
    is_kernel = any(
        form["has_reference"] and not form["is_model"] for form in step.attempt["forms"]
    )
    # A kernel is given its outputs too, and what they held before is no input.
    return dict(inputs[: len(inputs) - len(step.outputs)] if is_kernel else inputs) | params


def have_same_tensors(first: Step, second: Step) -> bool:
    left = _tensors(first)
    right = _tensors(second)
    return all(left[name] == right[name] for name in left.keys() & right.keys())


def _differing_runs(
    seen: Observation, runs: list[Step], cleared: set[int], tolerance: Tolerance
) -> Iterator[Failure]:
    for pair in itertools.combinations(runs, 2):
        good, bad = sorted(pair, key=_effort)
        if good.outputs != bad.outputs and _programs(good) & _programs(bad):
            if have_same_tensors(good, bad) and not {good.position, bad.position} <= cleared:
                if compare(_outputs(seen, good), _outputs(seen, bad), tolerance).margin > 1:
                    line = bad.attempt["line"]
                    yield Failure(bad, Symptom(MISMATCH), line, (good,), tolerance=tolerance)


def _doubtful_runs(seen: Observation, runs: list[Step], tolerance: Tolerance) -> Iterator[Failure]:
    """Yields the runs that have a reference to check them, except runs that agree with the script's onnxruntime run."""
    for step in runs:
        has_reference = any(form["has_reference"] for form in step.attempt["forms"])
        given = set(step.attempt["inputs"].values())
        outputs = _outputs(seen, step)
        own = (r["outputs"] for r in seen.references.values() if set(r["inputs"].values()) <= given)
        agrees = any(compare(list(map(seen.load, r)), outputs, tolerance).margin <= 1 for r in own)
        if has_reference and not agrees:
            line = step.attempt["line"]
            yield Failure(step, Symptom(MISMATCH), line, tolerance=tolerance, is_certain=False)


def _cleared(seen: Observation) -> set[int]:
    """Returns the positions of the steps that the script has checked, and found right."""
    cleared = set(seen.excused)
    for position, compared in seen.comparisons.items():
        if compared["holds"] and seen.ended_well:
            made = (_producer(seen, compared[role], position) for role in ("actual", "desired"))
            # A check of values that the script has processed vouches for all the runs before it.
            steps = [step for step, _ in filter(None, made)] or _runs(seen)
            cleared |= {step.position for step in steps if step.position < position}
    return cleared


def _unasserted(seen: Observation, wanted: Tolerance | None) -> Iterator[Failure]:
    """Yields mismatches that no observed comparison explains, as when a script only prints its results."""
    cleared = _cleared(seen) if wanted is None else set()
    distinct = {
        (str(step.attempt["forms"]), *step.attempt["words"], *step.outputs): step
        for step in sorted(_runs(seen), key=lambda step: step.position in cleared)
        if wanted is not None or step.position not in seen.excused
    }
    runs = list(distinct.values())
    failed = list(_failed_comparisons(seen).values())
    tolerances: Sequence[Tolerance] = _GUESSES[:1]
    if wanted is not None:
        tolerances = [wanted]
    elif failed:
        tolerances = [_tolerance_of(failed[-1])]
    elif any(complaint["is_assertion"] for complaint in seen.complaints):
        tolerances = _GUESSES
    unchecked = [run for run in runs if run.position not in cleared]
    for tolerance in tolerances:
        yield from _differing_runs(seen, runs, cleared, tolerance)
        yield from _doubtful_runs(seen, unchecked, tolerance)


def failures_in(seen: Observation, wanted: Tolerance | None = None) -> Iterator[Failure]:
    """Yields a script's failures in order, or in reverse if it ended badly, since the last one then ended it."""
    met = dict(_errors(seen))
    for position, compared in _failed_comparisons(seen).items():
        if (failure := _of_comparison(seen, position, compared)) is not None:
            met[position] = failure
    yield from (met[at] for at in sorted(met, reverse=not seen.ended_well))
    explained = {failure.step.position for failure in met.values()}
    for failure in _unasserted(seen, wanted):
        if failure.step.position not in explained:
            is_guess = failure.tolerance == Tolerance()
            yield replace(failure, tolerance=None) if is_guess else failure


def unchecked_uses(seen: Observation) -> list[Failure]:
    """Returns a use of a program for the usual sides: a run that nothing checks, or the last before a failed check."""
    cleared = _cleared(seen)
    right = {step.outputs for step in _runs(seen) if step.position in cleared}
    steps = [s for s in seen.steps if s.position not in cleared and s.outputs not in right]
    if not any(complaint["is_assertion"] for complaint in seen.complaints):
        steps = [step for step in steps if step.outputs and seen.ended_well]
    return [replace(use, tolerance=None) for use in filter(None, [last_use(steps, seen)])]


def last_use(steps: list[Step], seen: Observation) -> Failure | None:
    """Returns the last program that these steps ran, or else held."""
    steps = [step for step in steps if step.outputs] or steps
    if not (steps := [step for step in steps if step.attempt["forms"]]):
        return None
    alike = sorted((step for step in steps if _programs(step) & _programs(steps[-1])), key=_effort)
    good = alike[0]
    bad = alike[-1]
    is_peer = good.attempt["stage"] in ("build", "run") and _words(good) != _words(bad)
    peers = (good,) if is_peer else ()
    tolerance = next(map(_tolerance_of, reversed(seen.comparisons.values())), None)
    return Failure(bad, None, bad.attempt["line"], peers, tolerance=tolerance, is_certain=False)


def _step_of(call: ScriptCall, own_words: Sequence[str] = (), more: Sequence[str] = ()) -> Step:
    forms: list[Form] = [{**x, "words": [*x["words"], *own_words]} for x in call["forms"]]
    attempt = Attempt(
        name=call["callee"],
        line=call["site"][0],
        stage="pass",
        forms=forms,
        words=[*call["words"], *more],
        device="",
        inputs={},
        entry="",
    )
    return Step(attempt, 0)


def last_calls(seen: Observation) -> list[ScriptCall]:
    """Returns the innermost call with programs that the script's ending went through, once for each program."""
    lines = seen.complaints[0]["lines"] if seen.complaints else seen.last_lines
    calls = [call for call in seen.calls.values() if call["forms"]]
    calls = [call for call in calls if any(call["site"][0] <= n <= call["site"][2] for n in lines)]
    # An assertion may be about the result of a call that has returned.
    is_assertion = bool(seen.complaints) and seen.complaints[0]["is_assertion"]
    calls = [call for call in calls if is_assertion or call["step"] not in seen.returned]
    last = calls[-1] if calls else None
    return [x for x in calls if last and (x["site"], x["turn"]) == (last["site"], last["turn"])]


def ending_of(seen: Observation) -> Symptom | None:
    """Returns the error or the crash that ended the script."""
    if not seen.complaints:
        return seen.death
    error = seen.complaints[0]["error"]
    return error_symptom("compile", error["message"], error["log"], error["where"], error["place"])


def raised_in_tvm(seen: Observation) -> bool:
    """Tells whether the script ended in TVM, by a crash or by an error that is no failed check."""
    if not seen.complaints:
        return seen.died_in_tvm
    complaint = seen.complaints[0]
    if complaint["is_assertion"] and (not complaint["is_in_tvm"] or len(last_calls(seen)) > 1):
        return False
    return complaint["is_in_tvm"] and "StructuralEqual" not in complaint["error"]["message"]


def is_plain_check(seen: Observation, complaint: Complaint) -> bool:
    """Tells whether the script asserts something about TVM's work that compares neither arrays nor modules."""
    compares = (
        any(not each["holds"] for each in seen.comparisons.values()) or len(last_calls(seen)) > 1
    )
    is_bare = (
        complaint["error"]["message"].startswith("AssertionError") and not complaint["is_in_tvm"]
    )
    return is_bare and not compares and bool(seen.calls) and not any(x.outputs for x in seen.steps)


def failing_call(seen: Observation) -> Failure | None:
    """Returns the failure of the call that ended the script. A side can repeat it, whatever it calls."""
    symptom = ending_of(seen)
    calls = last_calls(seen)
    if symptom is None or not calls or calls[0]["step"] in seen.returned:
        return None
    step = _step_of(calls[0], [f"+{calls[0]['step']}"], [PASSES_ONLY])
    return Failure(step, symptom, step.attempt["line"])


def failed_module_checks(seen: Observation) -> Iterator[Failure]:
    """Yields the ways to try the very program of a failed assertion: as a module, and on the usual sides."""
    calls = last_calls(seen) if seen.complaints and seen.complaints[0]["is_assertion"] else []
    made = [call for call in calls if any(x["words"] or x["is_model"] for x in call["forms"])]
    for call in made[:1]:
        others = [other["forms"][-1] for other in calls if other is not call]
        checked = Failure(_step_of(call), None, call["site"][0], is_certain=False)
        if not others:
            yield replace(checked, step=_step_of(call, more=[PASSES_ONLY]))
        yield replace(checked, expected_module=next(iter(others), None))
