"""Locates a shrunk bug in the original program and cuts it out, so that the next bug can be found."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayreduce.find.context import Context
from relayreduce.graph import Edit, Graph, Kind, Node, leaf
from relayreduce.graph.scopes import main_level, static_ids
from relayreduce.job.progress import Reduction
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.repair import RightValues, heals


def _own_operators(shrunk: Reduction) -> list[int]:
    """Returns the original's operators that survive in the result. A node keeps its id through all edits."""
    kept = {node.id for node in shrunk.best.graph.operators}
    return [n.id for n in main_level(shrunk.original.graph) if n.is_operator and n.id in kept]


def piece_of(context: Context, shrunk: Reduction) -> Graph | None:
    """Returns the result's operators as the original has them, with all between them, fed with recorded values."""
    original = shrunk.original.graph
    inside = set(_own_operators(shrunk))
    for node in original:
        inside.update([] if inside.isdisjoint(node.inputs) else [node.id])
    outputs = [node_id for node_id in shrunk.best.graph.outputs if node_id in inside]
    if not outputs or not original.is_dataflow:
        return None
    values = context.recorder.values(shrunk.bug.good, original)
    uncut = inside | original.constant_ids
    cuts = [
        leaf(i, Kind.INPUT, x)
        for i, x in values.items()
        if i not in uncut and not original[i].is_leaf
    ]
    return Edit(put=cuts, outputs=outputs, unpin=frozenset(original.main.effects)).apply(original)


def right_values(context: Context, bug: Bug, graph: Graph, operators: Sequence[int]) -> RightValues:
    form = context.form

    def is_typed(rest: Graph) -> bool:
        return form.rules.may_lack_rank or bool(form.types(rest))

    values = context.recorder.values(bug.good, graph)
    static = dict.fromkeys(static_ids(graph, form.rules), form.rules.leaf_kinds[-1])

    def sized(cut: Node) -> Node:
        return form.rules.fed_in(graph, cut, form.types(graph).get(cut.id))

    return RightValues(operators, values, is_typed, static, sized)


def without(context: Context, shrunk: Reduction) -> Graph | None:
    """Cuts the bug's operators from the original, or just one if that is enough, as others may hold more bugs."""
    bug = shrunk.bug
    original = shrunk.original.graph
    repair = right_values(context, bug, original, _own_operators(shrunk))
    piece = piece_of(context, shrunk)
    if piece is not None and same_bug.shows(context.checker, bug, piece):
        singles = (
            replace(repair, operators=[i]) for i in reversed(repair.operators) if i in piece.nodes
        )
        repair = next((x for x in singles if heals(context.checker, bug, x, piece)), repair)
    return next(repair.programs(original), None) if repair.operators else None
