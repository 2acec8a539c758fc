"""TensorFlow graphs: loaded into plain nodes, rebuilt from them, run, and imported into TVM."""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from typing import Any

import numpy as np
from google.protobuf import text_format

from . import relay_models
from .server import note
from .tf_common import RefusedError, tensor_type, tf
from .tf_common import start as start

Json = dict[str, Any]
v1 = tf.compat.v1
_REACHES_OUTSIDE = re.compile(r"PyFunc|File|Print|Dataset|ImmutableConst|Debug|Reader|Rpc|Summary")
_STORES = re.compile(r"^(Save|Restore|MergeV2Checkpoints)")  # every SavedModel has these, unused
_HAS_SETTINGS = re.compile(
    r"Reshape|Transpose|.*Slice|Pad.*|MirrorPad|Tile|ExpandDims|Split.*|ConcatV2|Mean|Sum|Max|Min|Prod|Arg...|Resize.*|TopKV2|BroadcastTo|Fill"
)
# TVM rejects the hints for gradients; the others name shapes and nodes that shrinking changes.
_DROPPED_ATTRIBUTES = ("grad_a", "grad_b", "grad_x", "grad_y", "_output_shapes", "_class")
_FRAME = "Frame"  # stands for all of a graph's old-style control flow, whose cycles no graph here can hold


def _vet(graph: Any, is_trusted: bool, is_frozen: bool) -> None:
    for node in [
        *graph.node,
        *(inner for function in graph.library.function for inner in function.node_def),
    ]:
        if not is_trusted and (
            _REACHES_OUTSIDE.search(node.op) or (is_frozen and _STORES.match(node.op))
        ):
            raise RefusedError(
                f"its {node.op} would reach outside the graph when run. Give --trust if you trust the file"
            )


def _graph_def(data: bytes, folder: str | None, is_trusted: bool) -> Any:
    if folder is None:
        is_text = re.match(rb"\s*(node|library|versions) *\{", data)
        return (
            text_format.Parse(data.decode(), v1.GraphDef())
            if is_text
            else v1.GraphDef.FromString(data)
        )
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    for meta in SavedModel.FromString(data).meta_graphs:
        _vet(meta.graph_def, is_trusted, is_frozen=False)
    loaded = tf.saved_model.load(folder)
    signature = loaded.signatures.get("serving_default") or next(iter(loaded.signatures.values()))
    return convert_variables_to_constants_v2(
        signature, lower_control_flow=False
    ).graph.as_graph_def()


def _source(name: str) -> str:
    return name.lstrip("^").split(":")[0]


def _reachable(starts: list[str], edges: Any) -> set[str]:
    seen = set(starts)
    for name in starts:
        fresh = set(edges[name]) - seen
        seen |= fresh
        starts += fresh
    return seen


def _attribute(value: Any) -> Any:
    kind = value.WhichOneof("value")
    if kind in ("i", "f", "b"):
        return getattr(value, kind)
    if kind == "type":
        return tf.as_dtype(value.type).name
    if kind == "list" and value.list.i:
        return list(value.list.i)
    return {"text": text_format.MessageToString(value, as_one_line=True)}


