"""Takes IPython's magics, shell lines and requests for help out of what was typed into it."""

from __future__ import annotations

import contextlib
import re
import tokenize
from collections.abc import Sequence

_TIMED = re.compile(r"([ \t]*(?:\w+ *= *)?)%time(?:it)? +(?:-\w ?\d* +)*(?=\S)")
_MAGIC = re.compile(r"([ \t]*)(?:(?:%%?[a-zA-Z]|!|\?).*|[\w.]+\?\??[ \t]*$)")
_DISPLAY = re.compile(r"([ \t]*)display\(")
_REPLACEMENTS = ((_TIMED, r"\1"), (_MAGIC, r"\1pass"), (_DISPLAY, r"\1print("))


def _as_python(line: str) -> str:
    for pattern, replacement in _REPLACEMENTS:
        if match := pattern.match(line):
            line = match.expand(replacement) + line[match.end() :]
    return line


def _length_of_statement(lines: Sequence[str], start: int) -> int:
    """Returns how many lines a statement takes, through its strings, brackets and backslashes."""
    if not lines[start].strip() or lines[start].lstrip().startswith("#"):
        return 1
    rest = (f"{lines[at]}\n" for at in range(start, len(lines)))
    with contextlib.suppress(tokenize.TokenError, SyntaxError, ValueError):
        for token in tokenize.generate_tokens(rest.__next__):
            if token.type == tokenize.NEWLINE:
                return token.start[0]
    return 1


def without_magics(code: str) -> str:
    """Only the start of a statement can be a magic: a line of Relay in a string begins with `%` too."""
    lines = code.split("\n")
    at = 0
    while at < len(lines):
        lines[at] = _as_python(lines[at])
        at += _length_of_statement(lines, at)
    return "\n".join(lines)
