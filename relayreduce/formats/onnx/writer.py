"""Writes a graph as an ONNX model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from google.protobuf.wrappers_pb2 import UInt64Value
from onnx import helper, numpy_helper

from relayreduce.formats.onnx.reader import (
    ALL_FUNCTIONS,
    DOMAIN,
    GRAPHS,
    OUTPUTS,
    ProtoType,
    all_nodes,
)
from relayreduce.graph import Graph, Kind, Node, Region, Tensor, TensorType, Type, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region
from relayreduce.graph.tensor import Array

_LARGEST_SETTING, _LEAST_BYTES_APART = 64, 1 << 16
_FIRST_IR_WITH_FREE_INITIALIZERS = 4


def noted(node: Node, name: str, default: Any) -> Any:
    return node.attrs[name].content if name in node.attrs else default


def is_foreign(graph: Graph, node: Node) -> bool:
    """Returns whether `node` is the result of an operator for which onnx has no schema in the model's opset."""
    source = graph[node.inputs[0]] if node.kind is Kind.ITEM else node
    domain = noted(source, DOMAIN, "")
    opset = dict(graph.extras["opsets"]).get(domain, onnx.defs.onnx_opset_version())
    return source.kind is Kind.OP and not onnx.defs.has(source.op, opset, domain)


def value_info(name: str, kind: Type | None) -> onnx.ValueInfoProto:
    if isinstance(kind, TensorType):
        shape = [None if size == "?" else size for size in kind.shape]
        dtype = np.dtype(object if kind.dtype == "str" else kind.dtype)
        return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)
    if isinstance(kind, ProtoType):
        return helper.make_value_info(name, kind.proto)
    return onnx.ValueInfoProto(name=name)


def _declared(name: str, node: Node, kind: Type | None) -> onnx.ValueInfoProto:
    if node.carried.get("declared") == b"":
        return onnx.ValueInfoProto(name=name)
    if "declared" in node.carried:
        return helper.make_value_info(name, onnx.TypeProto.FromString(node.carried["declared"]))
    return value_info(name, kind)


def _tensor(array: Array, name: str = "") -> onnx.TensorProto:
    return numpy_helper.from_array(array.astype(object) if array.dtype.kind == "U" else array, name)


def _constant(array: Array, name: str, is_node: bool, proto: onnx.GraphProto) -> None:
    if is_node:
        proto.node.append(helper.make_node("Constant", [], [name], value=_tensor(array)))
    else:
        proto.initializer.append(_tensor(array, name))


def _field_start(message: Any, name: str, length: int) -> bytes:
    """Returns the bytes with which protobuf starts a field of `length` bytes: its tag, and then the length."""
    wrapper = UInt64Value(value=length).SerializeToString()  # Its own tag is the first byte.
    return bytes([message.DESCRIPTOR.fields_by_name[name].number << 3 | 2]) + wrapper[1:]


def in_parts(graph: Graph, types: Types) -> list[Tensor]:
    """Returns arrays whose bytes, joined, are the model. Each large weight is one of them, and so is never copied.

    Protobuf merges messages that follow each other, so each weight comes as a model that holds nothing else.
    """
    weights: dict[str, Tensor] = {}
    model = Writer(graph, types, apart=weights).model().SerializeToString()
    parts = [Tensor(np.frombuffer(model, np.uint8))]
    for name, weight in weights.items():
        array, code = weight.array, helper.np_dtype_to_tensor_dtype(weight.array.dtype)
        start = onnx.TensorProto(name=name, data_type=code, dims=array.shape).SerializeToString()
        start += _field_start(onnx.TensorProto, "raw_data", array.nbytes)
        for message, field in ((onnx.GraphProto, "initializer"), (onnx.ModelProto, "graph")):
            start = _field_start(message, field, len(start) + array.nbytes) + start
        parts += [Tensor(np.frombuffer(start, np.uint8)), weight]
    return parts


