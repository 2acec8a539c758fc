"""Starts whichever ONNX importer this TVM has: Relay's, or else Relax's."""

from __future__ import annotations

import importlib.util

import onnx

from relayreduce.runners.worker.builds import package_build
from relayreduce.workers.remote.messages import Environment


def start() -> Environment:
    facts = {"onnx": onnx.__version__, "onnx_build": package_build("onnx")}
    if importlib.util.find_spec("tvm.relay") is not None:
        from relayreduce.runners.relay.worker import startup

        return {**startup.start(), **facts, "ir": "Relay"}
    from relayreduce.formats.onnx.worker import relax_importer  # noqa: F401
    from relayreduce.runners.relax.worker import stock

    return {**stock.start(), **facts, "ir": "Relax"}
