"""Propagates a change of shapes through a graph, one operator at a time, adjusting attributes to fit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relayreduce.graph import Attrs, Graph, Kind, Node, Region, TensorType, Type, Types
from relayreduce.graph.types import tensors_in
from relayreduce.search.problem import Facts


@dataclass
class Retyped:
    types: dict[int, Type]
    nodes: list[Node] = field(default_factory=list)  # Only changed nodes are listed.
    stuck_at: Node | None = None  # Retyping stops at the first node that no attributes can fit.


def type_alone(facts: Facts, node: Node, types: Types) -> Type | None:
    """Returns the type that `node` would have if its operands had `types`."""
    graph, nodes = facts.graph, {node.id: node}
    next_id = graph.next_id

    def stand_in(node_id: int, kind: Type) -> None:
        nonlocal next_id
        if isinstance(kind, TensorType):
            nodes[node_id] = Node(node_id, Kind.INPUT, name=f"v{len(nodes)}", type=kind)
        else:
            fields = getattr(kind, "fields", ())
            ids = tuple(range(next_id, next_id := next_id + len(fields)))
            nodes[node_id] = Node(node_id, Kind.TUPLE, inputs=ids)
            for field_id, field_type in zip(ids, fields, strict=True):
                stand_in(field_id, field_type)

    for operand in node.inputs:
        source = graph[operand]
        is_setting = source.kind is not Kind.INPUT and not source.inputs
        is_kept = is_setting and types.get(operand) == TensorType((), _dtype(source))
        if is_kept or operand not in types:
            nodes[operand] = source  # Keep a scalar constant or an omitted operand as it is.
        else:
            stand_in(operand, types[operand])
    inferred = facts.infer(Graph.of(nodes, Region(node.id), extras=graph.extras))
    return None if inferred is None else inferred.get(node.id)


def _dtype(node: Node) -> str:
    return node.value.type.dtype if node.value is not None and not node.value.array.ndim else ""


def fitted(facts: Facts, node: Node, types: Types) -> tuple[Node, Type] | None:
    """Returns `node` with attributes that suit operands of `types`, and its type, or None if no attributes do."""
    before = [tensor for i in node.inputs for tensor in tensors_in(facts.types.get(i))]
    after = [tensor for i in node.inputs for tensor in tensors_in(types.get(i))]
    for attrs in _attribute_choices(facts, node, before, after):
        choice = node if attrs == node.attrs else replace(node, attrs=attrs)
        kind = type_alone(facts, choice, types)
        if kind is not None and all(_is_filled(tensor) for tensor in tensors_in(kind)):
            return choice, kind
    return None


def _is_filled(tensor: TensorType) -> bool:
    return all(size > 0 for size in tensor.shape if isinstance(size, int))


def _attribute_choices(
    facts: Facts, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
) -> Iterator[Attrs]:
    if node.kind is Kind.OP and before and len(before) == len(after):
        old, new = before[0].shape, after[0].shape
        for axis in range(len(old)):
            if old[:axis] + old[axis + 1 :] == new:
                yield facts.rules.without_axis(node, axis, len(old))
        if [len(t.shape) for t in before] == [len(t.shape) for t in after]:
            yield from facts.rules.refit(node, before, after)
            yield node.attrs
            pairs = [(a.shape, b.shape) for a, b in zip(before, after, strict=True)]
            sizes = {s: t for a, b in pairs for s, t in zip(a, b, strict=True) if s != t}
            # When no rule applies, guess that a number in an attribute which equals a changed size refers to that size.
            for name in node.attrs:
                yield {**node.attrs, name: _substituted(node.attrs[name], sizes)}
            yield {name: _substituted(value, sizes) for name, value in node.attrs.items()}
    yield node.attrs


def _substituted(value: Any, sizes: Mapping[Any, Any]) -> Any:
    if isinstance(value, tuple):
        return tuple(_substituted(item, sizes) for item in value)
    is_number = isinstance(value, int) and not isinstance(value, bool)
    return sizes.get(value, value) if is_number else value


def retype(facts: Facts, changed: Sequence[Node]) -> Retyped:
    """Propagates types from `changed`, which holds leaves with new tensors or operators with new attributes."""
    result, given = Retyped(dict(facts.types)), {node.id: node for node in changed}
    for old in facts.graph:
        node = given.get(old.id, old)
        if node.is_leaf and node.type is not None:
            result.types[node.id] = node.type
        elif node is not old or any(result.types.get(i) != facts.types.get(i) for i in node.inputs):
            if (fit := fitted(facts, node, result.types)) is None:
                result.stuck_at = node
                break
            node, result.types[node.id] = fit
        if node is not old:
            result.nodes.append(node)
    return result
