"""Copies the source of worker functions into `repro.py`. Their modules are parsed, and never imported."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relayreduce.workers.remote.stand_ins import FunctionName, name_of

_ROOT = Path(__file__).parents[2]


@dataclass
class Embedded:
    imports: set[str] = field(default_factory=set)
    # Callees precede their callers.
    definitions: dict[FunctionName, str] = field(default_factory=dict)


def _without_annotations(function: ast.FunctionDef, lines: list[str]) -> str:
    """Returns a function's source without annotations, and strips `function` too. Comments in the body stay."""
    text: dict[int, str] = {
        at: lines[at] for at in range(function.lineno - 1, function.end_lineno or 0)
    }
    for inner in (node for node in ast.walk(function) if isinstance(node, ast.FunctionDef)):
        assert inner.returns is not None and inner.returns.end_lineno is not None
        for at in range(inner.lineno, inner.returns.end_lineno):
            del text[at]
        inner.returns = None
        for argument in (node for node in ast.walk(inner.args) if isinstance(node, ast.arg)):
            argument.annotation = None
        header = f"def {inner.name}({ast.unparse(inner.args)}):"
        text[inner.lineno - 1] = " " * inner.col_offset + header
    return "\n".join(re.split("  # (?:noqa|type:)", line)[0] for line in text.values())


@functools.cache
def _read(function: FunctionName) -> tuple[str, list[str], list[FunctionName]]:
    """Returns a function's source, and the imports and other functions that it needs."""
    source = _ROOT.joinpath(*function.module.split(".")).with_suffix(".py").read_text("utf-8")
    statements = ast.parse(source).body
    defined = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    text = _without_annotations(defined[function.name], source.splitlines())
    used = {node.id for node in ast.walk(defined[function.name]) if isinstance(node, ast.Name)}
    imports = []
    called = [
        FunctionName(function.module, name) for name in defined if name in used - {function.name}
    ]
    for node in (node for node in statements if isinstance(node, (ast.Import, ast.ImportFrom))):
        module = getattr(node, "module", "")
        prefix = f"from {module} " if module else ""
        for alias in (a for a in node.names if (a.asname or a.name.split(".")[0]) in used):
            if module.startswith("relayreduce."):
                called.append(FunctionName(module, alias.name))
            else:
                imports.append(f"{prefix}import {ast.unparse(alias)}")
    return text, imports, called


def embed(functions: Iterable[Callable[..., Any]]) -> Embedded:
    embedded = Embedded()

    def add(function: FunctionName) -> None:
        text, imports, called = _read(function)
        for other in called:
            add(other)
        embedded.imports.update(imports)
        embedded.definitions.setdefault(function, text)

    for function in functions:
        add(name_of(function))
    return embedded
