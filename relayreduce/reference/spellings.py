"""Says how each operator of Relay is spelled in Relax.

A spelling takes `R`, which stands for Relax's operators, and then the operands and attributes of the Relay call. The
reference runs a spelling on arrays. To carry a program over, it is run on names, and so writes TVMScript.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from relayreduce.graph.operations import UncheckedError

Spelling = Callable[..., Any]

# These operators have the same name, operands and attributes in both.
_ALIKE = """abs acos acosh add asin asinh atan atanh bitwise_and bitwise_not bitwise_or bitwise_xor ceil
    collapse_sum_like cos cosh cumprod cumsum divide equal erf exp floor floor_divide floor_mod full_like
    greater greater_equal isfinite isinf isnan left_shift less less_equal log logical_and logical_not
    logical_or logical_xor maximum meshgrid minimum mod multiply negative not_equal ones ones_like power
    repeat reverse_sequence right_shift round rsqrt scatter_elements sigmoid sign sin sinh split sqrt squeeze
    stack subtract tan tanh trunc zeros zeros_like image.grid_sample image.resize2d image.resize3d
    nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d nn.batch_flatten nn.conv1d nn.conv1d_transpose nn.conv2d
    nn.conv2d_transpose nn.conv3d nn.conv3d_transpose nn.cross_entropy_with_logits nn.log_softmax
    nn.max_pool1d nn.max_pool2d nn.max_pool3d nn.prelu nn.relu nn.softmax"""
_RENAMED = """cast astype, concatenate concat, transpose permute_dims, reverse flip, gather gather_elements,
    nn.leaky_relu nn.leakyrelu, qnn.quantize quantize, qnn.dequantize dequantize, trunc_mod mod"""


def _as(name: str) -> Spelling:
    return lambda R, *operands, **attributes: R(name, *operands, **attributes)


def _axes(x: Any, axis: Any, exclude: bool = False) -> list[int] | None:
    if axis is None:
        return None
    given = sorted({at % max(x.ndim, 1) for at in ([axis] if isinstance(axis, int) else axis)})
    return [at for at in range(x.ndim) if at not in given] if exclude else given


def _reduction(name: str) -> Spelling:
    def spelling(
        R: Any, x: Any, axis: Any = None, keepdims: bool = False, exclude: bool = False
    ) -> Any:
        axes = _axes(x, axis, exclude)
        return x if axes == [] else R(name, x, axis=axes, keepdims=bool(keepdims))

    return spelling


def _of_booleans(name: str) -> Spelling:
    return lambda R, x, **rest: R(
        "astype", _reduction(name)(R, R("astype", x, "int8").like(x), **rest), "bool"
    )


def _index_of(name: str) -> Spelling:
    """Relax searches one axis or all, and takes the first of equal elements. Its indices have 64 bits."""

    def spelling(
        R: Any,
        x: Any,
        axis: Any = None,
        keepdims: bool = False,
        exclude: bool = False,
        select_last_index: bool = False,
    ) -> Any:
        axes = _axes(x, axis, exclude)
        is_whole = axes is None or len(axes) == x.ndim != 1
        if select_last_index or not (is_whole or len(axes or ()) == 1):
            raise UncheckedError("with `select_last_index`, or over some of several axes")
        return R(
            "astype",
            R(name, x, axis=None if is_whole or not axes else axes[0], keepdims=bool(keepdims)),
            "int32",
        )

    return spelling


def _moved(R: Any, x: Any, source: int, destination: int) -> Any:
    axes = [at for at in range(x.ndim) if at != source % x.ndim]
    axes.insert(destination % x.ndim, source % x.ndim)
    return R("permute_dims", x, axes=axes)


def _product(
    R: Any,
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    out_dtype: Any = None,
) -> Any:
    a, b = (
        _moved(R, x, -1, -2) if is_turned else x
        for x, is_turned in ((a, transpose_a), (b, transpose_b))
    )
    return R("matmul", a, b, out_dtype=out_dtype)


def _sliced(
    R: Any,
    x: Any,
    begin: Any,
    end: Any,
    strides: Any = None,
    slice_mode: str = "end",
    axes: Any = None,
) -> Any:
    axes = list(range(len(begin))) if axes is None else [axis % x.ndim for axis in axes]
    if slice_mode == "size":
        begin = [at + x.shape[axis] * (at < 0) for axis, at in zip(axes, begin, strict=True)]
        end = [
            x.shape[axis] if n < 0 else at + n for axis, at, n in zip(axes, begin, end, strict=True)
        ]
        strides = None
    steps = [*(strides or ()), *[1] * len(axes)][: len(axes)]
    return R("strided_slice", x, axes, list(begin), list(end), steps)


def _slice_like(R: Any, x: Any, like: Any, axes: Any = ()) -> Any:
    axes = [axis % x.ndim for axis in axes or range(min(x.ndim, like.ndim))]
    return R("strided_slice", x, axes, [0] * len(axes), [like.shape[axis] for axis in axes])


def _padded(R: Any, x: Any, widths: Sequence[Sequence[int]], mode: str, value: float = 0.0) -> Any:
    if (
        name := {"constant": "constant", "edge": "replicate", "reflect": "reflect"}.get(mode)
    ) is None:
        raise UncheckedError(f"in the mode {mode}")
    return R(
        "nn.pad",
        x,
        pad_width=[int(width) for pair in widths for width in pair],
        pad_mode=name,
        pad_value=value,
    )


def _upsampling(
    R: Any, x: Any, scale_h: float, scale_w: float, layout: str, method: str, align_corners: bool
) -> Any:
    height, width = (x.shape[layout.index(axis)] for axis in "HW")
    return R(
        "image.resize2d",
        x,
        [round(height * scale_h), round(width * scale_w)],
        layout=layout,
        method=method.removeprefix("bi"),
        coordinate_transformation_mode="align_corners" if align_corners else "asymmetric",
        rounding_method="",
    )


def _blocks(R: Any, x: Any, split: Sequence[int], order: Sequence[int], layout: str) -> Any:
    if layout != "NCHW":
        raise UncheckedError(f"in the layout {layout}")
    return R("reshape", R("permute_dims", R("reshape", x, list(split)), axes=list(order)), R.shape)


def _depth_to_space(R: Any, x: Any, block_size: int, mode: str, layout: str) -> Any:
    batch, depth, height, width = x.shape
    rest = depth // block_size**2
    if mode == "DCR":
        return _blocks(
            R, x, (batch, block_size, block_size, rest, height, width), (0, 3, 4, 1, 5, 2), layout
        )
    return _blocks(
        R, x, (batch, rest, block_size, block_size, height, width), (0, 1, 4, 2, 5, 3), layout
    )


def _space_to_depth(R: Any, x: Any, block_size: int, layout: str, mode: str = "") -> Any:
    batch, depth, height, width = x.shape
    split = batch, depth, height // block_size, block_size, width // block_size, block_size
    return _blocks(R, x, split, (0, 3, 5, 1, 2, 4), layout)


def _others(x: Any, axis: int) -> list[int]:
    return [at for at in range(1, x.ndim) if at != axis % x.ndim]


def _variance(R: Any, x: Any, mean: Any, unbiased: bool = False, **rest: Any) -> Any:
    centred = R("subtract", x, mean)
    total = _reduction("sum")(R, R("multiply", centred, centred).like(x), **rest)
    return R(
        "divide", total, R.const(math.prod(x.shape) // math.prod(R.shape) - bool(unbiased), x.dtype)
    )


def _take(
    R: Any, x: Any, at: Any, batch_dims: int = 0, axis: int | None = None, mode: str = "clip"
) -> Any:
    if batch_dims:
        raise UncheckedError("with `batch_dims`")
    return R(
        "take",
        R("reshape", x, [math.prod(x.shape)]) if axis is None else x,
        at,
        axis=axis or 0,
        mode=mode,
    )


def _logarithm(base: int) -> Spelling:
    return lambda R, x: R("divide", R("log", x), R.const(math.log(base), x.dtype))


def _centred(product: Spelling) -> Spelling:
    """A quantised product takes one zero point off each operand, and leaves the scales to its user."""

    def spelling(
        R: Any, a: Any, b: Any, a_zero: Any, b_zero: Any, *scales: Any, **attributes: Any
    ) -> Any:
        a, b = (
            R("subtract", R("astype", x, "int32"), zero).like(x)
            for x, zero in ((a, a_zero), (b, b_zero))
        )
        return product(R, a, b, **attributes)

    return spelling


def _adaptive(name: str) -> Spelling:
    """Without an `output_size`, Relay keeps the size of the data."""
    return lambda R, x, output_size=(), **rest: (
        R(name, x, output_size, **rest) if output_size else x
    )


def _reshaped(R: Any, x: Any, *_: Any, **__: Any) -> Any:
    return R("reshape", x, R.shape)


# The reference evaluates these Relay operators by their spellings.
SHARED: dict[str, Spelling] = {
    **{own: _as(twin) for own, twin in map(str.split, _RENAMED.split(","))},
    **dict.fromkeys(["copy", "annotation.stop_fusion"], lambda R, x: x),
    **dict.fromkeys(["nn.matmul", "nn.batch_matmul"], _product),
    "adv_index": lambda R, operands: R("index_tensor", operands[0], operands[1:]),
    "argsort": lambda R, x, axis, is_ascend, **rest: R(
        "argsort", x, axis=axis, descending=not is_ascend, **rest
    ),
    "broadcast_to": lambda R, x, shape, dtype=None: R("broadcast_to", x, shape),
    "broadcast_to_like": lambda R, x, like: R("broadcast_to", x, like.shape),
    "cast_like": lambda R, x, like: R("astype", x, like.dtype.name),
    "clip": lambda R, x, a_min, a_max: R("clip", x, a_min, a_max),
    "collapse_sum_to": lambda R, x, sizes, shape: R("collapse_sum_to", x, shape),
    "einsum": lambda R, operands, equation: R("einsum", operands, equation),
    "expand_dims": lambda R, x, axis, num_newaxis=1: R(
        "expand_dims", x, tuple(axis % (x.ndim + 1) + at for at in range(num_newaxis))
    ),
    "full": lambda R, value, shape, dtype=None: R("full", shape, value, dtype),
    "gather_nd": lambda R, x, at, batch_dims=0: R(
        "gather_nd", x, R("astype", _moved(R, at, 0, -1), "int64"), batch_dims
    ),
    "nn.batch_norm": lambda R, *operands, **rest: R(
        "nn.batch_norm", *operands, training=False, **rest
    ),
    "nn.bias_add": lambda R, x, bias, axis: R(
        "add", x, R("reshape", bias, [bias.shape[0], *[1] * (x.ndim - axis % x.ndim - 1)])
    ),
    "nn.dense": functools.partial(_product, transpose_b=True),
    "nn.global_avg_pool2d": lambda R, x, **rest: R("nn.adaptive_avg_pool2d", x, 1, **rest),
    "nn.layer_norm": lambda R, *operands, axis, **rest: R(
        "nn.layer_norm", *operands, axes=axis, **rest
    ),
    "nn.upsampling": _upsampling,
    "reshape_like": lambda R, x, like, lhs_begin, rhs_begin: R(
        "reshape", x, x.shape[:lhs_begin] + like.shape[rhs_begin:]
    ),
    "scatter_nd": lambda R, x, at, updates, mode="update": R(
        "scatter_nd", x, _moved(R, at, 0, -1), updates, mode
    ),
    "slice_like": _slice_like,
    "sort": lambda R, x, axis, is_ascend: R("sort", x, axis=axis, descending=not is_ascend),
    "tile": lambda R, x, reps: R("tile", x, reps),
    "topk": lambda R, x, is_ascend, **rest: R("topk", x, largest=not is_ascend, **rest),
}
# The reference has meanings of its own for the others, which know when a result is left open. These spellings may use
# the shape of the result as `R.shape`, and the value of a constant operand as `R.value(x)`.
SPELLINGS: dict[str, Spelling] = {
    **SHARED,
    **{name: _as(name) for name in _ALIKE.split()},
    **{name: _reduction(name) for name in ("sum", "prod", "max", "min", "mean")},
    **{name: _index_of(name) for name in ("argmax", "argmin")},
    **dict.fromkeys(["reshape", "dyn.reshape", "dyn.squeeze", "dyn.expand_dims"], _reshaped),
    **{name: _adaptive(name) for name in (f"nn.adaptive_avg_pool{rank}d" for rank in (1, 2, 3))},
    "all": _of_booleans("min"),
    "any": _of_booleans("max"),
    "arange": lambda R, *bounds, dtype, **_: R("arange", *map(R.value, bounds), dtype=dtype),
    "dyn.broadcast_to": lambda R, x, shape, **_: R("broadcast_to", x, R.shape),
    "dyn.full": lambda R, value, shape, dtype=None: R("full", R.shape, value, dtype),
    "dyn.ones": lambda R, shape, dtype: R("ones", R.shape, dtype),
    "dyn.zeros": lambda R, shape, dtype: R("zeros", R.shape, dtype),
    "log2": _logarithm(2),
    "log10": _logarithm(10),
    "ndarray_size": lambda R, x, dtype: R.const(math.prod(x.shape), dtype),
    "nn.depth_to_space": _depth_to_space,
    "nn.dropout": lambda R, x, rate: (x, R("ones_like", x)),
    "nn.global_max_pool2d": lambda R, x, layout, **_: R(
        "max", x, axis=[layout.index(axis) for axis in "HW"], keepdims=True
    ),
    "nn.group_norm": lambda R, x, *affine, axis, **rest: R(
        "nn.group_norm", x, *affine, channel_axis=axis, axes=_others(x, axis), **rest
    ),
    "nn.instance_norm": lambda R, x, *affine, axis, **rest: R(
        "nn.instance_norm", x, *affine, channel_axis=axis % x.ndim, axes=_others(x, axis), **rest
    ),
    "nn.mirror_pad": lambda R, x, mode, pad_width: _padded(R, x, pad_width, mode.lower()),
    "nn.pad": lambda R, x, value, pad_width, pad_mode: _padded(
        R, x, pad_width, pad_mode, R.value(value) if pad_mode == "constant" else 0.0
    ),
    "nn.space_to_depth": _space_to_depth,
    "one_hot": lambda R, at, on, off, depth, axis, dtype: R(
        "astype", R("one_hot", at, R.scalar(on), R.scalar(off), depth, axis), dtype
    ),
    "qnn.batch_matmul": _centred(lambda R, a, b, **_: _product(R, a, b, transpose_b=True)),
    "qnn.conv2d": _centred(_as("nn.conv2d")),
    "qnn.dense": _centred(lambda R, a, b, **_: _product(R, a, b, transpose_b=True)),
    "shape_of": lambda R, x, dtype: R.const(list(x.shape), dtype),
    "strided_slice": _sliced,
    "take": _take,
    "trilu": lambda R, x, k, upper: R("triu" if upper else "tril", x, R.value(k)),
    "variance": _variance,
    "where": lambda R, chosen, x, y: R(
        "where", chosen if chosen.dtype == bool else R("astype", chosen, "bool"), x, y
    ),
}
