"""Finds the names that may tell what a program is for, and replaces them wherever they stand."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from relayreduce.graph.codec import Verbatim
from relayreduce.graph.model import Graph, Kind, Node
from relayreduce.graph.types import OpaqueType, TensorType, TupleType, tensors_in

# A name tells something if it has three letters in a row, or is not ASCII.
TELLING = re.compile(r"(?<![A-Za-z])(?!(main|root|var|handle)(?![A-Za-z]))[A-Za-z]{3}|[^\x00-\x7f]")


def names_in(graph: Graph) -> Iterator[str]:
    """Yields the names of functions and symbolic sizes, which every format holds in the same way."""
    yield from graph.functions
    for node in graph:
        for tensor in tensors_in(node.type):
            yield from (size for size in tensor.shape if isinstance(size, str))


def neutral_names(names: list[str], taken: set[str]) -> dict[str, str]:
    spare = (name for number in itertools.count() if (name := f"n{number}") not in taken)
    return dict(zip(names, spare, strict=False))


def renamed_text(text: str, names: Mapping[str, str]) -> str:
    """Replaces whole names. What follows `R.`, `T.` or `nn.` is TVM's own name, and stays."""
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    pattern = rf"(?<!\w)(?<!\b[RT]\.)(?<!\bnn\.)({known})(?![\w=])"
    return re.sub(pattern, lambda match: names[match[1]], text)


def _renamed_value(value: Any, names: Mapping[str, str]) -> Any:
    match value:
        case str():
            return renamed_text(value, names)
        case tuple():
            return tuple(_renamed_value(item, names) for item in value)
        case Mapping():
            return {key: _renamed_value(item, names) for key, item in value.items()}
        case Verbatim(form, content):
            return Verbatim(form, _renamed_value(content, names))
        case TensorType(shape, dtype):
            return TensorType(_renamed_value(shape, names), dtype)
        case TupleType(fields):
            return TupleType(_renamed_value(fields, names))
        case OpaqueType(text):
            return replace(value, text=renamed_text(text, names))
    return value


def _renamed_node(node: Node, names: Mapping[str, str]) -> Node:
    # An operator's plain attributes, such as a layout, are TVM's words. A function's may be the user's.
    attrs = {
        key: value
        if node.kind is Kind.OP and isinstance(value, str)
        else _renamed_value(value, names)
        for key, value in node.attrs.items()
    }
    if node.kind is Kind.CLOSURE:
        attrs = {names.get(key, key): value for key, value in attrs.items()}
    return replace(
        node,
        op=names.get(node.op, node.op) if node.kind is Kind.FUNCTION else node.op,
        attrs=attrs,
        type=_renamed_value(node.type, names),
        carried=_renamed_value(node.carried, names),
    )


def renamed(graph: Graph, names: Mapping[str, str]) -> Graph:
    return Graph.of(
        {node.id: _renamed_node(node, names) for node in graph},
        graph.main,
        {names.get(name, name): node_id for name, node_id in graph.functions.items()},
        _renamed_value(graph.extras, names),
        graph.next_id,
    )
