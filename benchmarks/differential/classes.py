"""Classes the disagreements with the reference. A mistake of ours has no class: it is mended.

The classes are model-labelled. One that blames another implementation holds for a case only if a
third one gives the reference's values there, or if its predicate alone shows the fault.
"""

from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np

from differential.observing import ONNXRUNTIME, TVM

TVM_IS_WRONG = "TVM is wrong"
TWIN_IS_WRONG = "the twin is wrong"
OPEN = "open"
_ROUNDING_ULPS = 30


@dataclass(frozen=True)
class Class:
    name: str
    kind: str
    where: str  # It names the sides and the dialects that it is for, such as `Relay-0.19`.
    operators: str
    predicate: Callable
    reason: str
    is_plain: bool = False  # The predicate alone shows who is wrong, so no third side is needed.
    is_stray: bool = False  # It is stray memory, which in a stock build may happen to be right.

    def holds(self, case, cases):
        call = case.call
        side = f"{call.language}-{call.release}" if case.other == TVM else case.other
        if not any(fnmatchcase(side, pattern.strip()) for pattern in self.where.split(",")):
            return False
        if not any(fnmatchcase(call.op, pattern) for pattern in self.operators.split()):
            return False
        if not self.predicate(case):
            return False
        others = (other for other in cases.values() if other is not case)
        return self.kind == OPEN or self.is_plain or any(map(_is_rounding, others))


def _is_rounding(case):
    return not case.differs or case.is_within(_ROUNDING_ULPS)


def _is_clamped(case):
    is_infinite = np.isinf(case.ours.astype(float))
    most = ml_dtypes.finfo(case.ours.dtype).max if is_infinite.any() else 0
    return case.has_same_form and case.only_where(is_infinite & (np.abs(case.theirs) == most))


def _differs_only_in_dtype(case, dtype):
    return case.theirs.dtype == dtype and _is_rounding(case.in_our_dtype())


def _has_dtype(case, dtype):
    return any(x.dtype.name == dtype for x in case.arrays.values())


def _narrows_float64(case, dtype):
    return _has_dtype(case, "float64") and case.ours.dtype.name == dtype


def _float32_loses(case):
    return case.only_where(case.ours.astype("float32").astype(float) != case.ours.astype(float))


def _is_beyond_float32(array):
    limits = np.finfo("float32")
    return not float(limits.tiny) < np.abs(array).max() < float(limits.max) / 2


def _repeats_though_it_should_round(case):
    is_asymmetric = (case.method, case.mode) == ("nearest_neighbor", "asymmetric")
    return is_asymmetric and case.rounding != "floor" and not np.mod(case.sizes, case.extents).all()


