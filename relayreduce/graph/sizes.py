"""Gives a value that is fed in the symbolic sizes that it has in the program."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.graph.model import Graph, Node
from relayreduce.graph.types import Dim, TensorType, Type


def symbolic_sizes(graph: Graph) -> list[tuple[int, int, str]]:
    """Returns the axis, the actual size and the name of each symbolic size of the program's parameters."""
    return [
        (axis, size, name)
        for node in graph.parameters
        if node.value and isinstance(node.type, TensorType)
        for axis, (name, size) in enumerate(
            zip(node.type.shape, node.value.array.shape, strict=False)
        )
        if isinstance(name, str)
    ]


def with_symbolic_sizes(graph: Graph, cut: Node, inferred: Type | None) -> Node:
    """Names each size of a new input that type inference does not find fixed, since importers fail on a mix.

    Where inference gives no name, the size takes that of an equal one. A size of 1 is often meant to broadcast, so it
    takes only the name that a parameter has on the same axis.
    """
    symbols = symbolic_sizes(graph)
    if not symbols or not isinstance(cut.type, TensorType):
        return cut
    actual = cut.type.known_shape
    is_typed = isinstance(inferred, TensorType) and len(inferred.shape) == len(actual)
    stated = (
        inferred.shape if isinstance(inferred, TensorType) and is_typed else (None,) * len(actual)
    )

    def named(axis: int) -> Dim:
        size = actual[axis]
        equal = [name for at, other, name in symbols if other == size and (at == axis or size > 1)]
        if isinstance(stated[axis], int):
            return size
        if stated[axis] in equal:
            return str(stated[axis])
        return next(iter(equal), "?" if is_typed and size > 1 else size)

    return replace(cut, type=replace(cut.type, shape=tuple(map(named, range(len(actual))))))
