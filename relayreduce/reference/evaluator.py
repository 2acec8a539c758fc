"""Walks a graph through its branches, loops and calls. The format's rules compute each operator."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from relayreduce.graph import Graph, Kind, Node, Region, Rules, TensorType, TupleType, Type, Types
from relayreduce.graph.operations import Operation, UncheckedError, UndefinedError
from relayreduce.graph.tensor import Array, dtype_kind
from relayreduce.graph.types import tensors_in
from relayreduce.reference.midway import computing_in

Scope = ChainMap[int | str, Any]  # A scope holds values by node id, and symbolic sizes by name.
_MOST_REPEATS, _MOST_DEPTH = 20_000, 1000
_ON_NUMBERS = (Operation.ADD, Operation.SUBTRACT, Operation.MULTIPLY, Operation.ACCUMULATE)


def arrays_in(value: Any) -> Iterator[Array]:
    if isinstance(value, tuple):
        yield from (array for item in value for array in arrays_in(item))
    elif isinstance(value, np.ndarray | np.generic | int | float):
        yield np.asarray(value)
    else:
        raise UncheckedError("a result that is no tensor")


def _widened(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_widened, value))
    is_half = isinstance(value, np.ndarray) and value.dtype.name in ("float16", "bfloat16")
    return value.astype("float32") if is_half else value


def _own_float(kind: Type | None, operands: Sequence[Any]) -> str | None:
    """Returns the float dtype that an operator computes in: its result's, or else an operand's."""
    results = [tensor.dtype for tensor in tensors_in(kind)]
    given = [x.dtype.name for x in operands if isinstance(x, np.ndarray)]
    return next((name for name in [*results, *given] if dtype_kind(name) == "f"), None)


def _fitted(value: Any, kind: Type | None) -> Any:
    """Rounds a result to its dtype. One that does not fit its type is doubted, since the mistake may be ours."""
    if isinstance(kind, TupleType):
        return tuple(_fitted(*pair) for pair in zip(value, kind.fields, strict=True))
    if value is None or not isinstance(kind, TensorType):
        return value
    array = np.asarray(value)
    sizes = zip(kind.known_shape, array.shape, strict=True)
    kinds = {dtype_kind(name).replace("u", "i") for name in (kind.dtype, array.dtype.name)}
    if len(kinds) > 1 or any(wanted not in (size, -1) for wanted, size in sizes):
        raise UncheckedError(f"as a {kind}")
    return array.astype(kind.dtype, copy=False)


@dataclass
class Evaluation:
    graph: Graph
    rules: Rules
    types: Types
    stand_in: Callable[[Node, Sequence[Any]], Any]  # It gives the result of an unchecked operator.
    watch: Callable[[Node, Sequence[Any]], None] | None = None  # It sees each operator's operands.
    unchecked: dict[str, None] = field(default_factory=dict)
    current: int = -1  # The operator with this id was the last to start.
    _steps: int = 0

    def outputs(self) -> list[Array]:
        """Raises `UncheckedError` for what cannot be walked, and `UndefinedError` for shapes that do not fit."""
        graph, scope = self.graph, Scope()
        for node in graph.leaves:
            if node.value is None:
                raise UncheckedError("a program without its tensors")
            scope[node.id] = node.value.array
            name_sizes(node.type, node.value.array, scope)
        with np.errstate(all="ignore"):
            return list(arrays_in(self._region(graph.main, scope, 0)))

    def _region(self, region: Region, scope: Scope, depth: int) -> Any:
        graph, pending = self.graph, [region.result, *reversed(region.effects)]
        uses = {i: len(users) for i, users in graph.users.items()} if graph.is_dataflow else {}
        while pending:
            node = graph[pending[-1]]
            if node.id in scope:
                pending.pop()
            elif missing := [i for i in node.inputs if i not in scope]:
                pending += reversed(missing)
            else:
                scope[node.id] = self._value(node, [scope[i] for i in node.inputs], scope, depth)
                for operand in set(node.inputs) & uses.keys() - {region.result}:
                    uses[operand] -= 1  # A network's values are freed after their last use.
                    scope[operand] = scope[operand] if uses[operand] else None
        return scope[region.result]

    def _value(self, node: Node, operands: list[Any], scope: Scope, depth: int) -> Any:
        self._steps += 1
        if self._steps > len(self.graph.nodes) + _MOST_REPEATS or depth > _MOST_DEPTH:
            raise UncheckedError("a loop that long")
        match node.kind, node.op:
            case Kind.TUPLE, _:
                return tuple(operands)
            case Kind.ITEM, _ if isinstance(operands[0], tuple):
                return operands[0][node.attrs["index"]]
            case Kind.ALIAS, _:
                return operands[0]
            case Kind.CLOSURE, _:
                return _Function(node.regions[0], scope)
            case Kind.FUNCTION, name if name in self.graph.functions:
                body = self.graph[self.graph.functions[name]].regions[0]
                outer = scope.maps[-1]
                return _Function(body, Scope({n.id: outer[n.id] for n in self.graph.leaves}))
            case Kind.CALL, _ if isinstance(function := operands[0], _Function):
                inner = function.scope.new_child()
                for param, argument in zip(function.body.params, operands[1:], strict=True):
                    inner[param] = argument
                    name_sizes(self.graph[param].type, argument, inner)
                return self._region(function.body, inner, depth + 1)
            case Kind.OTHER, "if":
                return self._region(node.regions[0 if operands[0] else 1], scope.new_child(), depth)
            case Kind.OTHER, "block" | "let rec":
                result = self._region(node.regions[0], inner := scope.new_child(), depth)
                inner.update(dict.fromkeys(node.regions[0].params, result))
                return result
            case Kind.OTHER, "pin":
                return None
            case (Kind.OP, _) | (Kind.OTHER, "expression"):
                return self._operator(node, operands, scope)
        raise UncheckedError(f"`{node.op or node.kind.value}`")

    def _operator(self, node: Node, operands: list[Any], scope: Scope) -> Any:
        self.current, reason = node.id, ""
        if self.watch is not None:
            self.watch(node, operands)
        has_bool = any(isinstance(x, np.ndarray) and x.dtype.kind == "b" for x in operands)
        try:
            if has_bool and self.rules.operation(node) in _ON_NUMBERS:
                raise UncheckedError("of booleans")
            with computing_in(_own_float(self.types.get(node.id), operands)):
                result = self.rules.evaluate(node, _widened(tuple(operands)), scope)
            return _fitted(result, self.types.get(node.id))
        except UncheckedError as lack:
            reason = str(lack)
        except UndefinedError:
            raise
        except Exception:  # numpy raises all kinds of errors for what it does not take.
            reason = "with these operands and attributes"
        self.unchecked[f"{node.op} {reason}".strip()] = None
        return self.stand_in(node, operands)


@dataclass(frozen=True)
class _Function:
    body: Region
    scope: Scope


def name_sizes(kind: Type | None, value: Any, scope: Scope) -> None:
    """Binds the symbolic sizes of a declared type, and raises if the value does not have that type's shape."""
    if isinstance(kind, TensorType) and isinstance(value, np.ndarray):
        for wanted, size in zip(kind.shape, value.shape, strict=False):
            is_name = isinstance(wanted, str) and wanted.isidentifier()
            expected = scope.setdefault(wanted, size) if is_name else wanted
            if expected != size and (is_name or isinstance(wanted, int)):
                raise UndefinedError(f"the shape {list(value.shape)} where a {kind} is declared")
