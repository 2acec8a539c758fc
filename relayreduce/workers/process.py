"""Controls one worker process, and the parent process that forks workers."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import psutil

from relayreduce.errors import SetupError
from relayreduce.oracle.timing import Usage
from relayreduce.workers.calls import Reply
from relayreduce.workers.remote import wire
from relayreduce.workers.remote.messages import Note
from relayreduce.workers.variables import variables_for

_LAUNCHER = Path(__file__).parent / "remote" / "launch.py"
_SECONDS_BETWEEN_LOOKS = 0.05


def _tail(log: Path) -> str:
    with contextlib.suppress(OSError):
        return log.read_bytes()[-(1 << 14) :].decode(errors="replace")
    return ""


class _Meter:
    """Measures the time and memory of one call, and ends the call once it exceeds a limit."""

    def __init__(self, pid: int, seconds: float, most: Usage | None, cap: int) -> None:
        self._pid, self._seconds, self._most = pid, seconds, most
        self._cap = cap
        self._started, (_, self._bytes_before) = time.monotonic(), self._read()
        self._run_started: float | None = None
        self.usage, self.is_over = Usage(), threading.Event()
        self.excess: Reply[Any] | None = None

    def _read(self) -> tuple[float, int]:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self._pid)
            return sum(process.cpu_times()[:2]), process.memory_info().rss
        return 0.0, 0

    def begin_run(self) -> None:
        self._run_started = self._read()[0]

    def look(self) -> None:
        cpu, memory = self._read()
        run_seconds = 0 if self._run_started is None else cpu - self._run_started
        self.usage = self.usage.or_more(Usage(run_seconds, memory - self._bytes_before))

    def _excess(self) -> Reply[Any] | None:
        if time.monotonic() - self._started > self._seconds:
            return Reply("timeout", None, message=f"no answer within {self._seconds:.3g} s")
        if self.usage.bytes > self._cap:  # It ends as if the system had killed it for its memory.
            return Reply("crash", None, message="SIGKILL")
        if self._most is not None and self.usage.run_seconds > self._most.run_seconds:
            return Reply("runaway", None, message="it runs far longer than the original")
        if self._most is not None and self.usage.bytes > self._most.bytes:
            return Reply("runaway", None, message="it takes far more memory than the original")
        return None

    def watch(self, end: Callable[[], object]) -> None:
        while not self.is_over.wait(_SECONDS_BETWEEN_LOOKS):
            self.look()
            if (excess := self._excess()) is not None:
                self.excess = excess
                end()
                return


class Worker:
    def __init__(
        self,
        pid: int,
        reader: IO[bytes],
        writer: IO[bytes],
        log: Path,
        end: Callable[[], int],
        memory_bytes: int,
    ):
        """`memory_bytes` is watched from here too, as a process's own limit does not count all memory."""
        self._memory_bytes = memory_bytes
        self._reader, self._writer, self._log, self._end = reader, writer, log, end
        self._lock = threading.Lock()
        self.exit_code: int | None = None
        self.served, self._pid = 0, pid

    @property
    def own_bytes(self) -> int:
        """Returns the memory that the worker shares with no other process."""
        with contextlib.suppress(psutil.Error):
            return int(psutil.Process(self._pid).memory_full_info().uss)
        return 0

    def call(self, request: bytes, seconds: float, most: Usage | None = None) -> Reply[Any]:
        notes: list[Note] = []
        meter = _Meter(self._pid, seconds, most, self._memory_bytes)
        threading.Thread(target=meter.watch, args=[self.kill], daemon=True).start()
        self.served += 1
        try:
            wire.send(self._writer, request)
            while "note" in (answer := wire.receive(self._reader)):
                notes.append(answer["note"])
                if answer["note"].get("phase") == "run":
                    meter.begin_run()
            return replace(Reply.of(answer, notes), usage=meter.usage)
        except (EOFError, ConnectionError):
            code = self.kill()
            if meter.excess is not None:
                return replace(meter.excess, notes=notes)
            cause = signal.Signals(-code).name if code < 0 else f"exit code {code}"
            return Reply("crash", None, notes, meter.usage, message=cause, log=_tail(self._log))
        except BaseException:
            self.kill()  # The worker's late answer would be taken for that of the next request.
            raise
        finally:
            meter.is_over.set()

    def kill(self) -> int:
        with self._lock:
            if self.exit_code is None:
                self.exit_code = self._end()
            return self.exit_code

    def close(self) -> None:
        self.kill()
        for closing in (self._reader.close, self._writer.close, self._log.unlink):
            with contextlib.suppress(OSError):
                closing()


