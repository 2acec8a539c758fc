"""What each format says about its operators, and the arithmetic behind that."""

from dataclasses import replace

import numpy as np
import pytest
from onnx import AttributeProto, TensorProto, helper
from toy import (
    build,
    constant,
    counting,
    group,
    item,
    op,
    tensor,
    text,
)

from relayreduce.formats import refit
from relayreduce.formats.keras.rules import KerasRules
from relayreduce.formats.onnx.rules import OnnxRules
from relayreduce.formats.relax.reader import AS_SHAPE, KEYWORDS
from relayreduce.formats.relax.rules import RelaxRules
from relayreduce.formats.relay.rules import RelayRules
from relayreduce.formats.tensorflow.rules import TensorFlowRules
from relayreduce.graph import Domain, Kind, Node, Region, Tensor, TensorType
from relayreduce.graph.codec import Verbatim

RELAY = RelayRules(
    {
        "nn.bias_add": {"axis": 1},
        "nn.softmax": {"axis": -1},
        "sum": {"axis": None, "keepdims": False},
        "topk": {"k": {"required": True}, "axis": -1},
    }
)
ONNX, RELAX, KERAS, TENSORFLOW = OnnxRules(), RelaxRules(), KerasRules(), TensorFlowRules()
ANY, POSITIVE = Domain(), Domain(positive=True)


def named(value):
    """A test's id names the rules and the operator."""
    if isinstance(value, Node):
        return value.op
    return type(value).__name__ if hasattr(value, "leaf_kinds") else None


def table(names, rows):
    return pytest.mark.parametrize(names, rows, ids=named)


def node(name, attrs=None, operands=1):
    return Node(operands, Kind.OP, name, tuple(range(operands)), attrs or {})


def weights(count):
    """Marks the last `count` operands of a Keras layer as its weights."""
    return {"#weights": Verbatim("note", count)}


def types(shapes):
    return [TensorType(shape, "float32") for shape in shapes]


@table(
    ("target", "old", "new", "expected"),
    [
        ((2, 12), (2, 3, 4), (1, 3, 4), [(1, 12), (2, 6), (1, 12), (2, 6)]),
        ((4, 6), (24,), (9,), [(4, 6), (1, 9)]),
        ((-1, 4), (6, 4), (6, 2), [(-1, 4), (-1, 2), (3, 4), (1, 12)]),
        ((0, -1), (2, 3), (1, 3), [(0, -1), (0, -1), (1, 3)]),
        ([6], (2, 3), (2, 2), [(6,), (4,), (4,)]),
    ],
)
def test_reshapes_come_with_the_most_alike_first(target, old, new, expected):
    assert list(refit.reshapes(target, old, new)) == expected


@table(("start", "expected"), [(0, 0), (3, 3), (4, 3), (9, 3), (-1, -1), (-4, -4), (-5, -4)])
def test_a_slice_starts_inside_its_axis(start, expected):
    assert refit.slice_start(start, 4) == expected


@table(
    ("points", "old", "new", "expected"),
    [
        (3, 12, 6, 3),
        ((4, 8), 12, 6, (2, 4)),
        ((1, 2), 12, 6, (1, 2)),
        ((10, 11), 12, 3, (1, 2)),
        ((), 12, 6, ()),
    ],
)
def test_split_points_scale_with_their_axis(points, old, new, expected):
    assert refit.split_points(points, old, new) == expected


@table(
    ("sizes", "new", "expected"),
    [((4, 8), 6, (2, 4)), ((1, 1, 10), 4, (1, 1, 2)), ((10, 1, 1), 3, (1, 1, 1)), ((8,), 3, (3,))],
)
def test_split_sizes_add_up_to_the_new_size(sizes, new, expected):
    assert refit.split_sizes(sizes, new) == expected


