"""How a program fails, and the signature that tells one error from another."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

MISMATCH = "mismatch"
NONDETERMINISTIC = "nondeterministic"
COMPILE_ERROR = "compile-error"
RUNTIME_ERROR = "runtime-error"
CRASH = "crash"
TIMEOUT = "timeout"
TEST = "test"  # whatever the user's own test sees
WRONG_RESULTS = (MISMATCH, NONDETERMINISTIC)

_MESSAGE_LIMIT = 600
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HEADLINE = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception|Implemented|Invalid)\w*: ?.*)$")
_CPP_FILE = re.compile(r'File "(?:[^"]*/)?([\w.]+\.(?:cc|h))", line')
_MISSING_OPERATORS = re.compile(r"(.*operators are not (?:supported|implemented).*?:)(.*)")
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
# Kernel names list the fused operators, and so change as a program shrinks.
_VARYING = re.compile(r"\w*(?:fused_|tvmgen_)\w*|0x[0-9a-f]+|%\w+|(?:/[\w.+-]+){2,}|\b\w*\d\w*")


@dataclass(frozen=True)
class Symptom:
    kind: str
    signature: str = ""
    on_both_sides: bool = False
    message: str = field(default="", compare=False)
    stage: str = field(default="", compare=False, repr=False)  # of the build, where that is known

    @property
    def is_wrong_result(self) -> bool:
        return self.kind in WRONG_RESULTS

    def __str__(self) -> str:
        where = " on both sides" if self.on_both_sides else ""
        return f"{self.kind}{where}: {self.message}" if self.message else self.kind + where


def gist(error: str, log: str) -> str:
    """The line of an error that says what went wrong, without its backtrace."""
    lines = [line.strip() for line in _COLOUR.sub("", error).splitlines() if line.strip()]
    if "error diagnostics were emitted" in error and (printed := diagnostics(log)):
        return printed[0][:_MESSAGE_LIMIT]
    matches = [(at, _HEADLINE.match(line)) for at, line in enumerate(lines)]
    found = [(at, m[1]) for at, m in matches if m and "Traceback (most recent" not in m[1]]
    if not found:
        return (lines[-1] if lines else "")[:_MESSAGE_LIMIT]
    at, headline = found[-1]
    if len(re.findall(r"[A-Za-z]{2,}", headline)) < 3:  # the text follows on the next line
        headline = " ".join([headline, *lines[at + 1 : at + 2]])
    return re.sub(r"^(TVMError: )+(?=\w+Error)", "", headline)[:_MESSAGE_LIMIT]


def diagnostics(log: str) -> list[str]:
    """The errors that TVM's parser and type checker print in place of raising them."""
    lines = [line.strip() for line in _COLOUR.sub("", log).splitlines()]
    marked = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    plain = [
        line for line in lines if line and not re.match(r"note:|\[\d\d:\d\d|-->|\d* ?\|", line)
    ]
    return marked or plain


def error_symptom(phase: str, error: str, log: str, where: str) -> Symptom:
    message = text = gist(error, log)
    if listed := _MISSING_OPERATORS.fullmatch(text):  # each is a bug, so follow one of them
        text = f"{listed[1]} {min(re.findall('[A-Za-z0-9_]+', listed[2]), default='')}"
    while _BRACKETED.search(text):
        text = _BRACKETED.sub(" ", text)
    words = dict.fromkeys(re.findall(r"[A-Za-z_]{2,}", _VARYING.sub(" ", text)))
    origin = [*_CPP_FILE.findall(error)[-1:], where][0]
    kind = RUNTIME_ERROR if phase == "run" else COMPILE_ERROR
    return Symptom(kind, f"{origin}: {' '.join(list(words)[:24])}", message=message)
