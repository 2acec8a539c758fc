"""Writes one node of an ONNX model in other ways. ONNX's own functions come first, and then a few of ours."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from onnx import helper

from relayreduce.formats.onnx.inference import REJECTIONS
from relayreduce.formats.rewrite import IN_FLOAT32

_DOMAIN = "rewritten"
_WIDENINGS = (
    (IN_FLOAT32, ("float16", "bfloat16", "float64"), "float32"),
    (
        "is computed in int64",
        ("bool", "int8", "uint8", "int16", "uint16", "int32", "uint32"),
        "int64",
    ),
)
# An entry suits only some values of these operands, so they must be constants.
_SETTLED_OPERANDS = {"Reshape": 1, "Range": 2}
_CENTRED = """
    a = Cast<to=1>(A) b = Cast<to=1>(B) p = Cast<to=1>(P) q = Cast<to=1>(Q) u = Sub(a, p) v = Sub(b, q)"""
# Each entry has its words, and a function in ONNX's text. `@NAME` is an attribute, and `TO` the result's dtype.
_OURS: Mapping[str, Sequence[tuple[str, str]]] = {
    "Expand": [
        (
            "is written as a product with ones",
            "(X, S) => (Y) { f = ConstantOfShape<value=int64[1]{1}>(S) o = Cast<to=TO>(f) Y = Mul(X, o) }",
        ),
        (
            "is written with `And`",
            "(X, S) => (Y) { f = ConstantOfShape<value=int64[1]{1}>(S) o = Cast<to=9>(f) Y = And(X, o) }",
        ),
    ],
    "Reshape": [
        (
            "of a scalar is written as `Unsqueeze`",
            "(X, S) => (Y) { z = Constant<value=int64[1]{0}>() Y = Unsqueeze(X, z) }",
        )
    ],
    "Range": [
        (
            "is written as a running sum of ones",
            "(S, L, D) => (Y) { z = Constant<value=int64[1]{0}>() a = Constant<value=int64{0}>() n = Sub(L, S) "
            "s = Unsqueeze(n, z) o = ConstantOfShape<value=int64[1]{1}>(s) "
            "c = CumSum<exclusive=1>(o, a) Y = Add(c, S) }",
        )
    ],
    "MatMulInteger": [
        (
            "is computed in int32",
            "(A, B, P, Q) => (Y) { a = Cast<to=6>(A) b = Cast<to=6>(B) p = Cast<to=6>(P) q = Cast<to=6>(Q) "
            "u = Sub(a, p) v = Sub(b, q) Y = MatMul(u, v) }",
        )
    ],
    "ConvInteger": [
        (
            "is computed in float32",
            "(A, B, P, Q) => (Y) {"
            + _CENTRED
            + " y = Conv<auto_pad: string = @auto_pad, group: int = @group, "
            "dilations: ints = @dilations, pads: ints = @pads, strides: ints = @strides, "
            "kernel_shape: ints = @kernel_shape>(u, v) r = Round(y) Y = Cast<to=6>(r) }",
        )
    ],
}


def _inlined(model: onnx.ModelProto, at: int, function: onnx.FunctionProto) -> onnx.ModelProto:
    """Returns the model with a function's body in place of its node at `at`."""
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    node = changed.graph.node[at]
    function.domain = node.domain = _DOMAIN
    function.name = node.op_type
    del function.opset_import[:]
    function.opset_import.extend(model.opset_import)
    changed.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
    changed.functions.append(function)
    changed = onnx.inliner.inline_selected_functions(changed, [(_DOMAIN, node.op_type)])
    del changed.opset_import[:]
    changed.opset_import.extend(model.opset_import)
    return changed


