"""Says on which values ONNX's loops run their bodies."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from relayreduce.graph import Node
from relayreduce.graph.tensor import Array

Body = Callable[[Sequence[Array]], list[Array]]


def run_loop(node: Node, operands: Sequence[Array], body: Body) -> None:
    """The trip count and the condition may each be omitted, which the attributes `#0` and `#1` mark."""
    carried = list(operands)
    turns = itertools.count() if "#0" in node.attrs else range(carried.pop(0).item())
    has_condition = "#1" not in node.attrs and bool(carried)
    condition = carried.pop(0) if has_condition else np.array(True)
    for turn in turns:
        if has_condition and not condition.any():
            return
        condition, *results = body([np.array(turn, "int64"), condition, *carried])
        carried = results[: len(carried)]


def run_scan(node: Node, operands: Sequence[Array], body: Body) -> None:
    count = node.attrs["num_scan_inputs"]
    axes = node.attrs.get("scan_input_axes", (0,) * count)
    directions = node.attrs.get("scan_input_directions", (0,) * count)
    scanned = [
        np.moveaxis(array, axis, 0)[:: -1 if is_reversed else 1]
        for array, axis, is_reversed in zip(operands[-count:], axes, directions, strict=True)
    ]
    carried = list(operands[:-count])
    for elements in zip(*scanned, strict=False):
        carried = body([*carried, *map(np.asarray, elements)])[: len(carried)]
