"""Runs a script, in a worker that has already imported its runtime."""

from __future__ import annotations

import os
import random
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from relayreduce.workers.remote import borrowing, own_code


def run(path: str, arguments: list[str]) -> None:
    sys.argv = [path, *arguments]
    runpy.run_path(path, run_name="__main__")


def run_text(text: str, home: str, lent: Mapping[str, str]) -> None:
    """Runs a script in the folder `home`. It needs a file, as TVMScript's parser reads that."""
    borrowing.borrow(lent)
    own_code.add_folder(home)
    os.chdir(home)
    sys.dont_write_bytecode = True
    random.seed(0)
    np.random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "repro.py")).write_text(text, "utf-8")
        try:
            run(str(path), [])
        except SystemExit as ending:
            if ending.code not in (None, 0):
                raise


def run_in_new_interpreter(path: str, arguments: list[str]) -> None:
    """Ends this worker by the script's own signal, if it has one. A corrupted heap may show only as Python exits."""
    variables = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    code = subprocess.run([sys.executable, path, *arguments], env=variables).returncode
    if code < 0:
        os.kill(os.getpid(), -code)
    if code:
        raise RuntimeError(f"the script exits {code}")
