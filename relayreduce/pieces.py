"""Walks a large tensor in pieces, so that no sum or comparison holds a widened copy of the whole tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

LARGE_BYTES = 1 << 25
PIECE = 1 << 18  # A piece has this many elements.


def pieces(array: Any) -> Iterator[Any]:
    flat = array.reshape(-1)
    return (flat[start : start + PIECE] for start in range(0, flat.size, PIECE))


def magnitude(array: Any) -> float:
    """Returns the sum of an array's absolute values, which no change of layout affects."""
    return float(sum(np.abs(piece.astype(np.float64)).sum() for piece in pieces(array)))