def load(data: Any, folder: str | None, outputs: list[str], is_trusted: bool) -> Json:
    graph = _graph_def(data.tobytes(), folder, is_trusted)
    _vet(graph, is_trusted, is_frozen=True)
    for node in [
        *graph.node,
        *(inner for function in graph.library.function for inner in function.node_def),
    ]:
        for name in [name for name in node.attr if name in _DROPPED_ATTRIBUTES]:
            del node.attr[name]
    protos, readers = {node.name: node for node in graph.node}, defaultdict(list)
    sources = {name: [_source(operand) for operand in node.input] for name, node in protos.items()}
    for name in protos:
        for source in sources[name]:
            readers[source].append(name)
    outputs = outputs or [
        name
        for name, node in protos.items()
        if not readers[name] and node.op not in ("Const", "NoOp")
    ]
    if unknown := [name for name in outputs if _source(name) not in protos]:
        raise RefusedError(f"it has no tensor {unknown[0]}")
    entries = [name for name, node in protos.items() if node.op in ("Enter", "Switch")]
    exits = [name for name, node in protos.items() if node.op in ("Exit", "Merge", "NextIteration")]
    framed = _reachable(entries, readers) & _reachable(exits, sources)
    with tf.Graph().as_default() as live:
        tf.import_graph_def(copy.deepcopy(graph), name="")  # it adds default attributes in place
    nodes: list[Json] = []
    ids: dict[str, int] = {}
    pending: list[tuple[Json, list[str]]] = []

    def add(node: Json, operands: list[str], results: list[str]) -> None:
        nodes.append(node)
        pending.append((node, operands))
        whole = len(nodes) - 1
        for index, name in enumerate(results):
            if len(results) > 1:
                nodes.append({"kind": "item", "inputs": [whole], "attrs": {"index": index}})
            ids[name] = len(nodes) - 1

    def full(name: str) -> str:
        return name if ":" in name else f"{name}:0"

    for name, proto in ((name, proto) for name, proto in protos.items() if name not in framed):
        results = live.get_operation_by_name(name).outputs
        if proto.op == "Placeholder":
            add({"kind": "input", "name": name, "type": tensor_type(results[0])}, [], [full(name)])
        elif proto.op == "Const" and tensor_type(results[0]) != "unknown":
            add(
                {
                    "kind": "literal",
                    "value": np.asarray(tf.make_ndarray(proto.attr["value"].tensor)),
                },
                [],
                [full(name)],
            )
        else:
            attrs = {key: _attribute(value) for key, value in sorted(proto.attr.items())}
            operands = []
            for position, operand in enumerate(x for x in proto.input if x[0] != "^"):
                given = protos[_source(operand)]
                value = tf.make_ndarray(given.attr["value"].tensor) if given.op == "Const" else None
                if (
                    _HAS_SETTINGS.fullmatch(proto.op)
                    and value is not None
                    and value.dtype == np.int32
                    and 0 < value.size <= 16
                ):
                    attrs[f"#{position}"] = value.tolist()
                else:
                    operands.append(full(operand))
            add(
                {"kind": "op", "op": proto.op, "attrs": attrs, "place": name},
                operands,
                [x.name for x in results],
            )
    if framed:
        read = [
            x for name, node in protos.items() if name not in framed for x in node.input
        ] + outputs
        results = list(dict.fromkeys(full(x) for x in read if x[0] != "^" and _source(x) in framed))
        inner = v1.GraphDef(node=[node for name, node in protos.items() if name in framed])
        operands = list(
            dict.fromkeys(
                full(x)
                for node in inner.node
                for x in node.input
                if x[0] != "^" and _source(x) not in framed
            )
        )
        attrs = {"#frame": {"note": [text_format.MessageToString(inner), operands, results]}}
        add({"kind": "op", "op": _FRAME, "attrs": attrs}, operands, results)
    add({"kind": "tuple"}, list(map(full, outputs)), [])
    for node, operands in pending:
        node["inputs"] = [ids[name] for name in operands]
    functions = [[f.signature.name, text_format.MessageToString(f)] for f in graph.library.function]
    result = ids[full(outputs[0])] if len(outputs) == 1 else len(nodes) - 1
    return {
        "nodes": nodes,
        "main": {"result": result},
        "extras": {"functions": functions, "producer": graph.versions.producer},
    }


def _set_attribute(target: Any, value: Any) -> None:
    if isinstance(value, dict):
        text_format.Parse(value["text"], target)
    elif isinstance(value, str):
        target.type = tf.as_dtype(value).as_datatype_enum
    elif isinstance(value, list):
        target.list.i.extend(value)
    else:
        setattr(target, {bool: "b", int: "i", float: "f"}[type(value)], value)


def _add_frame(graph: Any, frame: list[Any], operands: list[str]) -> list[str]:
    text, old_operands, results = frame
    inner, renamed = text_format.Parse(text, v1.GraphDef()), dict(zip(old_operands, operands))
    names = {node.name for node in inner.node}
    for node in inner.node:
        kept = [x for x in node.input if x[0] != "^" or _source(x) in names]
        node.input[:] = [renamed.get(x if ":" in x else f"{x}:0", x) for x in kept]
    graph.node.extend(inner.node)
    return list(results)


