"""Follows a wrong result value by value, and measures how far each error exceeds the rounding noise there.

A value that only passes on the error of its operands is not counted, so a difference is judged where it starts.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from relayreduce.diagnosis.noise import FLOATS, coarsest, distance, noise_of, ulps
from relayreduce.diagnosis.probe import Probe, operator_alone, prefix_for
from relayreduce.diagnosis.values import ErrorTable, operator_of
from relayreduce.graph import Edit, Graph, Kind, Tensor, leaf
from relayreduce.graph.draws import domain_of
from relayreduce.graph.operations import Operation
from relayreduce.graph.tensor import Array
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.compare import Difference, margins

SAME_ORDER = 20  # Rounding noise explains an error of up to this many times the noise.
CLEAR_EXCESS = 400  # An error of more than this many times the noise is not rounding.


@dataclass(frozen=True)
class Departure:
    op: str
    dtype: str | None  # The dtype is the coarsest float type that feeds the operator.
    ulps: float
    excess: float  # The excess is the error divided by the rounding noise.
    is_measured: bool = True  # Noise is unmeasured if no nudge ran, or if the result jumps there.
    is_ill_conditioned: bool = False  # An ulp or two in the operands move the result about as far.

    @property
    def is_clear(self) -> bool:
        """Tells whether the error is clearly not rounding."""
        return self.is_measured and self.excess > CLEAR_EXCESS

    @property
    def float32_ulps(self) -> float:
        bits = FLOATS.get(self.dtype or "", FLOATS["float32"])[0]
        return math.ldexp(self.ulps, FLOATS["float32"][0] - bits)

    def __str__(self) -> str:
        if self.dtype is None:
            return f"{self.op} differs, and no float feeds it"
        if not math.isfinite(self.ulps):
            return f"{self.op} differs in NaN, infinity or shape"
        size = f"{self.op} is off by {_roughly(self.ulps)} ulps of {self.dtype}"
        if self.excess <= SAME_ORDER:
            return f"{size}, which rounding explains"
        return f"{size}, {'far ' * (self.excess > CLEAR_EXCESS)}more than rounding explains"


def _roughly(count: float) -> str:
    """Formats a count of ulps. Huge counts are capped, since any error next to a zero is some 1e44 ulps."""
    return "over a million" if count > 1e6 else f"{count:.3g}"


def _terms(probe: Probe, graph: Graph, node_id: int, result: Array) -> int:
    """Estimates how many terms are summed for each element of a result, since each term adds a rounding error."""
    types = probe.types(graph)
    node = graph[operator_of(graph, node_id)]
    operands = [tensor for i in node.inputs for tensor in tensors_in(types.get(i))]
    reduced = [tensor.elements // max(result.size, 1) for tensor in operands]
    if probe.rules.operation(node) is Operation.ACCUMULATE and 1 in reduced:
        reduced += result.shape  # A scan sums along a whole axis, and keeps its size.
    fan_ins = (domain_of(graph, i, types, probe.rules).fan_in or 1 for i in node.inputs)
    return max([1, *reduced, *fan_ins])


def _departure(
    probe: Probe, graph: Graph, output: int, good: Array, error: Array
) -> tuple[Departure, Array]:
    """Returns the departure of one output of `graph`, and a mask of the elements that noise does not explain."""
    node_id = graph.outputs[min(output, len(graph.outputs) - 1)]
    types = probe.types(graph)
    op = graph[operator_of(graph, node_id)].op or "the result"
    dtype = coarsest(t.dtype for kind in types.values() for t in tensors_in(kind))
    if dtype is None:
        return Departure(op, None, math.inf, math.inf), error > 0
    step = ulps(good, dtype) * (good.dtype.kind not in "biu")
    spread = math.sqrt(_terms(probe, graph, node_id, good))
    is_measured = True

    def ratio(unit: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.where(error == 0, 0, error / unit)

    excess = ratio(spread * step)
    is_ill_conditioned = False
    if excess.max(initial=0) > SAME_ORDER:
        noise = noise_of(probe, graph, output)
        if noise is not None and noise.smooth.shape == error.shape:
            excess = ratio(spread * np.maximum(step, noise.smooth))
            is_measured = bool(((excess > SAME_ORDER) & (error > noise.jumps)).any())
            is_ill_conditioned = bool(((excess <= SAME_ORDER) | (error <= 2 * noise.reach)).all())
        else:
            is_measured = False
    at = int(excess.argmax())
    is_measured = is_measured or excess.flat[at] <= SAME_ORDER
    size = float(ratio(ulps(good, dtype)).flat[at])
    found = Departure(op, dtype, size, float(excess.flat[at]), is_measured, is_ill_conditioned)
    return found, excess > SAME_ORDER


def _matters(
    probe: Probe, graph: Graph, node_id: int, good: Array, wrong: Array, margin: float
) -> bool:
    """Returns whether substituting `wrong` for a node's value on the good side spoils the program's result."""
    results = [[good], [wrong]]
    if node_id not in graph.outputs:
        edits = (Edit(put=[leaf(node_id, Kind.INPUT, Tensor(x))]) for x in (good, wrong))
        results = [list(probe.outputs(edit.apply(graph), probe.bug.good) or ()) for edit in edits]
    return not all(results) or probe.margin(*results) > min(1, margin / 4)


def departures(probe: Probe, graph: Graph, difference: Difference) -> Iterator[Departure]:
    """Yields a departure for each value that differs between the sides and contributes to the wrong result."""
    on_bad_side = {node.id: node.value for node in graph.leaves if node.value is not None}
    table = ErrorTable(probe, graph)
    inner, is_complete = table.followed()
    seen_alone: dict[int, tuple[Array, Array]] = {}
    for node_id in inner:
        if (pair := table.of_prefix(node_id)) is None:
            continue
        good, bad = seen_alone[node_id] = pair
        on_bad_side[node_id] = Tensor(bad)
        if (good.shape, good.dtype) != (bad.shape, bad.dtype):
            op = graph[operator_of(graph, node_id)].op
            yield Departure(op, str(good.dtype), math.inf, math.inf)
        elif (error := distance(good, bad)).any():
            operands = {**probe.record(graph), **on_bad_side}
            alone = operator_alone(graph, node_id, operands)
            own = probe.outputs(alone, probe.bug.good) if alone and probe.types(alone) else None
            if own is not None and own[0].shape == bad.shape:  # The error may be an operand's.
                error = np.minimum(error, distance(own[0], bad))
            if error.any():
                found, is_wrong = _departure(probe, prefix_for(graph, [node_id]), 0, good, error)
                wrong = np.where(is_wrong, bad, good)
                if not is_wrong.any() or _matters(
                    probe, graph, node_id, good, wrong, difference.margin
                ):
                    yield found
    yield from _of_the_whole(probe, graph, difference.output, seen_alone, is_complete)


def _of_the_whole(
    probe: Probe,
    graph: Graph,
    output: int,
    seen_alone: dict[int, tuple[Array, Array]],
    is_complete: bool,
) -> Iterator[Departure]:
    """Yields the whole program's departure, since a bug may need several outputs, or lie in a value not followed."""
    outputs = probe.both_outputs(graph)
    assert outputs is not None
    good, bad = (side[output] for side in outputs)
    error = distance(good, bad) * (margins(good, bad, *probe.bug.tolerance.bounds(good)) > 1)
    error = np.nan_to_num(error, nan=0, posinf=np.inf)
    is_flat = len(outputs[0]) == len(graph.outputs)
    if is_flat and (alone := seen_alone.get(graph.outputs[output])) is not None:
        error = np.minimum(error, distance(alone[1], bad)) if alone[1].shape == bad.shape else error
    if error.any():
        found, _ = _departure(probe, graph, output, good, error)
        is_trusted = is_complete or found.excess <= SAME_ORDER
        yield found if is_trusted else replace(found, is_measured=False)