@table(
    ("attrs", "axis", "rank", "expected"),
    [
        ({"axis": 2}, 0, 4, {"axis": 1}),
        ({"axis": 1}, 2, 4, {"axis": 1}),
        ({"axis": 1}, 1, 4, {"axis": 1}),
        ({"axis": 3}, 3, 4, {"axis": 2}),
        ({"axis": 0}, 0, 1, {"axis": 0}),
        ({"axis": -1}, 0, 4, {"axis": -1}),
        ({"axis": -3}, 2, 4, {"axis": -2}),
        ({"axis": -4}, 0, 4, {"axis": -3}),
        ({"axis": -1}, 0, 1, {"axis": -1}),
        ({"axis": None}, 0, 4, {"axis": None}),
        ({"axis": (0, 1, 3)}, 1, 4, {"axis": (0, 2)}),
        ({"axes": (-1, -4)}, 3, 4, {"axes": (-3,)}),
        ({"perm": (0, 2, 3, 1)}, 0, 4, {"perm": (1, 2, 0)}),
        ({"reps": (2, 3, 4), "pads": (2, 3, 4)}, 1, 3, {"reps": (2, 4), "pads": (2, 3, 4)}),
    ],
)
def test_axes_are_renumbered_when_one_goes(attrs, axis, rank, expected):
    assert refit.without_axis(attrs, axis, rank, ["reps"]) == expected


def reshaped(name):
    """The ways to mend a target of (4, 6) for an operand that goes from 24 elements to 12."""
    return [{name: shape} for shape in [(4, 6), (4, 3), (2, 6), (4, 3)]]


CONV = {"channels": 8, "kernel_size": (3, 3), "padding": (1, 1)}


