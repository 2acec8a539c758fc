"""Replaces a value by one of the values that it is computed from."""

from __future__ import annotations

from collections.abc import Iterator

from relayreduce.graph import Edit, Graph, Kind, Node
from relayreduce.graph.scopes import operands_of
from relayreduce.search.problem import Facts


def _sources(graph: Graph, node: Node) -> list[int]:
    if node.kind is Kind.ITEM:
        whole = graph[node.inputs[0]]
        if whole.kind is Kind.TUPLE:
            return [whole.inputs[node.attrs["index"]]]
        return operands_of(graph, whole)
    if node.kind is Kind.TUPLE:
        return []
    return list(dict.fromkeys([*node.inputs, *operands_of(graph, node)]))


def _is_counter(facts: Facts, node_id: int) -> bool:
    """Returns whether a node may be a loop counter. Bypassing its update would make the loop run until the timeout."""
    kind = facts.tensor_type(node_id)
    is_integer = kind is not None and not kind.shape and "int" in kind.dtype
    return is_integer and facts.graph[node_id].kind is Kind.PARAM


def propose(facts: Facts) -> Iterator[Edit]:
    """Yields the bypasses that keep the value's type first, since they stay well-typed when merged."""
    graph, retyping = facts.graph, []
    for node in reversed(list(graph)):
        sources = _sources(graph, node)
        if any(_is_counter(facts, source) for source in sources):
            continue
        # Try computed operands first, because replacing the operator by a leaf would drop their computation too.
        computed = [source for source in sources if not graph[source].is_leaf]
        for source in computed + [source for source in sources[:1] if source not in computed]:
            edit = Edit((node.id, source), redirect={node.id: source})
            if node.id == graph.main.result:
                continue  # Bypassing the result is the same as making `source` the output.
            if facts.types.get(source) == facts.types.get(node.id):
                yield edit
            elif facts.tensor_type(source) is not None and facts.tensor_type(node.id) is not None:
                retyping.append(edit)
    yield from retyping
