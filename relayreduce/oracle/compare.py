"""Compares the outputs of two sides, by the rule of numpy's `assert_allclose`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import ml_dtypes
import numpy as np

from relayreduce.graph.tensor import Array, dtype_kind
from relayreduce.pieces import PIECE, pieces

Outputs = Sequence[Array]
FORM = "form"
GOOD_NOT_FINITE = "good side not finite"
BAD_NOT_FINITE = "bad side not finite"


_USUAL_RTOL, _FLOAT64_RTOL = 1e-3, 1e-6


class Bounds(NamedTuple):
    """Holds the tolerance of one output: an element may be off by `atol + rtol * abs(expected)`."""

    rtol: float = _USUAL_RTOL
    atol: float = _USUAL_RTOL
    exact_integers: bool = True


def usual_size(array: Array) -> float:
    """Returns the mean magnitude of the finite elements to one digit, or 1 if that mean is zero or above 1."""
    total, count = 0.0, 0
    for piece in pieces(array) if dtype_kind(array.dtype.name) == "f" else ():
        sizes = np.abs(piece.astype(np.float64))
        sizes = np.minimum(sizes[np.isfinite(sizes)], 1e30)
        total, count = total + float(sizes.sum()), count + sizes.size
    return min(float(f"{total / count:.1g}"), 1.0) if total else 1.0


@dataclass(frozen=True)
class Tolerance:
    """A tolerance that is None is derived from the dtype and the magnitude of each output on the good side."""

    rtol: float | None = None
    atol: float | None = None
    exact_integers: bool = True
    least_size: float = 0.0
    """Outputs count as at least this large, so that a shrink cannot drift to an output of mere rounding residue."""

    @staticmethod
    def given(rtol: float | None, atol: float | None) -> Tolerance:
        return Tolerance(rtol, atol, exact_integers=rtol is None and atol is None)

    def bounds(self, good: Array) -> Bounds:
        relative, least = _USUAL_RTOL, 0.0
        if dtype_kind(good.dtype.name) == "f":
            limits = ml_dtypes.finfo(good.dtype)  # type: ignore[no-untyped-call]
            two_ulps = float(f"{2 * float(limits.eps):.2g}")
            relative = _FLOAT64_RTOL if limits.bits >= 64 else max(_USUAL_RTOL, two_ulps)
            least = 2 * float(limits.smallest_subnormal)
        atol = self.atol
        if atol is None:
            size = 1 if self.least_size >= 1 else max(usual_size(good), self.least_size)
            atol = float(f"{max(relative * size, least):.2g}")
        return Bounds(relative if self.rtol is None else self.rtol, atol, self.exact_integers)


@dataclass(frozen=True)
class Difference:
    margin: float  # The margin is the worst error divided by the tolerance; over 1 is a mismatch.
    output: int = 0
    index: tuple[int, ...] = ()
    traits: tuple[str, ...] = ()
    description: str = ""
    bounds: Bounds = Bounds()  # noqa: RUF009
    size: float = 1.0  # The size is the mean magnitude of the output on the good side.


def margins(good: Array, bad: Array, rtol: float, atol: float, exact_integers: bool) -> Array:
    """Returns the error of each element, in units of the tolerance."""
    if good.dtype.kind == "U" or (exact_integers and good.dtype.kind in "biu"):
        return np.where(good == bad, 0.0, np.inf)
    with np.errstate(all="ignore"):
        left, right = good.astype(np.float64), bad.astype(np.float64)
        ratio = np.abs(left - right) / (atol + rtol * np.abs(left))
        is_same = (good == bad) | (np.isnan(left) & np.isnan(right))
        return np.where(is_same, 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def _worst_element(good: Array, bad: Array, bounds: Bounds) -> tuple[float, int, int]:
    """Returns the worst element's margin and flat index, and how many elements are beyond the tolerance."""
    margin, at, wrong = 0.0, 0, 0
    for number, (left, right) in enumerate(zip(pieces(good), pieces(bad), strict=True)):
        errors = margins(left, right, *bounds)
        wrong += int(np.count_nonzero(errors > 1))
        if errors.max() > margin:
            margin, at = float(errors.max()), number * PIECE + int(errors.argmax())
    return margin, at, wrong


def compare(good: Outputs, bad: Outputs, tolerance: Tolerance) -> Difference:
    traits = tuple(
        trait
        for trait, arrays in ((GOOD_NOT_FINITE, good), (BAD_NOT_FINITE, bad))
        for floats in [[a for a in arrays if dtype_kind(a.dtype.name) == "f"]]
        if not all(np.isfinite(piece).all() for a in floats for piece in pieces(a))
    )
    if len(good) != len(bad):
        return Difference(
            math.inf, 0, (), (*traits, FORM), f"{len(bad)} outputs instead of {len(good)}"
        )
    worst = Difference(0.0, traits=traits)
    for position, (left, right) in enumerate(zip(good, bad, strict=True)):
        if (left.shape, left.dtype) != (right.shape, right.dtype):
            forms = [f"{array.dtype}{list(array.shape)}" for array in (left, right)]
            description = f"output {position} is {forms[1]} instead of {forms[0]}"
            return Difference(math.inf, position, (), (*traits, FORM), description)
        bounds = tolerance.bounds(left)
        margin, at, wrong = _worst_element(left, right, bounds)
        worst = worst if position else replace(worst, bounds=bounds)
        if margin > worst.margin:
            index = tuple(int(i) for i in np.unravel_index(at, left.shape))
            description = (
                f"output {position} differs in {wrong} of {left.size} "
                f"elements, at worst {right[index]!s} instead of {left[index]!s}"
            )
            worst = Difference(
                margin, position, index, traits, description, bounds, usual_size(left)
            )
    return worst
