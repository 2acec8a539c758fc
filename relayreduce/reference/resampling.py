"""Defines resizing and sampling by a grid, on data with its channels first.

The coordinates and the weights follow ONNX's specification of Resize and GridSample, as TVM's do.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np

from relayreduce.graph.operations import UncheckedError
from relayreduce.reference import midway


def _coordinates(have: int, count: int, mode: str, dtype: str = "float64") -> Any:
    """Returns where each of `count` new elements lies among `have` old ones."""
    at = np.arange(count, dtype=dtype)
    scale = np.array(have / count, dtype)
    match mode:
        case "asymmetric":
            return at * scale
        case "align_corners":
            return at * np.array((have - 1) / max(count - 1, 1), dtype)
        case "pytorch_half_pixel" if count == 1:
            return at
        case "half_pixel" | "pytorch_half_pixel":
            return (at + 0.5) * scale - 0.5
    raise UncheckedError("in this mode")


def _nearest(have: int, count: int, mode: str, rounding: str) -> Any:
    """Rounds the coordinates. One on a boundary counts only if floats hold it exactly."""
    rounding = rounding or ("round" if mode == "align_corners" else "floor")
    inside = _coordinates(have, count, mode).clip(0, have - 1).round(9)
    shifted = inside + 0.5 * rounding.startswith("round")
    doubt = max(1e-3, have * 4 * float(np.finfo("float32").eps))
    is_close = (abs(shifted - shifted.round()) < doubt) & (shifted > 0)
    steps = count // math.gcd(count, have)
    is_exact = mode != "align_corners" and rounding != "round" and steps.bit_count() == 1
    is_repeat = (mode, rounding, count % have) == ("asymmetric", "floor", 0)
    if is_close.any() and not (is_exact or is_repeat or count == have):
        raise UncheckedError("between two equally near elements")
    ways = {
        "ceil": np.ceil(shifted),
        "round_prefer_floor": np.ceil(shifted) - 1,
        **dict.fromkeys(["floor", "round", "round_prefer_ceil"], np.floor(shifted)),
    }
    return ways[rounding].astype(int)


def _cubic(distance: Any, alpha: float) -> Any:
    near = ((alpha + 2) * distance - (alpha + 3)) * distance**2 + 1
    far = alpha * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _interpolated(data: Any, axis: int, at: Any, alpha: float | None, excludes: bool) -> Any:
    """Interpolates along one axis: cubically with `alpha`, and else linearly."""
    offsets = np.array([0, 1] if alpha is None else [-1, 0, 1, 2])
    places = np.floor(at).astype(int) + offsets[:, None]
    distances = abs(places - at)
    weights = 1 - distances if alpha is None else _cubic(distances, alpha)
    inside = places.clip(0, data.shape[axis] - 1)
    if excludes:
        weights = weights * (places == inside)
        weights /= weights.sum(0)
    rows = np.moveaxis(data, axis, -1)
    total: Any = sum(rows[..., near] * weight for near, weight in zip(inside, weights, strict=True))
    return np.moveaxis(total, -1, axis)


def _require_finite(*operands: Any) -> None:
    """An element of weight 0 may or may not be multiplied, which shows if it is not finite."""
    if not all(np.isfinite(operand).all() for operand in operands):
        raise UncheckedError("of elements that are not finite")


def resize(
    data: Any,
    size: Any,
    roi: Any = None,
    *,
    method: str = "linear",
    coordinate_transformation_mode: str = "half_pixel",
    rounding_method: str | None = None,
    cubic_alpha: float | None = None,
    cubic_exclude: int = 0,
    extrapolation_value: float = 0,
    out_dtype: Any = None,
) -> Any:
    mode = coordinate_transformation_mode
    counts = dict(enumerate(map(int, np.broadcast_to(size, data.ndim - 2)), 2))
    if method == "nearest_neighbor":
        if rounding_method is None:  # Relax's resize3d has another default than its resize2d.
            rounding_method = "" if data.ndim == 5 else "round"
        for axis, count in counts.items():
            data = data.take(_nearest(data.shape[axis], count, mode, rounding_method), axis)
        return data
    alpha = {"linear": None, "cubic": cubic_alpha}[method]
    if method == "cubic" and alpha is None:
        raise UncheckedError("without cubic_alpha, whose default releases of TVM differ in")
    _require_finite(data)
    spread = 2 * midway.largest(data)
    midway.require_room(spread)
    drift = 0.0  # Coordinates may be float32 whatever the data is, as ONNX's scales are.
    for axis, count in counts.items():
        at = _coordinates(data.shape[axis], count, mode)
        drift += abs(at - _coordinates(data.shape[axis], count, mode, "float32")).max()
        data = _interpolated(data, axis, at, alpha, bool(cubic_exclude) and alpha is not None)
    return midway.after_cancelling(spread * drift / midway.ulp_of_one(), data)


def _grid_coordinates(grid: Any, have: int, padding_mode: str, align_corners: bool) -> Any:
    """Turns coordinates from -1 to 1 into ones among `have` elements."""
    first = 0 if align_corners else -0.5
    span = have - 1 if align_corners else have
    from_first = (grid.astype(float) + 1) / 2 * span
    if padding_mode == "reflection" and span:
        from_first = span - abs(from_first % (2 * span) - span)
    reach = {"zeros": 1, "border": 0, "reflection": 0}[padding_mode]
    return (from_first + first).clip(-reach, have - 1 + reach)


def grid_sample(
    data: Any,
    grid: Any,
    method: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = False,
) -> Any:
    """TVM's grid holds its coordinates on axis 1, with that of the data's last axis first."""
    if method != "bilinear" or grid.shape[1] != data.ndim - 2:
        raise UncheckedError("in this mode")
    _require_finite(data, grid)
    extents = data.shape[2:]
    coordinates = [
        _grid_coordinates(along, have, padding_mode, align_corners)
        for along, have in zip(grid.swapaxes(0, 1)[::-1], extents, strict=True)
    ]
    batches = np.arange(len(data)).reshape(-1, *[1] * len(extents))
    channels_last = np.moveaxis(data, 1, -1)
    total: Any = 0
    for corner in itertools.product([0, 1], repeat=len(extents)):
        weight: Any = 1
        places = []
        for at, offset, have in zip(coordinates, corner, extents, strict=True):
            place = np.floor(at).astype(int) + offset
            places.append(place.clip(0, have - 1))
            weight = weight * (1 - abs(at - place)) * (place == places[-1])
        total = total + channels_last[(batches, *places)] * weight[..., None]
    farthest = (midway.largest(grid) + 1) * max(extents) / 2
    midway.require_room([2 * farthest, 2 * midway.largest(data)])
    return midway.after_cancelling(farthest * midway.largest(data), np.moveaxis(total, -1, 1))