@table(
    ("rules", "operator", "before", "after", "changes"),
    [
        (
            RELAY,
            node("nn.conv2d", CONV),
            [(1, 4, 9, 9), (8, 4, 3, 3)],
            [(1, 4, 9, 9), (2, 4, 1, 3)],
            [{"channels": 2, "kernel_size": (1, 3)}],
        ),
        (
            RELAY,
            node("nn.conv2d", {**CONV, "groups": 8}),
            [(1, 8, 9, 9), (8, 1, 3, 3)],
            [(1, 2, 9, 9), (2, 1, 3, 3)],
            [{"groups": g, "channels": c} for g, c in [(2, 2), (2, 4), (8, 2), (8, 16)]],
        ),
        (
            RELAY,
            node(
                "nn.conv2d", {**CONV, "groups": 4, "data_layout": "NHWC", "kernel_layout": "HWOI"}
            ),
            [(1, 9, 9, 4), (3, 3, 4, 1)],
            [(1, 9, 9, 2), (1, 3, 1, 1)],
            [
                {"groups": g, "channels": c, "kernel_size": (1, 3)}
                for g, c in [(2, 1), (2, 2), (4, 1), (4, 4)]
            ],
        ),
        (
            RELAY,
            node("nn.conv1d_transpose", {"channels": 8, "kernel_size": (3,)}),
            [(1, 4, 9), (4, 8, 3)],
            [(1, 4, 9), (4, 5, 2)],
            [{"channels": 5, "kernel_size": (2,)}],
        ),
        (
            RELAY,
            node("nn.dense", {"units": 8}),
            [(1, 4), (8, 4)],
            [(1, 4), (2, 4)],
            [{"units": 2}, {"units": 4}],
        ),
        (RELAY, node("nn.dense", {"units": None}), [(1, 4), (8, 4)], [(1, 4), (2, 4)], []),
        (RELAY, node("reshape", {"newshape": (4, 6)}), [(24,)], [(12,)], reshaped("newshape")),
        (
            RELAY,
            node("nn.max_pool2d", {"pool_size": (3, 3)}),
            [(1, 1, 9, 9)],
            [(1, 1, 2, 9)],
            [{"pool_size": (2, 3)}],
        ),
        (
            RELAY,
            node("nn.max_pool2d", {"pool_size": (3, 3), "layout": "NHWC"}),
            [(1, 9, 9, 1)],
            [(1, 9, 2, 1)],
            [{"pool_size": (3, 2)}],
        ),
        (
            RELAY,
            node("strided_slice", {"begin": (1, 6), "end": (8, 8), "axes": None}),
            [(8, 8)],
            [(8, 4)],
            [{}, {"begin": (1, 3)}],
        ),
        (
            RELAY,
            node("strided_slice", {"begin": (6,), "end": (8,), "axes": (-1,)}),
            [(8, 8)],
            [(8, 4)],
            [{}, {"begin": (3,)}],
        ),
        (
            RELAY,
            node("split", {"indices_or_sections": (4, 8), "axis": 1}),
            [(2, 12)],
            [(2, 6)],
            [{"indices_or_sections": (2, 4)}],
        ),
        (RELAY, node("split", {"indices_or_sections": 2}), [(12,)], [(6,)], [{}]),
        (RELAY, node("topk", {"k": 5}), [(8, 8)], [(8, 2)], [{"k": 2}]),
        (RELAY, node("topk", {"k": 5, "axis": 0}), [(8, 8)], [(8, 2)], [{}]),
        (RELAY, node("abs"), [(8,)], [(2,)], []),
        (
            ONNX,
            node("Conv", {"kernel_shape": (3, 3), "group": 8}),
            [(1, 8, 9, 9), (8, 1, 3, 3)],
            [(1, 2, 9, 9), (2, 1, 1, 3)],
            [{"kernel_shape": (1, 3), "group": 2}],
        ),
        (ONNX, node("Conv", {"group": 1}), [(1, 4, 9), (8, 4, 3)], [(1, 4, 9), (8, 2, 3)], [{}]),
        (
            ONNX,
            node("ConvTranspose", {"group": 2, "strides": (2, 3), "output_shape": (11, 15)}),
            [(1, 4, 5, 5), (4, 1, 3, 3)],
            [(1, 4, 2, 5), (4, 1, 3, 2)],
            [{"output_shape": (5, 14)}],
        ),
        (
            ONNX,
            node("ConvTranspose", {"output_shape": (7,)}),
            [(1, 1, 5), (1, 1, 3)],
            [(1, 1, 2), (1, 1, 3)],
            [{"output_shape": (4,)}],
        ),
        (
            ONNX,
            node("MaxPool", {"kernel_shape": (3, 3)}),
            [(1, 1, 9, 9)],
            [(1, 1, 9, 2)],
            [{"kernel_shape": (3, 2)}],
        ),
        (ONNX, node("Reshape", {"#1": (4, 6)}), [(24,)], [(12,)], reshaped("#1")),
        (ONNX, node("Reshape"), [(24,), (2,)], [(12,), (2,)], []),
        (ONNX, node("Split", {"#1": (4, 8), "axis": 1}), [(2, 12)], [(2, 6)], [{"#1": (2, 4)}]),
        (ONNX, node("Split", {"split": (4, 8)}), [(12,)], [(6,)], [{"split": (2, 4)}]),
        (ONNX, node("Split", {"num_outputs": 2}), [(12,)], [(6,)], []),
        (ONNX, node("Slice", {"#1": (1, 6), "#2": (8, 8)}), [(8, 8)], [(8, 4)], [{"#1": (1, 3)}]),
        (ONNX, node("Slice", {"#1": (6,), "#3": (1,)}), [(8, 8)], [(8, 4)], [{"#1": (3,)}]),
        (ONNX, node("Abs"), [(8,)], [(2,)], []),
        *(
            (RELAX, node("reshape", {name: (4, 6)}), [(24,)], [(12,)], reshaped(name))
            for name in ("#1", "shape", f"#1{AS_SHAPE}", f"shape{AS_SHAPE}")
        ),
        (RELAX, node("reshape"), [(24,), (2,)], [(12,), (2,)], []),
        (RELAX, node("broadcast_to", {"shape": (4, 6)}), [(6,)], [(3,)], []),
        (
            KERAS,
            node("Reshape", {"target_shape": (4, 6)}),
            [(5, 24)],
            [(5, 12)],
            reshaped("target_shape"),
        ),
        (
            KERAS,
            node("Dense", {"units": 8, "use_bias": False}),
            [(1, 4), (4, 8)],
            [(1, 4), (4, 2)],
            [{"units": 2}],
        ),
        (
            KERAS,
            node("Conv2D", {"filters": 8, "kernel_size": (3, 3)}),
            [(1, 9, 9, 4), (3, 3, 4, 8)],
            [(1, 9, 9, 4), (1, 3, 4, 2)],
            [{"filters": 2, "kernel_size": (1, 3)}],
        ),
        (KERAS, node("ReLU"), [(1, 8)], [(1, 2)], []),
        (KERAS, node("Multiply"), [(1, 8), ()], [(1, 2), ()], []),
        (TENSORFLOW, node("Reshape", {"#1": (4, 6)}), [(24,)], [(12,)], reshaped("#1")),
        (TENSORFLOW, node("Reshape"), [(24,), (2,)], [(12,), (2,)], []),
        (TENSORFLOW, node("Tile", {"#1": (2,)}), [(24,)], [(12,)], []),
    ],
)
def test_attributes_follow_the_sizes_of_the_operands(rules, operator, before, after, changes):
    offered = list(rules.refit(operator, types(before), types(after)))
    assert offered == [operator.attrs | change for change in changes]


