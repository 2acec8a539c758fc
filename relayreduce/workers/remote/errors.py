"""Describes a worker's exception to the host: whose fault it is, and where it was raised."""

from __future__ import annotations

import re
import traceback
from pathlib import Path

from relayreduce.workers.remote.messages import (
    BuildFaultError,
    Error,
    ErrorKind,
    IllFormedError,
    RefusedError,
)

_KINDS: dict[type[BaseException], ErrorKind] = {
    ImportError: "import",
    RefusedError: "refused",
    BuildFaultError: "build-fault",
    IllFormedError: "ill-formed",
}
_OWN_ROOT = str(Path(__file__).parents[2])
_PYTHON_SOURCE = re.compile(r".*[/\\](tvm[/\\](?!_ffi|error\.py).*\.py)")
_CPP_SOURCE = re.compile(r"(?:.*[/\\])?((?:src|include)[/\\].*\.(?:cc|h))")


def _place(lines: list[tuple[str, int]], message: str) -> str:
    """Returns the innermost line of TVM's sources. Older TVMs give a C++ line in the message, newer ones as a frame."""
    lines += re.findall(r'File "([^"]*)", line (\d+)', message)
    for path, line in reversed(lines):
        if match := _CPP_SOURCE.fullmatch(path):
            return f"{match[1]}:{line}"
        if match := _PYTHON_SOURCE.fullmatch(path):
            return f"python/{match[1]}:{line}"
    return ""


def described(error: BaseException, log: str) -> Error:
    steps = list(traceback.walk_tb(error.__traceback__))
    lines = [(frame.f_code.co_filename, line) for frame, line in steps]
    innermost = [frame for frame, _ in steps if frame.f_code.co_filename.endswith(".py")][-1]
    kinds = [kind for base, kind in _KINDS.items() if isinstance(error, base)]
    is_of_others = type(error).__module__.startswith("tvm") or isinstance(error, MemoryError)
    is_own = lines[-1][0].startswith(_OWN_ROOT) and not is_of_others
    message = "".join(traceback.format_exception_only(type(error), error))
    return Error(
        kind=kinds[0] if kinds else "own" if is_own else "exception",
        message=str(error)
        if isinstance(error, (RefusedError, BuildFaultError, IllFormedError))
        else message,
        log=log,
        where=innermost.f_code.co_name,
        place=_place(lines, message),
        module=str(getattr(error, "name", None) or innermost.f_globals.get("__name__")),
    )
