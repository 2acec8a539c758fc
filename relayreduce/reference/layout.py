"""Defines the operators that make, move, index and sort elements. Each has Relax's name and signature."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.reference import midway
from relayreduce.reference.arithmetic import Meaning, is_set, ordered, summed

_REDUCTIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}
_PAD_MODES = {
    "constant": "constant",
    "reflect": "reflect",
    "edge": "edge",
    "replicate": "edge",
    "circular": "wrap",
}


def reshape(x: Any, shape: Any, allowzero: bool = False) -> Any:
    sizes = [x.shape[at] if n == 0 and not allowzero else int(n) for at, n in enumerate(shape)]
    if min(sizes, default=0) < -1:
        raise UncheckedError("with a size below -1")
    given = math.prod(size for size in sizes if size != -1)
    fits = (not given or x.size % given == 0) if -1 in sizes else given == x.size
    if not fits:
        raise UndefinedError(f"{x.size} elements for the shape {sizes}")
    return x.reshape(sizes)


def sliced(
    x: Any, axes: Any, begin: Any, end: Any, strides: Any = None, assume_inbound: bool = False
) -> Any:
    cuts = [slice(None)] * x.ndim
    steps = itertools.chain(() if strides is None else strides, itertools.repeat(1))
    for axis, start, stop, step in zip(axes, begin, end, steps, strict=False):
        if assume_inbound and not 0 <= min(start, stop) <= max(start, stop) <= x.shape[axis]:
            raise UncheckedError("with bounds that are wrongly assumed to be in range")
        cuts[axis] = slice(int(start), int(stop), int(step))
    return x[tuple(cuts)]


def padded(data: Any, widths: Any, mode: str = "constant", value: Any = 0) -> Any:
    """Pads by a pair of widths for each axis. A negative width crops."""
    pairs = np.reshape(widths, (-1, 2))
    if mode != "constant" and (pairs.min() < 0 or not data.size):
        raise UncheckedError("that crops, or has nothing to repeat")
    if mode in ("reflect", "symmetric") and (pairs.T + (mode == "reflect") > data.shape).any():
        raise UncheckedError("that mirrors more than the data has")
    filling: dict[str, Any] = {"constant_values": value} if mode == "constant" else {}
    whole = np.pad(data, np.maximum(pairs, 0), mode, **filling)  # type: ignore[call-overload]
    return whole[tuple(slice(-min(a, 0), min(b, 0) or None) for a, b in pairs)]


def pad(
    data: Any, *given: Any, pad_width: Any = None, pad_mode: str = "constant", pad_value: Any = 0
) -> Any:
    """Tells positional arguments by their types, since releases of TVM order them differently."""
    widths = next((x for x in given if isinstance(x, tuple)), pad_width)
    mode = next((x for x in given if isinstance(x, str)), pad_mode)
    value = next((x for x in given if not isinstance(x, (str, tuple))), pad_value)
    return padded(data, widths, _PAD_MODES[mode], value)


def _along_axis(indices: Any, axis: int) -> tuple[Any, ...]:
    places = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    return tuple(places)


def gather_nd(data: Any, indices: Any, batch_dims: int = 0) -> Any:
    batches = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    return data[(*batches, *np.moveaxis(indices, -1, 0))]


def scattered(data: Any, places: Any, updates: Any, reduction: str = "update") -> Any:
    if reduction == "update":
        result = data.copy()
        result[places] = updates
        return result

    def reduce(elements: Any) -> Any:
        """Takes the elements of the data and then those of the updates, in one row."""
        result = elements[: data.size].reshape(data.shape).copy()
        _REDUCTIONS[reduction].at(result, places, elements[data.size :].reshape(updates.shape))
        return result

    elements = np.concatenate([data.ravel(), updates.ravel()])
    if reduction == "add":
        counts = reduce(np.ones(elements.size))
        midway.require_summable(elements, int(counts.max(initial=0)), reduce)
    elif reduction == "mul":
        midway.require_multipliable(elements, reduce)
    return reduce(elements)


def _scatter_elements(
    data: Any, indices: Any, updates: Any, axis: int = 0, reduction: str = "update"
) -> Any:
    # Relay checks none of these shapes, and numpy would broadcast them.
    if updates.shape != indices.shape or indices.ndim != data.ndim:
        shapes = (list(x.shape) for x in (data, indices, updates))
        raise UndefinedError("the shapes {}, {} and {}".format(*shapes))
    return scattered(data, _along_axis(indices, axis), updates, reduction)


def _scatter_nd(data: Any, at: Any, updates: Any, reduction: str = "update") -> Any:
    return scattered(data, tuple(np.moveaxis(at, -1, 0)), updates, reduction)


def _one_hot(
    indices: Any, on_value: Any, off_value: Any, depth: int, axis: int = -1, dtype: Any = None
) -> Any:
    if (indices < 0).any():
        raise UncheckedError("of a negative index")
    hot = np.where(indices[..., None] == np.arange(depth), on_value, off_value)
    return np.moveaxis(hot, -1, axis)


def _collapsed(data: Any, shape: Any) -> Any:
    lead = data.ndim - len(shape)
    ones = (lead + at for at, size in enumerate(shape) if size == 1)
    return summed(data, (*range(lead), *ones)).reshape(shape)


def _reverse_sequence(data: Any, seq_lengths: Any, seq_axis: int = 1, batch_axis: int = 0) -> Any:
    """A length below 1 counts as 1, and one past the axis as its size."""
    rows = np.moveaxis(data, (batch_axis, seq_axis), (0, 1)).copy()
    for row, length in zip(rows, np.maximum(seq_lengths, 1), strict=True):
        row[:length] = row[:length][::-1].copy()
    return np.moveaxis(rows, (0, 1), (batch_axis, seq_axis))


def depth_to_space(data: Any, size: int, mode: str) -> Any:
    batch, _, height, width = data.shape
    blocks = {"DCR": ((size, size, -1), "nabchw"), "CRD": ((-1, size, size), "ncabhw")}[mode]
    moved = np.einsum(f"{blocks[1]}->nchawb", data.reshape(batch, *blocks[0], height, width))
    return moved.reshape(batch, -1, height * size, width * size)


def _sort(x: Any, axis: int = -1, descending: bool = False) -> Any:
    return np.flip(np.sort(x, axis), axis) if descending else np.sort(x, axis)


def _argsort(
    data: Any,
    axis: int = -1,
    descending: bool = False,
    dtype: str = "int32",
    most: int | None = None,
) -> Any:
    leading = np.moveaxis(_sort(data, axis, descending), axis, 0)[: most and most + 1]
    if (leading[1:] == leading[:-1]).any():
        raise UncheckedError("of equal elements, whose order is open")
    order = np.argsort(data, axis)
    return (np.flip(order, axis) if descending else order).astype(dtype)


def _topk(
    data: Any,
    k: int = 1,
    axis: int = -1,
    ret_type: str = "both",
    largest: bool = True,
    dtype: str = "int32",
) -> Any:
    if k > data.shape[axis]:
        raise UncheckedError("of more elements than there are")
    first = range(k if k > 0 else data.shape[axis])
    values = _sort(data, axis, largest).take(first, axis)
    if ret_type == "values":
        return values
    indices = _argsort(data, axis, largest, dtype, len(first)).take(first, axis)
    return indices if ret_type == "indices" else (values, indices)


def _arange(start: Any, end: Any = None, step: Any = 1, dtype: str | None = None) -> Any:
    start, end = (0, start) if end is None else (start, end)
    steps = (float(end) - float(start)) / float(step)
    is_exact = all(float(np.float32(x)) == x for x in (start, end, step))
    is_near_end = abs(steps - round(steps)) < 1e-6 * (abs(start) + abs(end)) / abs(step)
    is_whole = all(float(x).is_integer() for x in (start, end, step))
    if is_near_end and not is_whole and not (is_exact and steps.is_integer()):
        raise UncheckedError("where rounding decides whether the end is reached")
    numbers = start + step * np.arange(np.ceil(steps), dtype=int)
    return numbers.astype(dtype or numbers.dtype)


def _full(shape: Any, fill_value: Any, dtype: str | None = None) -> Any:
    return np.full(tuple(shape), fill_value, dtype)


def _slice_scatter(data: Any, src: Any, start: int, end: int, step: int, axis: int = 0) -> Any:
    return scattered(data, (*[slice(None)] * (axis % data.ndim), slice(start, end, step)), src)


def _index_put(data: Any, indices: Any, values: Any, accumulate: bool = False) -> Any:
    return scattered(data, indices, values, "add" if accumulate else "update")


def _split(x: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    if not np.ndim(
        indices_or_sections
    ):  # The last section is the smaller, if they cannot be equal.
        size = -(-x.shape[axis] // indices_or_sections)
        indices_or_sections = size * np.arange(1, indices_or_sections)
    return tuple(np.split(x, indices_or_sections, axis))


LAYOUT: dict[str, Meaning] = {
    **dict.fromkeys(["grad.no_grad", "grad.start_checkpoint", "grad.end_checkpoint"], np.asarray),
    **dict.fromkeys(["shape_to_tensor", "tensor_to_shape"], lambda x: np.array(x, "int64")),
    "arange": _arange,
    "argsort": ordered(_argsort),
    "broadcast_to": lambda x, shape: np.broadcast_to(x, tuple(shape)),
    "collapse_sum_like": lambda data, target: _collapsed(data, target.shape),
    "collapse_sum_to": _collapsed,
    "concat": lambda tensors, axis=0: np.concatenate(tensors, axis),
    "dynamic_strided_slice": lambda x, *bounds: sliced(x, range(x.ndim), *bounds),
    "expand_dims": np.expand_dims,
    "eye": lambda n, m=None, k=0, dtype="float32": np.eye(n, m, k, dtype),
    "eye_like": lambda x, k=0, dtype=None: np.eye(len(x), x.shape[1], k, dtype or x.dtype),
    "flatten": np.ravel,
    "flip": lambda data, axis: np.flip(data, int(axis)),
    "full": _full,
    "full_like": lambda x, fill_value, dtype=None: _full(x.shape, fill_value, dtype or x.dtype),
    "gather_elements": lambda data, indices, axis=0: data[_along_axis(indices, axis)],
    "gather_nd": gather_nd,
    "index_put": _index_put,
    "index_tensor": lambda data, indices: data[indices],
    "meshgrid": lambda tensors, indexing="ij": tuple(np.meshgrid(*tensors, indexing=indexing)),
    "nn.batch_flatten": lambda data: data.reshape(len(data), -1),
    "nn.dropout": lambda data, rate=0.5: (data, None),
    "nonzero": lambda x: np.array(np.nonzero(is_set(x))),
    "nn.pad": pad,
    "nn.pixel_shuffle": lambda data, upscale_factor: depth_to_space(data, upscale_factor, "CRD"),
    "one_hot": _one_hot,
    "ones": lambda shape, dtype: _full(shape, 1, dtype),
    "ones_like": lambda x, dtype=None: np.ones_like(x, dtype),
    "permute_dims": np.transpose,
    "repeat": np.repeat,
    "reshape": reshape,
    "reverse_sequence": _reverse_sequence,
    "scatter_elements": ordered(_scatter_elements),
    "scatter_nd": ordered(_scatter_nd),
    "shape_of": lambda x, dtype="int64": np.array(x.shape, dtype),
    "size": lambda x, dtype="int64": np.array(x.size, dtype),
    "slice_scatter": _slice_scatter,
    "sort": ordered(_sort),
    "split": _split,
    "squeeze": np.squeeze,
    "stack": np.stack,
    "strided_slice": sliced,
    "take": lambda x, indices, axis=None, mode="fast": np.take(
        x, indices, axis, mode=mode.replace("fast", "raise")
    ),
    "tile": lambda data, repeats: np.tile(data, repeats),
    "topk": ordered(_topk),
    "tril": np.tril,
    "triu": np.triu,
    "zeros": lambda shape, dtype: _full(shape, 0, dtype),
    "zeros_like": lambda x, dtype=None: np.zeros_like(x, dtype),
}
