"""Defines tensors that compare and hash by content."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import ml_dtypes  # noqa: F401  (The import teaches numpy dtypes such as bfloat16 and int4.)
import numpy as np
from numpy.typing import ArrayLike, NDArray

from relayreduce.graph.types import TensorType

Array = NDArray[Any]


def dtype_name(dtype: np.dtype[Any]) -> str:
    """Returns a dtype's name. Every string dtype is named "str", whatever its length."""
    return "str" if dtype.kind in "UO" else dtype.name


def dtype_kind(name: str) -> str:
    """Returns numpy's `dtype.kind`, extended to dtypes such as bfloat16, or "" if no array can have the dtype."""
    try:
        dtype = np.dtype(name)
    except (TypeError, ValueError, SyntaxError):
        return ""
    kinds = {
        "bool": "b",
        "int": "i",
        "uint": "u",
        "float": "f",
        "bfloat": "f",
        "complex": "c",
        "str": "U",
    }
    is_exact = dtype_name(dtype) == name
    return next((kind for stem, kind in kinds.items() if is_exact and name.startswith(stem)), "")


class Tensor:
    """Wraps a numpy array, which must not be changed afterwards."""

    def __init__(self, array: ArrayLike) -> None:
        self.array: Array = np.asarray(array, order="C")

    @cached_property
    def digest(self) -> str:
        content = hashlib.sha1(str(self.type).encode(), usedforsecurity=False)
        content.update(self.array.reshape(-1).view(np.uint8).data)
        return content.hexdigest()

    @cached_property
    def type(self) -> TensorType:
        return TensorType(self.array.shape, dtype_name(self.array.dtype))

    @cached_property
    def complexity(self) -> int:
        """Returns how hard the elements are to read: 0 and 1 are simplest, then numbers with few digits."""
        return int(element_costs(self.array).sum())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tensor) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"Tensor({self.type}, {self.digest[:12]})"


Values = Mapping[int, Tensor]
MOST_DIGITS = 3
# Larger tensors are costed only by how many elements are not 0 or 1, since a full scan is slow.
_COSTED_ELEMENTS = 4096
_EXACT_POWERS_OF_TEN = 22  # float64 holds powers of ten exactly up to 1e22.


def round_to_digits(array: Array, digits: int) -> Array:
    """Rounds `array` to `digits` significant decimal digits, keeping its dtype."""
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64).reshape(-1)
        power = np.floor(np.log10(np.abs(wide))) - digits + 1
        whole, scale = np.round(wide / 10.0**power), 10.0 ** np.abs(power)
        # Negative powers of ten divide, since 3 / 10 is exactly the float 0.3, but 3 * 0.1 is not.
        exact = np.where(power < 0, whole / scale, whole * scale)
        if array.dtype == np.float64:
            far = np.isfinite(whole) & (np.abs(power) > _EXACT_POWERS_OF_TEN)
            parts = zip(whole[far], power[far], strict=True)
            exact[far] = [float(f"{m:.0f}e{e:.0f}") for m, e in parts]
        rounded = exact.reshape(array.shape).astype(array.dtype)
        kept = np.isfinite(exact).reshape(array.shape) & np.isfinite(rounded)
        return np.where(kept, rounded, array)


def element_costs(array: Array) -> Array:
    if array.dtype.kind == "U":
        return np.char.str_len(array)
    if array.dtype.kind == "c":
        return element_costs(np.stack([array.real, array.imag]))
    if array.size > _COSTED_ELEMENTS:
        return np.asarray(40 * np.count_nonzero((array != 0) & (array != 1)))
    with np.errstate(all="ignore"):
        wide = array.astype(np.float64)
        costs = np.full(array.shape, 40)
        for digits in range(MOST_DIGITS, 0, -1):
            costs = np.where(round_to_digits(array, digits) == array, 8 * digits, costs)
        costs = np.where((wide == np.round(wide)) & (np.abs(wide) < 10), 3, costs)
        costs = np.where(np.abs(wide) == 1, 1, costs)
        costs = np.where(wide == 0, 0, costs) + np.signbit(wide)
        return np.where(np.isfinite(wide), costs, 50)


def count_of_detailed(array: Array) -> int:
    """Counts the finite elements that have more than one digit, and the strings that are not empty."""
    if array.dtype.kind == "U":
        return int(np.count_nonzero(array))
    wide = np.abs(array).astype(np.float64) if array.dtype.kind == "c" else array
    return int(np.count_nonzero(np.isfinite(wide) & (round_to_digits(wide, 1) != wide)))
