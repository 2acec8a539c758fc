"""Says which operators can be undefined, and whether one is so for the values that it gets."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from relayreduce.diagnosis.probe import Probe, operator_alone
from relayreduce.graph import Edit, Graph, Kind, Node, Tensor, TensorType
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.indices import possible_indices
from relayreduce.graph.operations import Indexing, Operation
from relayreduce.graph.scopes import operands_of
from relayreduce.graph.tensor import Array, dtype_kind
from relayreduce.oracle.symptom import COMPILE_ERROR

OVERFLOW, WRAP = "signed overflow", "an unsigned wrap, which TVM lets LLVM assume never happens,"
_ARITHMETIC: dict[Operation, Callable[..., Any]] = {
    Operation.ADD: lambda *terms: sum(terms),
    Operation.SUBTRACT: operator.sub,
    Operation.MULTIPLY: operator.mul,
    Operation.POWER: operator.pow,
    Operation.NEGATE: operator.neg,
    Operation.ABSOLUTE: abs,
    Operation.DIVIDE: operator.floordiv,
    Operation.REMAINDER: operator.floordiv,  # The processor computes the quotient with it.
}
DIVISIONS = (Operation.DIVIDE, Operation.REMAINDER)
_SIGNED = ("int8", "int16", "int32", "int64")
UNEXAMINED = "an operator that could not be examined"
NO_STEP = "a step of 0"
_LEAST_UNWRAPPED_BITS = 32  # TVM's narrower integers wrap around.
_ZERO = re.compile(r"0i64|([\w.]+\()*0(\.0)?\)*")  # It matches 0 itself, and `T.int64(0)`.


def undefined(node: Node, kind: str, details: str) -> Flaw:
    return Flaw(kind, f"{kind} in {node.op}{details}", Severity.UNDEFINED, node.id)


def unexamined(node: Node, reason: str) -> Flaw:
    text = (
        f"it is not known whether the program is defined, since {node.op or 'a function'} {reason}"
    )
    return Flaw(UNEXAMINED, text, Severity.DOUBTFUL, node.id)


def never_ran() -> Flaw:
    text = "neither a side nor the reference runs the program to its end"
    return Flaw(UNEXAMINED, text, Severity.DOUBTFUL)


def _first(is_wrong: Array, operands: Sequence[Array]) -> list[Any] | None:
    """Returns the elements of `operands` at the first position where `is_wrong` is set."""
    if not is_wrong.any():
        return None
    return [np.broadcast_to(x, is_wrong.shape).flat[is_wrong.argmax()] for x in operands]


def _overflows(compute: Callable[..., Any], operands: Sequence[Array], dtype: str) -> Array:
    """Returns a mask of the elements that overflow. Floats decide clear cases, and Python's integers close ones."""
    limits = np.iinfo(dtype)
    spread = np.broadcast_arrays(*map(np.atleast_1d, operands))
    near = compute(*(x.astype(np.float64) for x in spread))
    is_wrong = np.abs(near) > 2.0 * limits.max
    is_rounded = (near < 0) | np.any([x > 2**53 for x in spread], axis=0)
    is_close = (np.abs(near) > limits.max / 2) | ((near <= 0) & (limits.min == 0) & is_rounded)
    for at in np.flatnonzero(is_close & ~is_wrong):
        exact = compute(*(int(x.flat[at]) for x in spread))
        is_wrong.flat[at] = not limits.min <= exact <= limits.max
    return np.asarray(is_wrong)


def faults(
    operation: Operation | None, operands: Sequence[Array], dtype: str
) -> Iterator[tuple[str, list[Any] | None]]:
    """Yields each kind of undefined behaviour of an integer operator, with operands that trigger it or None."""
    limits = np.iinfo(dtype)
    if operation is Operation.CAST and dtype_kind(operands[0].dtype.name) == "f":
        whole = np.trunc(operands[0].astype(np.float64))
        fits = (whole >= limits.min) & (whole < float(limits.max + 1))
        yield f"a float that no {dtype} holds", _first(~fits, operands[:1])
    if any(operand.dtype.kind not in "iu" for operand in operands):
        return
    if operation in DIVISIONS:
        yield "integer division by zero", _first(np.broadcast_arrays(*operands)[1] == 0, operands)
    if operation is Operation.SHIFT:
        amount = np.broadcast_arrays(*operands)[1]
        yield "a shift out of range", _first((amount < 0) | (amount >= limits.bits), operands)
    can_overflow = limits.bits >= _LEAST_UNWRAPPED_BITS or operation in DIVISIONS
    if operation in _ARITHMETIC and can_overflow:
        is_wrong = _overflows(_ARITHMETIC[operation], operands, dtype)
        yield OVERFLOW if limits.min else WRAP, _first(is_wrong, operands)


def _integer_dtype(probe: Probe, graph: Graph, node: Node) -> str | None:
    kind = probe.types(graph).get(node.id)
    if kind is None and probe.rules.may_lack_rank and (value := probe.record(graph).get(node.id)):
        kind = value.type
    is_integer = isinstance(kind, TensorType) and kind.dtype.removeprefix("u") in _SIGNED
    return kind.dtype if isinstance(kind, TensorType) and is_integer else None


