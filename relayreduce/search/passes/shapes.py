"""Shrinks dimensions, slicing the tensors and adjusting the attributes that depend on those dimensions."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Node, Tensor, TensorType
from relayreduce.graph.types import map_tensors, tensors_in
from relayreduce.search.dimensions import Dimensions
from relayreduce.search.problem import Facts


def _smaller_sizes(size: int) -> list[int]:
    """Returns smaller sizes in ascending order. Powers of two matter because layouts block channels by them."""
    powers = [1 << exponent for exponent in range(size.bit_length())]
    return sorted({n for n in (*powers, 3, size // 2, size * 3 // 4, size - 1) if 0 < n < size})


def _can_be_probed(facts: Facts) -> bool:
    tensors = (tensor for kind in facts.types.values() for tensor in tensors_in(kind))
    return facts.graph.is_dataflow and all(tensor.is_static for tensor in tensors)


def cap(
    facts: Facts, limits: tuple[int, ...] = (1, 2, 4, 8, 16), fewest: int = 2
) -> Iterator[Edit]:
    if not _can_be_probed(facts):
        return
    dimensions = Dimensions(facts)
    for limit in limits:
        plan = {root: limit for root, size in dimensions.sizes.items() if size > limit}
        if len(plan) >= fewest and (nodes := dimensions.resized(plan)) is not None:
            yield Edit(limit, nodes)


def propose(facts: Facts) -> Iterator[Edit]:
    if not _can_be_probed(facts):
        yield from _by_equal_sizes(facts)
        return
    dimensions = Dimensions(facts)
    for root, size in sorted(dimensions.sizes.items(), key=lambda item: -item[1]):
        for new in _smaller_sizes(size):
            # The elements that make a sum go wrong may lie in either half of the dimension.
            is_half = facts.focus is not None and new == size // 2
            for from_end in (False, True)[: 1 + is_half]:
                if (nodes := dimensions.resized({root: new}, from_end)) is not None:
                    yield Edit((root, new, from_end), nodes)


def _by_equal_sizes(facts: Facts) -> Iterator[Edit]:
    """Shrinks all equal sizes at once, for graphs with control flow or dynamic sizes, which cannot be probed."""
    arrays = [node.value.array for node in facts.graph.leaves if node.value is not None]
    for size in sorted({size for array in arrays for size in array.shape}, reverse=True):
        for new in _smaller_sizes(size):
            yield Edit((size, new), [_resized(node, size, new) for node in facts.graph])


def _resized(node: Node, old: int, new: int) -> Node:
    def shrunk(kind: TensorType) -> TensorType:
        return replace(kind, shape=tuple(new if size == old else size for size in kind.shape))

    if node.value is not None:
        window = tuple(slice(new if size == old else size) for size in node.value.array.shape)
        node = replace(node, value=Tensor(node.value.array[window]))
    return node if node.type is None else replace(node, type=map_tensors(node.type, shrunk))


def make_static(facts: Facts) -> Iterator[Edit]:
    """Fixes a named size wherever it stands, since sizes that were known to be equal must stay so."""
    dynamic = [node for node in facts.graph.leaves if node.value and node.type != node.value.type]
    yield Edit("all", [_with_fixed(node, None) for node in dynamic])
    shapes = (kind.shape for node in dynamic for kind in tensors_in(node.type))
    for name in dict.fromkeys(size for shape in shapes for size in shape if isinstance(size, str)):
        groups = [[node] for node in dynamic] if name == "?" else [dynamic]
        for group in groups:
            yield Edit((name, group[0].id), [_with_fixed(node, name) for node in group])


def _with_fixed(node: Node, name: str | None) -> Node:
    """Gives a leaf its tensor's size in place of `name`, or in place of all sizes."""
    assert node.value is not None
    actual = node.value.type
    if name is None or not isinstance(node.type, TensorType):
        return replace(node, type=actual)
    pairs = zip(node.type.shape, actual.shape, strict=False)
    shape = tuple(size if declared == name else declared for declared, size in pairs)
    return replace(node, type=replace(actual, shape=shape))
