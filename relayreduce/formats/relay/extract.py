"""Finds the Relay programs in a text that may hold other things too."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator

from relayreduce.formats.pasted import Passage, find_marker

_HEADER = r"#\[version\s*=[^\]\n]{0,40}\]|\bv0\.0\.\d\b(?=\s*(?:def|fn|free_var|type|%))"
_ITEM = r"\bdef\s+@|\btype\s+\w+(?:\[[\w, ]*\])?\s*\{|\bfn\s*\(\s*(?:%|\)\s*(?:->|\{))"
_LOOSE = r"\bfree_var\s+%"
MARKER = re.compile(f"{_HEADER}|{_ITEM}|{_LOOSE}")
_HEADER_HERE, _ITEM_HERE = re.compile(_HEADER), re.compile(_ITEM)
_GAP = re.compile(r"(?:\s|//[^\n]*|/\*[^*]*\*+(?:[^/*][^*]*\*+)*/|extern type [^\n]*)*")
_BRACKET = re.compile(r'[(){}]|"[^"\n]*"|/\*[^*]*\*/|(?<![\w/%.:-])//[^\n]*')
_STATEMENT = re.compile(r"\s*(free_var\b|let\b|%[^\s=]+\s*=)")
_NAME = re.compile(r"def\s+@(\S+?)[(\[]")


def _skip_gap(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _end_of_item(text: str, start: int) -> int:
    """Returns the offset after the brace that closes a definition, or the text's end if the definition is cut short."""
    depth = 0
    for match in _BRACKET.finditer(text, start):
        depth += (match[0] in "({") - (match[0] in ")}")
        if match[0] == "}" and depth <= 0:
            return match.end()
    return len(text)


def _end_of_statements(text: str, start: int) -> int:
    """Returns the offset after the first complete line that binds nothing, since that line is the program's result."""
    depth, end, is_binding = 0, start, False
    for line in text[start:].splitlines(keepends=True):
        if line.startswith(("```", "#[metadata]")):
            break
        if depth == 0:
            is_binding = bool(_STATEMENT.match(line)) or not line.strip()
        depth += sum((mark in "({") - (mark in ")}") for mark in _BRACKET.findall(line))
        end += len(line)
        if depth <= 0 and not is_binding and not line.rstrip().endswith(";"):
            break
    return end


def _end_of_program(text: str, start: int) -> int:
    header = _HEADER_HERE.match(text, start)
    end = header.end() if header else start
    defined: set[str] = set()
    while _ITEM_HERE.match(text, at := _skip_gap(text, end)):
        name = _NAME.match(text, at)
        is_bare = text.startswith("fn", at)
        if (name and name[1] in defined) or (is_bare and defined):
            break  # A repeated definition starts the next module in a log.
        defined.add(name[1] if name else "main" if is_bare else "")
        end = _end_of_item(text, at)
    if not defined and (not header or text.startswith(("free_var", "%", "let"), at)):
        end = _end_of_statements(text, at)
    if text.startswith("attributes {", at := _skip_gap(text, end)):
        end = _end_of_item(text, at)
    if text.startswith("#[metadata]", at := _skip_gap(text, end)):
        try:
            decoder = json.JSONDecoder(strict=False)
            return decoder.raw_decode(text, _skip_gap(text, at + len("#[metadata]")))[1]
        except (ValueError, RecursionError):
            return len(text)
    return end


def programs_in(passage: Passage) -> Iterator[Passage]:
    text, at = passage.text, 0
    while match := find_marker(MARKER, text, at):
        at = max(_end_of_program(text, match.start()), match.end())
        program = passage.part(match.start(), at)
        if re.search(r"\bdef\b|\bfn\b|%", program.text):
            around = text[: match.start()] + text[at:]
            if _skip_gap(around, 0) < len(around):
                repairs = (*program.repairs, "left out the text around it")
                program = Passage(program.text, program.first_line, repairs)
            yield program
