"""What every TVM release has in common."""

from __future__ import annotations

import hashlib
import logging
import os
import platform
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm

from .server import logged, note

# With LLVM 21 or later, TVM 0.19 emits debug records that LLVM rejects, for sound programs.
_DEBUG_RECORD_FAULT = "#dbg_declare"
_WORKAROUNDS: list[dict[str, bool]] = [
    {},
    {"tir.disable_cse_tir": True},
    {"tir.disable_cse_tir": True, "tir.disable_vectorize": True},
]


class BuildFaultError(Exception):
    """This build of TVM cannot compile the program, whichever bug it may hold."""


def with_workarounds(build: Callable[[dict[str, bool]], Any]) -> Any:
    for config in _WORKAROUNDS:
        try:
            built = build(config)
        except Exception as error:
            if _DEBUG_RECORD_FAULT not in str(error) + logged():
                raise
            os.ftruncate(2, 0)
        else:
            if config:
                note(workaround=config)
            return built
    raise BuildFaultError("LLVM rejects the #dbg_declare records of this TVM build")


def flatten(value: Any) -> list[Any]:
    if hasattr(value, "numpy"):
        return [value.numpy()]
    if isinstance(value, (bool, int, float)):
        return [np.asarray(value)]
    if hasattr(value, "tag"):  # of a data type; the VM and the interpreter differ in the rest
        value = getattr(value, "fields", value)
    return [array for item in value for array in flatten(item)]


def _digest_of_files(paths: Any) -> str:
    digest = hashlib.sha1()
    for path in sorted(paths):
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
    return digest.hexdigest()[:16]


def _libraries() -> list[str]:
    folders = {os.path.dirname(tvm.__file__), os.path.join(os.path.dirname(tvm.__file__), "lib")}
    loaded = getattr(getattr(getattr(tvm, "_ffi", None), "base", None), "_LIB", None)
    loaded = loaded or getattr(getattr(tvm, "base", None), "_LIB", None)
    if loaded is not None and os.path.isfile(loaded._name):
        return [loaded._name]
    found = [os.path.join(f, name) for f in folders if os.path.isdir(f) for name in os.listdir(f)]
    return [path for path in found if os.path.basename(path).startswith("libtvm")]


def describe() -> dict[str, Any]:
    logging.getLogger("autotvm").setLevel(logging.ERROR)
    info = dict(tvm.support.libinfo()) if hasattr(tvm.support, "libinfo") else {}
    return {
        "tvm": tvm.__version__,
        "tvm_commit": str(info.get("GIT_COMMIT_HASH", "")),
        # Users rebuild one version many times, so the binary itself tells builds apart.
        "tvm_build": _digest_of_files(_libraries()),
        "llvm": str(info.get("LLVM_VERSION", "")),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": f"{sys.platform} {platform.machine()}",
    }
