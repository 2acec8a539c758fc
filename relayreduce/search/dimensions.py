"""Finds the dimensions that must shrink together, by asking type inference about each operator.

Equal sizes prove nothing: a convolution kernel's 3 and an image's 3 are unrelated. So each operator is probed
alone with some of its equal dimensions doubled, and the smallest sets that it accepts are tied together.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from relayreduce.graph import Kind, Node, Tensor, TensorType, TupleType, Type
from relayreduce.graph.draws import domain_of
from relayreduce.graph.scopes import operands_of
from relayreduce.search.problem import Facts
from relayreduce.search.retype import Retyped, fitted, retype

Slot = tuple[int, int]  # A slot is a node id and one axis of that node's value.
_MOST_PROBES = 12


class Dimensions:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._parent: dict[Slot, Slot] = {}
        self._ties: dict[int, list[list[Slot]]] = defaultdict(list)
        for node in facts.graph:
            if node.kind is Kind.OP:
                self._probe(node)
        leaf_slots = [slot for node in facts.graph.leaves for slot in self._slots(node.id)]
        self.sizes = {self.class_of(slot): self._size(slot) for slot in leaf_slots}

    def class_of(self, slot: Slot) -> Slot:
        while slot in self._parent:
            slot = self._parent[slot]
        return slot

    def _join(self, slots: Sequence[Slot]) -> None:
        for slot in slots[1:]:
            if (root := self.class_of(slot)) != (first := self.class_of(slots[0])):
                self._parent[root] = first

    def _size(self, slot: Slot, types: Mapping[int, Type] | None = None) -> int:
        kind = (types or self._facts.types)[slot[0]]
        assert isinstance(kind, TensorType)
        return kind.known_shape[slot[1]] if slot[1] < len(kind.shape) else -1

    def _slots(self, node_id: int) -> list[Slot]:
        kind = self._facts.tensor_type(node_id)
        shape = () if kind is None else kind.known_shape
        return [(node_id, axis) for axis, size in enumerate(shape) if size > 1]

    def _probe(self, node: Node) -> None:
        by_size: dict[int, list[Slot]] = defaultdict(list)
        for operand in dict.fromkeys(operands_of(self._facts.graph, node)):
            for slot in self._slots(operand):
                by_size[self._size(slot)].append(slot)
        for size, remaining in by_size.items():
            while remaining:
                tie = [remaining[0]]
                for subset in _subsets_with_first(remaining):
                    if (results := self._results_when_doubled(node, subset)) is not None:
                        tie = subset
                        same = [s for i in results for s in self._slots(i) if self._size(s) == size]
                        self._join([*tie, *(s for s in same if self._size(s, results) == 2 * size)])
                        break
                self._ties[node.id].append(tie)
                remaining = [slot for slot in remaining if slot not in tie]

    def _results_when_doubled(self, node: Node, slots: list[Slot]) -> dict[int, Type] | None:
        graph, types = self._facts.graph, dict(self._facts.types)
        for value, axis in slots:
            kind = types[value]
            assert isinstance(kind, TensorType)
            shape = (*kind.shape[:axis], 2 * self._size((value, axis)), *kind.shape[axis + 1 :])
            types[value] = replace(kind, shape=shape)
        for operand in node.inputs:
            if graph[operand].kind is Kind.TUPLE:
                types[operand] = TupleType(tuple(types[field] for field in graph[operand].inputs))
        if (fit := fitted(self._facts, node, types)) is None:
            return None
        if isinstance(fit[1], TupleType):
            items = [user for user in graph.users[node.id] if user.kind is Kind.ITEM]
            return {item.id: fit[1].fields[item.attrs["index"]] for item in items}
        return {node.id: fit[1]}

    def resized(self, wanted: Mapping[Slot, int], from_end: bool = False) -> list[Node] | None:
        """Returns the nodes that change when dimension classes take the `wanted` sizes, or None if no way is found."""
        sizes = dict(wanted)
        for _ in range(len(self.sizes) + 1):
            leaves = [self._sliced(node, sizes, from_end) for node in self._facts.graph.leaves]
            outcome = retype(self._facts, leaves)
            if outcome.stuck_at is None:
                return [*outcome.nodes, *(self._in_range(node, outcome) for node in leaves)]
            followers = self._followers(outcome.stuck_at, outcome)
            if followers.items() <= sizes.items():
                break
            sizes |= followers
        return None

    def _followers(self, node: Node, outcome: Retyped) -> dict[Slot, int]:
        """Returns new sizes for leaf dimensions that `node` ties to a size computed by another operator."""
        graph, followers = self._facts.graph, {}
        for tie in self._ties[node.id]:
            sizes = [self._size(slot, outcome.types) for slot in tie]
            derived = [n for s, n in zip(tie, sizes, strict=True) if not graph[s[0]].is_leaf]
            root = self.class_of(tie[0])
            if len(set(sizes)) > 1 and derived and 0 < min(derived) <= self.sizes.get(root, 0):
                followers[root] = min(derived)
        return followers

    def _sliced(self, node: Node, sizes: Mapping[Slot, int], from_end: bool) -> Node:
        assert node.value is not None
        window = [slice(None)] * node.value.array.ndim
        for slot in self._slots(node.id):
            if (size := sizes.get(self.class_of(slot))) is not None:
                room = self._size(slot) - size
                start = room if from_end else min(room, self._worst_position(self.class_of(slot)))
                window[slot[1]] = slice(start, start + size)
        sliced = node.value.array[tuple(window)]
        return node if sliced.shape == node.value.array.shape else node.holding(Tensor(sliced))

    def _worst_position(self, root: Slot) -> int:
        """Returns the index of the most wrong output element along this dimension class, so that slices can keep it."""
        outputs, (output, index) = self._facts.graph.outputs, self._facts.focus or (0, ())
        for axis, position in enumerate(index if output < len(outputs) else ()):
            if self.class_of((outputs[output], axis)) == root:
                return position
        return 0

    def _in_range(self, node: Node, outcome: Retyped) -> Node:
        assert node.value is not None
        below = domain_of(self._facts.graph, node.id, outcome.types, self._facts.rules).below
        if not below or node.value.array.dtype.kind != "i":
            return node
        return node.holding(Tensor(np.clip(node.value.array, -below, below - 1)))


def _subsets_with_first(slots: list[Slot]) -> Iterator[list[Slot]]:
    first, *rest = slots
    counts = range(len(rest))
    smaller = (subset for count in counts for subset in itertools.combinations(rest, count))
    for subset in itertools.islice(smaller, _MOST_PROBES):
        yield [first, *subset]
    aligned = [slot for slot in slots if slot[1] == first[1]]
    yield aligned
    yield slots
