"""Gives a program neutral names and a fixed order, so that it tells nothing of what it was for."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Graph, Kind, Rules
from relayreduce.graph.names import TELLING, neutral_names
from relayreduce.search.problem import Facts

_MOST_OPERATORS = 12


def commute(facts: Facts) -> Iterator[Edit]:
    graph = facts.graph
    for node in graph.operators if len(graph.operators) <= _MOST_OPERATORS else ():
        if facts.rules.is_commutative(node):
            yield Edit(node.id, [replace(node, inputs=node.inputs[::-1])])


def propose(facts: Facts) -> Iterator[Edit]:
    graph = facts.graph
    yield _naming_parameters(graph)
    if graph.entry != "main" and "main" not in graph.functions:
        yield Edit("entry", extras={"entry": "main"})
    telling = _telling(graph, facts.rules)
    # The failure may need one of the names, so each is also tried alone.
    for some in [telling, *([name] for name in telling)] if telling else ():
        yield _renaming(graph, facts.rules, some)


def telling_names(graph: Graph, rules: Rules) -> list[str]:
    """Returns all of the user's names that the program still holds."""
    others = [graph.entry, *(node.name for node in graph.parameters)]
    in_code = [name for code in graph.code for name in code.telling_names]
    return list(dict.fromkeys([*filter(TELLING.search, others), *_telling(graph, rules), *in_code]))


def _telling(graph: Graph, rules: Rules) -> list[str]:
    return list(dict.fromkeys(filter(TELLING.search, rules.names(graph))))


def _naming_parameters(graph: Graph) -> Edit:
    """Names inputs x0, x1 ... and constants c0, c1 ... in the order of their first use."""
    names: dict[int, str] = {}
    for kind, prefix in ((Kind.INPUT, "x"), (Kind.CONSTANT, "c")):
        ids = [node.id for node in graph.leaves if node.kind is kind]
        names |= {node_id: f"{prefix}{position}" for position, node_id in enumerate(ids)}
    # Parameters are ordered by node id, so they get new ids in that order.
    new_ids = {old: graph.next_id + position for position, old in enumerate(names)}
    renamed = [replace(graph[old], id=new_ids[old], name=name) for old, name in names.items()]
    return Edit("parameters", renamed, new_ids)


def _renaming(graph: Graph, rules: Rules, names: list[str]) -> Edit:
    taken = {*rules.names(graph), *re.findall(r"\w+", graph.structure)}
    new = rules.renamed(graph, neutral_names(names, taken))
    return Edit(tuple(names), list(new), extras=new.extras, functions=new.functions)
