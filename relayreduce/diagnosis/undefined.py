"""Finds an operator that has no defined result for its recorded operand values."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relayreduce.diagnosis.probe import Probe, operator_alone
from relayreduce.graph import Edit, Graph, Kind, Node, Tensor, TensorType, leaf
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.operations import Operation
from relayreduce.graph.scopes import main_level
from relayreduce.graph.tensor import Array
from relayreduce.oracle.symptom import COMPILE_ERROR, TEST

OVERFLOW = "signed overflow"
_ARITHMETIC: dict[Operation, Callable[..., Any]] = {
    Operation.ADD: lambda *terms: sum(terms),
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.POWER: operator.pow,
    Operation.NEGATE: operator.neg,
    Operation.ABSOLUTE: abs,
    Operation.DIVIDE: operator.floordiv,
}
_SIGNED = ("int8", "int16", "int32", "int64")
_MOST_SEPARATE_RECORDINGS = 24


def _undefined(node: Node, kind: str, details: str) -> Flaw:
    return Flaw(kind, f"{kind} in {node.op}{details}", Severity.UNDEFINED, node.id)


def _first(is_wrong: Array, operands: Sequence[Array]) -> list[Any] | None:
    """Returns the elements of `operands` at the first position where `is_wrong` is set."""
    if not is_wrong.any():
        return None
    return [np.broadcast_to(x, is_wrong.shape).flat[is_wrong.argmax()] for x in operands]


def _overflows(compute: Callable[..., Any], operands: Sequence[Array], dtype: str) -> Array:
    """Returns a mask of the elements that overflow. Floats decide clear cases, and Python's integers close ones."""
    limits, spread = np.iinfo(dtype), np.broadcast_arrays(*map(np.atleast_1d, operands))
    size = np.abs(compute(*(x.astype(np.float64) for x in spread)))
    is_wrong = size > 2.0 * limits.max
    for at in np.flatnonzero((size > limits.max / 2) & ~is_wrong):
        is_wrong.flat[at] = (
            not limits.min <= compute(*(int(x.flat[at]) for x in spread)) <= limits.max
        )
    return np.asarray(is_wrong)


def faults(
    operation: Operation | None, operands: Sequence[Array], dtype: str
) -> Iterator[tuple[str, list[Any] | None]]:
    """Yields each kind of undefined behaviour of an integer operator, with operands that trigger it or None."""
    limits = np.iinfo(dtype)
    if operation is Operation.CAST and operands[0].dtype.kind == "f":
        whole = np.trunc(operands[0].astype(np.float64))
        fits = (whole >= limits.min) & (whole < float(limits.max + 1))
        yield f"a float that no {dtype} holds", _first(~fits, operands[:1])
    if any(operand.dtype.kind not in "iu" for operand in operands):
        return
    if operation in (Operation.DIVIDE, Operation.REMAINDER):
        yield "integer division by zero", _first(np.broadcast_arrays(*operands)[1] == 0, operands)
    if operation is Operation.SHIFT:
        amount = np.broadcast_arrays(*operands)[1]
        yield "a shift out of range", _first((amount < 0) | (amount >= limits.bits), operands)
    if operation in _ARITHMETIC and limits.min < 0:
        yield OVERFLOW, _first(_overflows(_ARITHMETIC[operation], operands, dtype), operands)


def _integer_dtype(probe: Probe, graph: Graph, node: Node) -> str | None:
    kind = probe.types(graph).get(node.id)
    is_integer = isinstance(kind, TensorType) and kind.dtype.removeprefix("u") in _SIGNED
    return kind.dtype if isinstance(kind, TensorType) and is_integer else None


def _accumulated(
    probe: Probe, graph: Graph, node: Node, operands: list[Array], dtype: str
) -> float:
    """Recomputes an accumulation in float64, and returns an element that `dtype` cannot hold, or else 0."""
    alone = operator_alone(
        graph, node.id, dict(zip(node.inputs, map(Tensor, operands), strict=True))
    )
    floats = dict.fromkeys([dtype, operands[0].dtype.name], "float64")
    wide = alone and Edit(put=with_dtypes(alone, floats, probe.rules)).apply(alone)
    result = probe.record(wide).get(node.id) if wide and probe.types(wide) else None
    limits, array = np.iinfo(dtype), np.zeros(1) if result is None else result.array
    return float(array[(array < limits.min) | (array > limits.max)].flat[0:1].sum())