def _build(program: Json) -> tuple[Any, list[str], dict[str, Any]]:
    """The GraphDef, its outputs, and for each key the name of its tensor or of its operator."""
    graph, names = v1.GraphDef(versions={"producer": program["producer"]}), {}
    graph.library.function.extend(
        text_format.Parse(text, type(v1.GraphDef().library.function.add())())
        for text in program["functions"]
    )

    def constant(name: str, array: Any) -> str:
        node = graph.node.add(name=name, op="Const")
        _set_attribute(node.attr["dtype"], array.dtype.name)
        node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(array))
        return name

    for key, name, shape, dtype in program["declared"]:
        node = graph.node.add(name=name, op="Placeholder")
        _set_attribute(node.attr["dtype"], dtype)
        node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        names[key] = name
    for step in program["steps"]:
        key, operands = step["key"], [names[operand] for operand in step["operands"]]
        if "value" in step:
            names[key] = constant(f"const_{key}", step["value"])
        elif "index" in step:
            whole, index = operands[0], step["index"]
            names[key] = (
                whole[index] if isinstance(whole, list) else f"{whole}:{index}".removesuffix(":0")
            )
        elif step["op"] == _FRAME:
            results = _add_frame(graph, step["attrs"]["#frame"]["note"], operands)
            names[key] = results if len(results) > 1 else results[0]
        else:
            settings = sorted(
                (int(name[1:]), value) for name, value in step["attrs"].items() if name[0] == "#"
            )
            for position, value in settings:
                operands.insert(
                    position, constant(f"setting_{key}_{position}", np.array(value, np.int32))
                )
            names[key] = f"{step['op']}_{key}".lstrip("_")
            node = graph.node.add(name=names[key], op=step["op"], input=operands)
            for name, value in step["attrs"].items():
                if name[0] != "#":
                    _set_attribute(node.attr[name], value)
    outputs = [f"output_{at}" for at in range(len(program["outputs"]))]
    for name, (key, dtype) in zip(outputs, program["outputs"]):
        _set_attribute(
            graph.node.add(name=name, op="Identity", input=[names[key]]).attr["T"], dtype
        )
    return graph, outputs, names


def infer(program: Json) -> Json:
    graph, _, names = _build({**program, "outputs": []})
    with tf.Graph().as_default() as live:
        tf.import_graph_def(graph, name="")
    types = {}
    for key, name in names.items():
        found = [
            live.as_graph_element(item) for item in (name if isinstance(name, list) else [name])
        ]
        is_whole = key in program["wholes"]
        tensors = [tensor for item in found for tensor in getattr(item, "outputs", [item])]
        types[key] = list(map(tensor_type, tensors)) if is_whole else tensor_type(tensors[0])
    return types


def save(program: Json, suffix: str) -> Any:
    graph = _build(program)[0]
    data = (
        text_format.MessageToString(graph).encode()
        if suffix == ".pbtxt"
        else graph.SerializeToString(deterministic=True)
    )
    return np.frombuffer(data, np.uint8)


def run_own(program: Json) -> list[list[Any]]:
    graph, outputs, _ = _build(program)
    with v1.Session(graph=tf.Graph()) as session:
        tf.import_graph_def(graph, name="")
        note(phase="run")
        feeds = {f"{name}:0": array for name, array in program["inputs"].items()}
        return [list(map(np.asarray, session.run([f"{name}:0" for name in outputs], feeds)))]


def _imported(program: Json, side: Json) -> Any:
    graph, outputs, _ = _build(program)
    shapes = {name: array.shape for name, array in program["inputs"].items()}
    module, weights = relay_models.frontend.from_tensorflow(
        graph, side["layout"] or "NHWC", shapes, outputs
    )
    # The whole prelude comes along, and level 0 would spend minutes on it.
    return relay_models.transform.RemoveUnusedFunctions()(module), weights


_calls = relay_models.ModelCalls(_imported)
run, run_fast, trail, lowered = _calls.run, _calls.run_fast, _calls.trail, _calls.lowered
