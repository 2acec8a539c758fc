"""Tells which operands are indices, and below which bounds they are in range."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from relayreduce.graph.model import Graph, Kind, Node
from relayreduce.graph.rules import Rules
from relayreduce.graph.scopes import operands_of
from relayreduce.graph.types import TensorType, Types, tensors_in

_INDEX_DTYPES = ("int32", "int64", "uint32", "uint64")


def _operand_types(graph: Graph, node: Node, types: Types) -> list[TensorType]:
    """Returns no types unless every operand is a tensor."""
    kinds = [types.get(operand) for operand in operands_of(graph, node)]
    tensors = [kind for kind in kinds if isinstance(kind, TensorType)]
    return tensors if len(tensors) == len(kinds) else []


def possible_indices(graph: Graph, node: Node, types: Types, rules: Rules) -> dict[int, int]:
    """Returns, by position, the operands that an operator unknown to `rules` may take as indices.

    Each comes with the least size of the other operands, so a value below that indexes any axis.
    An integer operand that makes the result's shape dynamic holds sizes, and no indices.
    """
    if rules.is_known(node) or not all(x.is_static for x in tensors_in(types.get(node.id))):
        return {}
    kinds = _operand_types(graph, node, types)
    bounds = {}
    for position, kind in enumerate(kinds):
        if position and kind.shape and kind.dtype in _INDEX_DTYPES:
            others = [*kinds[:position], *kinds[position + 1 :]]
            bounds[position] = min((abs(n) for x in others for n in x.known_shape), default=1)
    return bounds


def index_bounds(graph: Graph, node_id: int, types: Types, rules: Rules) -> Iterator[int]:
    """Yields the size of each axis that the value of a node indexes."""
    if not any(kind.dtype.startswith(("int", "uint")) for kind in tensors_in(types.get(node_id))):
        return
    users = list(graph.users[node_id])
    users += [outer for user in users if user.kind is Kind.TUPLE for outer in graph.users[user.id]]
    for user in users:
        if user.kind is not Kind.OP or not (kinds := _operand_types(graph, user, types)):
            continue
        indexing = rules.indexing(user, [kind.known_shape for kind in kinds])
        bounds = indexing.bounds if indexing else possible_indices(graph, user, types, rules)
        for position, operand in enumerate(operands_of(graph, user)):
            if operand == node_id and np.size(bounds.get(position, [])):
                yield int(np.abs(bounds[position]).min())