def _fault_of(probe: Probe, graph: Graph, node: Node, operands: list[Array]) -> Flaw | None:
    dtype, operation = _integer_dtype(probe, graph, node), probe.rules.operation(node)
    with np.errstate(all="ignore"):
        for kind, values in faults(operation, operands, dtype) if dtype else ():
            if values is not None:
                call = f"({', '.join(map(str, values))}), whose result is {dtype}"
                return _undefined(node, kind, call)
    if operation is Operation.ACCUMULATE and dtype in _SIGNED and dtype is not None:
        if total := _accumulated(probe, graph, node, operands, dtype):
            return _undefined(node, OVERFLOW, f": no {dtype} holds {total:.0f}")
    if (indexing := probe.rules.indexing(node, [x.shape for x in operands])) is not None:
        indices, sizes = np.broadcast_arrays(operands[indexing.position], indexing.sizes)
        is_wrong = (indices >= sizes) | (indices < (-sizes if indexing.counts_back else 0))
        if (values := _first(is_wrong, [indices, sizes])) is not None:
            where = f": {values[0]} where the size is {values[1]}"
            return _undefined(node, "an index out of range", where)
    return None


def _hazards(probe: Probe, graph: Graph) -> list[Node]:
    """Returns the operators that some values make undefined. For a compile error only constant operands count."""
    types = probe.types(graph)

    def is_hazard(node: Node) -> bool:
        kinds = [types.get(operand) for operand in node.inputs]
        shapes = [kind.known_shape for kind in kinds if isinstance(kind, TensorType)]
        if node.kind is not Kind.OP or not shapes or len(shapes) < len(kinds):
            return False
        operation = probe.rules.operation(node)
        if probe.bug.symptom.kind == COMPILE_ERROR:
            decisive = (
                node.inputs[1:]
                if operation in (Operation.DIVIDE, Operation.REMAINDER, Operation.SHIFT)
                else node.inputs
            )
            if not graph.constant_ids.issuperset(decisive):
                return False
        computes = operation not in (None, Operation.RANDOM, Operation.SHAPE)
        return bool(computes and _integer_dtype(probe, graph, node)) or bool(
            probe.rules.indexing(node, shapes)
        )

    return list(filter(is_hazard, main_level(graph)))


def find_undefined(probe: Probe, graph: Graph) -> Flaw | None:
    """Returns the first undefined operator, or None if there is none or its operands cannot be recorded."""
    hazards = [] if probe.bug.symptom.kind == TEST else _hazards(probe, graph)
    values, spare = dict(probe.record(graph) if hazards else {}), _MOST_SEPARATE_RECORDINGS
    for node in hazards:
        if (missing := [i for i in node.inputs if i not in values]) and spare:
            spare -= 1  # This operator may be what keeps the whole program from running.
            values |= probe.record(
                Edit(outputs=missing, unpin=frozenset(graph.main.effects)).apply(graph)
            )
        if all(operand in values for operand in node.inputs):
            if found := _fault_of(probe, graph, node, [values[i].array for i in node.inputs]):
                return found
    return None


def all_flaws(probe: Probe, graph: Graph) -> list[Flaw]:
    """Returns the flaws that the format finds and the first undefined operator, at the cost of a recording."""
    flaws = list(probe.flaws(graph))
    undefined = None if any(flaw.is_fatal for flaw in flaws) else find_undefined(probe, graph)
    return flaws if undefined is None else [*flaws, undefined]


def defined_part(probe: Probe, graph: Graph) -> Graph:
    """Returns `graph` with an input in place of each undefined result."""
    while (found := find_undefined(probe, graph)) is not None:
        kind, value = probe.types(graph)[found.node], probe.record(graph).get(found.node)
        assert isinstance(kind, TensorType)
        value = value or Tensor(np.ones([abs(size) for size in kind.known_shape], kind.dtype))
        graph = Edit(put=[leaf(found.node, Kind.INPUT, value)]).apply(graph)
    return graph
