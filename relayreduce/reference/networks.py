"""Defines products, convolutions, pools and norms. Each has Relax's name and signature."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.reference import midway, resampling
from relayreduce.reference.arithmetic import (
    Meaning,
    along,
    averaged,
    axes_of,
    moments,
    ordered,
)
from relayreduce.reference.layout import padded


def _product(function: Meaning, terms: int, *operands: Any) -> Any:
    """Sums `terms` products for each result. Bytes go through float64, which is exact and quick."""
    if operands[0].dtype.kind == "f":
        operands = tuple(map(midway.in_own_dtype, operands))
        midway.require_few_terms(terms)
        if not midway.has_room(terms * math.prod(map(midway.largest, operands))):
            midway.require_room(function(*map(midway.sizes_of, operands)))
        return function(*operands)
    wide = "float64" if all(x.itemsize == 1 for x in operands) else "int64"
    return function(*(x.astype(wide) for x in operands)).astype("int64")


def matmul(x1: Any, x2: Any, out_dtype: str | None = None) -> Any:
    if x1.shape[-1] != x2.shape[-min(x2.ndim, 2)]:
        raise UndefinedError(f"the shapes {list(x1.shape)} and {list(x2.shape)}")
    return _product(np.matmul, x1.shape[-1], x1, x2)


def _einsum(operands: Any, subscripts: str) -> Any:
    function = functools.partial(np.einsum, subscripts)
    terms = function(*(np.ones(x.shape, "float32") for x in operands)).max(initial=0)
    if len(operands) > 2 and operands[0].dtype.kind == "f":  # Any two may be multiplied first.
        midway.require_room(math.prod(max(midway.largest(x), 1) for x in operands))
    return _product(function, int(terms), *operands)


def channels_first(meaning: Meaning) -> Meaning:
    """Gives an operator on NCHW, or its like of another rank, the layout attributes."""

    def apply(data: Any, *rest: Any, out_layout: str | None = None, **attributes: Any) -> Any:
        usual = "NC" + "DHW"[5 - data.ndim :]
        layout = attributes.pop("layout", None) or attributes.pop("data_layout", usual)
        result = meaning(np.einsum(f"{layout}->{usual}", data), *rest, **attributes)
        return np.einsum(f"{usual}->{out_layout or layout}", result)

    return apply


def _each(value: Any, data: Any) -> Any:
    return np.broadcast_to(value, data.ndim - 2)


def _widths(padding: Any, data: Any) -> Any:
    """Returns a pair for each axis. TVM takes one width, one for each axis, or all starts and then all ends."""
    has_both = np.size(padding) == 2 * (data.ndim - 2)
    ends = np.reshape(padding, (2, -1)) if has_both else [_each(padding, data)] * 2
    return np.array([(0, 0), (0, 0), *zip(*ends, strict=True)])


def _taps(data: Any, size: Any, strides: Any, dilation: Any) -> Any:
    """Yields each position within a window, with the element that every window has there."""
    size, strides, dilation = (_each(value, data) for value in (size, strides, dilation))
    windows: Any = sliding_window_view(data, (size - 1) * dilation + 1, tuple(range(2, data.ndim)))
    windows = windows[(..., *(slice(None, None, step) for step in (*strides, *dilation)))]
    return ((at, windows[(..., *at)]) for at in np.ndindex(*size))


def _weight(weight: Any, layout: str | None, order: str) -> Any:
    usual = order + "DHW"[5 - weight.ndim :]
    return np.einsum(f"{layout or usual}->{usual}", weight)


def _require_finite(operand: Any) -> None:
    """Padding and dilation may or may not be multiplied as zeros, which a NaN shows."""
    if not np.isfinite(operand).all():
        raise UncheckedError("that pads or dilates beside elements that are not finite")


def _conv(
    data: Any,
    weight: Any,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    kernel_layout: str | None = None,
    out_dtype: Any = None,
) -> Any:
    def convolve(data: Any, weight: Any) -> Any:
        grouped, total = weight.reshape(groups, -1, *weight.shape[1:]), 0
        for at, tap in _taps(data, weight.shape[2:], strides, dilation):
            columns = tap.reshape(len(data), groups, weight.shape[1], -1)
            total += np.ascontiguousarray(grouped[(..., *at)]) @ columns
        return np.reshape(total, (len(data), len(weight), *tap.shape[2:]))

    whole = padded(data, _widths(padding, data))
    if whole.shape != data.shape:
        _require_finite(weight)
    if np.max(dilation) > 1:
        _require_finite(data)
    weight = _weight(weight, kernel_layout, "OI")
    return _product(convolve, weight[0].size, whole, weight)


def _conv_transpose(
    data: Any,
    weight: Any,
    strides: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    *,
    kernel_layout: str | None = None,
    out_dtype: Any = None,
) -> Any:
    """Convolves the data, spread out by the strides, with the mirrored weight."""
    _require_finite(weight)
    weight, steps = _weight(weight, kernel_layout, "IO"), _each(strides, data)
    extents = (np.array(data.shape[2:]) - 1) * steps + 1
    spread: Any = np.zeros([*data.shape[:2], *extents], data.dtype)
    spread[(..., *(slice(None, None, step) for step in steps))] = data
    size = weight.shape[2:]
    widths = (np.array(size) - 1) * _each(dilation, data) - _widths(padding, data)[2:].T
    widths[1] += _each(output_padding, data)
    swapped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    kernels = swapped.reshape(-1, len(weight) // groups, *size)
    mirrored = np.flip(kernels, tuple(range(2, data.ndim)))
    return _conv(spread, mirrored, 1, widths.ravel(), dilation, groups)


def _pool(
    is_max: bool,
    data: Any,
    pool_size: Any = 1,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    count_include_pad: bool | None = None,
) -> Any:
    widths, beyond = _widths(padding, data), np.zeros((data.ndim, 2), int)
    beyond[2:, 1] = (_each(strides, data) - 1) * bool(ceil_mode)

    def fold(function: np.ufunc, x: Any, inside: Any, outside: Any) -> Any:
        whole = padded(padded(x, widths, value=inside), beyond, value=outside)
        taps = _taps(whole, pool_size, strides, dilation)
        return functools.reduce(function, (tap for _, tap in taps))

    ones = np.ones((1, 1, *data.shape[2:]), "float32")
    if not fold(np.add, ones, 0, 0).all():
        raise UncheckedError("with a window that lies wholly in the padding")
    if is_max:
        return fold(np.maximum, data, data.min(), data.min())
    if count_include_pad is None and widths.any() and data.ndim != 4:
        raise UncheckedError("without count_include_pad, whose default releases of TVM differ in")
    terms = int(_each(pool_size, data).prod())
    midway.require_summable(data, terms, lambda sizes: fold(np.add, sizes, 0, 0))
    return fold(np.add, data, 0, 0) / fold(np.add, ones, bool(count_include_pad), 0)


def _adaptive(function: Meaning, data: Any, output_size: Any = None) -> Any:
    sizes = _each(output_size, data) if np.size(output_size or ()) else data.shape[2:]
    for axis, count in enumerate(sizes, 2):
        have = data.shape[axis]
        bins = (range(at * have // count, -(-(at + 1) * have // count)) for at in range(count))
        data = np.stack([function(data.take(within, axis), axis) for within in bins], axis)
    return data


def _adaptive_average(data: Any, output_size: Any = None) -> Any:
    counts = _adaptive(np.sum, np.ones((1, 1, *data.shape[2:]), "float32"), output_size)
    total = functools.partial(_adaptive, np.sum, output_size=output_size)
    midway.require_summable(data, int(counts.max()), total)
    return total(data) / counts


def _normalised(data: Any, axes: Any, epsilon: float) -> Any:
    mean, variance = moments(data, axes_of(data, axes), epsilon)
    return (data - mean) / np.sqrt(variance + epsilon)


def _require_foldable(*parameters: Any) -> None:
    """Requires parameters that a norm can combine in any order, as into a factor and a shift."""
    if not all(np.isfinite(x).all() for x in parameters):
        raise UncheckedError("with parameters that are not finite")
    midway.require_room(np.square([midway.largest(x) for x in parameters]))


def _scaled(
    data: Any, gamma: Any, beta: Any, axes: Any, center: bool = True, scale: bool = True
) -> Any:
    if list(ascending := axes_of(data, axes)) != [axis % data.ndim for axis in np.ravel(axes)]:
        raise UncheckedError("with axes that do not ascend")
    _require_foldable(gamma if scale else 1, beta if center else 0)
    shape = [size if axis in ascending else 1 for axis, size in enumerate(data.shape)]
    return data * (gamma.reshape(shape) if scale else 1) + (beta.reshape(shape) if center else 0)


def _batch_norm(
    data: Any,
    gamma: Any,
    beta: Any,
    mean: Any,
    variance: Any,
    axis: int,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    momentum: float = 0.1,
    training: bool = True,
) -> Any:
    """Leaves the running statistics undefined in training, where releases of TVM differ in them."""
    if training:
        normal = _normalised(data, axes_of(data, axis, exclude=True), epsilon)
        return _scaled(normal, gamma, beta, axis, center, scale), None, None
    _require_foldable(mean, variance)
    deviation = np.sqrt(along(variance, axis, data.ndim) + epsilon)
    factor = max(midway.largest(gamma), 1) * max(midway.largest(1 / deviation), 1)
    midway.require_room(factor * (midway.largest(data) + midway.largest(mean) + 1))
    normal = (data - along(mean, axis, data.ndim)) / deviation
    return _scaled(normal, gamma, beta, axis, center, scale), mean, variance


def _layer_norm(
    data: Any, gamma: Any, beta: Any, axes: Any, epsilon: float = 1e-5, **affine: bool
) -> Any:
    return _scaled(_normalised(data, axes, epsilon), gamma, beta, axes, **affine)


def group_norm(
    data: Any,
    gamma: Any,
    beta: Any,
    num_groups: int,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    **affine: bool,
) -> Any:
    at = channel_axis % data.ndim
    groups = data.reshape(*data.shape[:at], num_groups, -1, *data.shape[at + 1 :])
    within = [at + 1, *(axis + (axis > at) for axis in np.mod(axes, data.ndim).astype(int))]
    normal = _normalised(groups, within, epsilon).reshape(data.shape)
    return _scaled(normal, gamma, beta, at, **affine)


def _instance_norm(
    data: Any,
    gamma: Any,
    beta: Any,
    channel_axis: int,
    axes: Any,
    epsilon: float = 1e-5,
    **affine: bool,
) -> Any:
    return _scaled(_normalised(data, axes, epsilon), gamma, beta, channel_axis, **affine)


def _rms_norm(data: Any, weight: Any, axes: Any = -1, epsilon: float = 1e-5) -> Any:
    midway.require_squarable(data, axes_of(data, axes))
    size = np.sqrt(averaged(data**2, axes_of(data, axes), keepdims=True) + epsilon)
    return _scaled(data / size, weight, None, axes, center=False)


NETWORKS: dict[str, Meaning] = {
    "einsum": _einsum,
    "linear": lambda data, weight, bias=0, out_dtype=None: matmul(data, weight.T, out_dtype) + bias,
    "matmul": matmul,
    "outer": np.outer,
    "image.grid_sample": channels_first(resampling.grid_sample),
    "nn.batch_norm": _batch_norm,
    "nn.group_norm": group_norm,
    "nn.instance_norm": _instance_norm,
    "nn.layer_norm": _layer_norm,
    "nn.rms_norm": _rms_norm,
}
_OF_EACH_RANK: dict[str, Meaning] = {
    "image.resize{}d": resampling.resize,
    "nn.adaptive_avg_pool{}d": _adaptive_average,
    "nn.adaptive_max_pool{}d": ordered(functools.partial(_adaptive, np.max)),
    "nn.avg_pool{}d": functools.partial(_pool, False),
    "nn.conv{}d": _conv,
    "nn.conv{}d_transpose": _conv_transpose,
    "nn.max_pool{}d": ordered(functools.partial(_pool, True)),
}
NETWORKS |= {
    name.format(n): channels_first(x) for name, x in _OF_EACH_RANK.items() for n in (1, 2, 3)
}
