"""Loads the user's own code into a worker, and tells that code from TVM's and from libraries."""

from __future__ import annotations

import functools
import hashlib
import importlib.util
import inspect
import os
import re
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

from relayreduce.workers.remote.messages import RefusedError

_INSTALLED = re.compile(r"(site|dist)-packages")
_NEVER_OWN = ("tvm", "tvm_ffi", "relayreduce", "pytest", "_pytest")
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + os.sep
_loaded: dict[str, ModuleType] = {}  # The key is the file's name without its folder.
_folders: list[str] = []
_is_own: dict[str, bool] = {}


def add_folder(folder: str) -> None:
    """Lets the user's modules in `folder` import each other, as they do beside a script."""
    sys.path.insert(0, folder)
    _folders.append(folder + os.sep)
    _is_own.clear()
    digest.cache_clear()


def load(paths: Sequence[str]) -> str:
    """Runs each file as a module, unless an earlier one has imported it. Returns the digest of all own code."""
    sys.dont_write_bytecode = True
    for path in map(Path, paths):
        add_folder(str(path.parent))
        module = sys.modules.get(path.stem)
        if getattr(module, "__file__", None) != str(path):
            module = _run(path)
        assert module is not None
        _loaded[path.name] = module
    return digest()


def _run(path: Path) -> ModuleType:
    name = path.stem if path.stem not in sys.modules else f"own_{path.stem}"
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        line = "".join([f":{frame.lineno}" for frame in frames if frame.filename == str(path)][-1:])
        cause = traceback.format_exception_only(type(error), error)[-1].strip()
        raise RefusedError(f"{path.name}{line}: {cause}") from None
    return module


def named(step: str, arguments: Sequence[Any] = ()) -> Any:
    """Returns the function or pass that `FILE.py:NAME` names. A class, or a name with arguments, is called first."""
    file, _, name = step.partition(":")
    if not callable(found := getattr(_loaded.get(file), name, None)):
        raise RefusedError(f"{file} has no pass or function {name}")
    made = found(*arguments) if arguments or inspect.isclass(found) else found
    if inspect.isfunction(made):
        try:
            inspect.signature(made).bind(None)
        except TypeError as error:
            raise RefusedError(f"{step} must take one module: {error}") from None
    return made


def _is_of_tvm(value: Any) -> bool:
    is_named = isinstance(value, (type, type(_is_of_tvm)))
    owner = value.__module__ if is_named else type(value).__module__
    name = value.__name__ if isinstance(value, ModuleType) else owner
    return str(name).partition(".")[0] == "tvm"


def is_own(path: str, names: Mapping[str, Any]) -> bool:
    """Tells whether a module with these global names uses TVM or lies beside a file that does, and is not TVM's."""
    if path not in _is_own:
        is_installed = bool(_INSTALLED.search(path))
        is_standard = path.startswith(_STANDARD_LIBRARY) and not is_installed
        package = str(names.get("__name__")).partition(".")[0]
        if is_standard or package in _NEVER_OWN or not os.path.isabs(path):
            _is_own[path] = False
        elif path.startswith(tuple(_folders)) and not is_installed:
            _is_own[path] = True
        else:
            _is_own[path] = any(map(_is_of_tvm, list(names.values())))
    return _is_own[path]


def files() -> list[str]:
    spaces = [getattr(module, "__dict__", {}) for module in list(sys.modules.values())]
    paths = {x["__file__"] for x in spaces if x.get("__file__") and is_own(x["__file__"], x)}
    return sorted(filter(os.path.isfile, paths))


@functools.lru_cache(None)
def digest() -> str:
    """Returns an empty text if no own code is loaded. What is cached for this process depends on it."""
    contents = sorted(Path(path).read_bytes() for path in files())
    return hashlib.sha1(b"".join(contents)).hexdigest()[:16] if contents else ""
