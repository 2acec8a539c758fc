"""Draws seeded random tensors that are valid for the operators that use them."""

from __future__ import annotations

import ast
import contextlib
import operator
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from relayreduce.graph.indices import index_bounds
from relayreduce.graph.model import Graph, Kind, Node, digest_of
from relayreduce.graph.rules import Domain, Rules
from relayreduce.graph.tensor import Tensor, dtype_kind
from relayreduce.graph.types import Dim, TensorType, Types, tensors_in
from relayreduce.python_syntax import syntax_tree

RANGES = ((-1.0, 1.0), (0.0, 1.0), (-10.0, 10.0), (-100.0, 100.0))
UNKNOWN_SIZE = 3  # An unknown dimension is not drawn as 1, since 1 would broadcast.
_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def drawn_size(size: Dim) -> int:
    """Returns a concrete dimension. All symbols get one value, so `n * 2` fits the `n` of another parameter."""

    def value(node: ast.expr) -> int:
        if isinstance(node, ast.BinOp):
            return int(_ARITHMETIC[type(node.op)](value(node.left), value(node.right)))
        is_number = isinstance(node, ast.Constant) and isinstance(node.value, int)
        return int(ast.literal_eval(node)) if is_number else UNKNOWN_SIZE

    with contextlib.suppress(SyntaxError, ValueError, KeyError, ZeroDivisionError, RecursionError):
        found = int(size) if isinstance(size, int) else value(syntax_tree(size, mode="eval").body)
        return found if found >= 0 else UNKNOWN_SIZE
    return UNKNOWN_SIZE


def generator(*content: object) -> np.random.Generator:
    """Returns a random generator seeded by `content`, so that a draw never depends on what ran before it."""
    return np.random.default_rng(int(digest_of(*content), 16))


def domain_of(graph: Graph, node_id: int, types: Types, rules: Rules) -> Domain:
    """Returns the range of values that suits every operator that uses a node."""
    merged = Domain()
    bounds = list(index_bounds(graph, node_id, types, rules))
    for user in graph.users[node_id]:
        if user.kind is Kind.OP and node_id in user.inputs:
            operands = [next(tensors_in(types.get(i)), TensorType((), "")) for i in user.inputs]
            asked = rules.domain(user, user.inputs.index(node_id), operands)
            bounds += [] if asked.below is None else [asked.below]
            merged = Domain(merged.positive or asked.positive, None, merged.fan_in or asked.fan_in)
    return replace(merged, below=min(bounds, default=None))


def draw(
    kind: TensorType, domain: Domain, rng: np.random.Generator, bounds: tuple[float, float]
) -> Tensor:
    shape = list(map(drawn_size, kind.shape))
    dtype, family, (low, high) = np.dtype(kind.dtype), dtype_kind(kind.dtype), bounds
    if family == "b":
        return Tensor(rng.random(shape) < 0.5)
    if domain.below is not None:
        return Tensor(np.asarray(rng.integers(0, max(domain.below, 1), shape)).astype(dtype))
    if family in ("i", "u", "U"):
        top = max(int(high), 4)
        least = 1 if domain.positive else 0 if family == "u" or low == 0 else -top
        return Tensor(np.asarray(rng.integers(least, top, shape, endpoint=True)).astype(dtype))
    if domain.positive:
        low, high = 0.5, 1.5
    elif domain.fan_in:
        high = (6 / domain.fan_in) ** 0.5  # He initialisation keeps a deep network finite.
        low = -high
    return Tensor(np.asarray(rng.uniform(low, high, shape)).astype(dtype))


def drawn(
    graph: Graph, wanted: Iterable[Node], types: Types, rules: Rules, seed: int, attempt: int
) -> list[Node]:
    """Returns the `wanted` leaves with new random tensors. The attempt's number selects the range of values."""
    filled = []
    for position, node in enumerate(wanted):
        assert isinstance(node.type, TensorType)
        domain, rng = domain_of(graph, node.id, types, rules), generator(seed, attempt, position)
        bounds = RANGES[attempt % len(RANGES)]
        filled.append(replace(node, value=draw(node.type, domain, rng, bounds)))
    return filled
