"""Loads a TensorFlow graph and describes its nodes as plain JSON."""

from __future__ import annotations

import copy
import re
import tempfile
from pathlib import Path
from typing import Any, cast

import numpy as np
import tensorflow as tf
from google.protobuf import text_format

from relayreduce.formats.tensorflow.worker.control_flow import ControlFlow, NamedNode, full, source
from relayreduce.formats.tensorflow.worker.types import plain_type
from relayreduce.graph.plain import PlainGraph, PlainNode
from relayreduce.workers.remote.messages import RefusedError

v1 = tf.compat.v1
_REACHES_OUTSIDE = re.compile(
    r"PyFunc|File(?!name)|Print|Dataset|ImmutableConst|Debug|Reader|Rpc|Summary"
)
_WRITES_CHECKPOINTS = re.compile(r"Save|MergeV2Checkpoints")
_NO_OUTPUTS = ("Const", "NoOp", "Placeholder")
_HAS_SETTINGS = re.compile(
    r"Reshape|Transpose|.*Slice|Pad.*|MirrorPad|Tile|ExpandDims|Split.*|ConcatV2|Mean|Sum|Max|Min|Prod|Arg...|Resize.*|TopKV2|BroadcastTo|Fill"
)
# TVM rejects the grad_* attributes, and the other two name shapes and nodes that shrinking changes.
_DROPPED_ATTRIBUTES = ("grad_a", "grad_b", "grad_x", "grad_y", "_output_shapes", "_class")


def _all_nodes(graph: Any) -> list[Any]:
    return [*graph.node, *(node for f in graph.library.function for node in f.node_def)]


def _vet(graph: Any, is_trusted: bool) -> None:
    for node in () if is_trusted else _all_nodes(graph):
        if _REACHES_OUTSIDE.search(node.op) or _WRITES_CHECKPOINTS.match(node.op):
            raise RefusedError(
                f"its {node.op} would reach outside the graph when run. Give --trust if you trust the file"
            )


def _frozen(data: bytes, folder: Path, is_trusted: bool) -> Any:
    """Freezes a SavedModel. Loading runs parts of the model, so a copy without its Save operators is loaded."""
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    saved = SavedModel.FromString(data)
    for meta in saved.meta_graphs:
        for node in _all_nodes(meta.graph_def):
            if _WRITES_CHECKPOINTS.match(node.op):
                node.CopyFrom(v1.NodeDef(name=node.name, op="NoOp"))
        _vet(meta.graph_def, is_trusted)
    with tempfile.TemporaryDirectory() as copied:
        Path(copied, "saved_model.pb").write_bytes(saved.SerializeToString())
        for name in ("variables", "assets"):
            Path(copied, name).symlink_to(folder / name)
        loaded = tf.saved_model.load(copied)
    if not loaded.signatures:
        raise RefusedError("it has no signature. Save it with signatures=...")
    signature = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    # Freezing also lowers If and While to TensorFlow 1 control flow, which is the only kind that TVM imports.
    return convert_variables_to_constants_v2(signature).graph.as_graph_def()


def _graph_def(data: Any, folder: str | None, is_trusted: bool) -> Any:
    """Parses a GraphDef from protobuf text or from an array of bytes, or freezes the SavedModel in `folder`."""
    if isinstance(data, str):
        return text_format.Parse(data, v1.GraphDef())
    if folder is not None:
        return _frozen(data.tobytes(), Path(folder), is_trusted)
    return v1.GraphDef.FromString(data.tobytes())


