"""Runs a model in Keras and imports it into Relay."""

from __future__ import annotations

import os
import sys
from importlib import import_module
from typing import Any

from tvm import relay

from relayreduce.runners.messages import Built, ImportChoice
from relayreduce.runners.worker.outputs import flatten
from relayreduce.runners.worker.steps import imported_by, with_weights
from relayreduce.workers.remote.messages import Arrays, Outputs


def import_keras() -> Any:
    """Imports Keras 2 under the module names that TVM expects."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    package, engine = import_module("tf_keras"), import_module("tf_keras.src.engine")
    vars(package)["engine"] = engine
    sys.modules.update({"keras": package, "keras.engine": engine})
    return package


def keras_call(model: Any) -> Built:
    def run(inputs: Arrays, times: int) -> list[Outputs]:
        arrays = [inputs[name] for name in model.input_names]
        return [flatten(model(arrays, training=False)) for _ in range(times)]

    return run


def keras_to_relay(
    model: Any, inputs: Arrays, layout: str | None, choice: ImportChoice
) -> tuple[Any, Arrays]:
    shapes = {name: array.shape for name, array in inputs.items()}
    return with_weights(
        imported_by(relay.frontend.from_keras, choice, model, shapes, layout=layout)
    )