class Parent:
    """Imports a runtime once and forks workers."""

    def __init__(
        self, python: str, start_function: str, is_stock: bool, scratch: Path, memory_bytes: int
    ) -> None:
        self._variables, self._is_stock = variables_for(python, scratch), is_stock
        self._python, self._start_function, self._scratch = python, start_function, scratch
        self._memory_bytes = memory_bytes
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.greeting = self._start()

    def kill(self) -> None:
        if (process := self._process) is not None:
            process.kill()

    def _new_log(self) -> Path:
        descriptor, path = tempfile.mkstemp(".log", dir=self._scratch)
        os.close(descriptor)
        return Path(path)

    def _launch(self, log: Path, channel: Any) -> subprocess.Popen[bytes]:
        arguments = [self._start_function, self._scratch, log, self._memory_bytes, os.getpid()]
        try:
            with log.open("ab") as errors:
                return subprocess.Popen(
                    [self._python, str(_LAUNCHER), *map(str, arguments)],
                    stdin=channel,
                    stdout=channel,
                    stderr=errors,
                    env=self._variables | {"RELAYREDUCE_STOCK": "1" if self._is_stock else ""},
                    start_new_session=True,  # Workers must survive Ctrl-C, as the host needs them.
                )
        except OSError as error:
            raise SetupError(f"cannot run {self._python}: {error.strerror}") from None

    def _read_greeting(self, reader: IO[bytes], log: Path) -> Reply[Any]:
        try:
            return Reply.of(wire.receive(reader), [])
        except (EOFError, ConnectionError, ValueError, MemoryError, OverflowError):
            return Reply("crash", None, message=_tail(log).strip() or "it ended without a word")

    def _start(self) -> Reply[Any]:
        log = self._new_log()
        self._socket, theirs = socket.socketpair()
        with theirs:
            self._process = self._launch(log, theirs)
        self._replies = self._socket.makefile("rb")
        return self._read_greeting(self._replies, log)

    def is_current(self) -> bool:
        """Returns whether a new parent would load the same files. After a rebuild of TVM it would not."""
        if not self.greeting.is_ok or self._variables != variables_for(self._python, self._scratch):
            return False
        with self._lock, contextlib.suppress(EOFError, OSError):
            return self._process is not None and bool(self._ask(b"c", None, []))
        return False

    def new_worker(self, has_threads: bool) -> Worker:
        """Starts a worker. With `has_threads`, TVM's kernels use as many threads as they do under plain Python."""
        log = self._new_log()
        ours, theirs = socket.socketpair()
        settings = {"log": str(log), "has_threads": has_threads}
        with self._lock, ours, theirs:
            try:
                pid = self._ask(b"f", settings, [theirs.fileno()])
            except (EOFError, OSError):  # The parent process was killed, so it is restarted.
                self.close()
                self._start()
                pid = self._ask(b"f", settings, [theirs.fileno()])
            process = self._process
            reader, writer = ours.makefile("rb"), ours.makefile("wb")
            return Worker(
                pid, reader, writer, log, lambda: self._end(process, pid), self._memory_bytes
            )

    def _ask(self, command: bytes, argument: object, descriptors: list[int]) -> int:
        try:
            socket.send_fds(self._socket, [command + wire.frame(argument)], descriptors)
            return int(wire.receive(self._replies))
        except KeyboardInterrupt:
            self.close()  # A new parent starts, or the late reply would answer the next command.
            raise

    def _end(self, parent: object, pid: int) -> int:
        with self._lock, contextlib.suppress(EOFError, OSError):
            if parent is self._process:
                return self._ask(b"e", pid, [])
        return -signal.SIGKILL

    def close(self) -> None:
        with self._lock:
            if self._process is not None:
                self._replies.close()
                self._socket.close()
                try:
                    self._process.wait(5)
                except subprocess.TimeoutExpired:
                    self._process.kill()
                    self._process.wait()
                self._process = None
