"""Extracts program text from what people paste: mails, logs, scripts, JSON and unusual encodings."""

from __future__ import annotations

import ast
import contextlib
import html
import json
import math
import quopri
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import charset_normalizer
import msgspec

from relayreduce.errors import InputError
from relayreduce.formats import type_parameters
from relayreduce.formats.magics import without_magics
from relayreduce.python_syntax import syntax_tree

# The encodings are limited, since charset_normalizer otherwise takes Western European text for Central European.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_TYPOGRAPHY = str.maketrans(
    dict.fromkeys("\u201c\u201d\u201e", '"')
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u00a0\u2007\u202f\u2009\u3000", " ")
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff\u00ad", "")
    | dict.fromkeys("\u2212\u2013", "-")
    | {"\u2192": "->"}
)
_ESCAPED_STRING = re.compile(r'"(?:[^"\\\n]|\\.)*"')
_TYPO = re.compile(  # The prompt itself rejected this line, and no library was involved.
    r'(?m)^( *>>>) .*(?=\n(?: *Traceback.*\n)? *File "<(?:stdin|python-input-\d+)>".*\n'
    r'(?:(?! *File ")(?! *>>>).*\n){0,2}?'
    r" *(?:Name|Attribute|Syntax|Indentation|Import|ModuleNotFound)Error\b)"
)
_ECHOED = re.compile(r"(?m)^( *>>> )(.+)(?=\n(?! *(?:>>>|\.\.\.)))")
_OTHER_LANGUAGE = re.compile(r"\s*%%(?!time|capture)")
_PROMPT = re.compile(r"\s*(?:>>>|\.\.\.:?|In \[\d+\]:)(?: (.*))?$")
_PROMPTED_IMPORT = re.compile(r"(?m)^\s*(>>>|In \[\d+\]:) (import|from) \w")
_LONGEST_PREFIX = 200


@dataclass(frozen=True)
class Passage:
    text: str
    first_line: int = 1
    repairs: tuple[str, ...] = ()

    def repaired(self, text: str, repair: str) -> Passage:
        return (
            self if text == self.text else replace(self, text=text, repairs=(*self.repairs, repair))
        )

    def part(self, start: int, end: int) -> Passage:
        line = self.first_line + self.text.count("\n", 0, start)
        return replace(self, text=self.text[start:end], first_line=line)


def decode(data: bytes) -> Passage:
    # Source code is not prose, so no decoding is rejected as too odd. A declared encoding is often stale in a paste.
    best = charset_normalizer.from_bytes(
        data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    ).best()
    assert best is not None  # Latin-1 decodes any bytes.
    name = best.encoding.upper().replace("_", "-") + (" with a byte order mark" if best.bom else "")
    repairs = () if name == "UTF-8" else (f"read it as {name}",)
    return _with_plain_line_ends(Passage(str(best), repairs=repairs))


class _Cell(msgspec.Struct):
    cell_type: str
    source: str | list[str]


class _Notebook(msgspec.Struct):
    nbformat: int
    cells: list[_Cell]


def _kept_as_underscore(typed: re.Match[str]) -> str:
    """Python's prompt keeps the last value that it has shown in `_`."""
    tree = None if typed[2].startswith("print(") else parse_python(typed[2])
    is_shown = tree is not None and list(map(type, tree.body)) == [ast.Expr]
    return f"{typed[1]}_ = {typed[2]}" if is_shown else typed[0]


def as_plain_python(passage: Passage) -> Passage:
    """Returns the code of a notebook, or of a session at Python's prompt. Any other text stays as it is."""
    if '"nbformat"' in passage.text:
        with contextlib.suppress(msgspec.DecodeError):
            cells = msgspec.json.decode(passage.text, type=_Notebook).cells
            code = ["".join(cell.source) for cell in cells if cell.cell_type == "code"]
            code = [without_magics(text) for text in code if not _OTHER_LANGUAGE.match(text)]
            text = "\n".join([*code, ""])
            return passage.repaired(text, "took the code cells of the notebook, without magics")
    text = re.sub(r"\x1b\[[\d;]*m", "", passage.text).replace("\u00a0", " ")
    if _PROMPTED_IMPORT.search(text) and parse_python(text) is None:
        text = _TYPO.sub(r"\1", text)
        text = _ECHOED.sub(_kept_as_underscore, text) if re.search(r"\b_\b", text) else text
        typed = (_PROMPT.match(line) for line in text.split("\n"))
        code = [match[1] or "" if match else "" for match in typed]
        text = without_magics("\n".join(code))
        return passage.repaired(text, "took what was typed at Python's prompts")
    return passage


def _with_plain_line_ends(passage: Passage) -> Passage:
    text = re.sub("\r*\n|[\r\x85\u2028]", "\n", passage.text)
    return passage.repaired(text, "converted its line ends")


