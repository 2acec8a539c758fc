"""Describes the TVM that this process has loaded. Every cache is keyed on the description."""

from __future__ import annotations

import contextlib
import functools
import importlib.metadata
import importlib.util
import logging
import operator
import os
import platform
import subprocess
import sys
import uuid
from pathlib import Path

import numpy as np
import tvm

from relayreduce.runners.messages import API, LEFT_ASIDE, SOURCES, TVM_FOLDER
from relayreduce.runners.worker.builds import (
    digest_of_contents,
    digest_of_states,
    files_of_package,
    files_under,
    package_build,
)
from relayreduce.workers.remote import own_code
from relayreduce.workers.remote.messages import OWN_CODE, Environment

_FOLDER = os.path.dirname(tvm.__file__)
_CHANGING_NAMES = (
    "nd",
    "compile",
    "s_tir",
    "relax.analysis.check_well_formed",
    "s_tir.analysis.verify_well_formed",
    "tirx.analysis.verify_well_formed",
)
_MODEL_RUNTIMES = ("onnx", "onnxruntime", "tensorflow", "tf-keras", "torch")


def _mapped_files() -> set[str]:
    with contextlib.suppress(OSError):  # Only Linux lists a process's mapped files.
        lines = Path("/proc/self/maps").read_text().splitlines()
        return {line[line.index("/") :] for line in lines if "/" in line}
    return set()


def libraries() -> list[str]:
    """Returns TVM's libraries: a single one up to 0.24, and later several in one folder, some loaded on demand."""
    bases = [sys.modules.get(name) for name in ("tvm._ffi.base", "tvm.base")]
    for single in filter(None, (getattr(base, "_LIB", None) for base in bases)):
        if os.path.isfile(single._name) and not hasattr(bases[1], "_LOADED_LIBS"):
            return [single._name]
    loaded = [library._name for library in getattr(bases[1], "_LOADED_LIBS", {}).values()]
    loaded = loaded or [p for p in _mapped_files() if "/libtvm" in p and "/libtvm_ffi" not in p]
    folders = {Path(path).parent for path in loaded if os.path.isfile(path)}
    return [str(path) for folder in folders for path in folder.glob("*tvm*") if path.is_file()]


def _hooks() -> list[str]:
    """Returns the customisation modules that Python runs at startup and that may patch TVM, except a distribution's."""
    modules = (sys.modules.get(name) for name in ("sitecustomize", "usercustomize"))
    paths = filter(None, (getattr(module, "__file__", None) for module in modules))
    return [path for path in paths if os.path.dirname(path) != os.path.dirname(os.__file__)]


def _dependencies() -> list[str]:
    """Returns the files of LLVM and tvm-ffi, which can be rebuilt without rebuilding TVM."""
    loaded = [p for p in _mapped_files() if "/libLLVM" in p or "tvm_ffi" in p]
    return [*loaded, *files_of_package("tvm_ffi")]


def _commit() -> str:
    """Returns TVM's commit from its clone or its wheel, since from 0.25 on the library does not know it."""
    clone = Path(_FOLDER).parents[1]
    with contextlib.suppress(OSError):
        if (clone / ".git").exists() and (clone / "CMakeLists.txt").exists():
            asking = ["git", "-C", str(clone), "rev-parse", "HEAD"]
            return subprocess.run(asking, capture_output=True, text=True).stdout.strip()
    return str(getattr(sys.modules.get("tvm._version"), "commit_id", "") or "").removeprefix("g")


def _llvm() -> str:
    with contextlib.suppress(Exception):  # This TVM may have been built without LLVM.
        return str(tvm.target.codegen.llvm_version_major())
    return ""


def _exists(name: str) -> bool:
    with contextlib.suppress(AttributeError):
        return operator.attrgetter(name)(tvm) is not None
    return False


def describe_with_runtimes() -> Environment:
    """Describes TVM and the runtimes that a model may need, without spending seconds on importing those."""
    facts = describe()
    for name in _MODEL_RUNTIMES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            facts[name] = importlib.metadata.version(name)
        if importlib.util.find_spec(module := name.replace("-", "_")):
            facts[f"{module}_build"] = package_build(module)
    return facts


def describe() -> Environment:
    own = own_code.digest()
    return {**_description(), OWN_CODE: own} if own else dict(_description())


@functools.lru_cache(None)
def _description() -> Environment:
    logging.getLogger("autotvm").setLevel(logging.ERROR)
    info = dict(tvm.support.libinfo()) if hasattr(tvm.support, "libinfo") else {}
    loaded = libraries()
    facts = {
        "tvm": tvm.__version__,
        "tvm_commit": str(info.get("GIT_COMMIT_HASH") or _commit()),
        # A build that cannot be identified gets a unique id, so that no cached answer is used for it.
        "tvm_build": digest_of_contents(loaded) if loaded else f"unknown-{uuid.uuid4().hex}",
        SOURCES: digest_of_contents(
            [*_hooks(), *own_code.files(), *files_under(_FOLDER, (".py",))]
        ),
        "tvm_dependencies_build": digest_of_states(_dependencies()),
        API: " ".join(filter(_exists, _CHANGING_NAMES)),
        "llvm": str(info.get("LLVM_VERSION") or _llvm()),
        "python": platform.python_version(),
        "numpy": np.__version__,
        "platform": f"{sys.platform} {platform.machine()}",
        TVM_FOLDER: _FOLDER,
    }
    spare = os.environ.get("RELAYREDUCE_TVM_LEFT_ASIDE")
    return {**facts, LEFT_ASIDE: spare} if spare else facts