class Writer:
    """Builds a ModelProto. With `is_outline`, large tensors are only declared, which is enough to infer types.

    With `apart`, the main graph's large initializers are left out of the model and put there. No value gets a
    name that is `reserved`.
    """

    def __init__(
        self,
        graph: Graph,
        types: Types,
        is_outline: bool = False,
        apart: dict[str, Tensor] | None = None,
        reserved: Sequence[str] = (),
    ) -> None:
        self._graph, self._types, self._is_outline, self._apart = graph, types, is_outline, apart
        self._members = members_by_region(graph)
        self._declared: list[onnx.ValueInfoProto] = []
        # `_enclosing` lists the graphs around the subgraph being written, outermost first.
        self._enclosing: list[onnx.GraphProto] = []
        self.names = {node.id: node.name for node in graph.parameters}
        literals = (node for node in graph.leaves if node.kind is Kind.LITERAL)
        self.names |= {n.id: n.carried["input"] for n in literals if "input" in n.carried}
        self.results: dict[int, list[str]] = {}  # Each operator's id maps to its output names.
        self._taken, self._count = {*self.names.values(), *reserved}, 0

    def _fresh(self, prefix: str) -> str:
        while (name := f"{prefix}{self._count}") in self._taken:
            self._count += 1
        self._taken.add(name)
        return name

    def model(self) -> onnx.ModelProto:
        graph = self._graph
        main = self._region(MAIN, graph.main, [node.id for node in graph.parameters])
        main.input.extend(self._declared)
        opsets = [helper.make_opsetid(*opset) for opset in graph.extras["opsets"]]
        inputs = {info.name for info in main.input}
        has_free = bool({*(x.name for x in main.initializer), *(self._apart or ())} - inputs)
        version = max(graph.extras["ir version"], _FIRST_IR_WITH_FREE_INITIALIZERS * has_free)
        model = helper.make_model(main, opset_imports=opsets, ir_version=version)
        functions = list(map(onnx.FunctionProto.FromString, graph.extras["functions"]))
        unused = {(f.domain, f.name, f.overload): f for f in functions}
        bodies: list[Any] = [main.node]
        for body in bodies:
            for proto in all_nodes(body) if unused else ():
                if function := unused.pop((proto.domain, proto.op_type, proto.overload), None):
                    bodies.append(function.node)
        keeps_all = any(graph[effect].op == ALL_FUNCTIONS for effect in graph.main.effects)
        model.functions.extend(
            f for f in functions if keeps_all or (f.domain, f.name, f.overload) not in unused
        )
        return model

    def _region(self, key: RegionKey, region: Region, inputs: list[int]) -> onnx.GraphProto:
        graph = self._graph
        proto = onnx.GraphProto(name="main" if key == MAIN else self._fresh("body"))
        for node_id in inputs:
            name = self.names.setdefault(node_id, graph[node_id].name or self._fresh("p"))
            proto.input.append(_declared(name, graph[node_id], graph[node_id].type))
        results: dict[int, list[str]] = {}
        members = self._members.get(key, ())
        for node in members:
            if node.kind is Kind.LITERAL:
                self._literal(node, proto)
            elif node.kind is Kind.OP:
                results[node.id] = self.results[node.id] = self._operator(node, proto)
                for item in (user for user in graph.users[node.id] if user.kind is Kind.ITEM):
                    self.names[item.id] = results[node.id][item.attrs["index"]]
            elif node.kind is Kind.ITEM and graph[node.inputs[0]].kind is Kind.TUPLE:
                self.names[node.id] = self.names[graph[node.inputs[0]].inputs[node.attrs["index"]]]
        produced = {name for names in results.values() for name in names}
        constants = (node for node in members if node.op == "Constant" and node.is_leaf)
        produced |= {self.names[node.id] for node in constants if not self._is_large(node)}
        result = graph[region.result]
        outputs = result.inputs if result.kind is Kind.TUPLE else (result.id,)
        # onnx infers no type for an operator that has no schema, so the operator's type must be stated.
        proto.value_info.extend(
            _declared(self.names[node.id], node, self._types.get(node.id))
            for node in members
            if node.id in self.names
            and node.id not in outputs
            and node.inputs
            and ("declared" in node.carried or (node.id in self._types and is_foreign(graph, node)))
        )
        if len(results.get(result.id, ())) > 1:
            fields = getattr(self._types.get(result.id), "fields", [None] * len(results[result.id]))
            proto.output.extend(i for i in map(value_info, results[result.id], fields) if i.name)
            return proto
        for output in outputs:
            name = self.names[output]
            if name not in produced:  # An output must be unique and produced in its own graph.
                proto.node.append(helper.make_node("Identity", [name], [name := self._fresh("v")]))
            produced.discard(name)
            proto.output.append(_declared(name, graph[output], self._types.get(output)))
        return proto

    def _is_large(self, node: Node) -> bool:
        is_large = node.value is not None and node.value.array.size > _LARGEST_SETTING
        return self._is_outline and is_large

    def _literal(self, node: Node, proto: onnx.GraphProto) -> None:
        assert node.value is not None
        array, name = node.value.array, self.names.get(node.id) or self._fresh("c")
        self.names[node.id] = name
        if self._is_large(node) or (self._is_outline and "sparse" in node.carried):
            self._declared.append(value_info(name, node.value.type))
        elif "sparse" in node.carried:
            (indices,) = np.nonzero(array.reshape(-1))
            parts = _tensor(array.reshape(-1)[indices], name), _tensor(indices.astype("int64"))
            proto.sparse_initializer.append(helper.make_sparse_tensor(*parts, array.shape))
        else:
            is_large = array.nbytes >= _LEAST_BYTES_APART and array.dtype.kind in "fiu"
            is_main_initializer = node.op != "Constant" and not self._enclosing
            if self._apart is not None and is_large and is_main_initializer:
                self._apart[name] = node.value
            else:
                _constant(array, name, node.op == "Constant", proto)
            if "input" in node.carried:
                self._declared.append(_declared(name, node, node.type))

    def _operator(self, node: Node, proto: onnx.GraphProto) -> list[str]:
        operands, inputs = [self.names[operand] for operand in node.inputs], list[str]()
        marked = {name[1:]: value for name, value in node.attrs.items() if name.startswith("#")}
        settings = {int(mark): value for mark, value in marked.items() if mark.isdigit()}
        while operands or any(position >= len(inputs) for position in settings):
            if (setting := settings.get(len(inputs))) is not None:
                array = np.array(setting, "float32" if isinstance(setting[0], float) else "int64")
                is_node = len(inputs) in node.carried.get("constants", ())
                inputs.append(self._fresh("c"))
                depth = dict(node.carried.get("outer", ())).get(len(inputs) - 1)
                home = proto if depth is None else [*self._enclosing[depth:], proto][0]
                _constant(array, inputs[-1], is_node, home)
            else:
                inputs.append(operands.pop(0) if operands and len(inputs) not in settings else "")
        skipped, count = node.carried.get("skipped", ()), noted(node, OUTPUTS, 1)
        outputs = ["" if at in skipped else self._fresh("v") for at in range(count)]
        made = helper.make_node(
            node.op,
            inputs,
            outputs + [""] * sum(at >= count for at in skipped),
            domain=noted(node, DOMAIN, None),
            overload=node.carried.get("overload"),
        )
        for name, value in node.attrs.items():
            if isinstance(value, Verbatim) and value.form == "proto":
                made.attribute.append(onnx.AttributeProto.FromString(value.content))
                made.attribute[-1].name = name
            elif not name.startswith("#"):
                made.attribute.append(helper.make_attribute(name, value))
        self._enclosing.append(proto)
        graphs = zip(noted(node, GRAPHS, ()), node.regions, strict=True)
        for position, (name, region) in enumerate(graphs):
            body = self._region((node.id, position), region, list(region.params))
            made.attribute.append(helper.make_attribute(name, body))
        self._enclosing.pop()
        proto.node.append(made)
        if len(outputs) == 1:
            self.names[node.id] = outputs[0]
        return outputs
