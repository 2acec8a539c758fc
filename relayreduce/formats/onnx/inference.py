"""Infers the types of a graph with onnx's own shape inference and full checker."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import onnx

from relayreduce.formats.onnx.reader import all_nodes, type_from
from relayreduce.formats.onnx.writer import Writer, is_foreign
from relayreduce.graph import Graph, Kind, OpaqueType, TensorType, TupleType, Type, Types
from relayreduce.graph.scopes import main_level
from relayreduce.graph.types import tensors_in

Shapes = Mapping[str, Sequence[Any]]
REJECTIONS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    KeyError,
    IndexError,
    ValueError,
    TypeError,
    RuntimeError,
)


def declared_anew(graph: Graph, declared: Types, shapes_in: Callable[[bytes], Shapes]) -> Types:
    """Returns the declared types with the shapes that onnxruntime infers for operators that onnx does not know.

    Those that the model states are wrong once an operand has shrunk.
    """
    foreign = [n.id for n in main_level(graph) if n.id in declared and is_foreign(graph, n)]
    if not foreign:
        return declared
    writer = Writer(graph, {}, is_outline=True)
    model = writer.model()
    names = {writer.names[node_id]: node_id for node_id in foreign if node_id in writer.names}
    del model.graph.value_info[:]
    del model.graph.output[:]
    # onnxruntime gives an unknown rank as it gives a scalar, but the length of a `Shape` tells them apart.
    model.graph.node.extend(onnx.helper.make_node("Shape", [x], [f"{x} shape"]) for x in names)
    outputs = [*names, *(f"{name} shape" for name in names)]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    shapes = shapes_in(model.SerializeToString())
    types = dict(declared)
    for name, node_id in names.items():
        shape = shapes.get(name, [None])
        is_known = None not in shape and shapes[f"{name} shape"] == [len(shape)]
        if is_known and isinstance(stated := declared[node_id], TensorType):
            types[node_id] = TensorType(tuple(shape), stated.dtype)
    return types


def infer(graph: Graph, declared: Types, is_strict: bool = True) -> Types:
    """Returns each node's type, or raises one of `REJECTIONS`. `declared` holds the types that the model states."""
    stated = {
        i: kind
        for i, kind in declared.items()
        if i in graph.nodes and i not in graph.outputs and is_foreign(graph, graph[i])
    }
    writer = Writer(graph, stated, is_outline=True)
    model = onnx.shape_inference.infer_shapes(
        writer.model(), check_type=is_strict, strict_mode=is_strict, data_prop=True
    )
    attributes = (a for proto in all_nodes(model.graph.node) for a in proto.attribute)
    bodies = [model.graph, *(a.g for a in attributes if a.HasField("g"))]
    infos = [info for body in bodies for info in (*body.value_info, *body.output)]
    symbols = {size.dim_param for info in infos for size in info.type.tensor_type.shape.dim}
    own = {size for node in graph.parameters for t in tensors_in(node.type) for size in t.shape}
    made_up = {symbol for symbol in symbols - own if symbol.startswith("unk__")}
    named = {info.name: type_from(info.type, made_up) for info in infos}
    types: dict[int, Type] = {}
    for node in graph:
        kind = node.type or named.get(writer.names.get(node.id, "")) or declared.get(node.id)
        if node.kind is Kind.TUPLE:
            kind = TupleType(tuple(types.get(field, OpaqueType("")) for field in node.inputs))
        elif node.kind is Kind.OP and node.id not in writer.names:
            results = writer.results[node.id]
            kind = TupleType(tuple(named.get(name) or OpaqueType("") for name in results))
        if kind is not None:
            types[node.id] = kind
    sizes = (size for kind in types.values() for t in tensors_in(kind) for size in t.shape)
    if any(isinstance(size, int) and size < 0 for size in sizes):
        raise ValueError("a size is negative")
    if is_strict:
        onnx.checker.check_model(Writer(graph, types, is_outline=True).model(), full_check=True)
    return types
