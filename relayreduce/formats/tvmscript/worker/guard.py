"""Parses untrusted TVMScript.

Every candidate is vetted here, not only the user's text: a module is Python, so renaming a
variable or dropping a binding can change what the module does.
"""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
import textwrap
from collections.abc import Iterator
from typing import Any

import tvm
import tvm.script

from relayreduce.formats.tvmscript.vet import is_size, objections
from relayreduce.formats.tvmscript.worker.samples import blame_checked, unreadable
from relayreduce.formats.tvmscript.worker.text import loaded, printed_names
from relayreduce.runners.worker import foreign
from relayreduce.workers.remote.messages import RefusedError
from relayreduce.workers.remote.server import forget_log

_SYMBOL = re.compile(r"(\w+) = TypeVar\('\1'\)")
_CONSTANTS = ("Constant", "GenericConst", "NDArray", "Tensor")
_PROBE = """
@R.function
def main(x: R.Tensor(({size},), "float32")):
    return {result}
"""
# Each probe does what a guard must stop. None of them does harm if it gets through.
_PROBES = {
    "a name that it was not given": _PROBE.format(size="tvm.__name__.count('t')", result="x"),
    "a computed size": _PROBE.format(size="'len(' + '[0])'", result="x"),
    "an external function": _PROBE.format(size="1", result="R.ExternFunc('f')"),
}


class _Sizes:
    """Vets each size string as TVM evaluates it, since a string that the module computes escapes static vetting."""

    def __init__(self) -> None:
        self._is_parsing = False
        self._computed: list[str] = []
        sys.addaudithook(self._audit)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "compile" and self._is_parsing and isinstance(arguments[0], bytes):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            source = arguments[0].decode(errors="replace")
            if caller.startswith("tvm.") and not is_size(source):
                self._computed.append(source)
                raise PermissionError(source)

    def parse(self, text: str, names: dict[str, Any]) -> Any:
        self._is_parsing, self._computed = True, []
        try:
            return tvm.script.from_source(text, names)
        finally:  # TVM's parser may replace or swallow the audit hook's error.
            self._is_parsing = False
            _refuse(f"the computed string {source[:100]!r}" for source in self._computed)


_sizes = _Sizes()


def _refuse(findings: Iterator[str]) -> None:
    for finding in findings:
        raise RefusedError(finding)


def _objections_to(text: str) -> Iterator[str]:
    for statement in ast.parse(text).body:
        if isinstance(statement, ast.ClassDef):
            yield from (what for _, what in objections(statement))
        elif not _SYMBOL.fullmatch(ast.unparse(statement)):
            yield "a statement outside the module"


def _constants(metadata: str) -> dict[str, list[Any]]:
    """Loads the metadata and refuses all but tensors, since the module can call or evaluate anything in there."""
    _refuse(foreign.in_nodes(saved := loaded(metadata)))
    table = {str(key): list(items) for key, items in saved.items()}
    kinds = (type(item).__name__ for items in table.values() for item in items)
    _refuse(f"metadata of the type {kind}" for kind in kinds if kind not in _CONSTANTS)
    return table


def _parsed(text: str, metadata: Any) -> Any:
    names = printed_names()
    if metadata is not None:
        names["metadata"] = _constants(metadata) if isinstance(metadata, str) else loaded(metadata)
    module = _sizes.parse(text, names)
    _refuse(foreign.in_nodes(module))
    _refuse(foreign.in_symbols(module))
    return module


@functools.lru_cache(None)
def _what_gets_through() -> str:
    """Tries the guards on this TVM, since they rest on how its parser works and how it saves IR."""
    for what, probe in _PROBES.items():
        with contextlib.suppress(Exception):
            _parsed(f"@I.ir_module\nclass Module:{textwrap.indent(probe, '    ')}", None)
            return what
    forget_log()  # What TVM said of the probes would be taken for what it says of the program.
    return ""


def parse(text: str, metadata: Any) -> Any:
    _refuse(_objections_to(text))
    if what := _what_gets_through():
        raise unreadable(
            f"its parser takes {what}, so a file could run code. Give --trust if you trust the file"
        )
    with blame_checked(_parsed, text):
        return _parsed(text, metadata)