ANY_TVM = "Relay-0.19, Relax-*"
OLD_TVM = "*-0.19"
CLASSES = [
    Class(
        "an infinite extreme becomes finite",
        TVM_IS_WRONG,
        ANY_TVM,
        "max min nn.*max_pool*",
        _is_clamped,
        "The reduction starts from the largest finite float, so the maximum of -inf is finite.",
    ),
    Class(
        "the position of an extreme is -1",
        TVM_IS_WRONG,
        ANY_TVM,
        "argmax argmin",
        lambda case: case.has_same_form and case.only_where(case.theirs == -1),
        "The search starts from the dtype's end at index -1, and no element of the row beats that.",
    ),
    Class(
        "bfloat16 is sorted wrongly",
        TVM_IS_WRONG,
        ANY_TVM,
        "sort argsort topk dyn.topk",
        lambda case: case.call.dtype == "bfloat16",
        "The result is not in the order of the values.",
    ),
    Class(
        "eye_like ignores dtype",
        TVM_IS_WRONG,
        "Relax-*",
        "eye_like",
        lambda case: _differs_only_in_dtype(case, case.a.dtype),
        "Its legalisation takes the operand's dtype, whatever the inferred type says.",
    ),
    Class(
        "a half becomes float32",
        TVM_IS_WRONG,
        "Relax-*",
        "nn.batch_norm image.grid_sample",
        lambda case: case.ours.itemsize == 2 and _differs_only_in_dtype(case, "float32"),
        "A float32 constant in the kernel widens the result, whose inferred type is the half.",
    ),
    Class(
        "a norm ignores center and scale",
        TVM_IS_WRONG,
        "Relax-*",
        "nn.layer_norm nn.group_norm nn.instance_norm",
        lambda case: not case.affine,
        "The legalisation passes on neither attribute.",
    ),
    Class(
        "a nearest resize goes through float32",
        TVM_IS_WRONG,
        ANY_TVM,
        "*image.resize?d nn.upsampling",
        lambda case: case.method == "nearest_neighbor" and _float32_loses(case),
        "Each element is cast to float32 and back, where it should be copied.",
        is_plain=True,
    ),
    Class(
        "an interpolation goes through float32",
        TVM_IS_WRONG,
        ANY_TVM,
        "*image.resize?d nn.upsampling",
        lambda case: case.call.dtype == "float64" and _is_beyond_float32(case.a),
        "Each element is cast to float32, which does not hold it.",
    ),
    Class(
        "a whole scale ignores rounding_method",
        TVM_IS_WRONG,
        OLD_TVM,
        "*image.resize?d",
        _repeats_though_it_should_round,
        "With asymmetric coordinates and a whole scale it always floors. TVM 0.27 does not.",
    ),
    Class(
        "resize3d excludes the wrong elements",
        TVM_IS_WRONG,
        ANY_TVM,
        "image.resize3d",
        lambda case: case.method == "cubic" and case.cubic_exclude,
        "With cubic_exclude, the depth's weights are dropped by the coordinate of the width.",
    ),
    Class(
        "an empty reduction is left unset",
        TVM_IS_WRONG,
        OLD_TVM,
        "sum prod all any collapse_sum_*",
        lambda case: not case.a.size,
        "The result is stray memory, and not the identity of the reduction.",
        is_stray=True,
    ),
    Class(
        "pad ignores its mode",
        TVM_IS_WRONG,
        "Relax-0.19",
        "nn.pad",
        lambda case: case.only_where(case.theirs == np.array(case.value).astype(case.ours.dtype)),
        "The legalisation always pads with the constant.",
    ),
    Class(
        "a dynamic slice starts outside",
        TVM_IS_WRONG,
        "Relax-0.19",
        "dynamic_strided_slice",
        lambda case: ((case.b < 0) | (case.b >= case.a.shape)).any(),
        "The shape counts a start from the end and clips it, but the kernel takes it as it is.",
    ),
    Class(
        "uneven adaptive windows",
        TVM_IS_WRONG,
        OLD_TVM,
        "nn.adaptive_*_pool?d",
        lambda case: any(
            np.mod([case.a.shape[case.order.index(x)] for x in case.usual[2:]], case.sizes)
        ),
        "Where an output size does not divide the input's, the averages are wrong.",
    ),
    Class(
        "float64 is cast to float16 wrongly",
        TVM_IS_WRONG,
        OLD_TVM,
        "cast cast_like astype cumsum cumprod full_like",
        lambda case: _narrows_float64(case, "float16"),
        "The cast gives values that have nothing to do with its operand.",
    ),
    Class(
        "a NaN is cast to false",
        TVM_IS_WRONG,
        OLD_TVM,
        "cast cast_like astype",
        lambda case: case.ours.dtype == bool and case.only_where(case.a != case.a),
        "The code generator compares with 0 in the ordered way. TVM 0.27 gives true.",
    ),
    Class(
        "arithmetic on bfloat16 gives garbage",
        TVM_IS_WRONG,
        OLD_TVM,
        "mod trunc_mod nn.conv*",
        lambda case: case.call.dtype == "bfloat16",
        "The values have nothing to do with the operands. TVM 0.27 gives the right ones.",
    ),
    Class(
        "a convolution ignores kernel_layout",
        TVM_IS_WRONG,
        "Relay-0.19",
        "nn.conv?d",
        lambda case: case.kernel_layout.endswith("OI"),
        "With the channels last, the kernel is read as if its layout ended in IO.",
    ),
    Class(
        "group_norm on another axis than 1",
        TVM_IS_WRONG,
        "Relay-0.19",
        "nn.group_norm",
        lambda case: case.axis != 1,
        "SimplifyInference reduces only the axes after the channels, and not the whole example.",
    ),
    Class(
        "a scatter with smaller indices",
        TVM_IS_WRONG,
        ANY_TVM,
        "scatter_elements",
        lambda case: (
            case.a.ndim > 2 and np.delete(np.not_equal(case.a.shape, case.b.shape), case.axis).any()
        ),
        "The axes on each side of `axis` are flattened, as if the indices had the data's sizes.",
    ),
    Class(
        "onnxruntime clamps -inf",
        TWIN_IS_WRONG,
        ONNXRUNTIME,
        "nn.max_pool?d",
        _is_clamped,
        "Its MaxPool starts from the least finite float.",
    ),
    Class(
        "onnxruntime spreads a NaN",
        TWIN_IS_WRONG,
        ONNXRUNTIME,
        "nn.lrn",
        lambda case: case.only_where(np.isnan(case.theirs)) and not case.is_finite,
        "Its LRN slides one sum along the channels, which a NaN or an infinity never leaves.",
    ),
    Class(
        "onnxruntime drops a NaN",
        TWIN_IS_WRONG,
        ONNXRUNTIME,
        "nn.log_softmax",
        lambda case: case.call.dtype == "float64" and case.only_where(np.isnan(case.ours)),
        "In float64 it gives numbers for a row that holds a NaN or an infinity.",
    ),
    Class(
        "onnxruntime approximates",
        TWIN_IS_WRONG,
        ONNXRUNTIME,
        "sigmoid",
        lambda case: case.only_where(np.abs(case.ours - case.theirs) < 2e-7),
        "Its sigmoid is a rational function with an absolute error of about an ulp of 1.",
    ),
    Class(
        "rounding",
        OPEN,
        "*",
        "*",
        _is_rounding,
        "The error is within 30 ulps of the result, or of what an ulp in the operands does to it.",
    ),
]
