"""Loads and warms up torch and Relax when a worker starts."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import typing
import warnings

from relayreduce.runners.relax.worker import stock
from relayreduce.runners.worker.builds import package_build
from relayreduce.workers.remote.messages import Environment


def start() -> Environment:
    import torch
    from torch._export import utils

    from relayreduce.formats.torch.worker import operators, sides  # noqa: F401

    torch.set_num_threads(1)  # torch's threads would not survive a fork.
    warnings.simplefilter("ignore")
    # Cache torch's scan of its own operators, which otherwise takes half of the time to import a small model.
    if hasattr(utils, "_materialize_cpp_cia_ops"):
        utils._materialize_cpp_cia_ops = functools.cache(utils._materialize_cpp_cia_ops)
    # Each decomposition subscripts this 20,000 times, which only `typing` caches.
    vars(torch._ops)["Callable"] = typing.Callable
    # The first export takes seconds, so export once here to spare every forked worker that delay.
    with contextlib.suppress(Exception):
        torch.export.export(torch.nn.ReLU(), (torch.ones(1),)).run_decompositions()
    if importlib.util.find_spec("tvm.relay") is not None:
        importlib.import_module("relayreduce.runners.relay.worker.startup").start()
    facts = {"torch": str(torch.__version__), "torch_build": package_build("torch"), "ir": "Relax"}
    return {**stock.start(), **facts}
