"""Is a wrong result rounding, or a fault?"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relayreduce.formats.base import Format
from relayreduce.graph import Edit, Graph, Kind, Tensor, Values, leaf
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.draws import generator
from relayreduce.graph.tensor import Array
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Outputs, compare
from relayreduce.oracle.cures import Cure, culprits_of
from relayreduce.oracle.runner import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC

ROUNDING, MISCOMPILE, IMPORTER, UNDECIDED = "rounding", "miscompile", "importer", "undecided"
Record = Callable[[Graph], Values]
_NARROW_FLOATS = {"float32": "float64", "float16": "float64"}
_APPROXIMATING_PASSES = ("FastMath",)
_FLOAT64_NOISE = 1e-12  # it rounds too, which shows where the user allows no difference
_NUDGES = 6
_MOST_NUDGED_VALUES = 8
_SAME_ORDER = 20  # noise explains an error that is at most this many times larger


@dataclass(frozen=True)
class Verdict:
    name: str | None = None
    evidence: tuple[str, ...] = ()


def outputs_of(bug: Bug, graph: Graph, side: Side) -> Outputs | None:
    outcome = bug.bench.run(graph, side, Mode.STOCK if bug.mode is Mode.FRESH else bug.mode)
    return outcome.runs[0] if outcome.failure is None else None


def _widened(form: Format, graph: Graph) -> Graph | None:
    dtypes = {tensor.dtype for kind in form.types(graph).values() for tensor in tensors_in(kind)}
    wide = Edit(put=with_dtypes(graph, _NARROW_FLOATS, form.rules)).apply(graph)
    return wide if dtypes & _NARROW_FLOATS.keys() and form.types(wide) else None


def _in_float64(form: Format, bug: Bug, graph: Graph) -> tuple[Outputs, bool] | None:
    """The widened program's result on the good side, and whether the sides still differ."""
    if (wide := _widened(form, graph)) is None:
        return None
    good, bad = bug.bench.map(lambda side: outputs_of(bug, wide, side), [bug.good, bug.bad])
    if good is None or bad is None:
        return None
    given = bug.bench.tolerance
    tolerance = replace(given, rtol=max(given.rtol, _FLOAT64_NOISE))
    return good, compare(good, bad, tolerance).margin > 1


def persists_in_float64(form: Format, bug: Bug, graph: Graph) -> bool:
    return (run := _in_float64(form, bug, graph)) is not None and run[1]


def blames_importer(form: Format, bug: Bug, graph: Graph) -> bool:
    plain = form.unoptimised(bug.bad) if bug.good.framework else None
    return plain is not None and replace(bug, bad=plain).shows_in(graph)


def nudged(array: Array, rng: np.random.Generator) -> Array:
    """Each element one ulp up or down."""
    towards = np.where(rng.random(array.shape) < 0.5, -np.inf, np.inf).astype(array.dtype)
    return np.where(np.isfinite(array), np.nextafter(array, towards), array)


def _sensitivity(bug: Bug, graph: Graph, good: Outputs, record: Record) -> float:
    """How far one ulp, in the inputs or in one inner value, moves the good side's result."""
    rng, values = generator(graph.content_digest), record(graph)
    floats = [i for i, value in values.items() if value.array.dtype.kind == "f"]
    inner = [i for i in floats if not graph[i].is_leaf and i not in graph.outputs]
    inputs = [i for i in floats if graph[i].kind is Kind.INPUT]
    worst = 0.0
    for group in [inputs, *([i] for i in inner[:: len(inner) // _MOST_NUDGED_VALUES + 1])]:
        for _ in range(_NUDGES if group else 0):
            moved = [leaf(i, Kind.INPUT, Tensor(nudged(values[i].array, rng))) for i in group]
            if (outputs := outputs_of(bug, Edit(put=moved).apply(graph), bug.good)) is not None:
                worst = max(worst, compare(good, outputs, bug.bench.tolerance).margin)
    return worst


def weigh(form: Format, bug: Bug, graph: Graph, cures: Sequence[Cure], record: Record) -> Verdict:
    if bug.symptom.kind == NONDETERMINISTIC:
        return Verdict(NONDETERMINISTIC, ("The bad side does not even agree with itself.",))
    fault, evidence = MISCOMPILE, []
    if not cures and blames_importer(form, bug, graph):
        fault, evidence = (
            IMPORTER,
            [f"It shows with no optimisation at all, and {bug.good} runs the model."],
        )
    if bug.symptom.kind != MISMATCH:
        return Verdict(IMPORTER, tuple(evidence)) if fault == IMPORTER else Verdict()
    good, bad = outputs_of(bug, graph, bug.good), outputs_of(bug, graph, bug.bad)
    if good is None or bad is None:
        return Verdict(UNDECIDED)
    tolerance = bug.bench.tolerance
    difference = compare(good, bad, tolerance)
    if not difference.index and "form" in difference.traits:
        return Verdict(
            fault, (*evidence, "The results differ in shape or type, which rounding never causes.")
        )
    wide_run = _in_float64(form, bug, graph)
    if wide_run is not None and wide_run[1]:
        return Verdict(
            fault, (*evidence, "The sides still differ when the program runs in float64.")
        )

    noise = _sensitivity(bug, graph, good, record)
    evidence.append(
        f"Changes of one ulp move the good side's result by up to {noise:.3g} times the tolerance; "
        f"the sides differ by {difference.margin:.3g} times."
    )
    if wide_run is None:
        evidence.append("There is no float64 form of the program that both sides run.")
        is_noise = noise * _SAME_ORDER >= difference.margin
        return Verdict(UNDECIDED if is_noise and fault != IMPORTER else fault, tuple(evidence))
    exact, _ = wide_run
    errors = [
        compare(
            exact, [x.astype(e.dtype) for x, e in zip(side, exact, strict=False)], tolerance
        ).margin
        for side in (good, bad)
    ]
    nearer = (
        "Neither"
        if errors[0] == errors[1]
        else f"'{bug.good if errors[0] < errors[1] else bug.bad}'"
    )
    evidence.append(
        f"In float64 the sides agree. {nearer} is nearer to that result: the good side is off by "
        f"{errors[0]:.3g} times the tolerance, the bad side by {errors[1]:.3g}."
    )
    if approximating := [name for name in culprits_of(cures) if name in _APPROXIMATING_PASSES]:
        evidence.append(
            f"But {approximating[0]} only approximates float32, so that proves nothing."
        )
        return Verdict(fault, tuple(evidence))
    explained = max(noise, errors[0])
    if explained * _SAME_ORDER >= difference.margin:
        return Verdict(ROUNDING, tuple(evidence))
    is_clear = fault == IMPORTER or explained * _SAME_ORDER**2 < difference.margin
    return Verdict(fault if is_clear else UNDECIDED, tuple(evidence))
