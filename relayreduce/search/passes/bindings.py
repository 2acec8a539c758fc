"""Turns constants into inputs where the bug allows, and writes the other constants in their most readable form."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Kind, Node
from relayreduce.graph.scopes import reached_by_main
from relayreduce.search.problem import Facts


def _as(node: Node, kind: Kind) -> Node:
    assert node.value is not None
    return replace(node, kind=kind, name=node.name or f"cut{node.id}", type=node.value.type)


def propose(facts: Facts) -> Iterator[Edit]:
    reached = reached_by_main(facts.graph)
    bound = [n for n in facts.graph.leaves if n.kind is not Kind.INPUT and n.id in reached]
    yield Edit("all", [_as(node, Kind.INPUT) for node in bound])
    for node in bound:
        yield Edit((node.id, "input"), [_as(node, Kind.INPUT)])
    best_forms = []
    for node in bound:
        is_literal = node.value is not None and facts.rules.can_inline(node.value)
        best_forms.append(_as(node, Kind.LITERAL if is_literal else facts.rules.leaf_kinds[-1]))
    yield Edit("all constants", best_forms)
    yield from (Edit((node.id, "constant"), [node]) for node in best_forms)
