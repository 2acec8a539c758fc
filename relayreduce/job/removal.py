"""Locates a shrunk bug in the original program and cuts it out, so that the next bug can be found."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from relayreduce.find.context import Context
from relayreduce.graph import Edit, Graph, Kind, Node, TensorType, Values, leaf
from relayreduce.graph.scopes import main_level
from relayreduce.job.progress import Reduction
from relayreduce.oracle import same_bug


def _own_operators(shrunk: Reduction) -> list[int]:
    """Returns the original's operators that survive in the result. A node keeps its id through all edits."""
    kept = {node.id for node in shrunk.best.graph.operators}
    return [n.id for n in main_level(shrunk.original.graph) if n.is_operator and n.id in kept]


def piece_of(context: Context, shrunk: Reduction) -> Graph | None:
    """Returns the result's operators as the original has them, with all between them, fed with recorded values."""
    original, inside = shrunk.original.graph, set(_own_operators(shrunk))
    for node in original:
        inside.update([] if inside.isdisjoint(node.inputs) else [node.id])
    outputs = [node_id for node_id in shrunk.best.graph.outputs if node_id in inside]
    if not outputs or not original.is_dataflow:
        return None
    values, uncut = (
        context.recorder.values(shrunk.bug.good, original),
        inside | original.constant_ids,
    )
    cuts = [
        leaf(i, Kind.INPUT, x)
        for i, x in values.items()
        if i not in uncut and not original[i].is_leaf
    ]
    return Edit(put=cuts, outputs=outputs, unpin=frozenset(original.main.effects)).apply(original)


def _with_named_sizes(graph: Graph, cut: Node) -> Node:
    """Gives a new input the symbolic sizes of the program's own, since importers fail on a mix of both kinds.

    A size of 1 is often meant to broadcast, so it takes only the name that an input has on the same axis.
    """
    if cut.kind is not Kind.INPUT or not isinstance(cut.type, TensorType):
        return cut
    named = [
        (axis, size, name)
        for node in graph.parameters
        if node.value and isinstance(node.type, TensorType)
        for axis, (name, size) in enumerate(
            zip(node.type.shape, node.value.array.shape, strict=False)
        )
        if isinstance(name, str) and name.isidentifier()
    ]
    shape = tuple(
        next((name for at, n, name in named if n == size and (at == axis or n > 1)), size)
        for axis, size in enumerate(cut.type.shape)
    )
    return replace(cut, type=replace(cut.type, shape=shape))


def cut_out(
    graph: Graph,
    operators: Sequence[int],
    values: Values,
    static: Collection[int] = (),
    names_sizes: bool = False,
) -> Graph:
    """Replaces operators by their recorded values. A value that only those operators used becomes an output."""
    results = [
        result
        for node_id in operators
        if node_id in graph.nodes
        for result in (node_id, *(u.id for u in graph.users[node_id] if u.kind is Kind.ITEM))
        if result in values
    ]
    put = [leaf(i, Kind.LITERAL if i in static else Kind.INPUT, values[i]) for i in results]
    put = [_with_named_sizes(graph, node) for node in put] if names_sizes else put
    loose, known = frozenset(operators), {*graph.constant_ids, *static}
    rest = Edit(put=put, unpin=loose).apply(graph)
    outputs, gone = list(graph.outputs), {*operators, *results}
    for node in reversed(list(main_level(graph))):
        is_lost = node.id not in rest.nodes and node.id not in gone and node.id in values
        if is_lost and not node.is_leaf and node.id not in known:
            outputs.append(node.id)
            rest = Edit(put=put, unpin=loose, outputs=outputs).apply(graph)
    return rest


def without(context: Context, shrunk: Reduction) -> Graph | None:
    """Cuts the bug's operators from the original, or just one if that is enough, as others may hold more bugs."""
    bug, original, own = shrunk.bug, shrunk.original.graph, _own_operators(shrunk)
    values, piece = context.recorder.values(bug.good, original), piece_of(context, shrunk)

    def is_enough(node_id: int) -> bool:
        if piece is None or not context.form.types(rest := cut_out(piece, [node_id], values)):
            return False
        return node_id in piece.nodes and same_bug.look(context.checker, bug, rest).is_healthy

    is_in_piece = piece is not None and same_bug.shows(context.checker, bug, piece)
    single = next(filter(is_enough, reversed(own)), None) if is_in_piece else None
    rest = cut_out(original, own if single is None else [single], values)
    return (
        rest if len(rest.operators) < len(original.operators) and context.form.types(rest) else None
    )
