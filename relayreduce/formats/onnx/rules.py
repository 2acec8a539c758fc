"""Describes ONNX operators and attributes to the search."""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType

import numpy as np
import onnx

from relayreduce.formats import refit
from relayreduce.formats.onnx import loops
from relayreduce.formats.onnx.names import own_names, with_names
from relayreduce.formats.onnx.reader import DOMAIN, GRAPHS, Reader, attribute_value
from relayreduce.formats.onnx.writer import noted
from relayreduce.graph import Attrs, Domain, Edit, Graph, Kind, Node, Rules, TensorType, Values
from relayreduce.graph.code import Flaw
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.operations import (
    Indexing,
    Operation,
    UncheckedError,
    Window,
    operations_named,
)
from relayreduce.graph.rules import RunRegion
from relayreduce.graph.tensor import Array
from relayreduce.graph.types import Type

_POSITIVE_OPERANDS = {
    "BatchNormalization": (1, 4),
    "Sqrt": (0,),
    "Log": (0,),
    "Pow": (0,),
    "Div": (1,),
}
_INDEXED = ("Gather", "GatherElements", "GatherND", "Scatter", "ScatterElements", "ScatterND")
_LOSSES = ("NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss")
_SHIFTS_ARE_DEFINED = 28  # From this opset on, a shift by the width or more has a result.
_LAST_WITH_BATCHED_SCAN = 8
_UNARY = {"Sin", "Cos", "Tanh", "Sigmoid", "Neg", "Erf", "Relu"}


def _schema(node: Node) -> onnx.defs.OpSchema | None:
    has_schema = DOMAIN not in node.attrs and onnx.defs.has(node.op)
    return onnx.defs.get_schema(node.op) if has_schema else None


_COMPARING = re.compile(
    "(Reduce|Arg)?(Min|Max)|(Global)?Max(Roi)?Pool|(Thresholded)?Relu|Clip|Hard(max|Sigmoid)|TopK|Sign|Shrink"
)


