"""Parses Python in a process that has several threads."""

from __future__ import annotations

import ast
import gc
import threading
from typing import Literal, overload

_lock = threading.Lock()


@overload
def syntax_tree(source: str | bytes, filename: str = ...) -> ast.Module: ...
@overload
def syntax_tree(source: str | bytes, *, mode: Literal["eval"]) -> ast.Expression: ...
def syntax_tree(source: str | bytes, filename: str = "<unknown>", mode: str = "exec") -> ast.AST:
    """Works as `ast.parse`. In Python 3.11 that fails if a garbage collection lets another thread parse meanwhile."""
    with _lock:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source, filename, mode)
        finally:
            if was_enabled:
                gc.enable()
