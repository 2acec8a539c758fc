"""Replaces an operator by a simpler operator, or by the operators that it is made of."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Kind
from relayreduce.search.problem import Facts


def propose(facts: Facts) -> Iterator[Edit]:
    for node in facts.graph.operators:
        for op in facts.rules.simpler_operators(node) if node.kind is Kind.OP else ():
            yield Edit((node.id, op), [replace(node, op=op, attrs={})])


def expand(facts: Facts) -> Iterator[Edit]:
    for node in facts.graph.operators:
        yield from facts.rules.expand(node, facts.graph, lambda: facts.values)
