"""Runs a model in onnxruntime, or in `onnx.reference` as a third opinion or a stand-in."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnxruntime

from relayreduce.runners.messages import Built
from relayreduce.runners.worker.builds import package_build
from relayreduce.workers.remote.messages import Arrays, Call, Environment, Outputs, perform


def start() -> Environment:
    builds = {f"{name}_build": package_build(name) for name in ("onnx", "onnxruntime")}
    return {"onnxruntime": onnxruntime.__version__, **builds}


def arrays_in(values: Any) -> Outputs:
    arrays = [x for v in values for x in (arrays_in(v) if isinstance(v, list) else [np.asarray(v)])]
    return [array.astype(str) if array.dtype == object else array for array in arrays]


def _session(model: bytes) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def output_shapes(load: Call) -> dict[str, list[Any]]:
    """Returns the shapes that onnxruntime infers. An unknown size is None."""
    return {output.name: output.shape for output in _session(perform(load)).get_outputs()}


def onnxruntime_session(model: bytes) -> Built:
    session = _session(model)

    def run(inputs: Arrays) -> Outputs:
        outputs = session.run(None, inputs)
        for at, output in enumerate(session.get_outputs()):
            if output.type == "tensor(float8e4m3fn)":  # onnxruntime returns float8 as bytes.
                from ml_dtypes import float8_e4m3fn

                outputs[at] = outputs[at].view(float8_e4m3fn)
        return arrays_in(outputs)

    return lambda inputs, times: [run(inputs) for _ in range(times)]


def require_loadable(load: Call) -> None:
    onnxruntime_session(perform(load))


def reference_evaluator(model: bytes) -> Built:
    from onnx.reference import ReferenceEvaluator

    run = ReferenceEvaluator(model).run
    return lambda inputs, times: [arrays_in(run(None, dict(inputs))) for _ in range(times)]


def confirmed_evaluator(data: bytes) -> Built:
    """Runs the reference evaluator as a side, where a mistake of its own would be blamed on TVM."""
    import onnx
    from onnx.reference import ReferenceEvaluator

    from relayreduce.formats.onnx.worker.second_opinion import require_confirmed

    model = onnx.load_model_from_string(data)
    evaluator = ReferenceEvaluator(model)

    def run(inputs: Arrays) -> Outputs:
        values: Any = evaluator.run(None, dict(inputs), intermediate=True)
        require_confirmed(model, values, onnxruntime_session, arrays_in)
        return arrays_in(values[output.name] for output in model.graph.output)

    return lambda inputs, times: [run(inputs) for _ in range(times)]
