"""Tells a runnable Python script from a program that is merely written in TVMScript, without running either."""

from __future__ import annotations

import ast
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from relayreduce.formats import pasted
from relayreduce.formats.pasted import Passage
from relayreduce.formats.source import Source
from relayreduce.python_syntax import syntax_tree

# Decorators with these names mark a definition as TVMScript.
_DEFINING = ("ir_module", "prim_func", "function", "macro")
_DECLARING = ("load_json", "TypeVar")  # TVM prints calls to these functions before a module's text.
_IMPORT_LINE = re.compile(rb"(?m)(?:^|\r)(?:In \[\d+)?[^#\w\n]{0,80}(?:import|from)\b")
_IMPORT = re.compile(r"\b(?:from [\w.]+ )?import \w")
_FENCED = re.compile(r"(?ms)^ *```\w* *\n(.*?)^ *```")
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True)
class Script:
    source: Source
    code: Passage
    imports: frozenset[str]  # Only the names of top-level packages are kept.
    is_tests: bool  # Nothing calls the script's test functions, so pytest must run them.

    @property
    def home(self) -> Path:
        """Returns the folder in which the script runs."""
        path = self.source.path
        return Path(os.path.abspath(path)).parent if path and path.is_file() else Path.cwd()

    @property
    def file(self) -> str:
        """Returns the name of the module that holds the script's own code."""
        return re.sub(r"\W", "_", self.source.path.stem if self.source.path else "script") + ".py"

    def pytest_arguments(self, plugins: Sequence[str]) -> list[str] | None:
        """Returns what follows the script's path for pytest, and its options, if pytest is to run the script."""
        if not (self.source.test or self.is_tests):
            return None
        chosen = f"::{self.source.test}" if self.source.test else ""
        return [chosen, "--import-mode=importlib", *plugins]

    @staticmethod
    def of(source: Source) -> Script | None:
        if not _may_be_script(source):
            return None
        for passage in _readings(source.text):
            if (tree := pasted.parse_python(passage.text)) is not None:
                driver = list(_outside_tvmscript(tree))
                calls = (_last_name(node.func) for node in driver if isinstance(node, ast.Call))
                imports = frozenset(n.partition(".")[0] for node in driver for n in _imported(node))
                if imports and not all(name in _DECLARING for name in calls):
                    return Script(source, passage, imports, _leaves_tests_uncalled(tree))
                break
        return None


def syntax_error(source: Source) -> str | None:
    """Describes the Python syntax error in a .py file that looks like a script, or returns None."""
    try:
        if source.suffix == ".py" and _may_be_script(source):
            syntax_tree(source.text.text)
    except SyntaxError as error:
        return f"line {error.lineno} is not Python ({error.msg})"
    except (ValueError, RecursionError, MemoryError):
        pass
    return None


def _may_be_script(source: Source) -> bool:
    """Looks for an import in the first megabyte, in any encoding, so that a large program is not parsed twice."""
    head = source.data[: 1 << 20].replace(b"\0", b"")
    is_text = source.suffix in ("", ".py", ".txt", ".md", ".log") and _IMPORT_LINE.search(head)
    return bool(is_text) or source.suffix == ".ipynb"


def _readings(whole: Passage) -> Iterator[Passage]:
    """Yields the text unchanged, then cleaned as if it was pasted from a bug report. Line numbers are preserved."""
    yield whole
    (cleaned,) = pasted.passages(whole, _IMPORT, looks_in_strings=False)
    blocks = [match.span(1) for match in _FENCED.finditer(cleaned.text) if _IMPORT.search(match[1])]
    start, end = max(blocks, key=lambda span: span[1] - span[0], default=(0, len(cleaned.text)))
    code = "\n" * cleaned.text.count("\n", 0, start) + textwrap.dedent(cleaned.text[start:end])
    yield cleaned.repaired(code, "left out what is around its code")


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.ImportFrom):
        return [node.module or ""]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def _outside_tvmscript(tree: ast.AST) -> Iterator[ast.AST]:
    stack = [tree]
    while stack:
        node = stack.pop()
        decorators = node.decorator_list if isinstance(node, _Definition) else ()
        if not any(_last_name(decorator) in _DEFINING for decorator in decorators):
            yield node
            stack += ast.iter_child_nodes(node)


def _leaves_tests_uncalled(tree: ast.Module) -> bool:
    defined = [node.name for node in tree.body if isinstance(node, _Definition)]
    tests = {name for name in defined if name.startswith(("test", "Test"))}
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    statements = (node for node in tree.body if not isinstance(node, _Definition))
    calls = (n for node in statements for n in ast.walk(node) if isinstance(n, ast.Call))
    has_own_main = any(ast.unparse(call.func) in ("main", "unittest.main") for call in calls)
    return bool(tests) and not tests & used and not has_own_main
