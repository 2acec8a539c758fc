"""Works out each node's region from the node's uses, so that edits need not track regions."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from relayreduce.graph.model import Graph, Kind, Node, post_order
from relayreduce.graph.operations import Operation
from relayreduce.graph.rules import Rules
from relayreduce.graph.types import TensorType, Types

RegionKey = tuple[int, int]  # A region is keyed by its owner's id and its index in the owner.
Path = tuple[RegionKey, ...]
MAIN: RegionKey = (-1, 0)


def operands_of(graph: Graph, node: Node) -> list[int]:
    """Returns the values that `node` reads, looking through tuples to their fields."""
    values = []
    for operand in node.inputs:
        is_tuple = graph[operand].kind is Kind.TUPLE
        values += operands_of(graph, graph[operand]) if is_tuple else [operand]
    return values


def free_variables(graph: Graph) -> dict[int, frozenset[int]]:
    """Returns, for each node, the region parameters that the node needs and does not bind itself."""
    nothing: frozenset[int] = frozenset()
    free: dict[int, frozenset[int]] = {}
    for node in graph:
        needed = nothing.union(*(free[child] for child in node.children))
        if node.kind is Kind.PARAM:
            needed = frozenset([node.id])
        free[node.id] = needed.difference(*(region.params for region in node.regions))
    return free


def main_level(graph: Graph) -> list[Node]:
    """Returns the nodes that main always evaluates, which can therefore become outputs or cut points."""
    seen, stack = set(graph.main.members), list(graph.main.members)
    while stack:
        fresh = set(graph[stack.pop()].inputs) - seen
        seen |= fresh
        stack += fresh
    return [node for node in graph if node.id in seen]


def computed_tensors(graph: Graph, types: Types, rules: Rules) -> dict[int, TensorType | None]:
    """Returns the tensors that the main function always computes, operands first, with their types if known."""
    found: dict[int, TensorType | None] = {}
    for node in (node for node in main_level(graph) if not node.is_leaf):
        if isinstance(kind := types.get(node.id), TensorType):
            found[node.id] = kind
        elif kind is None and rules.may_lack_rank and node.inputs:
            found[node.id] = None
    return found


def static_ids(graph: Graph, rules: Rules) -> frozenset[int]:
    """Returns the values that depend on constants and shapes alone, which an importer works out itself."""
    known = set(graph.constant_ids)
    for node in graph:
        is_derived = node.inputs and not node.regions and known.issuperset(node.inputs)
        if is_derived or (node.kind is Kind.OP and rules.operation(node) is Operation.SHAPE):
            known.add(node.id)
    return frozenset(known)


def reached_by_main(graph: Graph) -> set[int]:
    """Returns the nodes that may use main's parameters, which excludes the bodies of other global functions."""
    return {node.id for node in post_order(graph.nodes, graph.main.members)}


def members_by_region(graph: Graph) -> Mapping[RegionKey, list[Node]]:
    """Returns the nodes that each region defines, operands first."""
    free = free_variables(graph)
    paths: dict[int, Path] = dict.fromkeys(graph.main.members, (MAIN,))
    paths.update(dict.fromkeys(graph.functions.values(), ()))
    pinned = set(graph.main.effects)
    members: dict[RegionKey, list[Node]] = defaultdict(list)

    def use(node_id: int, path: Path) -> None:
        known = paths.setdefault(node_id, path)
        while known != path[: len(known)]:
            known = paths[node_id] = known[:-1]

    def can_leave(node: Node, key: RegionKey) -> bool:
        bound = graph[key[0]].regions[key[1]].params
        return node.id not in pinned and free[node.id].isdisjoint(bound)

    for node in reversed(list(graph)):
        path = paths[node.id]
        while len(path) > node.depth + 1 and can_leave(node, path[-1]):
            path = path[:-1]
        if path:
            members[path[-1]].append(node)
        for operand in node.inputs:
            use(operand, path)
        for position, region in enumerate(node.regions):
            pinned.update(region.effects)
            for member in region.members:
                use(member, (*path, (node.id, position)))
    for nodes in members.values():
        nodes.reverse()
    return members
