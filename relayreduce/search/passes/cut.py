"""Replace an operator, and so all that only it needs, by the value that it was seen to have."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit, Kind, Node, leaf
from relayreduce.search.problem import Facts


def recorded_leaf(facts: Facts, node_id: int, is_flipped: bool = False) -> Node:
    """A constant for what was constant, as constants switch passes on; else an input."""
    kinds = facts.rules.leaf_kinds
    is_constant = (node_id in facts.graph.constant_ids) != is_flipped
    return leaf(node_id, kinds[-1] if is_constant else Kind.INPUT, facts.values[node_id])


def _cuttable(facts: Facts) -> Iterator[int]:
    for node_id in reversed(facts.computed):  # a late cut removes the most
        if node_id != facts.graph.main.result and node_id in facts.values:
            yield node_id


def propose(facts: Facts) -> Iterator[Edit]:
    for node_id in _cuttable(facts):
        yield Edit(node_id, [recorded_leaf(facts, node_id)], unpin=frozenset([node_id]))


def propose_other_kind(facts: Facts) -> Iterator[Edit]:
    has_constants = any(node.kind is not Kind.INPUT for node in facts.graph.leaves)
    for node_id in _cuttable(facts):
        usual, kind = recorded_leaf(facts, node_id), facts.tensor_type(node_id)
        if kind is not None and not kind.is_static:  # the failure may need the unknown size
            yield Edit((node_id, "dynamic"), [replace(usual, kind=Kind.INPUT, type=kind)])
        if has_constants or usual.kind is Kind.INPUT:
            yield Edit(node_id, [recorded_leaf(facts, node_id, is_flipped=True)])
