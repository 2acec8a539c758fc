"""Runs a stock build on poisoned memory, so that one run shows a read of what no kernel has written."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable

from relayreduce.workers.remote.messages import Outputs

_M_PERTURB = -6  # With this option, glibc fills new memory with the complement of a byte.
_LEAST_SECONDS = 2e-5  # Less than this on other threads is the error of reading two clocks.


def _seconds_on_other_threads() -> float:
    return time.process_time() - time.thread_time()


def run_poisoned(run: Callable[[], list[Outputs]], byte: int) -> list[Outputs] | None:
    """Returns None if one run does not settle it: where there is no glibc, or where threads may race."""
    import tvm

    libc = ctypes.CDLL(None)
    if not hasattr(libc, "gnu_get_libc_version"):
        return None
    # The pool of a VM hands out the buffers of earlier runs.
    if clear := tvm.get_global_func("vm.builtin.memory_manager.clear", allow_missing=True):
        clear()
    before = _seconds_on_other_threads()
    libc.mallopt(_M_PERTURB, byte ^ 0xFF)
    try:
        outputs = run()
    finally:
        libc.mallopt(_M_PERTURB, 0)
    return outputs if _seconds_on_other_threads() - before < _LEAST_SECONDS else None
