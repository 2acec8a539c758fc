"""Imports an ONNX model into Relay."""

from __future__ import annotations

from typing import Any

import onnx
from tvm import relay

from relayreduce.formats.onnx.worker.mapping import restore_onnx_mapping
from relayreduce.runners.messages import ImportChoice
from relayreduce.runners.worker.steps import imported_by, with_weights
from relayreduce.workers.remote.messages import Arrays


def onnx_to_relay(
    model: Any, inputs: Arrays, layout: str | None, choice: ImportChoice
) -> tuple[Any, Arrays]:
    restore_onnx_mapping()
    shapes = {name: array.shape for name, array in inputs.items()}
    proto = onnx.load_from_string(model)
    importer = relay.frontend.from_onnx
    return with_weights(imported_by(importer, choice, proto, shapes, freeze_params=True))