@table(
    ("rules", "operator", "axis", "expected"),
    [
        (RELAY, node("sum", {"axis": (0, 2)}), 0, {"axis": (1,)}),
        (RELAY, node("sum"), 0, {}),
        (RELAY, node("nn.bias_add"), 0, {"axis": 0}),
        (RELAY, node("nn.bias_add"), 2, {}),
        (RELAY, node("nn.bias_add", {"axis": 2}), 0, {}),
        (RELAY, node("nn.softmax"), 0, {}),
        (RELAY, node("tile", {"reps": (2, 3, 4)}), 1, {"reps": (2, 4)}),
        (RELAY, node("broadcast_to", {"shape": (2, 1, 4)}), 1, {"shape": (2, 4)}),
        (
            RELAY,
            node("nn.pad", {"pad_width": ((0, 0), (1, 2), (3, 4))}),
            0,
            {"pad_width": ((1, 2), (3, 4))},
        ),
        (RELAY, node("reshape", {"newshape": (2, 3, 4)}), 1, {"newshape": (2, 3, 4)}),
        (
            RELAY,
            node("strided_slice", {"begin": (0, 1, 2), "end": (1, 5, 6), "strides": (1, 2, 3)}),
            0,
            {"begin": (1, 2), "end": (5, 6), "strides": (2, 3)},
        ),
        (
            RELAY,
            node("strided_slice", {"begin": (1,), "end": (5,), "axes": (2,)}),
            0,
            {"begin": (1,), "end": (5,), "axes": (1,)},
        ),
        (ONNX, node("Transpose", {"perm": (2, 0, 1)}), 0, {"perm": (1, 0)}),
        (ONNX, node("Resize", {"#2": (1.0, 2.0, 3.0)}), 0, {"#2": (2.0, 3.0)}),
        (ONNX, node("Resize", {"#2": None, "#3": (1, 4, 6)}), 0, {"#2": None, "#3": (4, 6)}),
        (ONNX, node("Tile", {"#1": (2, 3, 4)}), 1, {"#1": (2, 4)}),
        (ONNX, node("Expand", {"#1": (2, 3, 4)}), 2, {"#1": (2, 3)}),
        (ONNX, node("Reshape", {"#1": (2, 3, 4)}), 1, {"#1": (2, 3, 4)}),
        (RELAX, node("permute_dims", {"axes": (2, 0, 1)}), 1, {"axes": (1, 0)}),
        (RELAX, node("reshape", {"shape": (2, 3, 4)}), 1, {"shape": (2, 3, 4)}),
        (KERAS, node("Softmax", {"axis": -1}), 1, {"axis": -1}),
        (TENSORFLOW, node("Reshape", {"#1": (2, 3, 4)}), 1, {"#1": (2, 3, 4)}),
    ],
)
def test_attributes_follow_an_operand_that_loses_one_of_three_axes(rules, operator, axis, expected):
    assert rules.without_axis(operator, axis, 3) == expected


