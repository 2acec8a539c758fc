"""Finds the functions and classes of a C++ file of TVM, which is formatted so that indentation shows them."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

WIDEST = 150  # A suspect has at most this many lines.
_CLASS = re.compile(r"(?:class|struct) (\w+)[^;]*$")
_FUNCTION = re.compile(r"(?!namespace|using|return|[A-Z_]+\()(?:[\w:<>,&*~ ]*[ &*])?([\w:~]+)\(")
_STATEMENTS = ("if", "for", "while", "switch")


@dataclass(frozen=True)
class Definition:
    file: str
    name: str
    first: int
    lines: Sequence[str]
    is_class: bool = False

    @property
    def last(self) -> int:
        return self.first + len(self.lines) - 1

    @property
    def parts(self) -> list[Definition]:
        """Returns the definition itself, or the methods of a class that is too long to be one suspect."""
        if not self.is_class or len(self.lines) <= WIDEST:
            return [self]
        inner = definitions_in(
            self.file, [line.removeprefix("  ") for line in self.lines[1:-1]], self.first + 1
        )
        return [Definition(self.file, f"{self.name}::{x.name}", x.first, x.lines) for x in inner]

    @property
    def operators(self) -> Counter[str]:
        """Counts how often its pattern uses each operator. Without a pattern, each that it names counts once."""
        code = re.sub(r"(?s)//[^\n]*|/\*.*?\*/", "", "\n".join(self.lines))
        if not (in_pattern := re.findall(r'IsOp\("([\w.]+)"\)', code)):
            return Counter(set(re.findall(r'"([\w.]+)"', code)))
        counts = Counter(in_pattern)
        for variable, op in re.findall(r'(\w+) = IsOp\("([\w.]+)"\);', code):
            counts[op] += len(re.findall(rf"\b{variable}\(", code))
        return counts


def definitions_in(file: str, lines: Sequence[str], first: int = 1) -> Iterator[Definition]:
    """A definition starts in the first column, and ends at the next brace that does."""
    at = 0
    while at < len(lines):
        named = _CLASS.match(lines[at]) or _FUNCTION.match(lines[at])
        head = next(
            (n for n in range(at, len(lines)) if lines[n].rstrip().endswith(("{", "}", ";"))), at
        )
        if (
            named is None
            or named[1] in _STATEMENTS
            or lines[at][0] == " "
            or not lines[head].rstrip().endswith("{")
        ):
            at += 1
            continue
        end = next((n for n in range(head, len(lines)) if lines[n].startswith("}")), head)
        yield Definition(file, named[1], first + at, lines[at : end + 1], named.re is _CLASS)
        at = end + 1


def registered(text: str, op: str, attribute: str) -> str:
    """Returns the function that a file registers as an operator's attribute, or else the macro that registers it."""
    setting = re.compile(rf'\(\s*"{attribute}",\s*(\w+)')
    macro = ""
    for start in re.finditer(rf'(\w*REGISTER\w*)\("{re.escape(op)}"[,)]', text):
        statement = re.split(
            r"\);\n", re.sub(r'(?s)R"code\(.*?\)code"', "", text[start.start() :]), maxsplit=1
        )[0]
        if found := setting.findall(statement):
            return str(found[-1])
        macro = macro or start[1]
    return macro


def best_fitting(
    definitions: Sequence[Definition], met: Counter[str], known: Collection[str]
) -> list[Definition]:
    """Sorts by how many of the operators that a pass has `met` each one covers, and then by how few others it names.

    A result needs all of its operators, so the pattern at fault covers most of them.
    """

    def fit(definition: Definition) -> tuple[int, int, int]:
        named = definition.operators
        others = [op for op in named if op in known and op not in met]
        return (named & met).total(), -len(others), len(definition.lines)

    return sorted(definitions, key=fit, reverse=True)
