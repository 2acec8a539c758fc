"""Runs a script that relayreduce has written, in a worker that has already imported its runtime."""

from __future__ import annotations

import runpy
import sys


def run(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")