class OnnxRules(Rules):
    leaf_kinds, may_lack_rank = (Kind.INPUT, Kind.LITERAL), True
    is_model = folds_shapes = True
    operations = operations_named(
        ADD="Add Sum",
        SUBTRACT="Sub",
        MULTIPLY="Mul",
        POWER="Pow",
        NEGATE="Neg",
        ABSOLUTE="Abs",
        DIVIDE="Div",
        REMAINDER="Mod",
        SHIFT="BitShift",
        CAST="Cast CastLike",
        ACCUMULATE="ReduceSum ReduceProd ReduceSumSquare ReduceL1 CumSum CumProd MatMul Gemm Einsum",
        RANDOM="RandomNormal RandomNormalLike RandomUniform RandomUniformLike Multinomial Bernoulli",
        SHAPE="Shape Size",
    )

    step_positions = MappingProxyType({"Slice": 4, "Range": 2})

    def __init__(self, opset: int = 0) -> None:
        self._opset = opset

    def operation(self, node: Node) -> Operation | None:
        is_defined = node.op == "BitShift" and self._opset >= _SHIFTS_ARE_DEFINED
        return None if is_defined else super().operation(node)

    def fed_in(self, graph: Graph, cut: Node, inferred: Type | None) -> Node:
        """Open sizes that are equal get one name, since TVM takes two sizes without a name as unrelated."""
        cut = super().fed_in(graph, cut, inferred)
        assert isinstance(cut.type, TensorType) and cut.value is not None
        sizes = zip(cut.type.shape, cut.value.array.shape, strict=True)
        shape = tuple(f"open{size}" if name == "?" else name for name, size in sizes)
        return replace(cut, type=replace(cut.type, shape=shape))

    def is_random(self, node: Node, graph: Graph) -> bool:
        if node.op == "Dropout" and len(node.inputs) + ("#1" in node.attrs) == 3:
            trains = graph[node.inputs[-1]].value
            return trains is None or bool(trains.array.any())
        return super().is_random(node, graph)

    def run_regions(self, node: Node, operands: Sequence[Array], run: RunRegion) -> None:
        regions = dict(zip(noted(node, GRAPHS, ()), node.regions, strict=True))
        if node.op == "If":
            run(regions["then_branch" if operands[0].any() else "else_branch"], [])
        elif node.op == "Loop":
            loops.run_loop(node, operands, functools.partial(run, regions["body"]))
        elif node.op == "Scan" and self._opset > _LAST_WITH_BATCHED_SCAN:
            loops.run_scan(node, operands, functools.partial(run, regions["body"]))
        else:
            raise UncheckedError

    def names(self, graph: Graph) -> Iterator[str]:
        return own_names(graph)

    def renamed(self, graph: Graph, names: Mapping[str, str]) -> Graph:
        return with_names(graph, names)

    def flaws(self, graph: Graph, record: Callable[[Graph], Values]) -> Sequence[Flaw]:
        what = "with sorted=0, TopK may give its elements in any order"
        rankings = (node.attrs for node in graph if node.op == "TopK")
        is_open = any(attrs.get("sorted") == 0 and attrs.get("#1") != (1,) for attrs in rankings)
        return [Flaw(what, f"ONNX leaves the result open: {what}")] * is_open

    def leaves_nan_open(self, node: Node) -> bool:
        return _COMPARING.fullmatch(node.op) is not None

    def indexing(self, node: Node, shapes: Sequence[Sequence[int]]) -> Indexing | None:
        if node.op in _LOSSES and len(shapes) > 1 and len(shapes[0]) > 1:
            return Indexing(1, shapes[0][1], ignored=node.attrs.get("ignore_index"))
        if node.op not in _INDEXED or len(shapes) < 2:
            return None
        sets = node.op.startswith("Scatter") and node.attrs.get("reduction", "none") == "none"
        if not node.op.endswith("ND"):
            axis = node.attrs.get("axis", 0)
            return Indexing(1, shapes[0][axis], True, written_axis=axis if sets else None)
        sizes = shapes[0][node.attrs.get("batch_dims", 0) :][: max(shapes[1][-1], 0)]
        return Indexing(1, np.array(sizes), True, coordinate_axis=-1 if sets else None)

    def window(self, node: Node, rank: int) -> Window | None:
        axes = tuple(range(2, rank)) if node.op == "Conv" else ()
        is_sliding = axes or node.op.endswith("Pool")
        return Window("kernel_shape", "pads", "dilations", axes) if is_sliding else None

    def optional_attributes(self, node: Node) -> Sequence[str]:
        """Offers every ONNX attribute for removal, since onnx's checker rejects the loss of a required one."""
        return [name for name in node.attrs if not name.startswith("#") or name[1:].isdigit()]

    def is_valid(self, node: Node) -> bool:
        # From opset 11, Resize takes a region of interest before its scales.
        has_more = len(node.inputs) > 1 or {"#2", "#3"} & node.attrs.keys()
        name = "#2" if node.op == "Resize" and has_more else "#1"
        scales = node.attrs.get(name) if node.op in ("Resize", "Upsample") else ()
        counts = (node.attrs.get(name) for name in ("group", "p", "size", "blocksize", "k"))
        return super().is_valid(node) and 0 not in (*counts, *(scales or ()))

    def optional_operands(self, node: Node) -> Sequence[int]:
        schema, count = _schema(node), len(node.inputs)
        if schema is None or count < 2 or count <= schema.min_input or node.regions:
            return ()
        return range(count) if schema.max_input > 1000 else [count - 1]

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        attrs, old, new = node.attrs, before[0].known_shape, after[0].known_shape
        if node.op in ("Conv", "ConvTranspose"):
            weight = after[1].known_shape
            group = max(new[1] // weight[1], 1) if node.op == "Conv" else attrs.get("group")
            sizes = {"kernel_shape": weight[2:], "group": 1 if attrs.get("group") == 1 else group}
            if "output_shape" in attrs:
                strides = attrs.get("strides", (1,) * len(new[2:]))
                extents = zip(old[2:], new[2:], before[1].known_shape[2:], weight[2:], strict=False)
                change = zip(attrs["output_shape"], strides, extents, strict=False)
                sizes["output_shape"] = tuple(
                    o - s * (a - b) - (k - m) for o, s, (a, b, k, m) in change
                )
            yield {name: sizes.get(name, value) for name, value in attrs.items()}
        elif "kernel_shape" in attrs:
            yield {**attrs, "kernel_shape": tuple(map(min, attrs["kernel_shape"], new[2:]))}
        elif node.op == "Reshape" and attrs.get("#1"):
            yield from ({**attrs, "#1": shape} for shape in refit.reshapes(attrs["#1"], old, new))
        elif node.op == "Split" and (name := "#1" if attrs.get("#1") else "split") in attrs:
            yield {**attrs, name: refit.split_sizes(attrs[name], new[attrs.get("axis", 0)])}
        elif node.op == "Slice" and attrs.get("#1"):
            axes = attrs.get("#3") or range(len(attrs["#1"]))
            starts = zip(attrs["#1"], axes, strict=False)
            yield {**attrs, "#1": tuple(refit.slice_start(s, new[axis]) for s, axis in starts)}

    def without_axis(self, node: Node, axis: int, rank: int) -> Attrs:
        per_axis = {"Resize": ("#2", "#3"), "Tile": ("#1",), "Expand": ("#1",)}.get(node.op, ())
        return refit.without_axis(node.attrs, axis, rank, per_axis)

    def with_dtypes(self, node: Node, dtypes: Mapping[str, str]) -> Attrs:
        if node.op == "ConstantOfShape" and "value" in node.attrs:
            filler = onnx.AttributeProto.FromString(node.attrs["value"].content)
            array = onnx.numpy_helper.to_array(filler.t)
            if array.dtype.name in dtypes:
                converted = array.astype(dtypes[array.dtype.name])
                filler.t.CopyFrom(onnx.numpy_helper.from_array(converted))
            return {**node.attrs, "value": Verbatim("proto", filler.SerializeToString())}
        if node.op != "Cast":
            return node.attrs
        dtype = onnx.helper.tensor_dtype_to_np_dtype(node.attrs["to"]).name
        code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtypes.get(dtype, dtype)))
        return {**node.attrs, "to": code}

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        data, own = operands[0].known_shape, operands[position].known_shape
        if position in _POSITIVE_OPERANDS.get(node.op, ()):
            return Domain(positive=True)
        if node.op in ("Conv", "Gemm", "MatMul") and position == 1 and data:
            return Domain(fan_in=abs(math.prod(own[1:]) if node.op == "Conv" else data[-1]))
        return Domain()

    def is_commutative(self, node: Node) -> bool:
        return node.op in ("Add", "Mul", "Max", "Min")

    def simpler_operators(self, node: Node) -> Sequence[str]:
        return ["Abs"] if node.op in _UNARY else ["Add"] if node.op in ("Sub", "Mul", "Div") else []

    def expand(self, node: Node, graph: Graph, values: Callable[[], Values]) -> Iterator[Edit]:
        return filter(None, [self.inlined(node, graph)])

    def inlined(self, node: Node, graph: Graph) -> Edit | None:
        callee = noted(node, DOMAIN, ""), node.op, node.carried.get("overload", "")
        for function in map(onnx.FunctionProto.FromString, graph.extras["functions"]):
            is_called = (function.domain, function.name, function.overload) == callee
            if is_called and len(function.input) == len(node.inputs):
                defaults = {a.name: attribute_value(a) for a in function.attribute_proto}
                reader = Reader(graph.nodes, graph.next_id, {**defaults, **node.attrs})
                scope = dict(zip(function.input, node.inputs, strict=True))
                result = reader.body(function.node, function.output, scope)
                added = [new for new in reader.nodes.values() if new.id >= graph.next_id]
                return Edit(node.id, added, {node.id: result})
        return None
