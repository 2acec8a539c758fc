"""Computes TIR's operators on numpy arrays, and finds the operands for which they are undefined."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from relayreduce.runners.tir.worker.terms import CannotRunError

with contextlib.suppress(ImportError):
    import ml_dtypes  # noqa: F401  (Importing ml_dtypes adds bfloat16 to numpy.)

Array = Any
DIVISION_BY_ZERO, OVERFLOW = "integer division by zero", "signed overflow"
WRAP = "an unsigned wrap, which TVM lets LLVM assume never happens"
NAN_ORDER = "a NaN in a comparison whose result TVM leaves open"
_DTYPES = re.compile(r"bool|u?int(8|16|32|64)|float(16|32|64)|bfloat16")
_DIVISIONS = ("Div", "Mod", "FloorDiv", "FloorMod")
_GROWING: dict[str, Any] = {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply}


def _count_bits(count: Callable[[int, int], int]) -> Callable[[Array], Array]:
    def counted(x: Array) -> Array:
        bits = 8 * x.dtype.itemsize
        return np.vectorize(lambda n: count(int(n) % (1 << bits), bits), otypes=[int])(x)

    return counted


_ON_BOOLEANS: dict[str, Any] = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "Min": np.minimum,
    "Max": np.maximum,
    "Not": np.logical_not,
    "bitwise_and": np.bitwise_and,
    "bitwise_or": np.bitwise_or,
    "bitwise_xor": np.bitwise_xor,
    "bitwise_not": np.invert,
    "likely": np.asarray,
    "ignore_loop_partition": np.asarray,
}
_ON_INTEGERS: dict[str, Any] = {
    **_ON_BOOLEANS,
    **_GROWING,
    "Div": lambda a, b: (a - np.fmod(a, b)) // b,
    "Mod": np.fmod,
    "FloorDiv": np.floor_divide,
    "FloorMod": np.mod,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
    "popcount": _count_bits(lambda n, bits: bin(n).count("1")),
    "clz": _count_bits(lambda n, bits: bits - n.bit_length()),
}
_ON_FLOATS: dict[str, Any] = {
    **_ON_BOOLEANS,
    **_GROWING,
    "Div": np.divide,
    "Mod": np.fmod,
    "FloorDiv": lambda a, b: np.floor(a / b),
    "FloorMod": lambda a, b: a - np.floor(a / b) * b,
    "nextafter": np.nextafter,
}
_AS_IN_NUMPY = """ceil copysign cos cosh exp exp2 fabs floor fmod hypot isfinite isinf isnan log log10
    log1p log2 sin sinh sqrt tan tanh trunc"""
_ARC_SUFFIXES = ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")
# These math intrinsics are computed in float64 and then rounded to the result's dtype.
_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in _AS_IN_NUMPY.split()},
    **{f"a{name}": getattr(np, f"arc{name}") for name in _ARC_SUFFIXES},
    "erf": np.vectorize(math.erf, otypes=[float]),
    "exp10": lambda x: 10.0**x,
    "fma": lambda a, b, c: a * b + c,
    "nearbyint": np.rint,
    "pow": np.power,
    "round": np.rint,
    "round_away": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}


@cache
def numpy_dtype(name: str) -> Any:
    if not _DTYPES.fullmatch(name):
        raise CannotRunError(f"lacks the dtype {name}")
    return np.dtype(name)


def _is_float(array: Array) -> bool:
    return array.dtype.kind not in "biu"


def compute(op: str, operands: Sequence[Array], dtype: str) -> Array:
    result, first = numpy_dtype(dtype), operands[0] if operands else np.zeros(0, bool)
    if op == "Cast":
        return first.astype(result)
    if op == "reinterpret" and first.dtype.itemsize == result.itemsize:
        return first.view(result)
    if op == "large_uint_imm":
        return first.astype(result) | operands[1].astype(result) << result.type(32)
    if op in _FUNCTIONS and _is_float(first):
        return _FUNCTIONS[op](*(x.astype(np.float64) for x in operands)).astype(result)
    exact = _ON_BOOLEANS if first.dtype == bool else _ON_INTEGERS
    table = _ON_FLOATS if _is_float(first) else exact
    if op not in table:
        raise CannotRunError(f"lacks {op}" + (f" of {first.dtype}" if op in _ON_INTEGERS else ""))
    return table[op](*operands).astype(result, copy=False)


def faults(op: str, operands: Sequence[Array], dtype: str) -> Iterator[tuple[str, Array]]:
    """Yields each way in which the result can be undefined, with a mask of the affected elements."""
    first, result = operands[0], numpy_dtype(dtype)
    if _is_float(first):
        if op in ("Min", "Max", "NE"):
            yield NAN_ORDER, np.isnan(first) | np.isnan(operands[-1])
        elif op == "Cast" and result.kind in "iu":
            whole, limits = np.trunc(first.astype(np.float64)), np.iinfo(result)
            fits = (whole >= limits.min) & (whole < float(limits.max + 1))
            yield f"a float that no {dtype} holds", ~fits
    elif op in _DIVISIONS:
        yield DIVISION_BY_ZERO, operands[1] == 0
        if result.kind == "i":
            yield OVERFLOW, (first == np.iinfo(result).min) & (operands[1] == -1)
    elif op in ("shift_left", "shift_right"):
        yield "a shift out of range", (operands[1] < 0) | (operands[1] >= 8 * result.itemsize)
    elif op == "clz":
        yield "a count of the leading zeros of 0", first == 0
    elif op in _GROWING and result.kind in "iu" and result.itemsize >= 4:  # Narrower integers wrap.
        # An integer result that has wrapped around differs from the float64 result by the dtype's whole range.
        near = _GROWING[op](first, operands[1], dtype=np.float64)
        has_wrapped = np.abs(near - _GROWING[op](*operands)) > np.iinfo(result).max / 2
        yield OVERFLOW if result.kind == "i" else WRAP, has_wrapped
