"""A repair is a change that makes a failure vanish. This module asks whether one heals a program."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType

from relayreduce.graph import Edit, Graph, Kind, Node, Values, leaf
from relayreduce.graph.scopes import main_level
from relayreduce.oracle.bug import Bug, Cure
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, Symptom


@dataclass(frozen=True)
class RightValues:
    """This repair puts the good side's values in place of the results of some operators."""

    operators: Sequence[int]
    values: Values
    is_typed: Callable[[Graph], bool]
    # An importer works these values out, so each stays a constant, of the format's kind.
    static: Mapping[int, Kind] = field(default_factory=dict)
    sized: Callable[[Node], Node] | None = None  # It gives a new input its symbolic sizes.

    def programs(self, graph: Graph) -> Iterator[Graph]:
        """Yields the repaired program with the symbolic sizes of its inputs, and then with fixed sizes."""
        for sized in dict.fromkeys([self.sized, None]):
            rest = cut_out(graph, self.operators, self.values, self.static, sized)
            is_gone = not any(node.id in self.operators for node in rest.operators)
            if is_gone and self.is_typed(rest):
                yield rest


@dataclass(frozen=True)
class WithoutRule:
    """This repair takes one operator's rule out of a pass."""

    op: str
    attributes: tuple[str, ...]  # These attributes of the operator hold the rule's functions.


Repair = Cure | WithoutRule | RightValues


def cured_side(checker: Checker, side: Side, cure: Cure) -> Side:
    compiler = checker.runners.compiler_of(side)
    assert compiler is not None  # Only a side with a compiler has passes for a cure to name.
    return functools.reduce(
        lambda cured, name: compiler.switch(cured, name, cure.enables), cure.passes, side
    )


def after_repair(checker: Checker, bug: Bug, repair: Repair, graph: Graph) -> Answer:
    """Measures the repaired program. An error that the bug is not may come from the repair itself."""
    if not isinstance(repair, RightValues):
        bad = (
            cured_side(checker, bug.bad, repair)
            if isinstance(repair, Cure)
            else replace(bug.bad, without_rule=(repair.op, *repair.attributes))
        )
        good = bad if bug.symptom.on_both_sides else bug.good
        return _measured(checker, bug, good, bad, graph)
    answers = (_measured(checker, bug, bug.good, bug.bad, x) for x in repair.programs(graph))
    return next((answer for answer in answers if answer is not Answer.UNKNOWN), Answer.UNKNOWN)


def heals(checker: Checker, bug: Bug, repair: Repair, graph: Graph) -> bool:
    return after_repair(checker, bug, repair, graph) is Answer.RIGHT


def _measured(checker: Checker, bug: Bug, good: Side, bad: Side, graph: Graph) -> Answer:
    expected = bug.symptom if bug.symptom.is_wrong_result else Symptom(MISMATCH)
    for trial in range(bug.trials):
        finding = checker.observe(graph, good, bad, bug.mode, expected, trial, bug.tolerance)
        if not finding.is_healthy:
            seen = finding.symptom
            is_known = seen is not None and (seen.is_wrong_result or seen.is_like(bug.symptom))
            return Answer.WRONG if is_known else Answer.UNKNOWN
    return Answer.RIGHT


def cut_out(
    graph: Graph,
    operators: Sequence[int],
    values: Values,
    static: Mapping[int, Kind] = MappingProxyType({}),
    sized: Callable[[Node], Node] | None = None,
) -> Graph:
    """Replaces operators by their recorded values. A value that only those operators used becomes an output."""
    results = [
        result
        for node_id in operators
        if node_id in graph.nodes
        for result in (node_id, *(u.id for u in graph.users[node_id] if u.kind is Kind.ITEM))
        if result in values
    ]
    put = [leaf(i, static.get(i, Kind.INPUT), values[i]) for i in results]
    put = [sized(node) if sized and node.kind is Kind.INPUT else node for node in put]
    loose = frozenset(operators)
    known = {*graph.constant_ids, *static}
    rest = Edit(put=put, unpin=loose).apply(graph)
    outputs = list(graph.outputs)
    gone = {*operators, *results}
    for node in reversed(list(main_level(graph))):
        is_lost = node.id not in rest.nodes and node.id not in gone and node.id in values
        if is_lost and not node.is_leaf and node.id not in known:
            outputs.append(node.id)
            rest = Edit(put=put, unpin=loose, outputs=outputs).apply(graph)
    return rest
