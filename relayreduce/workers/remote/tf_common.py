"""Starts TensorFlow quietly, on one thread, with Keras 2, which is all that TVM can import."""

from __future__ import annotations

import os
from typing import Any

os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")

import tensorflow as tf

from . import relay_models

__all__ = ["RefusedError", "start", "tensor_type", "tf"]


class RefusedError(Exception):
    """Its message is for the user."""


def start() -> dict[str, Any]:
    return {**relay_models.start(), "tensorflow": tf.__version__}


def tensor_type(tensor: Any) -> Any:
    if tensor.shape.rank is None or not (tensor.dtype.is_numeric or tensor.dtype.is_bool):
        return "unknown"
    shape = ["?" if size is None else size for size in tensor.shape.as_list()]
    return {"shape": shape, "dtype": tensor.dtype.name}
