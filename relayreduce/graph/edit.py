"""Defines graph edits as plain data, so that the search can batch and merge them."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relayreduce.graph.model import Attrs, Graph, Kind, Node, Region


@dataclass(frozen=True)
class Edit:
    key: Hashable = None  # The key identifies an edit within its pass, even after other edits.
    put: Sequence[Node] = ()  # Nodes in `put` are added, or replace the nodes with the same ids.
    # Every use of a key in `redirect` becomes a use of its value.
    redirect: Mapping[int, int] = field(default_factory=dict)
    unpin: frozenset[int] = frozenset()  # Unpinned nodes leave every region's effects.
    outputs: Sequence[int] = ()  # New outputs replace main's result; several become a tuple.
    pin: Sequence[int] = ()  # Pinned nodes join main's effects, so they stay even when unused.
    extras: Attrs = field(default_factory=dict)  # New extras override the graph's extras.
    functions: Mapping[str, int] = field(default_factory=dict)  # These functions are added.

    @staticmethod
    def merged(edits: Iterable[Edit]) -> Edit:
        edits = list(edits)
        return Edit(
            put=[node for edit in edits for node in edit.put],
            redirect={old: new for edit in edits for old, new in edit.redirect.items()},
            unpin=frozenset(node_id for edit in edits for node_id in edit.unpin),
            outputs=[output for edit in edits for output in edit.outputs],
            pin=[node_id for edit in edits for node_id in edit.pin],
            extras={name: value for edit in edits for name, value in edit.extras.items()},
            functions={name: i for edit in edits for name, i in edit.functions.items()},
        )

    def apply(self, graph: Graph) -> Graph:
        nodes = {**graph.nodes, **{node.id: node for node in self.put}}
        main = replace(graph.main, effects=(*graph.main.effects, *self.pin))
        if len(self.outputs) == 1:
            main = replace(main, result=self.outputs[0])
        elif self.outputs:
            gather = Node(max(graph.next_id, max(nodes) + 1), Kind.TUPLE, "", tuple(self.outputs))
            nodes[gather.id] = gather
            main = replace(main, result=gather.id)
        if self.redirect or self.unpin:
            moved, loose = self._final_targets(), self.unpin | self.redirect.keys()

            def relink(region: Region) -> Region:
                effects = tuple(effect for effect in region.effects if effect not in loose)
                return Region(moved.get(region.result, region.result), region.params, effects)

            for node in nodes.values():
                if not loose.isdisjoint(node.children):
                    inputs = tuple(moved.get(operand, operand) for operand in node.inputs)
                    regions = tuple(map(relink, node.regions))
                    nodes[node.id] = replace(node, inputs=inputs, regions=regions)
            main = relink(main)
        extras = {**graph.extras, **self.extras}
        return Graph.of(nodes, main, {**graph.functions, **self.functions}, extras, graph.next_id)

    def _final_targets(self) -> dict[int, int]:
        final: dict[int, int] = {}
        for start in self.redirect:
            chain, target = [], start
            while target in self.redirect and target not in final:
                chain.append(target)
                target = self.redirect[target]
            final.update(dict.fromkeys(chain, final.get(target, target)))
        return final
