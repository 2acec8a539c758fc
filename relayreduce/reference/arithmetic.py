"""Defines elementwise operators, reductions and scans. Each has the name and the signature that Relax gives it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.reference import midway

Meaning = Callable[..., Any]
_UNARY = """abs ceil cos exp floor isfinite isinf isnan log log2 log10 logical_not negative sin
    sqrt square"""
_BINARY = """add subtract multiply power equal less less_equal greater greater_equal
    logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor left_shift right_shift"""
_erf = np.vectorize(math.erf, otypes=[float])


def ordered(meaning: Meaning) -> Meaning:
    """Marks an operator that compares its operands, since TVM leaves open where a NaN stands in that order."""

    def checked(*arguments: Any, **attributes: Any) -> Any:
        if any(isinstance(x, np.ndarray) and (x != x).any() for x in arguments):
            raise UncheckedError("of a NaN")
        return meaning(*arguments, **attributes)

    return checked


@ordered
def is_set(x: Any) -> Any:
    return x != 0


def rounded(x: Any) -> Any:
    if (np.abs(x - np.trunc(x)) == 0.5).any():
        raise UncheckedError("of a half, which releases of TVM round differently")
    return np.rint(x)


def _broadcasting(function: Meaning) -> Meaning:
    def apply(x1: Any, x2: Any) -> Any:
        try:
            np.broadcast_shapes(np.shape(x1), np.shape(x2))
        except ValueError:
            raise UndefinedError(f"the shapes {list(x1.shape)} and {list(x2.shape)}") from None
        return function(x1, x2)

    return apply


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


def _whole_quotient(whole: Meaning, a: Any, b: Any) -> Any:
    result = whole(a / b)
    if not np.array_equal(midway.as_held(result), whole(midway.as_held(a / b)), equal_nan=True):
        raise UncheckedError("where the rounding of the quotient decides")
    return result


def trunc_divide(a: Any, b: Any) -> Any:
    return _whole_quotient(np.trunc, a, b) if a.dtype.kind == "f" else _divide(a, b)


def _remainder(exact: Meaning, whole: Meaning, a: Any, b: Any) -> Any:
    result = exact(a, b)
    if a.dtype.kind != "f":
        return result
    quotient = midway.as_held(_whole_quotient(whole, a, b))
    by_formula = a - midway.as_held(quotient * b)
    rtol = max(1e-4, 4 * midway.ulp_of_one()) if a.itemsize < 8 else 1e-7
    if not np.allclose(by_formula, result, rtol, rtol * min(midway.largest(result), 1) / 10, True):
        raise UncheckedError("where the rounding of the quotient decides")
    return result


def _by_exponentials(function: Meaning) -> Meaning:
    """Marks sinh or cosh, which TVM may compute from exp(x) and exp(-x)."""

    def apply(x: Any) -> Any:
        midway.require_room(np.exp(midway.largest(x)))
        return _beside_one(function)(x)

    return apply


def _beside_one(function: Meaning) -> Meaning:
    """Marks a function whose textbook formula, for an operand near 0, subtracts from about 1."""
    return lambda x: midway.after_cancelling(x != 0, function(x))


def _by_a_square(function: Meaning) -> Meaning:
    """Marks asinh or acosh, which TVM may compute as log(x + sqrt(x * x ± 1))."""

    def apply(x: Any) -> Any:
        midway.require_room(np.square(midway.largest(x)))
        return midway.after_cancelling((x != 0) + midway.sizes_of(x.clip(max=0)) ** 2, function(x))

    return apply


def _gated(gate: Meaning) -> Meaning:
    """Returns a GELU. Its gate runs from -1 to 1, so adding 1 cancels for a negative operand."""
    return lambda x: midway.after_cancelling(midway.sizes_of(x) / 2, x * ((1 + gate(x)) / 2))


def _selu(x: Any) -> Any:
    result = 1.0507009873554805 * np.where(x > 0, x, 1.6732632423543772 * np.expm1(x))
    return midway.after_cancelling(2 * (x < 0), result)


def _leaky_relu(x: Any, alpha: float = 0.01) -> Any:
    if alpha == 0 and not np.isfinite(x).all():
        raise UncheckedError("as a plain relu, of elements that are not finite")
    return np.where(x > 0, x, x * alpha)


def _softplus(x: Any, beta: float = 1, threshold: float = 20) -> Any:
    is_linear = x * beta > threshold
    curved = np.where(is_linear | np.isnan(x), -np.inf, x * beta)
    midway.require_room(np.exp(curved.astype(float)))
    result = np.where(is_linear, x, np.logaddexp(0, x * beta) / beta)
    return midway.after_cancelling(np.isfinite(curved) / abs(beta), result)


def _log_add_exp(a: Any, b: Any) -> Any:
    larger = np.maximum(a, b).astype(float)
    powers = np.exp(larger[np.isfinite(larger)])
    midway.require_room(2 * powers)
    midway.require_normal(np.maximum(powers, math.ulp(0)))
    return midway.after_cancelling(1, np.logaddexp(a, b))


def _sigmoid(x: Any, factor: Any = 1) -> Any:
    """Where exp(-x) overflows, TVM may give 0 for a small result that its dtype holds."""
    power = np.exp(-x.astype(float))
    result = factor * (1 / (1 + power))
    lost = midway.sizes_of(result) * midway.overflows(power)
    return midway.after_cancelling(lost / midway.ulp_of_one(), result)


def _shifted_by_log_sum(data: Any, axis: int) -> Any:
    midway.require_few_terms(data.shape[axis])
    shifted = data - data.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def _log_softmax(data: Any, axis: int = -1) -> Any:
    return midway.after_cancelling(data.shape[axis] > 1, _shifted_by_log_sum(data, axis))


def _multiply_add(x1: Any, x2: Any, x3: Any) -> Any:
    midway.require_room(midway.sizes_of(x1) * midway.sizes_of(x2))
    return x1 * x2 + x3


def _cross_entropy(predictions: Any, labels: Any) -> Any:
    midway.require_room(midway.sizes_of(predictions) * midway.sizes_of(labels))
    total = summed(predictions * labels, tuple(range(labels.ndim)))
    return -total / (len(labels) if labels.ndim > 1 else 1)


def along(vector: Any, axis: int, rank: int) -> Any:
    if np.size(vector) > 1:
        return np.reshape(vector, [-1] + [1] * (rank - 1 - axis % rank))
    return np.ravel(vector)[0]


def axes_of(x: Any, axis: Any, exclude: bool = False) -> tuple[int, ...]:
    """Returns the axes that a reduction takes."""
    if axis is None or not np.size(axis):
        if axis is not None or exclude:
            raise UncheckedError("with an empty list of axes")
        return tuple(range(x.ndim))
    named = {int(at) % x.ndim for at in np.ravel(axis)}
    return tuple(at for at in range(x.ndim) if (at in named) != bool(exclude))


def _count(x: Any, axes: tuple[int, ...]) -> int:
    return math.prod(x.shape[axis] for axis in axes)


def summed(x: Any, axes: tuple[int, ...], keepdims: bool = False) -> Any:
    midway.require_summable(x, _count(x, axes), lambda sizes: sizes.sum(axes))
    return x.sum(axes, keepdims=keepdims)


def averaged(x: Any, axes: tuple[int, ...], keepdims: bool = False) -> Any:
    if not _count(x, axes):
        raise UncheckedError("of no elements")
    return summed(x, axes, keepdims) / _count(x, axes)


def _multiplied(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    midway.require_multipliable(x, lambda sizes: sizes.prod(axes))
    return x.prod(axes, keepdims=keepdims)


def moments(x: Any, axes: tuple[int, ...], epsilon: float = 0) -> tuple[Any, Any]:
    """Returns the mean and the variance, which TVM may take as a difference of squares."""
    midway.require_squarable(x, axes)
    mean = averaged(x, axes, keepdims=True)
    variance = np.mean((x - mean) ** 2, axes, keepdims=True)
    if _count(x, axes) > 1:
        midway.require_digits(mean**2, variance + epsilon)
    return mean, variance


def _variance(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    variance = moments(x, axes)[1]
    return variance if keepdims else variance.squeeze(axes)


def _deviation(x: Any, axes: tuple[int, ...], keepdims: bool) -> Any:
    spread = np.ptp(x.astype(float), axes) / 2
    midway.require_normal(np.maximum(spread**2, math.ulp(0)) * (spread > 0))
    return np.sqrt(_variance(x, axes, keepdims))


def _reduction(function: Meaning) -> Meaning:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False, exclude: bool = False) -> Any:
        return function(x, axes_of(x, axis, exclude), keepdims=bool(keepdims))

    return reduce


def _position(function: Meaning) -> Meaning:
    def find(
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Any:
        axes = axes_of(x, axis, exclude)
        if not axes:
            raise UncheckedError("along no axis")
        rows = np.moveaxis(x, axes, range(-len(axes), 0))
        rows = rows.reshape(*rows.shape[: x.ndim - len(axes)], -1)
        last = rows.shape[-1] - 1
        found = last - function(rows[..., ::-1], -1) if select_last_index else function(rows, -1)
        return np.expand_dims(found, axes) if keepdims else found

    return ordered(find)


def _scan(function: np.ufunc) -> Meaning:
    def scan(
        data: Any, axis: int | None = None, dtype: str | None = None, exclusive: bool = False
    ) -> Any:
        rows = np.moveaxis(data.ravel() if axis is None else data, axis or 0, 0)
        if function is np.add:
            midway.require_summable(rows, len(rows), lambda sizes: sizes.sum(0))
        else:
            midway.require_multipliable(rows, lambda sizes: sizes.prod(0))
        rows = rows.astype(dtype or data.dtype)
        if exclusive:
            rows = np.concatenate([np.full_like(rows[:1], function.identity), rows[:-1]])
        return np.moveaxis(function.accumulate(rows), 0, axis or 0)

    return scan


def _quantize(
    data: Any, scale: Any, zero_point: Any, axis: int = -1, out_dtype: str = "int8"
) -> Any:
    limits, rank = np.iinfo(out_dtype), max(data.ndim, 1)
    steps = rounded(data / along(scale, axis, rank)).astype(float) + along(zero_point, axis, rank)
    return np.clip(steps, limits.min, limits.max).astype(out_dtype)


def _dequantize(
    data: Any, scale: Any, zero_point: Any, axis: int = -1, out_dtype: str = "float32"
) -> Any:
    rank = max(data.ndim, 1)
    result = (data.astype(float) - along(zero_point, axis, rank)) * along(scale, axis, rank)
    if not midway.has_room(midway.largest(result)):
        raise UncheckedError("beyond its dtype, where TVM saturates on purpose and ONNX overflows")
    return result


def _clip(x: Any, min: float, max: float) -> Any:
    limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else None
    if min > max or (limits and not limits.min <= min <= max <= limits.max):
        raise UncheckedError("with bounds that cross, or that its dtype does not hold")
    return np.clip(x, *np.array([min, max]).astype(x.dtype))


_OF_TWO: dict[str, Meaning] = {
    **{name: getattr(np, name) for name in _BINARY.split()},
    **{name: ordered(getattr(np, name)) for name in ("maximum", "minimum", "not_equal")},
    "atan2": np.arctan2,
    "divide": _divide,
    "floor_divide": lambda a, b: _whole_quotient(np.floor, a, b) if a.dtype.kind == "f" else a // b,
    "floor_mod": functools.partial(_remainder, np.mod, np.floor),
    "log_add_exp": _log_add_exp,
    "mod": functools.partial(_remainder, np.fmod, np.trunc),
}
ARITHMETIC: dict[str, Meaning] = {
    **{name: getattr(np, name) for name in [*_UNARY.split(), "tan", "trunc"]},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "sin", "tan")},
    **{name: _broadcasting(function) for name, function in _OF_TWO.items()},
    **{name: _reduction(getattr(np, name)) for name in ("all", "any")},
    **{name: ordered(_reduction(getattr(np, name))) for name in ("max", "min")},
    "acosh": _by_a_square(np.arccosh),
    "asinh": _by_a_square(np.arcsinh),
    "atanh": _beside_one(np.arctanh),
    "cosh": _by_exponentials(np.cosh),
    "sinh": _by_exponentials(np.sinh),
    "tanh": _beside_one(np.tanh),
    "mean": _reduction(averaged),
    "prod": _reduction(_multiplied),
    "std": _reduction(_deviation),
    "sum": _reduction(summed),
    "argmax": _position(np.argmax),
    "argmin": _position(np.argmin),
    "astype": lambda x, dtype: x.astype(dtype),
    "bitwise_not": np.invert,
    "clip": ordered(_clip),
    "cumprod": _scan(np.multiply),
    "cumsum": _scan(np.add),
    "dequantize": _dequantize,
    "erf": _erf,
    "ewise_fma": _multiply_add,
    "quantize": ordered(_quantize),
    "round": rounded,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": _sigmoid,
    "sign": ordered(np.sign),
    "variance": _reduction(_variance),
    "where": lambda condition, x1, x2: np.where(is_set(condition), x1, x2),
    "nn.cross_entropy_with_logits": _cross_entropy,
    "nn.gelu": _gated(lambda x: _erf(x / math.sqrt(2))),
    "nn.gelu_tanh": _gated(lambda x: np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))),
    "nn.leakyrelu": _leaky_relu,
    "nn.log_softmax": _log_softmax,
    "nn.prelu": lambda x, alpha, axis=1: np.where(x > 0, x, x * along(alpha, axis, x.ndim)),
    "nn.relu": ordered(lambda x: np.maximum(x, 0)),
    "nn.selu": ordered(_selu),
    "nn.silu": lambda x: _sigmoid(x, x),
    "nn.softmax": lambda x, axis=-1: np.exp(_shifted_by_log_sum(x, axis)),
    "nn.softplus": _softplus,
}