def _expanded(
    model: onnx.ModelProto, at: int, types: Mapping[str, onnx.TypeProto]
) -> onnx.ModelProto:
    node = onnx.NodeProto.FromString(model.graph.node[at].SerializeToString())
    opset = next(x.version for x in model.opset_import if x.domain == node.domain)
    schema: Any = onnx.defs.get_schema(node.op_type, opset, node.domain)
    given = {attribute.name for attribute in node.attribute}
    defaults = [
        x.default_value
        for name, x in schema.attributes.items()
        if x.default_value.name and name not in given
    ]
    if schema.has_context_dependent_function:
        operands = [types.get(name, onnx.TypeProto()).SerializeToString() for name in node.input]
        version = max(v for v in schema.context_dependent_function_opset_versions if v <= opset)
        body = schema.get_context_dependent_function_with_opset_version(
            version, node.SerializeToString(), operands
        )
    else:
        body = schema.get_function_with_opset_version(
            max(v for v in schema.function_opset_versions if v <= opset)
        )
    function = onnx.FunctionProto.FromString(body)
    del function.attribute_proto[:]
    function.attribute_proto.extend(defaults)
    with_defaults = onnx.ModelProto.FromString(model.SerializeToString())
    with_defaults.graph.node[at].attribute.extend(defaults)
    return _inlined(with_defaults, at, function)


def _cast_around(
    model: onnx.ModelProto,
    at: int,
    types: Mapping[str, onnx.TypeProto],
    narrow: Sequence[str],
    wide: str,
) -> onnx.ModelProto:
    node = onnx.NodeProto.FromString(model.graph.node[at].SerializeToString())
    codes = {helper.np_dtype_to_tensor_dtype(np.dtype(name)) for name in narrow}
    before, after = [], []
    for position, name in enumerate(node.input):
        if name in types and types[name].tensor_type.elem_type in codes:
            node.input[position] = f"{name} {position} wide"
            to = helper.np_dtype_to_tensor_dtype(np.dtype(wide))
            before.append(helper.make_node("Cast", [name], [node.input[position]], to=to))
    if not before:
        raise ValueError("no operand has such a dtype")
    for position, name in enumerate(node.output):
        if name in types and (code := types[name].tensor_type.elem_type) in codes:
            node.output[position] = f"{name} wide"
            after.append(helper.make_node("Cast", [node.output[position]], [name], to=code))
    changed = onnx.ModelProto.FromString(model.SerializeToString())
    del changed.graph.node[:]
    changed.graph.node.extend(
        [*model.graph.node[:at], *before, node, *after, *model.graph.node[at + 1 :]]
    )
    return changed


def rewritten(
    model: onnx.ModelProto, at: int, types: Mapping[str, onnx.TypeProto]
) -> Iterator[tuple[str, onnx.ModelProto, bool]]:
    """Yields each rewrite of the node at `at`: its words, the model, and whether its parts may need rewrites too."""
    node = model.graph.node[at]
    for words, narrow, wide in _WIDENINGS:
        with contextlib.suppress(ValueError):
            yield words, _cast_around(model, at, types, narrow, wide), False
    with contextlib.suppress(onnx.defs.SchemaError, *REJECTIONS):
        yield "is expanded into its ONNX function", _expanded(model, at, types), True
    constants = {x.name for x in model.graph.initializer} | {
        x.output[0] for x in model.graph.node if x.op_type == "Constant"
    }
    if (
        node.op_type in _SETTLED_OPERANDS
        and node.input[_SETTLED_OPERANDS[node.op_type]] not in constants
    ):
        return
    dtype = types.get(node.output[0], onnx.TypeProto()).tensor_type.elem_type
    for words, text in _OURS.get(node.op_type, ()):
        names = ", ".join(attribute.name for attribute in node.attribute)
        header = f'<domain: "{_DOMAIN}", opset_import: ["": 1]> f{f" <{names}>" * bool(names)} '
        function = onnx.parser.parse_function(header + text.replace("=TO", f"={dtype}"))
        if len(function.input) == len(node.input) and all(node.input):
            yield words, _inlined(model, at, function), True
