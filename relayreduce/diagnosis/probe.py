"""Runs variants of a program on a bug's two sides, for the measurements of a diagnosis."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from relayreduce.graph import Edit, Graph, Kind, Rules, Types, Values, leaf
from relayreduce.graph.code import Flaw
from relayreduce.graph.scopes import operands_of
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.compare import Outputs, compare
from relayreduce.oracle.runs import Mode, Outcome
from relayreduce.oracle.same_bug import shows
from relayreduce.oracle.sides import Side
from relayreduce.reference.evaluator import Evaluation


@dataclass(frozen=True)
class Probe:
    checker: Checker
    bug: Bug
    rules: Rules
    types: Callable[[Graph], Types]
    record: Callable[[Graph], Values]  # A recording holds only values that the good side computed.
    baseline: Callable[[Graph], Side | None]  # A baseline is the least optimised bad side.
    reference: Callable[[Graph], tuple[str, Outputs] | None]
    evaluation: Callable[[Graph], Evaluation] | None = None  # Relay and Relax can be walked.

    def outcome(self, graph: Graph, side: Side) -> Outcome:
        return self.checker.run(
            graph, side, Mode.STOCK if self.bug.mode is Mode.FRESH else self.bug.mode
        )

    def outputs(self, graph: Graph, side: Side) -> Outputs | None:
        outcome = self.outcome(graph, side)
        return outcome.runs[0] if outcome.failure is None else None

    def both_outputs(self, graph: Graph) -> tuple[Outputs, Outputs] | None:
        sides = [self.bug.good, self.bug.bad]
        good, bad = self.checker.threads.map(lambda side: self.outputs(graph, side), sides)
        return None if good is None or bad is None else (good, bad)

    def flaws(self, graph: Graph) -> Sequence[Flaw]:
        return self.rules.flaws(graph, self.record)

    def margin(self, expected: Outputs, actual: Outputs) -> float:
        return compare(expected, actual, self.bug.tolerance).margin

    def blames_importer(self, graph: Graph) -> bool:
        plain = self.baseline(graph) if self.bug.compares_import else None
        return plain is not None and shows(self.checker, replace(self.bug, bad=plain), graph)


def prefix_for(graph: Graph, outputs: Sequence[int]) -> Graph:
    """Returns the part of a program that computes `outputs`, and nothing else."""
    return Edit(outputs=outputs, unpin=frozenset(graph.main.effects)).apply(graph)


def operator_alone(graph: Graph, node_id: int, values: Values) -> Graph | None:
    """Cuts out the operator that computes a node, fed with `values`. Returns None if an operand has no value."""
    node = graph[graph[node_id].inputs[0]] if graph[node_id].kind is Kind.ITEM else graph[node_id]
    computed = [i for i in operands_of(graph, node) if i not in graph.constant_ids]
    if not all(operand in values for operand in computed):
        return None
    cuts = [leaf(i, Kind.INPUT, values[i]) for i in computed if not graph[i].is_leaf]
    return Edit(put=cuts, outputs=[node_id], unpin=frozenset(graph.main.effects)).apply(graph)
