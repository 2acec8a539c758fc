"""Serves requests in a worker. Importing a runtime takes seconds, so one process imports it and forks workers."""

from __future__ import annotations

import contextlib
import ctypes
import gc
import json
import os
import resource
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from relayreduce.workers.remote import wire
from relayreduce.workers.remote.errors import described
from relayreduce.workers.remote.messages import Answer, Call, Note, perform
from relayreduce.workers.remote.stand_ins import FunctionName

_LOG_TAIL = 1 << 16
_to_host: list[IO[bytes]] = []
_watched: dict[str, object] = {}  # The runtime's files are watched for changes.
_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36  # These are options of Linux's prctl.


def _state_of(path: str) -> object:
    with contextlib.suppress(OSError):
        facts = os.stat(path)
        return facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns
    return None


def watch(paths: Iterable[str]) -> list[object]:
    """Returns the files' states, and watches them: once one changes, no later job uses this runtime."""
    return [_watched.setdefault(path, _state_of(path)) for path in paths]


def note(facts: Note) -> None:
    for host in _to_host:
        wire.send(host, wire.frame(Answer(note=facts)))


def logged() -> str:
    """Returns what the runtime has printed during this request."""
    sys.stdout.flush()
    sys.stderr.flush()
    end = os.lseek(2, 0, os.SEEK_END)
    os.lseek(2, max(0, end - _LOG_TAIL), os.SEEK_SET)
    return os.read(2, _LOG_TAIL).decode(errors="replace")


def forget_log() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.ftruncate(2, 0)


def _log_to(path: str) -> None:
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND)
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    os.close(descriptor)


def _answer(call: Call) -> Answer:
    try:
        return Answer(result=perform(call))
    except (Exception, SystemExit) as error:
        return Answer(error=described(error, logged()))


def _serve(reader: IO[bytes], writer: IO[bytes], scratch: str) -> None:
    _to_host[:] = [writer]
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            request = wire.receive(reader)
            os.ftruncate(2, 0)
            answer = _answer(request)
            try:
                data = wire.frame(answer, lambda array: wire.handed_over(array, scratch))
            except OSError as error:
                data = wire.frame(Answer(broken=f"cannot write to {scratch}: {error.strerror}"))
            except (TypeError, ValueError) as error:  # The result cannot be serialised.
                data = wire.frame(Answer(error={**described(error, ""), "kind": "own"}))
            del request, answer  # Large tensors are freed now, as the next request may be far off.
            wire.send(writer, data)


def _limit(memory_bytes: int) -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError, OSError):  # A lower limit may already be in force.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_bytes, memory_bytes))
    _prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, value)


def _allow_threads() -> None:
    """Restores the user's thread settings, which TVM reads only when the first parallel loop runs."""
    for name, value in json.loads(os.environ["RELAYREDUCE_OWN_THREADS"]).items():
        os.environ.pop(name)
        os.environ.update({} if value is None else {name: value})


def _orphans(workers: set[int]) -> set[int]:
    """Returns the orphans of workers, even detached ones, which Linux hands to this process as their subreaper."""
    with contextlib.suppress(OSError):
        listed = Path(f"/proc/self/task/{os.getpid()}/children").read_text()
        return set(map(int, listed.split())) - workers
    return set()


def _end(pid: int, others: set[int]) -> int:
    """Ends a worker and every process that it started, as a user's script may do, and returns its exit code."""
    os.kill(pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        os.killpg(pid, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    while orphans := _orphans(others):
        for orphan in orphans:
            os.kill(orphan, signal.SIGKILL)
            os.waitpid(orphan, 0)
    return code


def _fork_workers(host: socket.socket, scratch: str, memory_bytes: int) -> None:
    """Serves the commands of `Parent` in `process.py`. When the host dies, all workers end."""
    _prctl(_SET_CHILD_SUBREAPER, 1)
    children: set[int] = set()
    stream = host.makefile("rwb", buffering=0)
    try:
        while True:
            command, descriptors, _, _ = socket.recv_fds(host, 1, 1)
            argument = wire.receive(stream)  # type: ignore[arg-type]
            if command == b"e":
                children.remove(argument)
                host.sendall(wire.frame(_end(argument, children)))
                continue
            if command == b"c":
                is_current = all(_state_of(path) == state for path, state in _watched.items())
                host.sendall(wire.frame(is_current))
                continue
            pid = os.fork()
            if pid == 0:
                try:
                    stream.close()
                    host.close()
                    os.setpgid(0, 0)
                    _log_to(argument["log"])
                    if argument["has_threads"]:
                        _allow_threads()
                    _limit(memory_bytes)
                    channel = socket.socket(fileno=descriptors[0])
                    _serve(channel.makefile("rb"), channel.makefile("wb"), scratch)
                finally:
                    os._exit(0)
            os.close(descriptors[0])
            children.add(pid)
            host.sendall(wire.frame(pid))
    except (EOFError, ConnectionError):
        while children:
            _end(children.pop(), children)


def main(start: str, scratch: str, log: str, memory_bytes: str, host_pid: str) -> None:
    reader, writer = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:  # Relay's `debug` starts pdb, which reads stdin.
        os.dup2(nothing.fileno(), 0)
    _log_to(log)
    tempfile.tempdir = scratch
    with contextlib.suppress(ConnectionError):
        starting = Call(function=FunctionName(*start.split(":")), arguments=(), keywords={})
        gc.disable()  # Garbage collection would take a fifth of the import time, and free little.
        wire.send(writer, wire.frame(_answer(starting)))
        gc.freeze()  # Unfrozen, each worker's first collection would copy every page.
        gc.enable()
        _fork_workers(socket.socket(fileno=os.dup(reader.fileno())), scratch, int(memory_bytes))
    if os.getppid() != int(host_pid):  # A killed host cannot tidy up.
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(0)  # Tearing a runtime down is slow, and can crash.
