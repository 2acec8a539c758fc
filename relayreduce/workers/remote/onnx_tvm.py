"""An ONNX model through whichever importer this TVM has: Relay's, or else Relax's."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import types
from typing import Any

import onnx
import tvm

Json = dict[str, Any]
_HAS_RELAY = importlib.util.find_spec("tvm.relay") is not None
_backend: Any = importlib.import_module(
    f"{__package__}.{'relay_models' if _HAS_RELAY else 'relax_backend'}"
)


def start() -> Json:
    if not hasattr(onnx, "mapping"):  # older TVMs need it, and newer onnx has dropped it
        helper = onnx.helper
        table = {
            code: helper.tensor_dtype_to_np_dtype(code) for code in helper.get_all_tensor_dtypes()
        }
        stand_in: Any = types.SimpleNamespace(TENSOR_TYPE_TO_NP_TYPE=table)
        sys.modules["onnx.mapping"] = vars(onnx)["mapping"] = stand_in
    if not _HAS_RELAY:
        importlib.import_module("tvm.relax.frontend.onnx")
    return {**_backend.start(), "onnx": onnx.__version__, "ir": "Relay" if _HAS_RELAY else "Relax"}


def _imported(program: Json, side: Json) -> Any:
    model = onnx.load_model_from_string(program["model"].tobytes())
    if not _HAS_RELAY:
        return tvm.relax.frontend.onnx.from_onnx(model)
    shapes = {name: array.shape for name, array in program["inputs"].items()}
    return tvm.relay.frontend.from_onnx(model, shapes, freeze_params=True)


_calls = _backend.ModelCalls(_imported)
run, run_fast, trail, lowered = _calls.run, _calls.run_fast, _calls.trail, _calls.lowered
