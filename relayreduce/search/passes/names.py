"""Gives the parameters fixed names and a fixed order, so that cases of one bug tend to shrink to the same text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit
from relayreduce.graph.order import canonical_names
from relayreduce.search.problem import Facts

_MOST_OPERATORS = 12


def commute(facts: Facts) -> Iterator[Edit]:
    graph = facts.graph
    for node in graph.operators if len(graph.operators) <= _MOST_OPERATORS else ():
        if facts.rules.is_commutative(node):
            yield Edit(node.id, [replace(node, inputs=node.inputs[::-1])])


def propose(facts: Facts) -> Iterator[Edit]:
    graph = facts.graph
    names = canonical_names(graph)
    # Parameters are ordered by node id, so they get new ids in the canonical order.
    new_ids = {old: graph.next_id + position for position, old in enumerate(names)}
    renamed = [replace(graph[old], id=new_ids[old], name=name) for old, name in names.items()]
    yield Edit("names", renamed, new_ids)
    if graph.entry != "main" and "main" not in graph.functions:
        yield Edit("entry", extras={"entry": "main"})
