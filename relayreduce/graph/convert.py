"""Converts a program to other dtypes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from relayreduce.graph.model import Graph, Node
from relayreduce.graph.rules import Rules
from relayreduce.graph.tensor import Tensor
from relayreduce.graph.types import TensorType, map_tensors


def with_dtypes(graph: Graph, dtypes: Mapping[str, str], rules: Rules) -> list[Node]:
    def converted(kind: TensorType) -> TensorType:
        return replace(kind, dtype=dtypes.get(kind.dtype, kind.dtype))

    nodes = []
    for node in graph:
        value = node.value
        if value is not None and value.type.dtype in dtypes:
            with np.errstate(all="ignore"):
                value = Tensor(value.array.astype(dtypes[value.type.dtype]))
        kind = None if node.type is None else map_tensors(node.type, converted)
        nodes.append(replace(node, attrs=rules.with_dtypes(node, dtypes), type=kind, value=value))
    return nodes
