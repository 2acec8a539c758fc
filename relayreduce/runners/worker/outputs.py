"""Converts the results of any executor to arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from relayreduce.workers.remote.messages import RefusedError


def array_of(tensor: Any) -> Any:
    array = tensor.numpy()
    if str(tensor.dtype) == "bfloat16":  # Older TVMs return bfloat16 as uint16 bits.
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def flatten(value: Any) -> list[Any]:
    if value is None:
        return []
    if hasattr(value, "numpy"):
        return [array_of(value)]
    if isinstance(value, (bool, int, float)):
        return [np.asarray(value)]
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return [np.array(list(value), "int64")]
    try:
        items = iter(getattr(value, "fields", value))
    except TypeError:
        raise RefusedError("it returns an object that is no tensor, shape or tuple") from None
    return [array for item in items for array in flatten(item)]
