"""Logs each action of the script as it happens, so that a crash loses nothing."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Iterable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from relayreduce.capture.messages import EVENTS, Complaint, Event, Stored
from relayreduce.runners.worker.outputs import array_of
from relayreduce.workers.remote import wire
from relayreduce.workers.remote.errors import described
from relayreduce.workers.remote.messages import Error
from relayreduce.workers.remote.server import logged

_folder = Path()
_script = ""


def begin(folder: str, script: str) -> None:
    """Starts the event log, and raises if the log exists, so that retrying a killed worker cannot rerun the script."""
    global _folder, _script
    _folder = Path(folder)
    _script = script
    (_folder / EVENTS).touch(exist_ok=False)


def write(event: Event) -> None:
    with (_folder / EVENTS).open("a", encoding="utf-8") as file:
        file.write(json.dumps(event) + "\n")


def store(data: bytes, suffix: str) -> Stored:
    path = _folder / (hashlib.sha1(data).hexdigest() + suffix)
    if not path.exists():
        path.write_bytes(data)
    return path.name


def arrays_in(value: Any) -> list[Any]:
    """Returns the numpy arrays in a tensor of any framework, or in a nested container of tensors."""
    if hasattr(value, "detach"):
        return list(import_module("relayreduce.formats.torch.worker.tensors").arrays_in(value))
    if hasattr(value, "numpy"):
        return [array_of(value)]
    if isinstance(value, (np.ndarray, np.generic, bool, int, float)):
        return [np.asarray(value)]
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return [np.array(list(value), "int64")]
    is_tvm_container = type(value).__name__ in ("Array", "ADT", "List")
    if not (is_tvm_container or isinstance(value, (list, tuple)) or hasattr(value, "fields")):
        return []  # Other iterables are skipped, since reading an iterator would consume it.
    return [array for item in getattr(value, "fields", value) for array in arrays_in(item)]


def store_array(array: Any) -> Stored:
    buffer = io.BytesIO()
    np.save(buffer, wire.storable(np.asarray(array, order="C")), allow_pickle=False)
    return store(buffer.getvalue(), ".npy")


def store_all(value: Any) -> list[Stored]:
    return [store_array(array) for array in arrays_in(value)]


def store_named(tensors: Mapping[str, Any] | None) -> dict[str, Stored]:
    """Saves tensors by name. A tuple's fields become `name_0`, `name_1` and so on, as in the Relay reader."""
    stored = {str(name): store_all(value) for name, value in (tensors or {}).items()}
    return {
        name if len(files) == 1 else f"{name}_{at}": file
        for name, files in stored.items()
        for at, file in enumerate(files)
    }


def store_positional(values: Any) -> dict[str, Stored]:
    return {f"arr_{at}": file for at, file in enumerate(store_all(values))}


def _line_in(frames: Iterable[tuple[Any, int]]) -> int:
    return next((line for frame, line in frames if frame.f_code.co_filename == _script), 0)


def current_line() -> int:
    return _line_in(traceback.walk_stack(sys._getframe()))


def current_lines() -> list[int]:
    frames = traceback.walk_stack(sys._getframe())
    return [line for frame, line in frames if frame.f_code.co_filename == _script]


def is_called_by_a_library() -> bool:
    """Returns whether the caller is an installed package other than TVM, whose test helpers act for the script."""
    own = str(Path(__file__).parent)
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe()))
    folders = set(Path(next(file for file in files if not file.startswith(own))).parts)
    return bool(folders & {"site-packages", "dist-packages"}) and "tvm" not in folders


def forget_output() -> None:
    """Clears the captured output, since TVM prints some errors and the script's own output would hide them."""
    # The script may have redirected or closed its output.
    with contextlib.suppress(OSError, ValueError):
        sys.stdout.flush()
        os.ftruncate(2, 0)


def error_of(error: BaseException) -> Error:
    with contextlib.suppress(OSError, ValueError):
        return described(error, logged())
    return described(error, "")


def complain(error: BaseException, test: str = "") -> None:
    frames = list(traceback.walk_tb(error.__traceback__))
    own = [at for at, (frame, _) in enumerate(frames) if frame.f_code.co_filename == _script]
    of_tvm = [at for at, (frame, _) in enumerate(frames) if _is_of_tvm(frame)]
    has_bad_code = isinstance(error, SystemExit) and not isinstance(error.code, str)
    is_assertion = (
        isinstance(error, AssertionError) or has_bad_code or "StructuralEqual" in str(error)
    )
    complaint = Complaint(
        error=error_of(error),
        line=_line_in(reversed(frames)),
        lines=[frames[at][1] for at in own],
        is_assertion=is_assertion,
        is_in_tvm=bool(own and of_tvm) and of_tvm[-1] > own[0],
        is_called_back=any(own[0] < at < own[-1] for at in of_tvm if own),
        test=test,
    )
    write(Event(complaint=complaint))


def _is_of_tvm(frame: Any) -> bool:
    name = str(frame.f_globals.get("__name__"))
    return name.startswith(("tvm.", "tvm_ffi")) and not name.startswith("tvm.testing")


def note_reads() -> None:
    """Logs each module and file that the script reads from now on, so that triage notices when one changes.

    For an installed package only the top `__init__.py` is logged, since a new install rewrites that file.
    """
    own = str(Path(__file__).parents[2])
    system = (os.path.dirname(os.__file__), "/proc/", "/sys/", "/dev/", tempfile.gettempdir())
    ignored = (*system, own, str(_folder))
    noted: set[str] = set()

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or not isinstance(arguments[0], (str, os.PathLike)):
            return
        if arguments[2] & (os.O_WRONLY | os.O_RDWR):
            return
        path = re.sub(r"__pycache__.([^.]*)[^/]*\.pyc$", r"\1.py", os.path.abspath(arguments[0]))
        is_installed = re.search("(site|dist)-packages", path)
        is_top = re.search(r"-packages.\w+(.__init__)?\.py$", path)
        if path not in noted and (is_top if is_installed else not path.startswith(ignored)):
            noted.add(path)
            write(Event(read=path))

    sys.addaudithook(hear)
