"""What went wrong in a script, read from what it did. Many scripts only print, and assert nothing."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relayreduce.capture.messages import Comparison
from relayreduce.capture.observation import Observation, Step
from relayreduce.graph.tensor import Array
from relayreduce.oracle.compare import Tolerance, compare, margins
from relayreduce.oracle.symptom import MISMATCH, Symptom

EXACT = Tolerance(0, 0)
# For a script that asserts by means of its own: the loosest under which its results differ.
_GUESSES = (Tolerance(), Tolerance(1e-5, 1e-5), EXACT)


@dataclass(frozen=True)
class Expected:
    """What the script compared a result with. It may have reshaped or transposed that first."""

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
    step: Step  # on the bad side
    symptom: Symptom | None  # None if any will do
    line: int
    peers: tuple[Step, ...] = ()  # on what may be the good side
    expected: Expected | None = None
    tolerance: Tolerance | None = None  # the script's
    output: int | None = None  # the one that it compared
    is_certain: bool = True  # or else only the program's own reference can tell


def _programs(step: Step) -> set[str]:
    return {form["program"] for form in step.attempt["forms"]}


def _words(step: Step) -> list[str]:
    return [
        *(w for form in step.attempt["forms"][:1] for w in form["words"]),
        *step.attempt["words"],
    ]


def _effort(step: Step) -> tuple[int, ...]:
    """Reporters compare in either order, so the side that does less is taken for the good one."""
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


def _maker(seen: Observation, stored: str, position: int) -> tuple[Step, bool] | None:
    """The last run before `position` that gave this array, and whether in another order."""
    earlier = [step for step in reversed(_runs(seen)) if step.position < position]
    if (same := next((step for step in earlier if stored in step.outputs), None)) is not None:
        return same, False
    for is_reordered, step in itertools.product((False, True), earlier):
        if Expected(seen.load(stored), is_reordered).is_among(_outputs(seen, step), EXACT):
            return step, is_reordered
    return None


def _of_comparison(seen: Observation, position: int, compared: Comparison) -> Failure | None:
    arrays = compared["actual"], compared["desired"]
    makers = [_maker(seen, stored, position) for stored in arrays]
    if makers[0] and makers[1] and makers[0][0] is makers[1][0]:  # the reference, in another order
        makers[0 if makers[0][1] > makers[1][1] else 1] = None
    made = [(maker, arrays[1 - at]) for at, maker in enumerate(makers) if maker]
    if not made:
        return None
    (bad, is_reordered), other = max(made, key=lambda item: _effort(item[0][0]))
    peers = tuple(step for (step, _), _ in made if step is not bad)
    expected = Expected(seen.load(other), is_reordered)
    result = Expected(seen.load(arrays[arrays[0] == other]), is_reordered)
    places = (at for at, x in enumerate(_outputs(seen, bad)) if result.is_among([x], EXACT))
    line, tolerance = compared["line"], _tolerance_of(compared)
    return Failure(bad, Symptom(MISMATCH), line, peers, expected, tolerance, next(places, None))


def _failed_comparisons(seen: Observation) -> dict[int, Comparison]:
    """Not those of arrays that pass another, as when a script also prints whether they are equal."""

    def arrays(compared: Comparison) -> frozenset[str]:
        return frozenset((compared["actual"], compared["desired"]))

    close = {arrays(c) for c in seen.comparisons.values() if c["holds"] and seen.ended_well}
    return {
        position: compared
        for position, compared in seen.comparisons.items()
        if not (compared["holds"] or arrays(compared) in close or position in seen.excused)
    }


def _errors(seen: Observation) -> Iterator[tuple[int, Failure]]:
    """A build that worked on the same program is the good side, unless its run then failed."""
    broken = [_words(step) for step in seen.steps if step.symptom is not None]
    builds = (step for step in seen.steps if step.attempt["stage"] == "build")
    working = [step for step in builds if _words(step) not in broken]
    for step in seen.steps:
        if step.symptom is not None and step.position not in seen.excused:
            peers = [peer for peer in reversed(working) if _programs(peer) & _programs(step)]
            yield step.position, Failure(step, step.symptom, step.attempt["line"], tuple(peers[:1]))


def _have_same_inputs(first: Step, second: Step) -> bool:
    left, right = first.attempt["inputs"], second.attempt["inputs"]
    return all(left[name] == right[name] for name in left.keys() & right.keys())


def _differing_runs(seen: Observation, runs: list[Step], tolerance: Tolerance) -> Iterator[Failure]:
    for pair in itertools.combinations(runs, 2):
        good, bad = sorted(pair, key=_effort)
        if good.outputs != bad.outputs and _programs(good) & _programs(bad):
            if _have_same_inputs(good, bad):
                if compare(_outputs(seen, good), _outputs(seen, bad), tolerance).margin > 1:
                    line = bad.attempt["line"]
                    yield Failure(bad, Symptom(MISMATCH), line, (good,), tolerance=tolerance)


def _doubtful_runs(seen: Observation, runs: list[Step], tolerance: Tolerance) -> Iterator[Failure]:
    """Runs of a model or a kernel, but not those that agree with one in onnxruntime."""
    for step in runs:
        has_reference = any(form["has_reference"] for form in step.attempt["forms"])
        given, outputs = set(step.attempt["inputs"].values()), _outputs(seen, step)
        own = (r["outputs"] for r in seen.references.values() if set(r["inputs"].values()) <= given)
        agrees = any(compare(list(map(seen.load, r)), outputs, tolerance).margin <= 1 for r in own)
        if has_reference and not agrees:
            line = step.attempt["line"]
            yield Failure(step, Symptom(MISMATCH), line, tolerance=tolerance, is_certain=False)


def _unasserted(seen: Observation, wanted: Tolerance | None) -> Iterator[Failure]:
    """Differences that the script prints, or tests by means of its own or after further work."""
    cleared = set(seen.excused)
    for position, compared in seen.comparisons.items():
        for stored in (compared["actual"], compared["desired"]) if compared["holds"] else ():
            if seen.ended_well and (maker := _maker(seen, stored, position)) is not None:
                cleared.add(maker[0].position)
    distinct = {
        (str(step.attempt["forms"]), *step.attempt["words"], *step.outputs): step
        for step in _runs(seen)
        if wanted is not None or step.position not in cleared
    }
    runs, failed = list(distinct.values()), list(_failed_comparisons(seen).values())
    tolerances: Sequence[Tolerance] = _GUESSES[:1]
    if wanted is not None:
        tolerances = [wanted]
    elif failed:
        tolerances = [_tolerance_of(failed[-1])]
    elif any(complaint["is_assertion"] for complaint in seen.complaints):
        tolerances = _GUESSES
    elif seen.ended_well and seen.comparisons:
        return  # it compares what it has made of the results, and is content
    for tolerance in tolerances:
        yield from _differing_runs(seen, runs, tolerance)
        yield from _doubtful_runs(seen, runs, tolerance)


def failures_in(seen: Observation, wanted: Tolerance | None = None) -> Iterator[Failure]:
    """The likeliest to be the reporter's first: what ended the script, or else the first it met."""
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


def last_use(seen: Observation) -> Failure | None:
    """For sides or tensors that the user gives: the last program that the script ran, or else held."""
    steps = _runs(seen) or seen.steps
    if not (steps := [step for step in steps if step.attempt["forms"]]):
        return None
    alike = sorted((step for step in steps if _programs(step) & _programs(steps[-1])), key=_effort)
    good, bad = alike[0], alike[-1]
    peers = (good,) * (good.attempt["stage"] in ("build", "run") and _words(good) != _words(bad))
    tolerance = next(map(_tolerance_of, reversed(seen.comparisons.values())), None)
    return Failure(bad, None, bad.attempt["line"], peers, tolerance=tolerance, is_certain=False)
