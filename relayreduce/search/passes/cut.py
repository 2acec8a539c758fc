"""Replaces an operator by its recorded value, which also removes everything that only that operator needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Kind, Node, leaf
from relayreduce.search.problem import Facts


def recorded_leaf(facts: Facts, node_id: int, is_flipped: bool = False) -> Node:
    """Returns a leaf with a node's recorded value. Constant values stay constants, since they trigger TVM passes."""
    kinds = facts.rules.leaf_kinds
    is_constant = (node_id in facts.static_ids) != is_flipped
    cut = leaf(node_id, kinds[-1] if is_constant else Kind.INPUT, facts.values[node_id])
    if cut.kind is Kind.INPUT and facts.rules.is_model:
        return facts.rules.fed_in(facts.graph, cut, facts.types.get(node_id))
    return cut


def _cuttable(facts: Facts) -> Iterator[int]:
    for node_id in reversed(facts.computed):  # A late cut removes the most operators.
        if node_id != facts.graph.main.result and node_id in facts.values:
            yield node_id


def propose(facts: Facts) -> Iterator[Edit]:
    for node_id in _cuttable(facts):
        yield Edit(node_id, [recorded_leaf(facts, node_id)], unpin=frozenset([node_id]))


def propose_other_kind(facts: Facts) -> Iterator[Edit]:
    has_constants = any(node.kind is not Kind.INPUT for node in facts.graph.leaves)
    for node_id in _cuttable(facts):
        usual, kind = recorded_leaf(facts, node_id), facts.tensor_type(node_id)
        if kind is not None and not kind.is_static:  # The failure may need the dynamic size.
            yield Edit((node_id, "dynamic"), [replace(usual, kind=Kind.INPUT, type=kind)])
        if has_constants or usual.kind is Kind.INPUT:
            yield Edit(node_id, [recorded_leaf(facts, node_id, is_flipped=True)])