@table(
    ("rules", "operator", "shapes", "expected"),
    [
        (RELAY, node("sqrt"), [(2,)], [POSITIVE]),
        (RELAY, node("power"), [(2,), (2,)], [POSITIVE, ANY]),
        (RELAY, node("floor_mod"), [(2,), (2,)], [ANY, POSITIVE]),
        (RELAY, node("nn.batch_norm"), [(2,)] * 5, [ANY, POSITIVE, ANY, ANY, POSITIVE]),
        (RELAY, node("take", {"axis": 1}), [(3, 7), (2,)], [ANY, Domain(below=7)]),
        (RELAY, node("take"), [(), (2,)], [ANY, ANY]),
        (RELAY, node("nn.conv2d"), [(1, 4, 9, 9), (8, 4, 3, 3)], [ANY, Domain(fan_in=36)]),
        (
            RELAY,
            node("nn.conv2d", {"kernel_layout": "HWIO"}),
            [(1, 9, 9, 4), (3, 3, 4, 8)],
            [ANY, Domain(fan_in=36)],
        ),
        (RELAY, node("nn.conv1d_transpose"), [(1, 4, 9), (4, 8, 3)], [ANY, Domain(fan_in=12)]),
        (RELAY, node("nn.dense"), [(2, 5), (8, 5)], [ANY, Domain(fan_in=5)]),
        (RELAY, node("add"), [(2,), (2,)], [ANY, ANY]),
        (ONNX, node("Log"), [(2,)], [POSITIVE]),
        (ONNX, node("Div"), [(2,), (2,)], [ANY, POSITIVE]),
        (ONNX, node("BatchNormalization"), [(2,)] * 5, [ANY, POSITIVE, ANY, ANY, POSITIVE]),
        (ONNX, node("Gather"), [(), (2,)], [ANY, ANY]),
        (ONNX, node("Conv"), [(1, 4, 9, 9), (8, 4, 3, 3), (8,)], [ANY, Domain(fan_in=36), ANY]),
        (ONNX, node("MatMul"), [(2, 5), (5, 8)], [ANY, Domain(fan_in=5)]),
        (ONNX, node("Add"), [(2,), (2,)], [ANY, ANY]),
        (RELAX, node("rsqrt"), [(2,)], [POSITIVE]),
        (RELAX, node("divide"), [(2,), (2,)], [ANY, POSITIVE]),
        (RELAX, node("nn.batch_norm"), [(2,)] * 5, [ANY, ANY, ANY, ANY, POSITIVE]),
        (RELAX, node("take"), [(7, 3), (2,)], [ANY, Domain(below=3)]),
        (RELAX, node("take"), [(), (2,)], [ANY, Domain(below=1)]),
        (RELAX, node("linear"), [(2, 5), (8, 5)], [ANY, Domain(fan_in=5)]),
        (RELAX, node("nn.conv2d"), [(1, 4, 9, 9), (8, 4, 3, 3)], [ANY, Domain(fan_in=36)]),
        (RELAX, node("matmul"), [(2,), ()], [ANY, ANY]),
        (RELAX, node("add"), [(2,), (2,)], [ANY, ANY]),
        (KERAS, node("Embedding", {"input_dim": 9}), [(1, 4)], [Domain(below=9)]),
        (KERAS, node("BatchNormalization", weights(4), 5), [(2,)] * 5, [*[ANY] * 4, POSITIVE]),
        (
            KERAS,
            node("Conv2D", weights(2), 3),
            [(1, 9, 9, 4), (3, 3, 4, 8), (8,)],
            [ANY, Domain(fan_in=36), ANY],
        ),
        (KERAS, node("Add", operands=2), [(1, 4), (1, 4)], [ANY, ANY]),
        (TENSORFLOW, node("GatherV2"), [(7, 3), (2,)], [ANY, Domain(below=3)]),
        (TENSORFLOW, node("GatherNd"), [(), (2,)], [ANY, Domain(below=1)]),
        (TENSORFLOW, node("Rsqrt"), [(2,)], [POSITIVE]),
        (TENSORFLOW, node("AddV2"), [(2,), (2,)], [ANY, ANY]),
    ],
)
def test_each_operand_has_its_domain(rules, operator, shapes, expected):
    assert [rules.domain(operator, at, types(shapes)) for at in range(len(shapes))] == expected


@table(
    ("rules", "operator", "change"),
    [
        (RELAY, node("cast", {"dtype": "float64"}), {"dtype": "float32"}),
        (RELAY, node("nn.dense", {"units": 4, "out_dtype": "int8"}), {}),
        (RELAX, node("astype", {"dtype": "float64"}), {"dtype": "float32"}),
        (KERAS, node("Dense", {"dtype": "float64", "activation": "relu"}), {"dtype": "float32"}),
        (TENSORFLOW, node("Abs", {"T": Verbatim("proto", b"float64")}), {}),
        (ONNX, node("Cast", {"to": TensorProto.DOUBLE, "saturate": 1}), {"to": TensorProto.FLOAT}),
        (ONNX, node("Cast", {"to": TensorProto.INT8}), {}),
        (ONNX, node("Resize", {"mode": "float64"}), {}),
    ],
)
def test_only_attributes_that_name_a_dtype_are_converted(rules, operator, change):
    assert rules.with_dtypes(operator, {"float64": "float32"}) == operator.attrs | change


