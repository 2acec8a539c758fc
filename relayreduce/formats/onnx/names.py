"""Finds and replaces the names in the parts of a model that the graph holds as protobuf."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import onnx
from google.protobuf.message import Message

from relayreduce.formats.onnx.reader import ALL_FUNCTIONS, DOMAIN, all_nodes
from relayreduce.formats.onnx.writer import noted
from relayreduce.graph import Graph, Node
from relayreduce.graph.names import names_in, renamed

_NAMES = (
    "name",
    "input",
    "output",
    "dim_param",
    "domain",
    "overload",
    "ref_attr_name",
    "attribute",
)
_PROSE = ("doc_string", "metadata_props", "denotation")
_PUBLIC_DOMAINS = ("ai.onnx", "com.microsoft")


def _fields(message: Any) -> Iterator[tuple[Any, str, list[str]]]:
    """Yields each field that holds the user's names or prose, with its message and its texts."""
    is_attribute = isinstance(message, onnx.AttributeProto)  # Its name is that of ONNX's schema.
    for field, value in message.ListFields():
        items: list[Any] = (
            [value] if isinstance(value, str | bytes | int | float | Message) else list(value)
        )
        if field.name in _PROSE:
            yield message, field.name, ["doc_string"]
        elif field.message_type is not None:
            for item in items:
                yield from _fields(item)
        elif field.name in _NAMES and not (is_attribute and field.name == "name"):
            yield message, field.name, items


def _called_functions(graph: Graph) -> list[onnx.FunctionProto]:
    functions = list(map(onnx.FunctionProto.FromString, graph.extras["functions"]))
    called = {node.op for node in graph}
    for function in [*functions, *reversed(functions)]:
        if function.name in called:
            called.update(proto.op_type for proto in all_nodes(function.node))
    return [f for f in functions if f.name in called or ALL_FUNCTIONS in called]


def _declared(node: Node) -> onnx.TypeProto:
    return onnx.TypeProto.FromString(node.carried.get("declared", b""))


def own_names(graph: Graph) -> Iterator[str]:
    messages: list[Message] = [*_called_functions(graph), *map(_declared, graph)]
    names = [name for message in messages for _, _, texts in _fields(message) for name in texts]
    names += [domain for domain, _ in graph.extras["opsets"]]
    names += [node.carried["input"] for node in graph if "input" in node.carried]
    yield from names_in(graph)
    yield from (name for name in names if not name.startswith(_PUBLIC_DOMAINS))


def _rename(message: Any, names: Mapping[str, str]) -> bytes:
    for owner, field, texts in list(_fields(message)):
        new = [names.get(text, text) for text in texts]
        if field in _PROSE:
            owner.ClearField(field)
        elif isinstance(getattr(owner, field), str):
            setattr(owner, field, new[0])
        else:
            getattr(owner, field)[:] = new
    return bytes(message.SerializeToString())


def _renamed_node(node: Node, names: Mapping[str, str]) -> Node:
    if "declared" in node.carried:
        node = node.carrying(declared=_rename(_declared(node), names))
    if not noted(node, DOMAIN, ""):
        return node
    attrs = {names.get(key, key): value for key, value in node.attrs.items()}
    return replace(node, op=names.get(node.op, node.op), attrs=attrs)


def _renamed_function(function: onnx.FunctionProto, names: Mapping[str, str]) -> bytes:
    for proto in all_nodes(function.node):
        if proto.domain:
            proto.op_type = names.get(proto.op_type, proto.op_type)
            for attribute in proto.attribute:
                attribute.name = names.get(attribute.name, attribute.name)
    return _rename(function, names)


def with_names(graph: Graph, names: Mapping[str, str]) -> Graph:
    functions = tuple(_renamed_function(function, names) for function in _called_functions(graph))
    graph = renamed(graph, names)
    nodes = {node.id: _renamed_node(node, names) for node in graph}
    return replace(graph, nodes=nodes, extras={**graph.extras, "functions": functions})
