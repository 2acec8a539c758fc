"""Runs the user's script as Python would, with every observer installed."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib.util
import os
import random
import re
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any

import numpy as np

from relayreduce.capture.worker import (
    builds,
    calls,
    comparisons,
    hooks,
    kernels,
    models,
    passes,
    record,
    relax,
    relay,
    testing,
)
from relayreduce.runners.worker.workarounds import replacing_lets
from relayreduce.workers.remote import borrowing, own_code
from relayreduce.workers.remote.messages import Environment

_OBSERVERS = (builds, passes, relay, relax, kernels, models, comparisons, testing)


def start() -> Environment:
    for observer in _OBSERVERS:
        hooks.install(observer.HOOKS)
    with hooks.unobserved():
        facts: Environment = import_module("relayreduce.runners.worker.environment").describe()
    return {**facts, "ir": "Relay" if importlib.util.find_spec("tvm.relay") else "Relax"}


def _seed(seed: int) -> None:
    """Seeds the random generators, since most scripts do not, and a resumed job must get the same tensors."""
    seed %= 1 << 32
    random.seed(seed)
    np.random.seed(seed)
    entropy = random.Random(seed)
    seed_of_python = random.Random.seed
    # Every generator of numpy that is made without a seed takes its entropy from this function.
    vars(np.random.bit_generator)["randbits"] = entropy.getrandbits

    def seeded(generator: random.Random, a: Any = None, version: int = 2) -> None:
        seed_of_python(generator, entropy.getrandbits(64) if a is None else a, version)

    random.Random.seed = seeded  # type: ignore[method-assign, assignment]
    random.seed = functools.partial(seeded, random.random.__self__)  # type: ignore[attr-defined]
    hooks.install(
        {
            "torch": lambda torch: torch.manual_seed(seed),
            "tensorflow": lambda tensorflow: tensorflow.random.set_seed(seed),
        }
    )


def _run_as_main(path: str, code: CodeType) -> None:
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = path
    exec(code, vars(module))


def run(
    path: str,
    text: str,
    home: str,
    file: str,
    tests: Sequence[str] | None,
    folder: str,
    seed: int,
    lent: Mapping[str, str],
) -> None:
    """Runs the script with `home` as its working directory, and logs its events to `folder`.

    With `tests`, pytest runs the file. They hold what follows its path, and then pytest's options. A side names the
    script's calls as functions of `file`.
    """
    record.begin(folder, path)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # The script's stdin is empty.
    os.chdir(home)
    own_code.add_folder(home)
    faulthandler.enable(2, all_threads=False)  # After a crash, the log holds the script's line.
    sys.argv = [path]
    sys.dont_write_bytecode = True
    borrowing.borrow(lent)
    _seed(seed)
    record.note_reads()
    if re.search(r"(?m)^\s*(import|from)\b.*\bkeras\b|\b(tf|tensorflow)\.keras\b", text):
        # Relay can import only Keras 2 models.
        with contextlib.suppress(ImportError), hooks.unobserved():
            import_module("relayreduce.formats.keras.worker.sides").import_keras()
    code = calls.instrumented(text, path, file)
    hooks.start_observing()
    try:
        with replacing_lets():  # The script's author never met this fault of the installed TVM.
            if tests is not None:
                testing.run_tests(path + tests[0], tests[1:])
            else:
                _run_as_main(path, code)
    except BaseException as error:
        if not isinstance(error, SystemExit) or error.code not in (None, 0):
            record.complain(error)
