"""Finds the files that the user's own Python file needs, so that they can go with it."""

from __future__ import annotations

import ast
import contextlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from relayreduce.python_syntax import syntax_tree

FOLDER = "own"  # An output folder holds the user's own code in this subfolder.
CUT_FROM_A_SCRIPT = "# relayreduce kept only the lines of this script that the failure needs.\n"
CALLING = "calling_"  # The name of a function that repeats a call of a script starts so.
# The docstring of a function that relayreduce wrote starts so.
MAKES_A_CALL = "Makes the script's call"


def _named_in(source: str | bytes, folder: Path) -> Iterator[Path]:
    """Yields the modules and packages of `folder` that some code imports, and the files that its strings name."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(syntax_tree(source)):
            names = []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and not node.level:
                names = [node.module or ""]
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                path = Path(node.value)
                yield from [folder / path] * (not path.is_absolute() and ".." not in path.parts)
            for top in {name.partition(".")[0] for name in names} - {"tvm"}:
                yield folder / f"{top}.py"
                yield from sorted((folder / top).rglob("*.py"))


def needed_by(source: str | bytes, folder: Path) -> list[Path]:
    """Returns the files of `folder` that some code needs, itself or through others."""
    reached = list(dict.fromkeys(filter(os.path.isfile, _named_in(source, folder))))
    for file in reached:
        for base in dict.fromkeys([folder, file.parent]) if file.suffix == ".py" else ():
            named = dict.fromkeys(_named_in(file.read_bytes(), base))
            reached += [path for path in named if os.path.isfile(path) and path not in reached]
    return reached


def with_neighbours(files: Iterable[str]) -> dict[str, Path]:
    """Returns the files and what they need of what lies beside them, each by its path from its own folder."""
    found: dict[str, Path] = {}
    for first in map(Path, files):
        reached = [first, *needed_by(first.read_bytes(), first.parent)]
        found |= {path.relative_to(first.parent).as_posix(): path for path in reached}
    return found


def stored(files: Iterable[str]) -> dict[str, bytes]:
    """Returns the contents for an output folder, by their paths there."""
    return {f"{FOLDER}/{name}": path.read_bytes() for name, path in with_neighbours(files).items()}
