"""Converts TensorFlow and Keras types to plain JSON."""

from __future__ import annotations

from typing import Any


def plain_type(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return list(map(plain_type, value))
    if value.shape.rank is None or not (value.dtype.is_numeric or value.dtype.is_bool):
        return "unknown"
    shape = ["?" if size is None else size for size in value.shape.as_list()]
    return {"shape": shape, "dtype": value.dtype.name}