def parse_python(text: str) -> ast.Module | None:
    """Parses Python source without running it, and returns None if the source is not valid.

    Plain type parameters are left out, so that every Python gives the same answer.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        with contextlib.suppress(SyntaxError, ValueError, RecursionError, MemoryError):
            return syntax_tree(type_parameters.removed(text))
    return None


def _embedded(whole: Passage, marker: re.Pattern[str]) -> Iterator[Passage]:
    if (tree := parse_python(whole.text)) is not None:
        strings = [node for node in ast.walk(tree) if isinstance(node, ast.Constant)]
        for node in sorted(strings, key=lambda node: node.lineno):
            if isinstance(node.value, str) and marker.search(node.value):
                repair = "took it out of a string, without running anything"
                yield Passage(node.value, node.lineno, (*whole.repairs, repair))
    elif "\\n" in whole.text:
        for match in _ESCAPED_STRING.finditer(whole.text):
            with contextlib.suppress(ValueError):
                if "\\n" in match[0] and marker.search(text := json.loads(match[0])):
                    yield whole.part(*match.span()).repaired(text, "took it out of a JSON string")


def find_marker(marker: re.Pattern[str], text: str, start: int = 0) -> re.Match[str] | None:
    """Finds the first match outside a comment. If every match is in a comment, the program may be commented out."""
    for match in marker.finditer(text, start):
        line = text[text.rfind("\n", 0, match.start()) + 1 : match.start()]
        if not re.search(r"(^|\s)//|/\*(?!.*\*/)", line):
            return match
    return None if start else marker.search(text)


def _is_quoted_printable(text: str, marker: re.Pattern[str]) -> bool:
    """Detects quoted-printable mail, where every `=` starts an escape. The unencoded mail headers are skipped."""
    body = text[match.start() :] if (match := marker.search(text)) else text
    return "=3D" in body and 2 * len(re.findall("=(?:[0-9A-F]{2}|\n)", body)) > body.count("=")


def _without_markup(passage: Passage, marker: re.Pattern[str]) -> Passage:
    if _is_quoted_printable(passage.text, marker):
        text = quopri.decodestring(passage.text.encode(errors="replace")).decode(errors="replace")
        passage = passage.repaired(text, "decoded quoted-printable mail")
    if re.search(r"&(gt|lt|quot|amp|nbsp|#\w{1,6});|<br ?/?>", passage.text):
        text = re.sub(r"<br ?/?>\n?", "\n", passage.text)
        text = re.sub(r"</?(pre|code|span|div|p)\b[^<>]{0,200}>", "", text)
        with contextlib.suppress(ValueError):
            passage = passage.repaired(html.unescape(text), "removed HTML escapes")
    plain = passage.text.translate(_TYPOGRAPHY)
    return passage.repaired(plain, "replaced curly quotes and special spaces")


def _without_line_prefix(passage: Passage, marker: re.Pattern[str]) -> Passage:
    """Removes a mail's quote marks or a log's prefix from every line, using the program's first line as the pattern."""
    if (match := find_marker(marker, passage.text)) is None:
        return passage
    prefix = passage.text[passage.text.rfind("\n", 0, match.start()) + 1 : match.start()]
    if not prefix.strip() or len(prefix) > _LONGEST_PREFIX:
        return passage
    pieces = re.findall(r"[0-9]+|\s+|.", prefix.rstrip())
    shape = "".join(
        "[0-9]+" if p.isdigit() else "[ \t]*" if p.isspace() else re.escape(p) for p in pieces
    )
    text, count = re.subn(f"(?m)^{shape} ?", "", passage.text)
    what = "quote marks" if prefix.lstrip().startswith(">") else "log prefixes"
    return passage.repaired(text, f"removed {what}") if count > 1 else passage


def passages(
    whole: Passage, marker: re.Pattern[str], looks_in_strings: bool = True
) -> list[Passage]:
    """Returns the cleaned pieces of text in which `marker` may begin a program."""
    found = list(_embedded(whole, marker)) if looks_in_strings else []
    found = [_with_plain_line_ends(passage) for passage in found or [whole]]
    return [_without_line_prefix(_without_markup(passage, marker), marker) for passage in found]


def pick(
    programs: Sequence[Passage], number: int | None, name: str, say: Callable[[str], None]
) -> Passage:
    if (number or 1) > len(programs):
        raise InputError(f"{name}: --pick {number}, but it holds only {len(programs)} program(s)")
    chosen = programs[(number or 1) - 1]
    if len(programs) > 1:
        say(
            f"{name} holds {len(programs)} programs; took number {number or 1}, "
            f"at line {chosen.first_line} (--pick N takes another)"
        )
    return chosen
