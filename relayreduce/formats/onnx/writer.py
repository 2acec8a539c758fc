"""A graph as an ONNX model."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from relayreduce.formats.onnx.reader import DOMAIN, GRAPHS, OUTPUTS
from relayreduce.graph import Graph, Kind, Node, OpaqueType, Region, TensorType, Type, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region

_LARGEST_SETTING = 64
_FIRST_IR_WITH_FREE_INITIALIZERS = 4


def noted(node: Node, name: str, default: Any) -> Any:
    return node.attrs[name].content if name in node.attrs else default


def _info(name: str, kind: Type | None) -> onnx.ValueInfoProto:
    if isinstance(kind, TensorType):
        shape = [None if size == "?" else size for size in kind.shape]
        return helper.make_tensor_value_info(
            name, helper.np_dtype_to_tensor_dtype(np.dtype(kind.dtype)), shape
        )
    if isinstance(kind, OpaqueType):
        return helper.make_value_info(name, onnx.TypeProto.FromString(bytes.fromhex(kind.text)))
    return onnx.ValueInfoProto(name=name)


def all_nodes(protos: Any) -> Iterator[onnx.NodeProto]:
    for proto in protos:
        yield proto
        for attribute in proto.attribute:
            yield from all_nodes(attribute.g.node)


class Writer:
    """With `is_outline`, large tensors are only declared, which is enough to infer types."""

    def __init__(self, graph: Graph, types: Types, is_outline: bool = False) -> None:
        self._graph, self._types, self._is_outline = graph, types, is_outline
        self._members = members_by_region(graph)
        self._declared: list[onnx.ValueInfoProto] = []
        self.names = {node.id: node.name for node in graph.parameters}
        self.results: dict[int, list[str]] = {}  # the outputs of each operator
        self._taken, self._count = set(self.names.values()), 0

    def _fresh(self, prefix: str) -> str:
        while (name := f"{prefix}{self._count}") in self._taken:
            self._count += 1
        self._taken.add(name)
        return name

    def model(self) -> onnx.ModelProto:
        graph = self._graph
        main = self._region(MAIN, graph.main, [node.id for node in graph.parameters])
        main.input.extend(self._declared)
        opsets = [
            helper.make_opsetid(domain, version) for domain, version in graph.extras["opsets"]
        ]
        version = max(graph.extras["ir version"], _FIRST_IR_WITH_FREE_INITIALIZERS)
        model = helper.make_model(main, opset_imports=opsets, ir_version=version)
        unused = {
            (f.domain, f.name): f
            for f in map(onnx.FunctionProto.FromString, graph.extras["functions"])
        }
        bodies: list[Any] = [main.node]
        for body in bodies:
            for proto in all_nodes(body) if unused else ():
                if (function := unused.pop((proto.domain, proto.op_type), None)) is not None:
                    model.functions.append(function)
                    bodies.append(function.node)
        return model

    def _region(self, key: RegionKey, region: Region, inputs: list[int]) -> onnx.GraphProto:
        graph, proto = (
            self._graph,
            onnx.GraphProto(name="main" if key == MAIN else self._fresh("body")),
        )
        for node_id in inputs:
            name = self.names.setdefault(node_id, graph[node_id].name or self._fresh("p"))
            proto.input.append(_info(name, graph[node_id].type))
        results: dict[int, list[str]] = {}
        for node in self._members.get(key, ()):
            if node.kind is Kind.LITERAL:
                self._literal(node, proto)
            elif node.kind is Kind.OP:
                results[node.id] = self.results[node.id] = self._operator(node, proto)
                for item in (user for user in graph.users[node.id] if user.kind is Kind.ITEM):
                    self.names[item.id] = results[node.id][item.attrs["index"]]
            elif node.kind is Kind.ITEM and graph[node.inputs[0]].kind is Kind.TUPLE:
                self.names[node.id] = self.names[graph[node.inputs[0]].inputs[node.attrs["index"]]]
        produced = {name for names in results.values() for name in names}
        result = graph[region.result]
        outputs = result.inputs if result.kind is Kind.TUPLE else (result.id,)
        if len(results.get(result.id, ())) > 1:
            fields = getattr(self._types.get(result.id), "fields", [None] * len(results[result.id]))
            proto.output.extend(map(_info, results[result.id], fields))
            return proto
        for output in outputs:
            name = self.names[output]
            if name not in produced:  # an output must be made here, and be no other output
                proto.node.append(helper.make_node("Identity", [name], [name := self._fresh("v")]))
            produced.discard(name)
            proto.output.append(_info(name, self._types.get(output)))
        return proto

    def _literal(self, node: Node, proto: onnx.GraphProto) -> None:
        assert node.value is not None
        name = self.names[node.id] = self._fresh("c")
        if self._is_outline and node.value.array.size > _LARGEST_SETTING:
            self._declared.append(_info(name, node.value.type))
        elif node.op == "Constant":
            proto.node.append(
                helper.make_node(
                    "Constant", [], [name], value=numpy_helper.from_array(node.value.array)
                )
            )
        else:
            proto.initializer.append(numpy_helper.from_array(node.value.array, name))

    def _operator(self, node: Node, proto: onnx.GraphProto) -> list[str]:
        operands, inputs = [self.names[operand] for operand in node.inputs], list[str]()
        settings = {
            int(name[1:]): value
            for name, value in node.attrs.items()
            if name[1:].isdigit() and name[0] == "#"
        }
        while operands or any(position >= len(inputs) for position in settings):
            if (setting := settings.get(len(inputs))) is not None:
                array = np.array(setting, "float32" if isinstance(setting[0], float) else "int64")
                inputs.append(self._fresh("c"))
                proto.initializer.append(numpy_helper.from_array(array, inputs[-1]))
            else:
                inputs.append(operands.pop(0) if operands and len(inputs) not in settings else "")
        outputs = [self._fresh("v") for _ in range(noted(node, OUTPUTS, 1))]
        made = helper.make_node(node.op, inputs, outputs, domain=noted(node, DOMAIN, None))
        for name, value in node.attrs.items():
            if isinstance(value, Verbatim) and value.form == "proto":
                made.attribute.append(onnx.AttributeProto.FromString(value.content))
                made.attribute[-1].name = name
            elif not name.startswith("#"):
                made.attribute.append(helper.make_attribute(name, value))
        for position, (name, region) in enumerate(
            zip(noted(node, GRAPHS, ()), node.regions, strict=True)
        ):
            made.attribute.append(
                helper.make_attribute(
                    name, self._region((node.id, position), region, list(region.params))
                )
            )
        proto.node.append(made)
        if len(outputs) == 1:
            self.names[node.id] = outputs[0]
        return outputs