@table(
    ("rules", "operator", "expected"),
    [
        (RELAY, node("sum", {"axis": (0,), "keepdims": True}), ["axis", "keepdims"]),
        (RELAY, node("topk", {"k": 2, "axis": 0, "unknown": 1}), ["axis"]),
        (RELAY, node("clip", {"a_min": 0.0}), []),
        (ONNX, node("Split", {"axis": 1, "#1": (1, 2), "#outputs": 2}), ["axis", "#1"]),
        (RELAX, node("sum", {"axis": 1, "#1": 2, KEYWORDS: ("x",)}), ["axis", "#1"]),
        (KERAS, node("Dense", {"units": 4, **weights(1)}, 2), ["units"]),
        (TENSORFLOW, node("Sum", {"keep_dims": True}), []),
    ],
)
def test_these_attributes_can_be_left_out(rules, operator, expected):
    assert list(rules.optional_attributes(operator)) == expected


@table(
    ("rules", "operator", "expected"),
    [
        (ONNX, node("Conv", operands=3), [2]),
        (ONNX, node("Conv", operands=2), []),
        (ONNX, node("Concat", operands=3), [0, 1, 2]),
        (ONNX, node("Concat", operands=1), []),
        (ONNX, node("Concat", {"#domain": Verbatim("note", "local")}, 3), []),
        (ONNX, node("Unheard", operands=3), []),
        (ONNX, replace(node("Loop", operands=4), regions=(Region(0),)), []),
        (KERAS, node("Add", operands=3), [0, 1, 2]),
        (KERAS, node("Add", operands=2), []),
        (KERAS, node("Dense", weights(2), 3), []),
        (RELAY, node("where", operands=3), []),
        (RELAX, node("where", operands=3), []),
        (TENSORFLOW, node("Select", operands=3), []),
    ],
)
def test_these_operands_can_be_left_out(rules, operator, expected):
    assert list(rules.optional_operands(operator)) == expected


@table(
    ("rules", "operator", "expected"),
    [
        (RELAY, node("nn.conv2d", {"strides": (1, 1), "padding": (0, 0)}), True),
        (RELAY, node("nn.conv2d", {"strides": (1, 0)}), False),
        (RELAY, node("tile", {"reps": (0,)}), False),
        (RELAX, node("nn.conv2d", {"dilation": (0, 1)}), False),
        (KERAS, node("MaxPooling2D", {"pool_size": (0, 2)}), False),
        (TENSORFLOW, node("MaxPool", {"ksize": (1, 0, 2, 1)}), False),
        (ONNX, node("Conv", {"group": 1, "pads": (0, 0)}), True),
        (ONNX, node("Conv", {"group": 0}), False),
        (ONNX, node("Conv", {"kernel_shape": (0,)}), False),
        (ONNX, node("Resize", {"#1": None, "#2": (1.0, 2.0)}), True),
        (ONNX, node("Resize", {"#1": None, "#2": (1.0, 0.0)}), False),
        (ONNX, node("Upsample", {"#1": (0.0, 2.0)}), False),
        (ONNX, node("Slice", {"#1": (0,), "#2": (1,)}), True),
    ],
)
def test_a_zero_is_invalid_only_where_it_means_nothing(rules, operator, expected):
    assert rules.is_valid(operator) is expected


@table(
    ("rules", "name", "commutes", "simpler"),
    [
        (RELAY, "tanh", False, ["abs"]),
        (RELAY, "maximum", True, ["add"]),
        (RELAY, "nn.bias_add", False, ["add"]),
        (RELAY, "clip", False, ["nn.relu"]),
        (RELAY, "add", True, []),
        (ONNX, "Tanh", False, ["Abs"]),
        (ONNX, "Mul", True, ["Add"]),
        (ONNX, "Conv", False, []),
        (RELAX, "multiply", True, []),
        (RELAX, "subtract", False, []),
    ],
)
def test_operators_commute_and_have_simpler_ones(rules, name, commutes, simpler):
    assert rules.is_commutative(node(name)) is commutes
    assert list(rules.simpler_operators(node(name))) == simpler


