"""Drops axes of size 1 from a program's tensors."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from relayreduce.graph import Edit, Node, Tensor
from relayreduce.search.problem import Facts
from relayreduce.search.retype import retype


def _without(node: Node, axis: int) -> Node:
    """Drops `axis` from a leaf if its size is 1. The axis counts from the end, as in broadcasting."""
    assert node.value is not None
    array = node.value.array
    if array.ndim < -axis or array.shape[axis] != 1:
        return node
    return node.holding(Tensor(array.squeeze(axis)))


def propose(facts: Facts) -> Iterator[Edit]:
    arrays = {node: node.value.array for node in facts.graph.leaves if node.value is not None}
    rank = max((array.ndim for array in arrays.values()), default=0)
    flat = [node.holding(Tensor(array.squeeze())) for node, array in arrays.items()]
    plans: list[tuple[Hashable, list[Node]]] = [("all", flat)]
    plans += [((rank, axis), [_without(node, axis) for node in arrays]) for axis in range(-rank, 0)]
    plans += [(("flat", node.id), [node]) for node in flat]
    for node, array in arrays.items():
        plans.append(((node.id, "first", array.ndim), [_without(node, -max(array.ndim, 1))]))
    for key, leaves in plans:
        changed = [node for node in leaves if node.type != facts.graph[node.id].type]
        if changed and not facts.graph.is_dataflow:
            yield Edit(key, changed)
        elif changed and (outcome := retype(facts, changed)).stuck_at is None:
            yield Edit(key, outcome.nodes)
