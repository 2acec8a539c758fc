"""Moves a program's tensors a little, so that none of their elements stays a zero, a tie or a NaN."""

from __future__ import annotations

from collections.abc import Collection

import ml_dtypes
import numpy as np

from relayreduce.graph.draws import domain_of, generator
from relayreduce.graph.edit import Edit
from relayreduce.graph.model import Graph, Kind, Node
from relayreduce.graph.rules import Rules
from relayreduce.graph.tensor import Array, Tensor, dtype_kind
from relayreduce.graph.types import Types

_STEP = 0.005  # An element moves away from zero by up to this share of its size.


def float_leaves(graph: Graph) -> list[tuple[Node, Array]]:
    held = ((node, node.value) for node in graph.leaves)
    return [(node, x.array) for node, x in held if x and dtype_kind(x.type.dtype) == "f"]


def _nudged_floats(array: Array, rng: np.random.Generator) -> Array:
    step = max(_STEP, 4 * float(ml_dtypes.finfo(array.dtype).eps))  # type: ignore[no-untyped-call]
    wide = array.astype(np.float64)
    wide = np.where(np.isfinite(wide), wide, 1.0)
    usual = float(np.abs(wide).mean()) if wide.any() else 1.0
    moves = np.where(wide == 0, usual, wide) * step * rng.uniform(0.5, 1, wide.shape)
    with np.errstate(all="ignore"):
        moved = np.asarray(wide + moves).astype(array.dtype)
        return np.where(np.isfinite(moved), moved, wide.astype(array.dtype))


def _nudged_integers(array: Array) -> Array:
    limits = np.iinfo(array.dtype)
    with np.errstate(all="ignore"):
        moved = array + np.where(array < 0, -1, 1).astype(array.dtype)
    return np.where((array == limits.min) & (array < 0) | (array == limits.max), array, moved)


def nudged(graph: Graph, kinds: Collection[Kind], types: Types, rules: Rules) -> Graph | None:
    """Returns the program with its leaves of these `kinds` nudged, or None if it has none to nudge.

    An integer is often a size or an index, so only inputs that are no index move, and only where
    no float does.
    """
    rng = generator(graph.content_digest)
    floats = [(node, array) for node, array in float_leaves(graph) if node.kind in kinds]
    moved = [node.holding(Tensor(_nudged_floats(array, rng))) for node, array in floats]
    for node in () if floats else graph.leaves:
        if node.kind is Kind.INPUT and node.value and node.value.array.dtype.kind in "iu":
            if domain_of(graph, node.id, types, rules).below is None:
                moved.append(node.holding(Tensor(_nudged_integers(node.value.array))))
    return Edit(put=moved).apply(graph) if moved else None
