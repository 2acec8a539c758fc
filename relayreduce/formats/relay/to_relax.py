"""Writes a Relay program as a Relax module, by the spellings of `reference/spellings.py`."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from relayreduce.formats.relay.rules import RelayRules
from relayreduce.graph import Graph, Kind, Node, TensorType, Types
from relayreduce.graph.operations import UncheckedError
from relayreduce.graph.tensor import Array, Values
from relayreduce.reference.spellings import SPELLINGS


class NoCounterpartError(Exception):
    """Relax has no way to write an operator or a construct. The message names it."""


@dataclass(frozen=True)
class RelaxProgram:
    text: str
    inputs: dict[str, Array]
    constants: dict[str, Array]


@dataclass(frozen=True)
class _Name:
    """Stands for a tensor. A spelling knows the shapes of its operands, and not those of what it makes."""

    text: str
    shape: tuple[int, ...] = ()
    dtype: Any = None
    constant: Array | None = None

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def like(self, other: _Name) -> _Name:
        return replace(self, shape=other.shape)


def _code(value: Any) -> str:
    if isinstance(value, _Name):
        return value.text
    if isinstance(value, (tuple, list)):
        return f"[{', '.join(map(_code, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    is_integer = isinstance(value, (int, np.integer)) and not isinstance(value, bool)
    if not (is_integer or value is None or isinstance(value, (bool, float, str))):
        raise UncheckedError("with such an attribute")
    return repr(int(value) if is_integer else value)


class _Writer:
    """Is the `R` of the spellings: each call of it writes one line."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.shape: list[int] = []

    def bound(self, expression: str) -> _Name:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{name} = {expression}")
        return _Name(name)

    def __call__(self, op: str, *operands: Any, **attributes: Any) -> _Name:
        named = (f"{key}={_code(value)}" for key, value in attributes.items() if value is not None)
        return self.bound(f"R.{op}({', '.join([*map(_code, operands), *named])})")

    def const(self, value: Any, dtype: Any) -> _Name:
        return _Name(f"R.const({_code(value)}, {str(dtype)!r})")

    def value(self, operand: _Name) -> Any:
        if operand.constant is None or operand.constant.size != 1:
            raise UncheckedError("with an operand that Relax takes only as a number")
        return operand.constant.item()

    def scalar(self, operand: _Name) -> _Name:
        return _Name(f"T.{operand.dtype}({_code(self.value(operand))})")


def to_relax(graph: Graph, rules: RelayRules, types: Types, values: Values) -> RelaxProgram:
    """Each dynamic size is fixed at that of the program's tensors, which `values` gives for what it computes."""
    writer = _Writer()
    names: dict[int, Any] = {}
    leaves = {
        node.id: f"x{at}" for at, node in enumerate(sorted(graph.leaves, key=lambda node: node.id))
    }

    def typed(name: Any, node: Node) -> Any:
        value = node.value or values.get(node.id)
        kind = value.type if value else types.get(node.id)
        if not isinstance(name, _Name) or not isinstance(kind, TensorType):
            return name
        constant = value.array if value and node.id in graph.constant_ids else None
        return _Name(name.text, kind.known_shape, np.dtype(kind.dtype), constant)

    for node in graph:
        operands = [names[i] for i in node.inputs]
        if node.is_leaf:
            made: Any = _Name(leaves[node.id])
        elif node.kind is Kind.TUPLE:
            made = tuple(operands)
        elif node.kind is Kind.ALIAS:
            made = operands[0]
        elif node.kind is Kind.ITEM:
            index = node.attrs["index"]
            made = (
                operands[0][index]
                if isinstance(operands[0], tuple)
                else writer.bound(f"{operands[0].text}[{index}]")
            )
        else:
            writer.shape = list(typed(_Name(""), node).shape)
            made = _spelled(writer, node, operands, rules, graph)
        names[node.id] = typed(made, node)
    result = writer.bound(_result(names[graph.main.result]))
    used = [
        graph[i]
        for i, name in leaves.items()
        if any(re.search(rf"\b{name}\b", line) for line in writer.lines)
    ]
    arrays = {node: node.value.array for node in used if node.value is not None}
    parameters = (
        f"{leaves[n.id]}: R.Tensor({tuple(x.shape)}, {x.dtype.name!r})" for n, x in arrays.items()
    )
    body = [*writer.lines, f"R.output({result.text})"]
    lines = [
        "@I.ir_module",
        "class Module:",
        "    @R.function",
        f"    def main({', '.join(parameters)}):",
    ]
    lines += [
        "        with R.dataflow():",
        *(f"            {line}" for line in body),
        f"        return {result.text}",
    ]
    inputs = {leaves[node.id]: x for node, x in arrays.items() if node.kind is Kind.INPUT}
    constants = {leaves[node.id]: x for node, x in arrays.items() if node.kind is not Kind.INPUT}
    return RelaxProgram("\n".join(lines) + "\n", inputs, constants)


def _result(value: Any) -> str:
    return value.text if isinstance(value, _Name) else f"({', '.join(map(_result, value))},)"


def _spelled(
    writer: _Writer, node: Node, operands: list[Any], rules: RelayRules, graph: Graph
) -> Any:
    if node.kind is not Kind.OP or node.op not in SPELLINGS:
        raise NoCounterpartError(
            f"`{node.op if node.kind in (Kind.OP, Kind.OTHER) else 'a function'}`"
        )
    # Such an operator reads its shape from an operand, which a fixed shape stands for only if that is a constant.
    if node.op.startswith("dyn.") and node.inputs[-1] not in graph.constant_ids:
        raise NoCounterpartError(f"`{node.op}` with a shape that is an input")
    try:
        return SPELLINGS[node.op](writer, *operands, **rules.attributes_of(node))
    except UncheckedError as lack:
        raise NoCounterpartError(f"`{node.op}` {lack}") from None
    except (TypeError, ValueError, ZeroDivisionError):
        raise NoCounterpartError(f"`{node.op}` with these operands and attributes") from None
