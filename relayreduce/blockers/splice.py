"""Puts a rewritten piece back into its model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace

from relayreduce.blockers.pieces import Piece
from relayreduce.graph import Edit, Graph, Kind, Node, Region, TensorType


def inputs_of(graph: Graph) -> list[Node]:
    return [node for node in graph.parameters if node.kind is Kind.INPUT]


def _moved(graph: Graph, ids: dict[int, int]) -> dict[int, Node]:
    def region(old: Region) -> Region:
        return Region(
            ids[old.result], tuple(ids[i] for i in old.params), tuple(ids[i] for i in old.effects)
        )

    return {
        node.id: replace(
            node,
            id=ids[node.id],
            inputs=tuple(ids[i] for i in node.inputs),
            regions=tuple(map(region, node.regions)),
            name=f"c{ids[node.id]}" if node.kind is Kind.CONSTANT else node.name,
        )
        for node in graph
    }


def with_inputs_of(original: Graph, rewritten: Graph) -> Graph | None:
    """Gives a rewritten program the tensors of the original, and ids of its own.

    Returns None if it has other inputs or outputs, or has fixed a size that was symbolic.
    """

    def fixed_sizes(node: Node) -> list[int]:
        return list(node.type.known_shape) if isinstance(node.type, TensorType) else []

    old, new = inputs_of(original), inputs_of(rewritten)
    if list(map(fixed_sizes, old)) != list(map(fixed_sizes, new)) or len(original.outputs) != len(
        rewritten.outputs
    ):
        return None
    ids = {node.id: original.next_id + node.id for node in rewritten}
    ids |= {theirs.id: ours.id for ours, theirs in zip(old, new, strict=True)}
    nodes = {node.id: node for node in (*_moved(rewritten, ids).values(), *old)}
    effects = tuple(ids[i] for i in rewritten.main.effects)
    main = Region(ids[rewritten.main.result], (), effects)
    return Graph.of(nodes, main, extras=rewritten.extras, next_id=original.next_id)


def _meaning(node: Node, operands: tuple[int, ...]) -> Hashable:
    return node.kind, node.op, repr(sorted(node.attrs.items())), node.value, operands


def _is_shared(node: Node, piece: Piece) -> bool:
    is_cut = any(cut.id == node.id for cut in piece.edit.put)
    return not (
        is_cut
        or node.regions
        or node.id in (piece.operator, *piece.results, piece.graph.main.result)
    )


def spliced(model: Graph, rewrites: Iterable[tuple[Piece, Piece, Graph]]) -> Graph:
    """Each rewrite has a piece of the model, a piece of the same form, and what that one was rewritten as."""
    next_id = model.next_id
    edits = []
    for piece, alike, rewritten in rewrites:
        same = dict(zip(alike.graph.nodes, piece.graph.nodes, strict=True))
        ids = {node.id: next_id + at for at, node in enumerate(rewritten)}
        ids |= {node.id: same[node.id] for node in inputs_of(rewritten)}
        next_id += len(ids)
        # What the piece has kept of the model, such as the arithmetic of sizes, is not written twice.
        kept = {
            _meaning(node, node.inputs): node.id for node in piece.graph if _is_shared(node, piece)
        }
        for node in (node for node in rewritten if node.kind is not Kind.INPUT):
            ids[node.id] = kept.get(
                _meaning(node, tuple(ids[i] for i in node.inputs)), ids[node.id]
            )
        place = model[piece.operator].place
        moved = _moved(rewritten, ids).values()
        new = [
            replace(node, place=place, carried=_undeclared(node))
            for node in moved
            if node.id >= model.next_id
        ]
        results = dict(zip(piece.results, (ids[i] for i in rewritten.outputs), strict=False))
        pins = [results[i] for i in model.main.effects if i in results]
        edits.append(Edit(put=new, redirect=results, unpin=frozenset([piece.operator]), pin=pins))
    rewritten_model = Edit.merged(edits).apply(model)
    unused = [node.id for node in inputs_of(model) if node.id not in rewritten_model.nodes]
    return Edit.merged([*edits, Edit(pin=unused)]).apply(model)


def _undeclared(node: Node) -> dict[str, object]:
    """The type that a piece declares for its output is of no use inside the model."""
    return {name: value for name, value in node.carried.items() if name != "declared"}