def _accumulated(
    probe: Probe, graph: Graph, node: Node, operands: list[Array], dtype: str
) -> float:
    """Recomputes an accumulation in float64, and returns an element that `dtype` cannot hold, or else 0."""
    values = dict(zip(operands_of(graph, node), map(Tensor, operands), strict=True))
    alone = operator_alone(graph, node.id, values)
    floats = dict.fromkeys([dtype, operands[0].dtype.name], "float64")
    wide = alone and Edit(put=with_dtypes(alone, floats, probe.rules)).apply(alone)
    result = probe.record(wide).get(node.id) if wide and probe.types(wide) else None
    limits = np.iinfo(dtype)
    array = np.zeros(1) if result is None else result.array
    return float(array[(array < limits.min) | (array > limits.max)].flat[0:1].sum())


def fault_of(probe: Probe, graph: Graph, node: Node, operands: list[Array]) -> Flaw | None:
    dtype = _integer_dtype(probe, graph, node)
    operation = probe.rules.operation(node)
    with np.errstate(all="ignore"):
        for kind, values in faults(operation, operands, dtype) if dtype else ():
            if values is not None:
                call = f"({', '.join(map(str, values))}), whose result is {dtype}"
                return undefined(node, kind, call)
    if operation is Operation.ACCUMULATE and dtype in _SIGNED[2:] and dtype is not None:
        if total := _accumulated(probe, graph, node, operands, dtype):
            return undefined(node, OVERFLOW, f": no {dtype} holds {total:.0f}")
    if (at := _step_operand(probe, node)) is not None and not operands[at].all():
        return undefined(node, NO_STEP, "")
    indexing = probe.rules.indexing(node, [x.shape for x in operands])
    if indexing is not None:
        return _wrong_index(node, indexing, operands)
    for at, bound in possible_indices(graph, node, probe.types(graph), probe.rules).items():
        if ((operands[at] < 0) | (operands[at] >= bound)).any():
            return unexamined(node, "takes integers that may be indices out of range")
    return None


def _wrong_index(node: Node, indexing: Indexing, operands: list[Array]) -> Flaw | None:
    for position, bound in indexing.bounds.items():
        indices, sizes = np.broadcast_arrays(operands[position], bound)
        is_wrong = (indices >= sizes) | (indices < (-sizes if indexing.counts_back else 0))
        is_wrong &= indices != indexing.ignored
        if (values := _first(is_wrong, [indices, sizes])) is not None:
            details = f": {values[0]} where the size is {values[1]}"
            return undefined(node, "an index out of range", details)
    is_repeated = False
    if indexing.written_axis is not None:
        in_order = np.sort(indices % sizes, indexing.written_axis)
        is_repeated = not np.diff(in_order, axis=indexing.written_axis).all()
    elif indexing.coordinate_axis is not None and indices.size:
        rows = np.moveaxis(indices % sizes, indexing.coordinate_axis, -1)
        rows = rows.reshape(-1, rows.shape[-1])
        is_repeated = len(np.unique(rows, axis=0)) < len(rows)
    return undefined(node, "two updates of one element", "") if is_repeated else None


def _step_operand(probe: Probe, node: Node) -> int | None:
    """Returns the position of the operand that is a step. A format may hold earlier arguments as attributes."""
    position = probe.rules.step_positions.get(node.op)
    if position is None or f"#{position}" in node.attrs:
        return None
    at = position - sum(f"#{earlier}" in node.attrs for earlier in range(position))
    return at if at < len(node.inputs) else None


def has_zero_step(probe: Probe, node: Node) -> bool:
    position = probe.rules.step_positions.get(node.op)
    names = ("strides", "dilation", "dilations", "step", f"#{position}")
    steps = (getattr(x, "content", x) for name in names if (x := node.attrs.get(name)) is not None)
    return any(
        _ZERO.fullmatch(str(item))
        for step in steps
        for item in (step if isinstance(step, tuple) else [step])
    )


def hazards_in(probe: Probe, graph: Graph) -> list[Node]:
    """Returns the operators that some values make undefined. For a compile error only constant operands count."""
    types = probe.types(graph)

    def is_hazard(node: Node) -> bool:
        kinds = [types.get(operand) for operand in operands_of(graph, node)]
        shapes = [kind.known_shape for kind in kinds if isinstance(kind, TensorType)]
        if node.kind is not Kind.OP or not kinds:
            return False
        operation = probe.rules.operation(node)
        if probe.bug.symptom.kind == COMPILE_ERROR:
            only_second = operation in (*DIVISIONS, Operation.SHIFT)
            if not graph.constant_ids.issuperset(node.inputs[1:] if only_second else node.inputs):
                return False
        computes = operation not in (None, Operation.RANDOM, Operation.SHAPE)
        if len(shapes) < len(kinds):  # A rank that is computed leaves a tensor without a type.
            return computes and _integer_dtype(probe, graph, node) is not None
        steps = _step_operand(probe, node) is not None
        return bool(
            (computes and _integer_dtype(probe, graph, node))
            or steps
            or probe.rules.may_misfit(node, shapes)
            or probe.rules.indexing(node, shapes)
            or possible_indices(graph, node, types, probe.rules)
        )

    return list(filter(is_hazard, graph.operators))
