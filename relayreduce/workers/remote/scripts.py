"""Runs a script that relayreduce has written, in a worker that has already imported its runtime."""

from __future__ import annotations

import os
import runpy
import subprocess
import sys


def run(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")


def run_in_new_interpreter(path: str, arguments: list[str]) -> None:
    """Ends this worker by the script's own signal, if it has one. A corrupted heap may show only as Python exits."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    code = subprocess.run([sys.executable, path, *arguments], env=variables).returncode
    if code < 0:
        os.kill(os.getpid(), -code)
    if code:
        raise RuntimeError(f"the script exits {code}")
