"""Turns a side that is a Python function into a file that workers can import, and words that name it."""

from __future__ import annotations

import ast
import contextlib
import inspect
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from relayreduce.capture.own_modules import written
from relayreduce.capture.slicing import OwnStep, sliced
from relayreduce.errors import InputError
from relayreduce.python_syntax import syntax_tree

_ADVICE = "Define it at the top of a file, and give the side as '+FILE.py:NAME'"


def _definition_of(function: Callable[..., Any], tree: ast.Module) -> ast.FunctionDef | ast.Lambda:
    line = function.__code__.co_firstlineno
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, (ast.FunctionDef, ast.Lambda))
        and min(x.lineno for x in (node, *getattr(node, "decorator_list", ()))) == line
    ]
    if len(found) != 1:
        raise InputError(
            f"line {line} holds {len(found)} functions, so the side is unclear. {_ADVICE}"
        )
    return found[0]


@contextlib.contextmanager
def with_function_sides(options: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    with contextlib.ExitStack() as stack:
        yield _in_words(options, lambda: Path(stack.enter_context(tempfile.TemporaryDirectory())))


def _in_words(options: Mapping[str, Any], new_folder: Callable[[], Path]) -> dict[str, Any]:
    """A worker is another process, so it gets the lines of the function's file that the function needs."""
    functions = {name: options[name] for name in ("good", "bad") if callable(options.get(name))}
    by_file: dict[str, dict[str, Callable[..., Any]]] = {}
    for side, function in functions.items():
        if not inspect.isfunction(function) or not Path(function.__code__.co_filename).is_file():
            raise InputError(f"the {side} side is no plain function of a file. {_ADVICE}")
        by_file.setdefault(function.__code__.co_filename, {})[side] = function
    changed = dict(options)
    for source, sides in by_file.items():
        text = Path(source).read_text("utf-8")
        name = re.sub(r"\W", "_", Path(source).stem) + ".py"
        steps = []
        for side, function in sides.items():
            node = _definition_of(function, syntax_tree(text))
            site = node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0
            steps.append(OwnStep(f"{side}_side", site, None, "module", "module"))
            changed[side] = f"+{name}:{side}_side"
        lines = enumerate(text.split("\n"), 1)
        calling_us = {number for number, line in lines if "relayreduce" in line}
        if (cut := sliced(text, steps, steps[-1].site, calling_us, with_effects=False)) is None:
            raise InputError(f"a side needs a value that only the running program has. {_ADVICE}")
        path = written(new_folder(), Path(source).parent, {name: cut})
        changed["imports"] = [*changed.get("imports", ()), path]
    return changed