@table(
    ("rules", "value", "expected"),
    [
        (RELAY, np.float32(2.5), True),
        (RELAY, np.float32("nan"), False),
        (RELAY, np.float32([2.5]), False),
        (RELAX, np.float32([2.5]), True),
        (ONNX, np.float32(2.5), False),
    ],
)
def test_a_value_is_inlined_where_the_format_can_spell_it(rules, value, expected):
    assert rules.can_inline(Tensor(value)) is expected


def batch_norm(*users, statistic=constant, **attrs):
    """Node 5 is the operator. Its variance and epsilon have the roots 2 and 4."""
    values = {"gamma": [6, 8], "beta": [1, 2], "mean": [3, 5], "variance": [3, 15]}
    return build(
        counting("x", 1, 2, 2),
        *(statistic(name, elements) for name, elements in values.items()),
        op("nn.batch_norm", *range(5), epsilon=1.0, **attrs),
        *users,
    )


def expanded(rules, graph, node_id, values=None):
    values = {n.id: n.value for n in graph.leaves} if values is None else values
    return [edit.apply(graph) for edit in rules.expand(graph[node_id], graph, lambda: values)]


@pytest.mark.parametrize(("statistic", "kind"), [(constant, "const "), (tensor, "")])
def test_a_batch_norm_expands_to_its_product_its_sum_and_both(statistic, kind):
    scale, shift = f"{kind}cut7: float32[2, 1]", f"{kind}cut8: float32[2, 1]"
    assert list(map(text, expanded(RELAY, batch_norm(item(5, 0), statistic=statistic), 5))) == [
        f"x: float32[1, 2, 2], {scale} -> multiply(x, cut7)",
        f"x: float32[1, 2, 2], {shift} -> add(x, cut8)",
        f"x: float32[1, 2, 2], {scale}, {shift} -> add(multiply(x, cut7), cut8)",
    ]


@table(
    ("attrs", "scale", "shift"),
    [
        ({}, [[3], [2]], [[-8], [-8]]),
        ({"axis": -1}, [3, 2], [-8, -8]),
        ({"scale": False}, [[0.5], [0.25]], [[-0.5], [0.75]]),
        ({"center": False}, [[3], [2]], [[-9], [-10]]),
    ],
)
def test_the_parts_of_a_batch_norm_hold_its_folded_statistics(attrs, scale, shift):
    both = expanded(RELAY, batch_norm(item(5, 0), **attrs), 5)[-1]
    assert [leaf.value.array.tolist() for leaf in both.leaves[1:]] == [scale, shift]


@pytest.mark.parametrize(
    ("graph", "node_id", "values"),
    [
        (batch_norm(item(5, 0), item(5, 1), group(6, 7)), 5, None),
        (batch_norm(), 5, None),
        (batch_norm(item(5, 0)), 5, {}),
        (batch_norm(item(5, 0), op("abs", 6)), 7, None),
    ],
    ids=["its mean is used", "it is the result", "nothing was recorded", "another operator"],
)
def test_relay_expands_nothing_else(graph, node_id, values):
    assert expanded(RELAY, graph, node_id, values) == []


@pytest.mark.parametrize("rules", [RELAX, KERAS, TENSORFLOW], ids=named)
def test_other_formats_expand_nothing(rules):
    assert expanded(rules, batch_norm(item(5, 0)), 5) == []


@table(
    ("name", "domain", "operands", "expected"),
    [
        ("Block", "local", (1, 0), ["Abs(Sub(LeakyRelu(y, alpha=0.5), x))"]),
        ("Other", "local", (1, 0), []),
        ("Block", "foreign", (1, 0), []),
        ("Block", "local", (1,), []),
    ],
)
def test_onnx_inlines_the_local_function_that_is_called(name, domain, operands, expected):
    leaky = helper.make_node("LeakyRelu", ["a"], ["t"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=AttributeProto.FLOAT)
    body = [leaky, helper.make_node("Sub", ["t", "b"], ["out"])]
    function = helper.make_function("local", "Block", ["a", "b"], ["out"], body, [], ["slope"])
    called = op(name, *operands, slope=0.5, **{"#domain": Verbatim("note", domain)})
    graph = build(counting("x", 2), counting("y", 2), called, op("Abs", 2))
    graph = replace(graph, extras={"functions": (function.SerializeToString(),)})
    assert [text(result).partition(" -> ")[2] for result in expanded(ONNX, graph, 2)] == expected
