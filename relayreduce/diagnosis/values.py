"""Holds the table of each value's error. Where a wrong result starts is a query on it.

The table is filled in one of three ways. One build with every value as an output is cheap, but it
changes fusion and can hide the bug. A build of each prefix, with one value as its only output, hides
less. And Relay's incremental check gives a sum of each kernel's result for nothing.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relayreduce.diagnosis.noise import FLOATS
from relayreduce.diagnosis.probe import Probe, prefix_for
from relayreduce.graph import Edit, Graph, Kind, Tensor, Values, leaf
from relayreduce.graph.scopes import computed_tensors, main_level, static_ids
from relayreduce.graph.tensor import Array
from relayreduce.oracle.checker import STEADINESS_RUNS
from relayreduce.oracle.compare import compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.same_bug import shows
from relayreduce.pieces import magnitude

_MOST_VALUES = 3000  # Type inference takes quadratic time in the number of outputs.
_MOST_PREFIXES = 24
_FAINT = 0.05  # A value is wrong from this share of the tolerance on: some 400 ulps of float32.
_JUMP = 20  # An error starts or grows at an operator whose result is this many times as wrong as its operands.
_CLOSE = 1e-5  # Two sums are of the same tensor if they differ by less than this share.


@dataclass(frozen=True)
class Divergence:
    origin: int | None = None
    amplifier: int | None = None
    gain: float = 1.0


def operator_of(graph: Graph, node_id: int) -> int:
    while graph[node_id].kind in (Kind.ITEM, Kind.ALIAS):
        node_id = graph[node_id].inputs[0]
    return node_id


class ErrorTable:
    def __init__(self, probe: Probe, graph: Graph) -> None:
        self._probe = probe
        self._graph = graph

    @cached_property
    def _right(self) -> Values:
        return self._probe.record(self._graph)

    def _error(self, node_id: int, actual: Array) -> float:
        """Returns the error in units of the tolerance for values of that size, or 0 for mere rounding."""
        right = self._right[node_id].array
        if right.shape != actual.shape:
            return math.inf
        is_coarse = FLOATS.get(right.dtype.name, FLOATS["float32"]) < FLOATS["float32"]
        margin = compare(
            [right], [actual.astype(right.dtype)], self._probe.checker.tolerance
        ).margin
        return margin if margin > (1 if is_coarse else _FAINT) else 0

    def _inherited(
        self, errors: Mapping[int, float], known: Collection[int] = ()
    ) -> dict[int, float]:
        """Returns the worst error of each node's operands. A value that is not in `errors` passes that on."""
        inherited: dict[int, float] = {}
        for node in self._graph:
            operands = (errors.get(operand, inherited[operand]) for operand in node.inputs)
            is_known = node.id in known and node.id not in errors
            inherited[node.id] = 0 if is_known else max(operands, default=0)
        return inherited

    def starts(self) -> list[int]:
        """Returns the values that are wrong although their operands are right, from one build.

        Only those count whose error reaches an output, so a bug that the program hides is passed over.
        """
        probe = self._probe
        graph = self._graph
        # An importer works static values out itself, and may not be able to return them.
        static = static_ids(graph, probe.rules)
        hidden = frozenset() if probe.bug.compares_reference else static
        ids = [
            n.id
            for n in main_level(graph)
            if n.inputs and n.id in self._right and n.id not in hidden
        ]
        if not 1 < len(ids) <= _MOST_VALUES:
            return []
        outputs = probe.outputs(Edit(outputs=ids).apply(graph), probe.bug.bad)
        if outputs is None or len(outputs) != len(ids):
            return []
        errors = dict(zip(ids, map(self._error, ids, outputs), strict=True))
        inherited = self._inherited(errors, static)
        on_the_way = {graph.main.result}
        for node in reversed(list(graph)):
            if node.id in on_the_way and errors.get(node.id, inherited[node.id]):
                on_the_way.update(node.inputs)
        starts = [i for i in ids if i in on_the_way and errors[i] > _JUMP * inherited[i]]
        return sorted(starts, key=lambda i: errors[i] <= 1)

    def followed(self, among: Collection[int] | None = None) -> tuple[list[int], bool]:
        """Returns the values whose prefixes are worth a build, in order, and whether that is all of them."""
        graph = self._graph
        computed = computed_tensors(graph, self._probe.types(graph), self._probe.rules)
        ids = [i for i in computed if i not in graph.constant_ids]
        ids = [i for i in ids if among is None or operator_of(graph, i) in among]
        if len(ids) <= _MOST_PREFIXES:
            return ids, True
        starts = self.starts()[:_MOST_PREFIXES]
        return [i for i in ids if i in starts], False

    def of_prefix(self, node_id: int) -> tuple[Array, Array] | None:
        """Returns the value that the good side and the bad side give as the only output."""
        outputs = self._probe.both_outputs(prefix_for(self._graph, [node_id]))
        return (outputs[0][0], outputs[1][0]) if outputs and all(outputs) else None

    def _on_bad_side(self, ids: list[int]) -> Iterator[tuple[int, Array | None]]:
        """Yields the bad side's value of each prefix, or None if a side has none."""
        for node_id in ids:
            prefix = prefix_for(self._graph, [node_id])
            outputs = (
                self._probe.outputs(prefix, self._probe.bug.bad) if node_id in self._right else None
            )
            yield node_id, outputs[0] if outputs else None

    def first_wrong_operator(self, output: int) -> int | None:
        """Returns the first operator whose result is wrong, or else that of the wrong output."""
        graph = self._graph
        wrong = graph.outputs[min(output, len(graph.outputs) - 1)]
        ids, is_known = self.followed()
        for node_id, actual in self._on_bad_side(
            [i for i in ids if i != wrong and i in self._right]
        ):
            if actual is not None and self._error(node_id, actual):
                wrong = node_id
                is_known = True
                break
        node = graph[operator_of(graph, wrong)]
        return node.id if is_known and node.kind is Kind.OP and not node.regions else None

    def first_wrong_form(self) -> tuple[int, str] | None:
        """Finds an operator whose result has a wrong shape or dtype, or no shape, and so makes a later one fail."""
        probe = self._probe
        graph = self._graph
        if len(graph.operators) > _MOST_PREFIXES:
            return None
        ids = [
            node.id for node in main_level(graph) if node.inputs and node.id != graph.main.result
        ]
        for node_id in (i for i in ids if i in self._right):
            right = self._right[node_id]
            outcome = probe.outcome(prefix_for(graph, [node_id]), probe.bug.bad)
            form = (
                Tensor(outcome.runs[0][0]).type if outcome.runs and outcome.runs[0] else right.type
            )
            if form == right.type and not outcome.loses_shape:
                continue
            cut = probe.rules.fed_in(
                graph, leaf(node_id, Kind.INPUT, right), probe.types(graph).get(node_id)
            )
            if not shows(probe.checker, probe.bug, Edit(put=[cut]).apply(graph)):
                origin = graph[operator_of(graph, node_id)]
                made = (
                    f"gives {form} instead of {right.type}"
                    if form != right.type
                    else "loses its result's shape"
                )
                return origin.id, f"The error follows from {origin.op}, which {made}."
        return None

    def divergence(self, among: Collection[int] | None = None) -> Divergence:
        """Finds the first value that differs at all, and the operator that magnifies a difference most.

        Each differing value is followed in turn, since an early difference can be rounded away.
        """
        origin = None
        gains: dict[int, float] = {}
        for node_id in self.followed(among)[0]:
            pair = self.of_prefix(node_id) if node_id in self._right else None
            if pair is None or not self._probe.margin(pair[:1], pair[1:]):
                continue
            origin = operator_of(self._graph, node_id) if origin is None else origin
            if self._probe.margin([self._right[node_id].array], pair[1:]) > 1:
                break
            gains = self._gains_after(node_id, pair[1]) | gains
        amplifier = max(gains, key=gains.__getitem__, default=None)
        return (
            Divergence(origin)
            if amplifier is None
            else Divergence(origin, amplifier, gains[amplifier])
        )

    def _gains_after(self, node_id: int, actual: Array) -> dict[int, float]:
        """Follows a difference on the good side, which has no bug to hide, and returns where it jumps."""
        graph = self._graph
        tainted = self._probe.record(
            Edit(put=[leaf(node_id, Kind.INPUT, Tensor(actual))]).apply(graph)
        )
        errors = {
            i: self._probe.margin([self._right[i].array], [value.array])
            for i, value in tainted.items()
            if i in self._right
        }
        inherited = self._inherited(errors)
        gains = {
            i: error / inherited[i] for i, error in errors.items() if 0 < inherited[i] < math.inf
        }
        return {operator_of(graph, i): gain for i, gain in gains.items() if gain >= _JUMP / 2}

    def first_unreproduced(self) -> int | None:
        """Returns the earliest operator behind the output whose value no kernel of the bad side gave."""
        graph = self._graph
        is_reproduced = self._by_sums()
        distances = {graph.main.result: 0}
        for node in reversed(list(graph)):
            if (
                node.id in distances
                and node.id not in graph.constant_ids
                and not is_reproduced(node.id)
            ):
                for operand in node.inputs:
                    distance = distances[node.id] + node.is_operator
                    distances[operand] = max(distances.get(operand, 0), distance)
        unseen = [
            n.id for n in graph.operators if n.id in distances and n.id not in graph.constant_ids
        ]
        return max(
            (i for i in unseen if not is_reproduced(i)), key=distances.__getitem__, default=None
        )

    def _by_sums(self) -> Callable[[int], bool]:
        bug = self._probe.bug
        checker = self._probe.checker
        waiting = checker.threads.ahead(lambda: self._right)
        sums: dict[int, list[float]] = defaultdict(list)
        for size, total in checker.run(self._graph, bug.bad, Mode.FAST, STEADINESS_RUNS).trace:
            if np.isfinite(total):
                bisect.insort(sums[size], total)
        waiting()

        def is_reproduced(node_id: int) -> bool:
            if node_id not in self._right:
                return False
            array = self._right[node_id].array
            total = magnitude(array)
            seen = sums[array.size]
            at = bisect.bisect_left(seen, total * (1 - _CLOSE))
            return at < len(seen) and seen[at] <= total * (1 + _CLOSE)

        return functools.cache(is_reproduced)
