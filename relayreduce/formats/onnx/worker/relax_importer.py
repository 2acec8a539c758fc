"""Imports an ONNX model into Relax."""

from __future__ import annotations

from typing import Any

import onnx
from tvm.relax.frontend.onnx import from_onnx

from relayreduce.formats.onnx.worker.mapping import restore_onnx_mapping
from relayreduce.runners.messages import ImportChoice
from relayreduce.runners.worker.steps import imported_by


def onnx_to_relax(model: bytes, choice: ImportChoice) -> Any:
    return imported_by(from_onnx, choice, onnx.load_from_string(model))


def onnx_to_older_relax(model: bytes, choice: ImportChoice) -> Any:
    restore_onnx_mapping()
    return onnx_to_relax(model, choice)
