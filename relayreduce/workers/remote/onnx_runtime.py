"""onnxruntime, and ONNX's reference implementation as a third opinion."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime

from .server import note

Json = dict[str, Any]


def start() -> Json:
    return {"onnxruntime": onnxruntime.__version__}


def _arrays(values: Any) -> list[Any]:
    return [x for v in values for x in (_arrays(v) if isinstance(v, list) else [np.asarray(v)])]


def run(program: Json) -> list[list[Any]]:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = program["model"].tobytes()
    session = onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    note(phase="run")
    return [_arrays(session.run(None, program["inputs"]))]


def reference(program: Json) -> list[Any]:
    from onnx.reference import ReferenceEvaluator

    evaluator: Any = ReferenceEvaluator
    return _arrays(evaluator(program["model"].tobytes()).run(None, program["inputs"]))
