"""Keeps workers alive between jobs, so that a loop over many programs starts TVM once and keeps its kernels."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterator

from relayreduce.errors import InputError, NoFailureError
from relayreduce.oracle.timing import Deadline
from relayreduce.workers.pool import Workers

# Idle pools are kept by process id, since a forked process must not use its parent's workers.
_idle: dict[int, list[Workers]] = defaultdict(list)
_lent: dict[int, Workers] = {}  # Pools in use are kept by thread id.
_lock = threading.Lock()


@contextlib.contextmanager
def borrowed_workers(seconds: float | None = None) -> Iterator[Workers]:
    """Lends a pool of workers to one job, which may take `seconds`. No two jobs share a pool at the same time."""
    with _lock:
        idle = _idle[os.getpid()]
        workers = _lent[threading.get_ident()] = idle.pop() if idle else Workers()
    workers.deadline = Deadline(seconds)
    is_reusable = False
    try:
        workers.retire_stale()
        yield workers
        is_reusable = True
    except (InputError, NoFailureError):
        is_reusable = True
        raise
    finally:
        _lent.pop(threading.get_ident(), None)
        if is_reusable and not workers.is_closed:
            workers.forget_tensors()
            workers.retire_grown()
            idle.append(workers)
        else:
            workers.close()


def recall(thread_ids: set[int]) -> None:
    """Ends the jobs of the given threads by closing their workers."""
    for workers in [workers for thread, workers in list(_lent.items()) if thread in thread_ids]:
        workers.close()


@atexit.register
def _close_idle() -> None:
    while _idle[os.getpid()]:
        _idle[os.getpid()].pop().close()
