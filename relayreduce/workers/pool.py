"""Keeps a pool of long-lived workers, shared by threads and by jobs."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace
from pathlib import Path
from typing import Any

from relayreduce.errors import NoAnswerError, OptionError, SetupError
from relayreduce.graph import Tensor
from relayreduce.oracle.timing import Deadline, Usage
from relayreduce.pieces import LARGE_BYTES
from relayreduce.workers import memory
from relayreduce.workers.calls import Reply, Request, Result, request
from relayreduce.workers.process import Parent, Worker
from relayreduce.workers.remote import own_code, wire
from relayreduce.workers.remote.messages import OWN_CODE, Environment
from relayreduce.workers.remote.stand_ins import name_of

_REQUESTS_PER_WORKER = 4000  # Workers are retired, since compiled code is never unloaded.
_MOST_IDLE_BYTES = 128 << 20
_LOADING_SECONDS = 600


@dataclass(frozen=True)
class Runtime:
    """A runtime is a Python interpreter, and the function that imports what its workers need."""

    start: Callable[[], Environment]
    python: str = sys.executable
    is_stock: bool = False  # The workers of a stock runtime take no shortcuts.
    imports: tuple[str, ...] = ()  # Each worker first runs these files of the user's.


class Cancelled(Exception):
    """The request was in flight when `Workers.cancel` was called."""


class Workers:
    def __init__(self) -> None:
        try:
            self._scratch = Path(tempfile.mkdtemp(prefix="relayreduce-"))
        except OSError as error:
            raise SetupError(f"cannot make a temporary folder: {error}") from None
        self._lock = threading.Lock()
        self._starting: dict[Runtime, threading.Lock] = defaultdict(threading.Lock)
        self._parents: dict[Runtime, Parent] = {}
        self._idle: dict[tuple[Runtime, str], list[Worker]] = defaultdict(list)
        self._ends: set[Callable[[], object]] = set()  # Each callback ends one request in flight.
        self._shared: set[Path] = set()
        self._own_code: dict[Runtime, str] = {}  # A runtime with imports has their digest.
        self._epoch = 0
        self.is_closed = False
        self.last_was_clean = (
            False  # The last `check` that borrowed these workers found no failure.
        )
        self.deadline = Deadline()  # No request of the present job outlasts it.

    def __enter__(self) -> Workers:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def greeting(self, runtime: Runtime) -> Reply[Environment]:
        """Returns the runtime's description of itself, or the reason why it does not start."""
        greeting = self._parent(runtime).greeting
        if not runtime.imports or not greeting.is_ok:
            return greeting
        if runtime not in self._own_code:
            self._give_back(runtime, "", self._take(runtime, ""))
        return Reply("ok", {**greeting.result, OWN_CODE: self._own_code[runtime]})

    def new_folder(self) -> Path:
        """Returns a folder that lasts as long as the workers."""
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def call(
        self,
        runtime: Runtime,
        request: Request[Result],
        seconds: float,
        lane: str | None = "",
        most: Usage | None = None,
    ) -> Reply[Result]:
        """Runs `request` in a worker of `lane`, or in a new process if `lane` is None.

        Workers of the lane "" run kernels on one thread, and all others as plain Python would. The request is ended
        once it exceeds `seconds` or `most`.
        """
        frame = wire.frame(request.call, self._encode)
        for is_retry in (False, True):
            lane = None if is_retry else lane
            worker = self._take(runtime, lane)
            try:
                with self.cancellable(worker.kill):
                    reply = worker.call(frame, seconds, most)
            finally:
                self._give_back(runtime, lane, worker)
            # A crash is retried in a new process if an earlier candidate may have corrupted the worker, or it was
            # killed.
            is_suspect = worker.served > 1 or reply.message == "SIGKILL"
            if reply.status != "crash" or not is_suspect:
                break
        if reply.kind == "own":  # That says nothing of TVM or of the program.
            raise NoAnswerError(
                f"a fault of relayreduce kept a worker from answering: {reply.cause}"
            )
        return reply

    @contextlib.contextmanager
    def cancellable(self, end: Callable[[], object]) -> Iterator[None]:
        """Has `cancel` or the deadline call `end` while the block runs, and then raises to discard its result."""
        seconds = self.deadline.seconds_left()
        with self._lock:
            if self.is_closed:
                raise Cancelled
            epoch = self._epoch
            self._ends.add(end)
        alarm = threading.Timer(seconds, end)
        if math.isfinite(seconds):
            alarm.start()
        try:
            yield
        finally:
            alarm.cancel()
            with self._lock:
                self._ends.discard(end)
        if epoch != self._epoch:
            raise Cancelled
        self.deadline.seconds_left()

    def cancel(self) -> None:
        """Ends the requests in flight. Later requests are served as usual."""
        with self._lock:
            self._epoch += 1
            ends = list(self._ends)
        for end in ends:
            end()

    def forget_tensors(self) -> None:
        """Deletes the files through which large tensors were shared. Call this only between two jobs."""
        with self._lock:
            while self._shared:
                self._shared.pop().unlink(missing_ok=True)

    def retire_grown(self) -> None:
        """Ends idle workers that have grown large, as TVM never frees a compile's memory. Call this between jobs."""
        with self._lock:
            for idle in self._idle.values():
                for worker in [worker for worker in idle if worker.own_bytes > _MOST_IDLE_BYTES]:
                    idle.remove(worker)
                    worker.close()

    def retire_stale(self) -> None:
        """Ends the runtimes whose files or environment variables have changed. Call this only between two jobs."""
        self._own_code.clear()  # The user is likely to have edited their own code.
        for key in [key for key in self._idle if key[0].imports]:
            for worker in self._idle.pop(key):
                worker.close()
        for runtime in [r for r, parent in self._parents.items() if not parent.is_current()]:
            for key in [key for key in self._idle if key[0] == runtime]:
                for worker in self._idle.pop(key):
                    worker.close()
            self._parents.pop(runtime).close()

    def close(self) -> None:
        self.is_closed = True
        self.cancel()
        for workers in self._idle.values():
            while workers:
                workers.pop().close()
        for parent in self._parents.values():
            parent.close()
        shutil.rmtree(self._scratch, ignore_errors=True)

    def _parent(self, runtime: Runtime) -> Parent:
        runtime = replace(runtime, imports=())
        with self._lock:
            starting = self._starting[runtime]
        with starting:
            if self.is_closed:
                raise Cancelled
            if runtime not in self._parents:
                cap = memory.available_bytes() // 2
                start = ":".join(astuple(name_of(runtime.start)))
                parent = Parent(runtime.python, start, runtime.is_stock, self._scratch, cap)
                try:
                    with self.cancellable(parent.kill):
                        parent.start()
                except BaseException:
                    parent.kill()
                    parent.close()
                    raise
                self._parents[runtime] = parent
            return self._parents[runtime]

    def _take(self, runtime: Runtime, lane: str | None) -> Worker:
        with self._lock:
            if lane is not None and (idle := self._idle[runtime, lane]):
                return idle.pop()
        worker = self._parent(runtime).new_worker(has_threads=lane != "")
        if runtime.imports:
            self._load_own_code(runtime, worker)
        return worker

    def _load_own_code(self, runtime: Runtime, worker: Worker) -> None:
        """Runs the user's files after the fork, since the threads that they may start would not survive one."""
        frame = wire.frame(request(own_code.load, runtime.imports).call, self._encode)
        with self.cancellable(worker.kill):
            reply = worker.call(frame, _LOADING_SECONDS)
        if not reply.is_ok:
            worker.close()
            raise OptionError(f"your own code cannot be loaded: {reply.cause}")
        worker.served = 0
        self._own_code.setdefault(runtime, reply.result)

    def _give_back(self, runtime: Runtime, lane: str | None, worker: Worker) -> None:
        with self._lock:
            is_fit = worker.exit_code is None and worker.served < _REQUESTS_PER_WORKER
            if lane is not None and is_fit:
                self._idle[runtime, lane].append(worker)
                return
        worker.close()

    def _encode(self, item: Tensor | Callable[..., Any]) -> dict[str, Any]:
        if isinstance(item, Tensor):
            return self._shared_tensor(item)
        return {"$function": astuple(name_of(item))}

    def _shared_tensor(self, tensor: Tensor) -> dict[str, str]:
        """Large tensors are written once and mapped by every worker that needs them."""
        if tensor.array.nbytes <= wire.INLINE_BYTES:
            return wire.inline(tensor.array)
        path = self._scratch / f"{tensor.digest}.npy"
        with self._lock:
            if path not in self._shared:
                try:
                    os.replace(wire.handed_over(tensor.array, str(self._scratch))["$once"], path)
                except OSError as error:
                    raise SetupError(f"cannot write to {self._scratch}: {error}") from None
                self._shared.add(path)
                if (
                    tensor.array.nbytes > LARGE_BYTES
                ):  # The file's pages replace this process's copy.
                    tensor.array = wire.mapped(str(path))
        return {"$shared": str(path)}
