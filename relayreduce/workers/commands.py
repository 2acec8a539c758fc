"""Runs a command so that no process which it starts outlives the command or the job."""

from __future__ import annotations

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from relayreduce.workers.pool import Workers
from relayreduce.workers.variables import NO_TELEMETRY

_KEPT_BYTES = 2000


@dataclass(frozen=True)
class Ending:
    code: int | None  # The exit code is None if the command ran out of time.
    output: str  # Only the end of the output is kept.


def _in_session(leader: int) -> Iterator[psutil.Process]:
    """Yields a session's processes. The process group is not enough, since `timeout` and job control leave it."""
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader:
                yield psutil.Process(pid)


def _kill_all(process: subprocess.Popen[bytes]) -> None:
    family: set[psutil.Process] = set()
    with contextlib.suppress(psutil.Error):
        if process.returncode is None:  # A live parent also reveals children in other sessions.
            family.update(psutil.Process(process.pid).children(recursive=True))
    process.kill()
    killed: set[psutil.Process] = set()
    while alive := {*family, *_in_session(process.pid)} - killed:  # A process may fork meanwhile.
        for member in alive:
            with contextlib.suppress(psutil.Error):
                member.kill()
        killed |= alive


@contextlib.contextmanager
def _watchdog(group: int) -> Iterator[None]:
    """Starts a shell that kills the command's session when its pipe closes, even if relayreduce gets `kill -9`."""
    command = ["/bin/sh", "-c", f"read _; kill -9 -{group}; pkill -9 -s {group}"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    ) as shell:
        try:
            yield
        finally:
            shell.kill()


def run_command(
    workers: Workers, command: Sequence[str | Path], folder: Path, seconds: float | None
) -> Ending:
    """Runs a command and returns its exit code and output. Raises OSError if the command does not start."""
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | NO_TELEMETRY,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            with _watchdog(process.pid), workers.cancellable(lambda: _kill_all(process)):
                code: int | None = process.wait(seconds)
        except subprocess.TimeoutExpired:
            code = None
        finally:
            _kill_all(process)
            process.wait()
        log.seek(max(log.seek(0, os.SEEK_END) - _KEPT_BYTES, 0))
        return Ending(code, log.read().decode(errors="replace"))
