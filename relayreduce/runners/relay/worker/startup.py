"""Imports Relay, and does once what every worker forked afterwards would otherwise repeat."""

from __future__ import annotations

import contextlib
import functools
from importlib import import_module

from relayreduce.workers.remote.messages import Environment, RefusedError


def start() -> Environment:
    import_module("tvm.relay")
    import tvm

    if not hasattr(tvm.relay, "parse"):
        raise RefusedError(f"TVM {tvm.__version__} is too old: Relay needs 0.12 to 0.19")
    from relayreduce.runners.relay.worker import incremental, passes, stock  # noqa: F401
    from relayreduce.runners.worker.environment import describe

    compiler = tvm.relay.backend.te_compiler
    if hasattr(compiler, "libinfo"):  # TVM calls the slow `libinfo` for every dimension.
        compiler.libinfo = functools.lru_cache(None)(compiler.libinfo)
    environment = describe()
    with contextlib.suppress(Exception):
        tvm.relay.build(stock.trivial_module(), "llvm")
        tvm.te.placeholder((1,))  # TVM throws in here; its first backtrace loads all symbols.
    return environment
