"""Moves tensor values toward 0, 1, small integers and few digits."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from relayreduce.graph import Edit, Kind, Node, Tensor
from relayreduce.graph.draws import domain_of, drawn
from relayreduce.graph.nudge import float_leaves
from relayreduce.graph.tensor import Array, round_to_digits
from relayreduce.search.problem import Facts

# Each change of a constant costs a compile, so only very small constants are simplified element by element.
_SINGLE_ELEMENTS = {Kind.INPUT: 64, Kind.CONSTANT: 4, Kind.LITERAL: 4}
_WAYS: dict[str, Callable[[Array], Array]] = {
    "zeros": np.zeros_like,
    "ones": np.ones_like,
    "signs": lambda array: np.where(array < 0, -1, 1),
    "small integers": lambda array: np.clip(np.round(array * 1.0), -9, 9) + 0.0,
    "counting": lambda array: (np.arange(array.size) % 9 + 1).reshape(array.shape),
    "halves": lambda array: np.full(array.shape, 0.5),
    "one digit": lambda array: round_to_digits(array, 1),
    "two digits": lambda array: round_to_digits(array, 2),
    "three digits": lambda array: round_to_digits(array, 3),
}
_JOINT_WAYS = ("ones", "signs", "one digit", "three digits")


def _changed(facts: Facts, node: Node, way: str, where: slice = slice(None)) -> Node:
    assert node.value is not None
    array = node.value.array.copy()
    flat = array.reshape(-1)
    with np.errstate(all="ignore"):
        flat[where] = _WAYS[way](flat[where])
    domain = domain_of(facts.graph, node.id, facts.types, facts.rules)
    if domain.positive and (flat[where] <= 0).any():
        return node
    if domain.below is not None and (flat[where] >= domain.below).any():
        return node
    value = Tensor(array)
    return node.holding(value) if value.complexity < node.value.complexity else node


def propose(facts: Facts) -> Iterator[Edit]:
    leaves = [node for node in facts.graph.leaves if node.value is not None]
    for way in _JOINT_WAYS if len(leaves) > 1 else ():
        yield Edit(way, [_changed(facts, node, way) for node in leaves])
    for node in leaves:
        # Skip all zeros for a constant, because compilers simplify a zero away, and the failure with it.
        for way in list(_WAYS)[node.kind is not Kind.INPUT :]:
            yield Edit((node.id, way), [_changed(facts, node, way)])
    for node in leaves:
        count = node.value.array.size if node.value is not None else 0
        if 1 < count <= _SINGLE_ELEMENTS[node.kind]:
            ways = list(_WAYS) if node.kind is Kind.INPUT else ["zeros", "ones"]
            for at in range(count):
                for way in ways:
                    yield Edit((node.id, way, at), [_changed(facts, node, way, slice(at, at + 1))])
        elif count > 1:
            for start, stop in ((0, count // 2), (count // 2, count)):
                yield Edit((node.id, start), [_changed(facts, node, "zeros", slice(start, stop))])


def redraw(facts: Facts) -> Iterator[Edit]:
    """Replaces the user's floats by drawn ones of one digit."""
    floats = [node for node, _ in float_leaves(facts.graph)]
    sized = [replace(node, type=node.value.type) for node in floats if node.value]
    fresh = drawn(facts.graph, sized, facts.types, facts.rules, facts.seed, 0)
    put = [
        old.holding(Tensor(round_to_digits(new.value.array, 1)))
        for old, new in zip(floats, fresh, strict=True)
        if new.value
    ]
    yield Edit("drawn", put)
