"""Runs triage cases, either on threads that each drive their own workers or on a Dask cluster."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from relayreduce.errors import SetupError
from relayreduce.workers.reuse import recall


@dataclass(frozen=True)
class Place:
    executor: Executor
    capacity: Callable[[], int]  # `capacity()` counts slots, or raises if the cluster is lost.
    on_each_machine: Callable[[Callable[[], Any]], list[Any]]


@contextlib.contextmanager
def local(jobs: int) -> Iterator[Place]:
    threads: set[int] = set()
    pool = ThreadPoolExecutor(jobs, "triage", lambda: threads.add(threading.get_ident()))
    try:
        yield Place(pool, lambda: jobs, lambda ask: [pool.submit(ask).result()])
    finally:
        recall(threads)
        pool.shutdown(cancel_futures=True)


@contextlib.contextmanager
def cluster(address: str) -> Iterator[Place]:
    try:
        client = import_module("distributed").Client(address, set_as_default=False, timeout=15)
    except ImportError:
        raise SetupError(
            "--scheduler needs the extra `cluster`: pip install 'dask[distributed]'"
        ) from None
    except (OSError, ValueError) as error:
        raise SetupError(f"cannot reach a Dask scheduler at {address}: {error}") from None

    def capacity() -> int:
        # A Dask client whose scheduler is gone keeps trying to connect, and then raises arbitrary exceptions.
        with contextlib.suppress(Exception):
            if client.status == "running":
                return int(sum(client.nthreads().values()))
        raise SetupError(f"lost the Dask scheduler at {address}; the same command resumes")

    def on_each_machine(ask: Callable[[], Any]) -> list[Any]:
        workers = {address.rpartition(":")[0]: address for address in client.nthreads()}.values()
        asked = [
            client.get_executor(pure=False, workers=[worker], allow_other_workers=True).submit(ask)
            for worker in workers
        ]
        while wait(asked, 5).not_done:
            capacity()
        capacity()
        return [future.result() for future in asked]

    with client:
        yield Place(client.get_executor(pure=False), capacity, on_each_machine)