def _attribute(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("i", "f", "b"):
        return getattr(value, kind)
    if kind == "type":
        return tf.as_dtype(value.type).name
    if kind == "list" and value.list.i:
        return list(value.list.i)
    return {"text": text_format.MessageToString(value, as_one_line=True)}


def _operator(proto: Any, protos: dict[str, Any]) -> NamedNode:
    attrs = {key: _attribute(value) for key, value in sorted(proto.attr.items())}
    operands = []
    for position, operand in enumerate(name for name in proto.input if name[0] != "^"):
        given = protos[source(operand)]
        if given.op == "Const" and _HAS_SETTINGS.fullmatch(proto.op):
            value = tf.make_ndarray(given.attr["value"].tensor)
            if value.dtype == np.int32 and 0 < value.size <= 16:
                attrs[f"#{position}"] = value.tolist()
                continue
        operands.append(operand)
    return {"kind": "op", "op": proto.op, "inputs": operands, "attrs": attrs, "place": proto.name}


def _plain_nodes(proto: Any, protos: dict[str, Any], results: list[Any]) -> dict[str, NamedNode]:
    """Converts one NodeDef to nodes that are keyed by tensor name and refer to their operands by name."""
    name = proto.name
    if proto.op == "Placeholder":
        return {full(name): {"kind": "input", "name": name, "type": plain_type(results[0])}}
    if proto.op == "Const" and plain_type(results[0]) != "unknown":
        value = np.asarray(tf.make_ndarray(proto.attr["value"].tensor))
        return {full(name): {"kind": "literal", "value": value}}
    if len(results) <= 1:
        return {full(name): _operator(proto, protos)}
    items = {
        result.name: {"kind": "item", "inputs": [f"{name}:all"], "attrs": {"index": index}}
        for index, result in enumerate(results)
    }
    return {f"{name}:all": _operator(proto, protos), **items}


def _imported(graph: Any) -> Any:
    with tf.Graph().as_default() as live:
        # The graph is copied, since import_graph_def adds default attributes in place.
        tf.import_graph_def(copy.deepcopy(graph), name="")
    return live


def model_in(
    data: Any, folder: str | None, outputs: list[str], is_trusted: bool
) -> tuple[Any, list[str]]:
    """Returns the GraphDef and its outputs, which by default are the tensors that nothing reads."""
    graph = _graph_def(data, folder, is_trusted)
    _vet(graph, is_trusted)
    for node in _all_nodes(graph):
        for name in [name for name in node.attr if name in _DROPPED_ATTRIBUTES]:
            del node.attr[name]
    live = _imported(graph)
    flow = ControlFlow({node.name: node for node in graph.node})
    read = {source(operand) for node in graph.node for operand in node.input}
    ends = [
        live.get_operation_by_name(node.name).outputs[: 1 if node.name in flow.plumbing else None]
        for node in graph.node
        if node.name not in read and node.op not in _NO_OUTPUTS and not flow.depths[node.name]
    ]
    outputs = outputs or [tensor.name for tensors in ends for tensor in tensors]
    if not outputs:
        raise RefusedError("it computes nothing")
    return graph, outputs


def load(data: Any, folder: str | None, outputs: list[str], is_trusted: bool) -> PlainGraph:
    graph, outputs = model_in(data, folder, outputs, is_trusted)
    live = _imported(graph)
    protos = {node.name: node for node in graph.node}
    flow = ControlFlow(protos)
    named = dict(flow.nodes)
    for name, proto in protos.items():
        if name not in flow.plumbing:
            plain = _plain_nodes(proto, protos, live.get_operation_by_name(name).outputs)
            named |= {key: {**node, "depth": flow.depths[name]} for key, node in plain.items()}
    if unknown := [name for name in outputs if flow.value_of(name) not in named]:
        raise RefusedError(f"it has no tensor {unknown[0]}")
    named[":outputs"] = {"kind": "tuple", "inputs": outputs}
    ids = {name: position for position, name in enumerate(named)}

    def numbered(names: list[str]) -> list[int]:
        return [ids[flow.value_of(name)] for name in names]

    for node in named.values():
        node["inputs"] = numbered(node.get("inputs", []))
        node["regions"] = [
            {"result": numbered([result])[0], "params": numbered(params)}
            for result, params in node.get("regions", [])
        ]
    functions = [[f.signature.name, text_format.MessageToString(f)] for f in graph.library.function]
    return {
        "nodes": cast("list[PlainNode]", list(named.values())),
        "main": {"result": numbered(outputs if len(outputs) == 1 else [":outputs"])[0]},
        "extras": {"functions": functions, "producer": graph.versions.producer},
    }
