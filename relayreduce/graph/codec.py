"""Decodes graphs from the plain JSON in which workers describe a program."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from relayreduce.graph.model import Graph, Kind, Node, Region
from relayreduce.graph.plain import PlainGraph, PlainRegion
from relayreduce.graph.tensor import Tensor
from relayreduce.graph.types import OpaqueType, TensorType, TupleType, Type, Wide


@dataclass(frozen=True)
class Verbatim:
    """Holds an attribute that only its format understands, and that the search leaves unchanged."""

    form: str
    content: Any


def decode_value(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(map(decode_value, value))
    if isinstance(value, np.ndarray):
        return Tensor(value)
    if isinstance(value, dict):
        ((form, content),) = value.items()
        return Wide(content) if form == "wide" else Verbatim(form, decode_value(content))
    return value


def decode_type(kind: Any) -> Type:
    if isinstance(kind, str):
        return OpaqueType(kind)
    if isinstance(kind, list):
        return TupleType(tuple(map(decode_type, kind)))
    return TensorType(decode_value(kind["shape"]), kind["dtype"])


def decode_graph(program: PlainGraph) -> tuple[Graph, dict[int, Type]]:
    """Returns the decoded graph, and the types that the worker inferred for its nodes."""
    nodes, types = {}, {}
    for node_id, item in enumerate(program["nodes"]):
        nodes[node_id] = Node(
            node_id,
            Kind(item["kind"]),
            item.get("op", ""),
            tuple(item.get("inputs", ())),
            {name: decode_value(value) for name, value in item.get("attrs", {}).items()},
            tuple(map(_decode_region, item.get("regions", ()))),
            item.get("name", ""),
            decode_type(item["type"]) if "type" in item else None,
            decode_value(item.get("value")),
            item.get("depth", 0),
            item.get("place", ""),
            item.get("carried", {}),
        )
        if item.get("inferred") is not None:
            types[node_id] = decode_type(item["inferred"])
    extras = {name: decode_value(value) for name, value in program.get("extras", {}).items()}
    return Graph.of(nodes, _decode_region(program["main"]), program.get("functions"), extras), types


def _decode_region(region: PlainRegion) -> Region:
    params, effects = region.get("params", ()), region.get("effects", ())
    return Region(region["result"], tuple(params), tuple(effects))
