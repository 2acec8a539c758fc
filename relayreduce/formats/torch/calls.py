"""Defines how a graph node holds a call of a torch operator, and tracks which values share memory.

A node's attributes are the call's arguments, in order. A `Slot` marks where one of the node's inputs or
regions goes: `x[:, i]` is `aten.index.Tensor` with `self=OPERAND, indices=(None, OPERAND)`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

from relayreduce.formats.torch.messages import Schema
from relayreduce.graph import Kind, Node

Schemas = Mapping[str, Schema]  # Python arithmetic and higher-order operators have no schema.
COND = "higher_order.cond"
ROLE = "role"  # This attribute says whether a constant is a parameter or a buffer of the model.
PARAMETER, FROZEN_PARAMETER, BUFFER = "parameter", "frozen parameter", "buffer"
ARGUMENT, PLAIN_RESULT = "argument", "result"  # These ops hold a model's non-tensor values.


class Slot(Enum):
    OPERAND = "operand"
    BODY = "body"


@dataclass(frozen=True)
class Expression:
    """Holds Python source that relayreduce generated, such as `torch.float32`."""

    text: str


def base_name(node: Node) -> str:
    """Returns `add` for `aten.add_.Tensor`, and an empty string for an operator outside ATen."""
    name = node.op.split(".")[1] if node.op.startswith("aten.") else ""
    return name if name.endswith("__") else name.removesuffix("_")


def slots_in(value: Any) -> int:
    return sum(map(slots_in, value)) if isinstance(value, tuple) else value is Slot.OPERAND


def operand_names(node: Node) -> list[str]:
    """Returns, for each input of `node`, the name of the argument that holds the input."""
    names = [name for name, value in node.attrs.items() for _ in range(slots_in(value))]
    return names[: len(node.inputs)]


def arguments_of(node: Node, operands: Iterable[Any], bodies: Iterable[Any] = ()) -> dict[str, Any]:
    """Returns the call's arguments with their slots filled. Slots beyond the given operands and bodies are dropped."""
    supply = {Slot.OPERAND: iter(operands), Slot.BODY: iter(bodies)}

    def filled(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(item for item in map(filled, value) if not isinstance(item, Slot))
        return next(supply[value], value) if isinstance(value, Slot) else value

    arguments = {name: filled(value) for name, value in node.attrs.items()}
    return {name: value for name, value in arguments.items() if not isinstance(value, Slot)}


class Memory:
    """Tracks views and in-place writes. Nodes must be added in execution order."""

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas
        self._owners: dict[int, int] = {}
        self._tuples: dict[int, tuple[int, ...]] = {}
        self._moments: dict[int, int] = {}
        self._last_writes: dict[int, int] = {}

    def _owner(self, node_id: int) -> int:
        return self._owners.get(node_id, node_id)

    def _operands(self, node: Node, names: Iterable[str]) -> Iterator[int]:
        named = zip(operand_names(node), node.inputs, strict=False)
        return (operand for name, operand in named if name in names)

    def add(self, node: Node) -> None:
        self._moments[node.id] = len(self._moments)
        if node.kind is Kind.TUPLE:
            self._tuples[node.id] = node.inputs
        elif node.kind is Kind.ITEM:
            fields = self._tuples.get(node.inputs[0])
            source = fields[node.attrs["index"]] if fields else node.inputs[0]
            self._owners[node.id] = self._owner(source)
        elif node.kind is Kind.OP and (schema := self._schemas.get(node.op)):
            # Outside training, dropout returns its very operand, though its schema does not say so.
            views = ["input"] if "dropout" in node.op else schema["views"]
            for operand in self._operands(node, views):
                self._owners.setdefault(node.id, self._owner(operand))
            for operand in self._operands(node, schema["writes"]):
                self._last_writes[self._owner(operand)] = node.id

    def later_write(self, node_id: int) -> int | None:
        """Returns the last operator that overwrote this value after it was computed, if any did."""
        write = self._last_writes.get(self._owner(node_id))
        is_later = write is not None and self._moments[write] > self._moments.get(node_id, -1)
        return write if is_later else None
