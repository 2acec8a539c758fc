"""Converts tensors between Keras's channels-last layout and the import's layout."""

from __future__ import annotations

import numpy as np

from relayreduce.graph import Graph
from relayreduce.graph.tensor import Array


def to_layout(array: Array, layout: str) -> Array:
    return np.moveaxis(array, 3, 1).copy() if layout == "NCHW" and array.ndim == 4 else array


def from_layout(array: Array, layout: str) -> Array:
    return np.moveaxis(array, 1, 3) if layout == "NCHW" and array.ndim == 4 else array


def needed_by(graph: Graph) -> str | None:
    """Returns the layout that TVM's importer requires for a model's 1D or 3D layers, or None if there are none."""
    layouts = {"1D": "NWC", "3D": "NDHWC"}
    return next((new for node in graph for mark, new in layouts.items() if mark in node.op), None)
