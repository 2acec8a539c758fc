"""Records which lines of TVM's Python run, and lists the C++ files of its libraries."""

from __future__ import annotations

import faulthandler
import mmap
import os
import re
import sys
import traceback
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import tvm

from relayreduce.descent.messages import Lines, Trace
from relayreduce.own_files import MAKES_A_CALL
from relayreduce.runners.worker import pass_watcher
from relayreduce.runners.worker.environment import libraries
from relayreduce.workers.remote import own_code
from relayreduce.workers.remote.messages import Call, perform

_PACKAGE = os.path.dirname(tvm.__file__) + os.sep
_IS_FUNCTION = 1  # This flag of a code object is unset for the body of a module or a class.
_CPP_PATH = re.compile(rb"(?:^|/)((?:src|include/tvm)/[\w/]+)$")


def path_of(work: Call, folders: str, during: Sequence[str], usual: Call | None) -> Lines:
    """Returns the lines that `work` runs, but for those of the functions that the `usual` work runs too."""
    common: set[Any] = set()
    if usual is not None:
        traced(usual, folders, during, common)
    return traced(work, folders, during, ignored=frozenset(common))["lines"]


def traced(
    work: Call,
    folders: str,
    during: Sequence[str] = (),
    functions: set[Any] | None = None,
    ignored: frozenset[Any] = frozenset(),
) -> Trace:
    """Traces the files whose path matches `folders`, perhaps only `during` some passes.

    The code of each function that runs is added to `functions`, and that in `ignored` is not traced.
    """
    wanted = re.compile(f"{re.escape(_PACKAGE)}({folders})")
    lines: dict[str, set[int]] = defaultdict(set)

    def on_line(frame: Any, *_: Any) -> Any:
        lines[frame.f_code.co_filename[len(_PACKAGE) :]].add(frame.f_lineno or 0)
        return on_line

    def on_call(frame: Any, *_: Any) -> Any:
        is_wanted = frame.f_code.co_flags & _IS_FUNCTION and wanted.match(frame.f_code.co_filename)
        if not is_wanted or frame.f_code in ignored:
            return None
        if during and set(during).isdisjoint(pass_watcher.running):
            return None
        if functions is not None:
            functions.add(frame.f_code)
        return on_line(frame)

    text = _performed(work, on_call)
    return Trace(lines={file: sorted(ran) for file, ran in lines.items()}, traceback=text)


def own_lines(work: Call, during: Sequence[str]) -> Trace:
    """Traces the functions of the user's own code, perhaps only `during` some passes. Files have absolute paths."""
    lines: dict[str, set[int]] = defaultdict(set)

    def on_line(frame: Any, *_: Any) -> Any:
        lines[frame.f_code.co_filename].add(frame.f_lineno or 0)
        return on_line

    def on_call(frame: Any, *_: Any) -> Any:
        code = frame.f_code
        is_wanted = code.co_flags & _IS_FUNCTION and own_code.is_own(
            code.co_filename, frame.f_globals
        )
        if not is_wanted or (during and set(during).isdisjoint(pass_watcher.running)):
            return None
        docstring = next(iter(code.co_consts), None)
        if isinstance(docstring, str) and docstring.startswith(MAKES_A_CALL):
            return None
        return on_line(frame)

    text = _performed(work, on_call)
    return Trace(lines={file: sorted(ran) for file, ran in lines.items()}, traceback=text)


def _performed(work: Call, on_call: Any) -> str:
    """Returns the traceback, if the work raises."""
    pass_watcher.running.clear()
    faulthandler.enable(2, all_threads=False)  # After a crash, the log holds the Python frames.
    sys.settrace(on_call)
    try:
        perform(work)
    except Exception:
        return traceback.format_exc()
    finally:
        sys.settrace(None)
        faulthandler.disable()
    return ""


def compiled_files() -> list[str]:
    """Returns the C++ files that the checks in TVM's libraries name. From 0.25 on, wheels have no sources."""
    names = set()
    for path in libraries():
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for end in re.finditer(rb"\.(cc|h)\0", data):
                if path_before := _CPP_PATH.search(data[end.start() - 120 : end.start()]):
                    names.add(f"{path_before[1].decode()}.{end[1].decode()}")
    return sorted(names)
