"""Measures errors in float16 and bfloat16, where two right implementations differ in the last digits."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from relayreduce.find.context import Context
from relayreduce.graph import Edit, Graph
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.compare import Outputs
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side

_HALVES = ("bfloat16", "float16")  # The coarser one comes first.


def relative_error(expected: Outputs, actual: Outputs) -> float:
    """Returns the largest error as a share of its output's largest value. Any other difference is infinite."""
    if [x.shape for x in expected] != [x.shape for x in actual]:
        return math.inf
    errors = [0.0]
    for right, seen in zip(expected, actual, strict=True):
        if "float" not in right.dtype.name:
            errors.append(0 if np.array_equal(right, seen) else math.inf)
            continue
        right, seen = right.astype("float32"), seen.astype("float32")
        is_finite = np.isfinite(right)
        if not np.array_equal(right[~is_finite], seen[~is_finite], equal_nan=True):
            return math.inf
        error = np.abs(right[is_finite] - seen[is_finite]).max(initial=0)
        with np.errstate(all="ignore"):
            errors.append(
                error and float(np.nan_to_num(error / np.abs(right[is_finite]).max(), nan=math.inf))
            )
    return max(errors)


def allowed_error(dtype: str) -> float:
    """A result in reduced precision is right if half of its digits are."""
    return math.sqrt(float(ml_dtypes.finfo(dtype).eps)) / 2  # type: ignore[no-untyped-call]


def is_within_half_precision(expected: Outputs, actual: Outputs) -> bool:
    dtypes = [x.dtype.name for x in expected]
    halves = [dtype for dtype in _HALVES if dtype in dtypes]
    is_alike = bool(halves) and dtypes == [x.dtype.name for x in actual]
    return is_alike and relative_error(expected, actual) <= allowed_error(halves[0])


def half_dtype_of(context: Context, model: Graph) -> str | None:
    used = {
        tensor.dtype for kind in context.form.types(model).values() for tensor in tensors_in(kind)
    }
    return next((dtype for dtype in _HALVES if dtype in used), None)


def in_float32(context: Context, framework: Side, model: Graph) -> Outputs | None:
    """Returns what the framework gives for the model with float32 in place of reduced precision."""
    wide = Edit(
        put=with_dtypes(model, dict.fromkeys(_HALVES, "float32"), context.form.rules)
    ).apply(model)
    return next(iter(context.checker.run(wide, framework, Mode.STOCK).runs), None)
