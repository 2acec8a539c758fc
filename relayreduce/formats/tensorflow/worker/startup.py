"""Starts TensorFlow quietly, on one thread, and with Keras 2, the only Keras that TVM can import."""

from __future__ import annotations

import os
from importlib import import_module

from relayreduce.runners.relay.worker import startup
from relayreduce.runners.worker.builds import package_build
from relayreduce.workers.remote.messages import Environment


def start() -> Environment:
    os.environ.update(TF_USE_LEGACY_KERAS="1", TF_CPP_MIN_LOG_LEVEL="3", CUDA_VISIBLE_DEVICES="")
    os.environ.update(TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    version = import_module("tensorflow").__version__
    builds = {f"{name}_build": package_build(name) for name in ("tensorflow", "tf_keras")}
    return {**startup.start(), "tensorflow": version, **builds}
