"""Restores `onnx.mapping` for older TVM releases."""

from __future__ import annotations

import sys
from types import SimpleNamespace

import onnx


def restore_onnx_mapping() -> None:
    if not hasattr(onnx, "mapping"):  # Older TVM needs onnx.mapping; newer onnx lacks it.
        codes = onnx.helper.get_all_tensor_dtypes()
        table = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in codes}
        vars(onnx)["mapping"] = SimpleNamespace(TENSOR_TYPE_TO_NP_TYPE=table)
        sys.modules["onnx.mapping"] = vars(onnx)["mapping"]
