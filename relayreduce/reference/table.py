"""Names the meaning of each operator of Relax and of Relay."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from relayreduce.graph.operations import UncheckedError
from relayreduce.graph.tensor import Array
from relayreduce.reference import layout, midway, networks
from relayreduce.reference.arithmetic import (
    ARITHMETIC,
    Meaning,
    axes_of,
    is_set,
    summed,
    trunc_divide,
)
from relayreduce.reference.layout import depth_to_space
from relayreduce.reference.spellings import SHARED

RELAX: dict[str, Meaning] = ARITHMETIC | layout.LAYOUT | networks.NETWORKS


def _take(x: Array, at: Array, batch_dims: int, **rest: Any) -> Any:
    if batch_dims:
        raise UncheckedError("with batch_dims")
    return RELAX["take"](x, at, **rest)


def _strided_slice(
    x: Any, begin: Any, end: Any, strides: Any = None, slice_mode: str = "end", axes: Any = None
) -> Any:
    axes = range(len(begin)) if axes is None else axes
    if slice_mode == "size":
        starts = [at + x.shape[axis] * (at < 0) for axis, at in zip(axes, begin, strict=True)]
        end = [x.size if n < 0 else at + n for at, n in zip(starts, end, strict=True)]
        strides = None
    return layout.sliced(x, axes, begin, end, strides)


def _dynamic_slice(x: Any, begin: Any, end: Any, strides: Any, **rest: Any) -> Any:
    """`relay.strided_slice` counts a negative start from the end before it calls this operator."""
    if ((begin < 0) | (begin >= x.shape[: len(begin)])).any():
        raise UncheckedError("with a start that is not within the data")
    return _strided_slice(x, begin, end, strides, **rest)


def _variance(
    x: Any,
    mean: Any,
    axis: Any = None,
    keepdims: bool = False,
    exclude: bool = False,
    unbiased: bool = False,
) -> Any:
    midway.require_room(np.square(midway.largest(x - mean)))
    total = summed((x - mean) ** 2, axes_of(x, axis, exclude), bool(keepdims))
    return total / (x.size // total.size - bool(unbiased))


def _group_norm(
    data: Any, gamma: Any, beta: Any, axis: int, num_groups: int = 0, **rest: Any
) -> Any:
    others = [at for at in range(1, data.ndim) if at != axis % data.ndim]
    return networks.group_norm(data, gamma, beta, num_groups or len(gamma), axis, others, **rest)


def _lrn(data: Any, size: int, axis: int, bias: float, alpha: float, beta: float) -> Any:
    if size % 2 == 0:
        raise UncheckedError("with a window that has no middle")
    largest = midway.largest(data)
    midway.require_room(size * largest * largest * max(alpha, 1))
    widths = np.zeros((data.ndim, 2), int)
    widths[axis] = size // 2
    windows = sliding_window_view(layout.padded(data**2, widths), size, axis)
    return data / (bias + alpha * windows.sum(-1) / size) ** beta


def _space_to_depth(x: Any, block_size: int, mode: str = "") -> Any:
    batch, depth, height, width = x.shape
    blocks = x.reshape(batch, depth, -1, block_size, width // block_size, block_size)
    deep = np.einsum("nchawb->nabchw", blocks)
    return deep.reshape(batch, -1, height // block_size, width // block_size)


def _centred(product: Meaning) -> Meaning:
    """Returns a quantised product, which takes one zero point off each operand and leaves the scales to its user."""

    def apply(a: Any, b: Any, a_zero: Any, b_zero: Any, *scales: Any, **attributes: Any) -> Any:
        a, b = a.astype(float) - a_zero.item(), b.astype(float) - b_zero.item()
        return product(a, b, **attributes).astype("int64")

    return apply


def _on_arrays(op: str, *operands: Any, **attributes: Any) -> Any:
    return RELAX[op](*operands, **attributes)


def _transposed_product(a: Any, b: Any, **_: Any) -> Any:
    return networks.matmul(a, b.swapaxes(-1, -2))


_DYNAMIC = (
    "zeros",
    "ones",
    "broadcast_to",
    "image.resize2d",
)  # Each takes its shape as an operand.
RELAY: dict[str, Meaning] = {
    **RELAX,
    **{op: functools.partial(spelling, _on_arrays) for op, spelling in SHARED.items()},
    **{f"dyn.{op}": RELAX[op] for op in _DYNAMIC},
    "ndarray_size": RELAX["size"],
    **dict.fromkeys(["nn.group_norm", "nn.instance_norm"], _group_norm),
    "argwhere": lambda x: np.argwhere(is_set(x)),
    "dyn.full": lambda value, shape, dtype=None: RELAX["full"](shape, value, dtype),
    "dyn.nn.pad": lambda x, widths, value, pad_mode, pad_width=(): layout.padded(
        x, widths, pad_mode, value
    ),
    "dyn.one_hot": lambda *operands, depth, **rest: RELAX["one_hot"](*operands, **rest),
    "dyn.squeeze": lambda x, axes: np.squeeze(x, tuple(axes)),
    "dyn.expand_dims": lambda x, axis, **rest: RELAY["expand_dims"](x, axis.item(), **rest),
    "dyn.strided_slice": _dynamic_slice,
    "dyn.tile": lambda x, times, reps=(): np.tile(x, times),
    "dyn.topk": lambda x, count, k=0, **rest: RELAY["topk"](x, k=count.item(), **rest),
    "dyn.reshape": lambda x, shape, allowzero=False, newshape=(): layout.reshape(
        x, shape, allowzero
    ),
    "nn.depth_to_space": lambda x, block_size, mode, layout: {"NCHW": depth_to_space}[layout](
        x, block_size, mode
    ),
    "nn.global_max_pool2d": lambda x, **rest: RELAX["nn.adaptive_max_pool2d"](x, 1, **rest),
    "nn.lrn": _lrn,
    "nn.mirror_pad": lambda x, mode, pad_width: layout.padded(x, pad_width, mode.lower()),
    "nn.space_to_depth": networks.channels_first(_space_to_depth),
    "qnn.batch_matmul": _centred(_transposed_product),
    "qnn.conv2d": _centred(RELAX["nn.conv2d"]),
    "qnn.dense": _centred(_transposed_product),
    "reshape": lambda x, newshape, allowzero=False: layout.reshape(x, newshape, allowzero),
    "strided_slice": _strided_slice,
    "take": _take,
    "trilu": lambda x, k, upper: (np.triu if upper else np.tril)(x, k.item()),
    "trunc_divide": trunc_divide,
    "variance": _variance,
}
