"""Defines the total order on programs. The search keeps only steps that go down in this order, so it ends."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from relayreduce.graph.code import Code
from relayreduce.graph.model import Graph, Kind, Node
from relayreduce.graph.tensor import element_costs
from relayreduce.graph.types import Wide, tensors_in

SIMPLEST_DTYPES = ("float32", "int32", "bool")


class Size(NamedTuple):
    operators: int
    nodes: int
    elements: int
    ranks: int
    constants: int
    dtypes: int
    attributes: int
    values: int
    text: tuple[int, str]


def size_of(graph: Graph) -> Size:
    declared = [tensor for node in graph for tensor in tensors_in(node.type)]
    values = [node.value for node in graph.leaves if node.value is not None]
    pins = len(graph.main.effects) + sum(len(r.effects) for node in graph for r in node.regions)
    fields = sum(len(node.inputs) for node in graph if node.kind is Kind.TUPLE)
    return Size(
        operators=len(graph.operators),
        nodes=len(graph.nodes) + pins + fields + sum(code.terms for code in graph.code),
        elements=sum(value.array.size for value in values),
        ranks=sum(1 if type(size) is int else 2 for tensor in declared for size in tensor.shape),
        constants=sum(map(_binding_cost, graph.leaves)),
        dtypes=sum(tensor.dtype not in SIMPLEST_DTYPES for tensor in declared),
        attributes=sum(attribute_cost(node.attrs) + attribute_cost(node.carried) for node in graph),
        values=sum(value.complexity for value in values),
        text=(sum(len(node.op) for node in graph), graph.structure),
    )


def _binding_cost(node: Node) -> int:
    """Ranks leaves from the simplest: inputs, scalar literals, bound constants, and then tensor literals."""
    if node.kind is Kind.LITERAL:
        return 1 if node.value is not None and node.value.array.ndim == 0 else 3
    return 2 if node.kind is Kind.CONSTANT else 0


def attribute_cost(value: object) -> int:
    if isinstance(value, Code):
        return value.cost
    if isinstance(value, Mapping):
        return sum(100 + attribute_cost(item) for item in value.values())
    if isinstance(value, tuple):
        return sum(1 + attribute_cost(item) for item in value)
    if isinstance(value, int):
        return abs(value) + (value < 0) + isinstance(value, Wide)
    if isinstance(value, float):
        return int(element_costs(np.asarray(value)))
    return isinstance(value, str) and value not in SIMPLEST_DTYPES
