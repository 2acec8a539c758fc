"""Describes Relay operators and attributes to the search."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from types import MappingProxyType
from typing import Any

import numpy as np

from relayreduce.formats import refit
from relayreduce.formats.relay.printer import literal_text
from relayreduce.graph import (
    Attrs,
    Domain,
    Edit,
    Graph,
    Kind,
    Node,
    Rules,
    Tensor,
    TensorType,
    Values,
    leaf,
)
from relayreduce.graph.codec import decode_value
from relayreduce.graph.operations import Indexing, UncheckedError, Window, operations_named
from relayreduce.reference.table import RELAY

_REQUIRED = {"required": True}
# These attributes, and those of these forms, say nothing that the operands do not.
_REPEATED = re.compile(r"channels|kernel_size|units|index_rank|attrs_type_key|\w+_schedule\w+")
_READ_BY_TVM = re.compile(r"[A-Z]\w+|relay\..*|global_symbol|hash|dots_follow|\w+_layout")
_NO_VALUES = ("required", "operand", "expression", "literal")
_UNARY = {"sin", "cos", "tan", "atan", "tanh", "sigmoid", "erf", "negative", "sqrt", "log", "sign"}
_BINARY = {"subtract", "maximum", "minimum", "divide", "power"}
_COMMUTATIVE = {"add", "multiply", "maximum", "minimum", "equal", "not_equal"}
_POSITIVE_OPERANDS = {
    "nn.batch_norm": (1, 4),
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "power"], (0,)),
    **dict.fromkeys(
        ["divide", "floor_divide", "mod", "floor_mod", "trunc_divide", "trunc_mod"], (1,)
    ),
}
_IS_CONVOLUTION = re.compile(r"nn\.conv(\d)d(_transpose)?")
_PER_AXIS = ("pad_width", "reps", "shape", "newshape")


def _kernel_layout(node: Node, rank: int) -> str:
    usual = ("IO" if node.op.endswith("transpose") else "OI") + "DHW"[5 - rank :]
    return str(node.attrs.get("kernel_layout", usual))


class RelayRules(Rules):
    operations = operations_named(
        ADD="add",
        SUBTRACT="subtract",
        MULTIPLY="multiply",
        POWER="power",
        NEGATE="negative",
        ABSOLUTE="abs",
        DIVIDE="divide floor_divide trunc_divide",
        REMAINDER="mod floor_mod trunc_mod",
        SHIFT="left_shift right_shift",
        CAST="cast cast_like",
        ACCUMULATE="sum prod cumsum cumprod nn.bias_add nn.dense nn.matmul nn.batch_matmul einsum "
        "nn.conv1d nn.conv2d nn.conv3d nn.conv2d_transpose",
        SHAPE="shape_of ndarray_size",
    )
    step_positions = MappingProxyType({"arange": 2, "dyn.strided_slice": 3})

    def __init__(self, defaults: Mapping[str, Mapping[str, Any]]) -> None:
        self.defaults = defaults  # The TVM in use supplies each operator's default attributes.

    def evaluate(self, node: Node, operands: Sequence[Any], scope: Any) -> Any:
        if node.op not in RELAY:
            raise UncheckedError
        return RELAY[node.op](*operands, **self.attributes_of(node))

    def attributes_of(self, node: Node) -> dict[str, Any]:
        """Returns the attributes that decide a call's result, with their defaults."""
        usual = {k: decode_value(x) for k, x in self.defaults.get(node.op, {}).items()}
        attrs = {k: x for k, x in (usual | dict(node.attrs)).items() if not _REPEATED.fullmatch(k)}
        attrs = {k: x for k, x in attrs.items() if getattr(x, "form", "") not in _NO_VALUES}
        attrs = {k: x for k, x in attrs.items() if x is not None}
        return {k: x for k, x in attrs.items() if x not in ("", "void") or k == "rounding_method"}

    def names(self, graph: Graph) -> Iterator[str]:
        """Adds the data types that the program uses, and the texts in its functions' attributes."""
        yield from super().names(graph)
        used = set(re.findall(r"\w+", graph.structure))
        for names, text in reversed(graph.extras.get("type definitions", ())):
            if used.intersection(names):
                yield from names
                used.update(re.findall(r"\w+", text))
        attributes = [
            item for node in graph if node.kind is Kind.CLOSURE for item in node.attrs.items()
        ]
        attributes += graph.extras.get("attributes of main", ())
        for key, value in attributes:
            if key == "type params":
                yield from re.findall(r"\w+", value.content)
            elif not _READ_BY_TVM.fullmatch(key):
                yield key
            if isinstance(value, str):
                yield value

    def is_known(self, node: Node) -> bool:
        return node.op in RELAY

    def can_inline(self, value: Tensor) -> bool:
        return literal_text(value) is not None

    def optional_attributes(self, node: Node) -> Sequence[str]:
        defaults = self.defaults.get(node.op, {})
        return [name for name in node.attrs if defaults.get(name, _REQUIRED) != _REQUIRED]

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        attrs, old, new = node.attrs, before[0].known_shape, after[0].known_shape
        if _IS_CONVOLUTION.fullmatch(node.op):
            yield from self._refit_convolution(node, after)
        elif attrs.get("units") is not None:
            yield from ({**attrs, "units": size} for size in after[1].known_shape)
        elif "newshape" in attrs:
            for shape in refit.reshapes(attrs["newshape"], old, new):
                yield {**attrs, "newshape": shape}
        elif "pool_size" in attrs:
            # A blocked layout such as NCHW4c has extra axes, but the pooling window covers only D, H and W.
            names = "DHW"[3 - len(attrs["pool_size"]) :]
            layout = re.findall("[A-Za-z]", attrs.get("layout", f"NC{names}"))
            spatial = [new[layout.index(name)] for name in names]
            yield {**attrs, "pool_size": tuple(map(min, attrs["pool_size"], spatial))}
        elif node.op == "strided_slice":
            axes = attrs.get("axes") or range(len(attrs["begin"]))
            sizes = [new[axis] for axis in axes if -len(new) <= axis < len(new)]
            yield attrs
            yield {**attrs, "begin": tuple(map(refit.slice_start, attrs["begin"], sizes))}
        elif node.op == "split":
            axis = attrs.get("axis", 0)
            points = refit.split_points(attrs["indices_or_sections"], old[axis], new[axis])
            yield {**attrs, "indices_or_sections": points}
        elif isinstance(attrs.get("k"), int):
            yield {**attrs, "k": min(attrs["k"], new[attrs.get("axis", -1)])}

    def _refit_convolution(self, node: Node, after: Sequence[TensorType]) -> Iterator[Attrs]:
        data, weight = (kind.known_shape for kind in after[:2])
        kernel = dict(zip(_kernel_layout(node, len(weight)), weight, strict=False))
        depth = data[max(node.attrs.get("data_layout", "NC").find("C"), 0)]
        groups = node.attrs.get("groups", 1)
        choices = [groups] if groups == 1 else [depth // kernel.get("I", 1), depth, groups]
        for new_groups in dict.fromkeys(choices):
            for channels in dict.fromkeys([kernel.get("O"), kernel.get("O", 1) * new_groups]):
                sizes = {
                    "groups": new_groups,
                    "channels": channels,
                    "kernel_size": tuple(kernel[axis] for axis in "DHW" if axis in kernel),
                }
                yield {name: sizes.get(name, value) for name, value in node.attrs.items()}

    def without_axis(self, node: Node, axis: int, rank: int) -> Attrs:
        defaults = self.defaults.get(node.op, {})
        implied = {"axis": defaults["axis"]} if isinstance(defaults.get("axis"), int) else {}
        per_axis = _PER_AXIS + (() if node.attrs.get("axes") else ("begin", "end", "strides"))
        per_axis = () if node.op == "reshape" else per_axis
        attrs = dict(refit.without_axis({**implied, **node.attrs}, axis, rank, per_axis))
        if node.op == "strided_slice" and (axes := node.attrs.get("axes")):
            lost = [at for at, number in enumerate(axes) if number % rank == axis]
            for name in ("begin", "end", "strides"):
                if attrs.get(name):
                    attrs[name] = tuple(n for at, n in enumerate(attrs[name]) if at not in lost)
        return {name: value for name, value in attrs.items() if implied.get(name, "") != value}

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        if position in _POSITIVE_OPERANDS.get(node.op, ()):
            return Domain(positive=True)
        data = operands[0].known_shape
        if (
            position == 1 and data and node.op == "take"
        ):  # Its modes that clip get varied indices too.
            axis = node.attrs.get("axis")
            return Domain(below=data[axis] if isinstance(axis, int) else min(data))
        weight = operands[position].known_shape
        if position == 1 and weight and _IS_CONVOLUTION.fullmatch(node.op):
            outputs = weight[max(_kernel_layout(node, len(weight)).find("O"), 0)]
            return Domain(fan_in=abs(math.prod(weight) // max(outputs, 1)))
        if position == 1 and weight and node.op in ("nn.dense", "nn.batch_matmul", "nn.matmul"):
            return Domain(fan_in=abs(data[-1]))
        return Domain()

    def may_misfit(self, node: Node, shapes: Sequence[Sequence[int]]) -> bool:
        """Without `units`, Relay does not compare the axes that a product sums over."""
        if node.op not in ("nn.dense", "nn.matmul") or node.attrs.get("units"):
            return False
        return node.op == "nn.matmul" or shapes[0][-1:] != shapes[1][-1:]

    def indexing(self, node: Node, shapes: Sequence[Sequence[int]]) -> Indexing | None:
        data, axis = shapes[0], node.attrs.get("axis")
        # The other modes of take clip or wrap their indices.
        if node.op == "take" and node.attrs.get("mode") == "fast":
            return Indexing(1, math.prod(data) if axis is None else data[axis])
        if node.op == "adv_index" and 1 < len(shapes) <= len(data) + 1:
            return Indexing(1, data[0], further_sizes=tuple(data[1 : len(shapes) - 1]))
        if node.op == "nn.nll_loss":
            return Indexing(1, data[:2][-1], ignored=node.attrs.get("ignore_index"))
        reduction = node.attrs.get("reduction", node.attrs.get("mode", "update"))
        sets = "scatter" in node.op and reduction == "update"
        if node.op in ("gather", "scatter_elements"):
            written = (axis or 0) if sets else None
            return Indexing(1, data[axis or 0], node.op != "gather", written_axis=written)
        if node.op in ("gather_nd", "scatter_nd"):  # Axis 0 of the indices holds coordinates.
            sizes = np.array(data[node.attrs.get("batch_dims", 0) :][: max(shapes[1][0], 0)])
            column = sizes.reshape(-1, *[1] * len(shapes[1][1:]))
            return Indexing(1, column, coordinate_axis=0 if sets else None)
        return None

    def window(self, node: Node, rank: int) -> Window | None:
        if _IS_CONVOLUTION.fullmatch(node.op) and not node.op.endswith("transpose"):
            layout = _kernel_layout(node, rank)
            axes = tuple(layout.index(axis) for axis in "DHW" if axis in layout)
            return Window("kernel_size", "padding", "dilation", axes)
        return Window("pool_size", "padding", "dilation") if "pool_size" in node.attrs else None

    def is_commutative(self, node: Node) -> bool:
        return node.op in _COMMUTATIVE

    def simpler_operators(self, node: Node) -> Sequence[str]:
        if node.op in _UNARY:
            return ["abs"]
        if node.op in _BINARY or node.op == "nn.bias_add":
            return ["add"]
        return ["nn.relu"] if node.op in ("nn.leaky_relu", "clip") else []

    def expand(self, node: Node, graph: Graph, values: Callable[[], Values]) -> Iterator[Edit]:
        items = graph.users[node.id]
        if node.op != "nn.batch_norm" or any(item.attrs.get("index") != 0 for item in items):
            return
        if not items or not all(operand in values() for operand in node.inputs):
            return
        data, gamma, beta, mean, variance = (values()[operand].array for operand in node.inputs)
        attrs, one = node.attrs, data.dtype.type(1)
        # The arithmetic follows the order of TVM's SimplifyInference, so that it rounds the same way.
        with np.errstate(all="ignore"):
            scale = one / np.sqrt(variance + data.dtype.type(attrs.get("epsilon", 1e-5)))
            scale = scale * gamma if attrs.get("scale", True) else scale
            shift = -mean * scale + beta if attrs.get("center", True) else -mean * scale
        shape = (-1,) + (1,) * (data.ndim - 1 - attrs.get("axis", 1) % data.ndim)
        kind = Kind.CONSTANT if graph.constant_ids.issuperset(node.inputs[1:]) else Kind.INPUT
        scale_id, shift_id, sum_id = range(graph.next_id, graph.next_id + 3)
        arrays = {scale_id: scale, shift_id: shift}
        leaves = [leaf(i, kind, Tensor(array.reshape(shape))) for i, array in arrays.items()]
        product = replace(node, op="multiply", inputs=(node.inputs[0], scale_id), attrs={})
        for result, addend in ((node.id, node.id), (sum_id, node.inputs[0]), (sum_id, node.id)):
            total = replace(product, id=sum_id, op="add", inputs=(addend, shift_id))
            redirect = {item.id: result for item in items}
            yield Edit((node.id, result, addend), [*leaves, product, total], redirect)
