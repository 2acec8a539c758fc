"""Leaves an operator open where the program's own dtype may not hold what it computes midway.

The reference widens halves, and orders its steps as numpy does. TVM may take every step in the
program's dtype, in any order and by the textbook formula, so a better result proves no bug.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from relayreduce.graph.operations import UncheckedError


@dataclass(frozen=True)
class _Float:
    name: str
    most_terms: float  # In a longer sum, the roundings of the terms may add up to a large error.
    most_cancelled: float  # The rounding of a term this many times the result's size shows in it.

    @property
    def limits(self) -> Any:
        return ml_dtypes.finfo(self.name)  # type: ignore[no-untyped-call]


_FLOATS = {
    "bfloat16": _Float("bfloat16", 128, 16),
    "float16": _Float("float16", 1024, 16),
    "float32": _Float("float32", 100_000, 800),
    "float64": _Float("float64", math.inf, 4e8),
}
_own: ContextVar[_Float | None] = ContextVar("own", default=None)


@contextlib.contextmanager
def computing_in(dtype: str | None) -> Iterator[None]:
    """Says in which dtype the program has an operator compute. For integers nothing is required."""
    token = _own.set(_FLOATS.get(dtype or ""))
    try:
        yield
    finally:
        _own.reset(token)


def sizes_of(x: Any) -> Any:
    """Returns the magnitudes in float64, with 0 for NaN and infinity, which any order keeps."""
    return np.nan_to_num(np.abs(np.asarray(x, float)), nan=0, posinf=0)


def largest(x: Any) -> float:
    """Returns the largest finite magnitude."""
    ends = max(float(np.max(x, initial=0)), -float(np.min(x, initial=0)))
    return ends if math.isfinite(ends) else float(sizes_of(x).max())


def as_held(x: Any) -> Any:
    """Rounds to the program's dtype."""
    own = _own.get()
    return x if own is None else x.astype(own.name).astype(x.dtype)


def in_own_dtype(x: Any) -> Any:
    """Returns an operand of a product, which TVM casts to `out_dtype`. Halves stay wide."""
    own = _own.get()
    if own is None or own.name == x.dtype.name:
        return x
    if not np.array_equal(as_held(x), x, equal_nan=True):
        _leave_open("round an operand")
    return x.astype(own.name) if own.name == "float64" else x


def ulp_of_one() -> float:
    own = _own.get()
    return float(np.finfo(float).eps if own is None else own.limits.eps)


def overflows(size: Any) -> Any:
    own = _own.get()
    return np.asarray(size, float) > (math.inf if own is None else float(own.limits.max))


def has_room(size: Any) -> bool:
    return not np.any(overflows(size))


def _leave_open(what: str) -> None:
    if (own := _own.get()) is not None:
        raise UncheckedError(f"where {own.name} may {what} midway")


def require_room(size: Any) -> None:
    if not has_room(size):
        _leave_open("overflow")


def require_normal(size: Any) -> None:
    """Requires that a value which is later scaled up has all its digits. Zeros are exact."""
    own = _own.get()
    if own is not None and np.any((size != 0) & (size < float(own.limits.tiny))):
        _leave_open("underflow")


def require_few_terms(count: int) -> None:
    own = _own.get()
    if own is not None and count > own.most_terms:
        _leave_open("round a long sum")


def require_digits(term: Any, result: Any) -> None:
    """Requires that a result is not just what is left when far larger terms have cancelled."""
    own = _own.get()
    if own is not None and np.any(term > own.most_cancelled * result):
        _leave_open("lose the result's digits")


def after_cancelling(term: Any, result: Any) -> Any:
    """Returns a result, if its digits hold. As in a tolerance, the usual size counts too."""
    sizes = sizes_of(result)
    usual = min(float(sizes.mean()), 1) if sizes.size else 0
    require_digits(term * np.isfinite(result), sizes + usual)
    return result


def require_summable(x: Any, count: int, total: Callable[[Any], Any]) -> None:
    """Requires that `total` can add up `count` elements of `x` for each result, in any order."""
    require_few_terms(count)
    if not has_room(count * largest(x)):
        require_room(total(sizes_of(x)))


def require_multipliable(x: Any, product: Callable[[Any], Any]) -> None:
    """Requires that `product` can multiply elements of `x` in any order."""
    sizes = sizes_of(x)
    growing = product(np.maximum(sizes, 1))
    shrinking = product(np.where(sizes > 0, np.minimum(sizes, 1), 1))
    require_room(growing)
    require_normal(np.maximum(shrinking, math.ulp(0)) * (growing > 2))


def require_squarable(x: Any, axes: tuple[int, ...]) -> None:
    """Requires that the squares of `x` can be added up along `axes`."""
    count = math.prod(x.shape[axis] for axis in axes)
    size = largest(x)
    require_few_terms(count)
    if not has_room(count * size * size):
        require_room(np.sum(sizes_of(x) ** 2, axes))
