"""Describes how a program fails, and computes the signature that tells one error from another."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace

MISMATCH = "mismatch"
NONDETERMINISTIC = "nondeterministic"
COMPILE_ERROR = "compile-error"
RUNTIME_ERROR = "runtime-error"
ILL_FORMED = "ill-formed"
CRASH = "crash"
TIMEOUT = "timeout"
TEST = "test"  # A `test` symptom is whatever failure the user's own test reports.
WRONG_RESULTS = (MISMATCH, NONDETERMINISTIC)
ERRORS = (COMPILE_ERROR, RUNTIME_ERROR, ILL_FORMED)
# These signatures mark errors that are not caused by the program under test.
BUILD_FAULT = "a fault of this build"
OUT_OF_REACH = "a limit of this machine or of relayreduce"

NOT_WELL_FORMED = "The module is not well formed."  # A script says this of an ill-formed module.
WAS_PRINTED = "error diagnostics were emitted"  # TVM prints such an error's text to the log.
_MESSAGE_LIMIT, _DETAIL_LIMIT = 600, 4000
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_HEADLINE = re.compile(r"^(?:[\w.]+\.)?(\w*(?:Error|Exception|Implemented|Invalid)\w*: ?.*)$")
_CPP_FILE = re.compile(r'File "(?:[^"]*/)?([\w.]+\.(?:cc|h))", line')
_MISSING_OPERATORS = re.compile(r"(.*operators are not (?:supported|implemented).*?:)(.*)")
_LACKS = re.compile(
    r"NotImplemented|UnImplemented|\b(un|not (yet |currently |be )?)(supported|implemented)\b"
    r"|(\bnot|cannot|doesnot|n't) (yet |currently )?support\b|\bonly supports?\b|\bonly .{1,60} supported\b"
    r"|cannot find ShapeFunc for"
    r"|is false: unknown type \w"  # TVM says this of a dtype that it lacks.
    # onnxruntime says these of dtypes like bfloat16.
    r"|can't be converted to MLDataType|No corresponding Numpy type",
    re.I,
)
_MISSING_FUNCTION = re.compile(r"Cannot find (?:PackedFunc|ffi::Function|function) ([\w.]*\w)")
_BACKTRACE = re.compile(
    r'\s*(\d+: |at \S+:\d+|File ".*", line |Stack trace|.*Traceback \(most recent)'
)
_FATAL = re.compile(r"Assertion|ERROR|terminate called|what\(\):|corrupt|free\(\)|malloc")
_VARIABLE = re.compile(r"(?i)(var|variable|buffer|function) \S+")  # Its name changes in a shrink.
_BRACKETED = re.compile(r"\[[^\[\]]*\]")
# A generated name joins those of the operators behind it, and so changes as a program shrinks.
_VARYING = re.compile(
    r"\w*(?:fused_|tvmgen_)\w*|(?<![\w.])[^\W_]+(?:_[^\W_]+){4,}|0x[0-9a-f]+|%\w+|(?:/[\w.+-]+){2,}"
)
# Most words with a digit (sizes, layouts, numbered variables) change in a shrink, but dtypes and operators do not.
_STEADY_WITH_DIGIT = re.compile(
    r"(u?int|b?float)\d+|[A-Za-z_]+[1-3][dD](_[a-z_]+)?|[A-Z][a-z]+[A-Za-z]*(\d[A-Z][a-z]+|[A-Z]\d)"
    r"|(?i:log2|log10|log1p|exp2|exp10|expm1|atan2)"
)


@dataclass(frozen=True)
class Symptom:
    """Describes a failure. `stage` is the build stage, `place` is in TVM's sources, and `detail` is the full text."""

    kind: str
    signature: str = ""
    on_both_sides: bool = False
    message: str = field(default="", compare=False)
    stage: str = field(default="", compare=False, repr=False)
    place: str = field(default="", compare=False, repr=False)
    detail: str = field(default="", compare=False, repr=False)

    @property
    def is_wrong_result(self) -> bool:
        return self.kind in WRONG_RESULTS

    @property
    def is_error(self) -> bool:
        return self.kind in ERRORS

    @property
    def ends_a_run(self) -> bool:
        return self.kind == RUNTIME_ERROR or (self.kind == CRASH and self.signature == "run")

    @property
    def is_no_finding(self) -> bool:
        return self.signature in (BUILD_FAULT, OUT_OF_REACH)

    @property
    def says_unsupported(self) -> bool:
        return self.is_error and bool(_LACKS.search(self.message))

    def is_like(self, other: Symptom) -> bool:
        """Compares two failures, whether or not the good side has them too."""
        return (self.kind, self.signature) == (other.kind, other.signature)

    @property
    def missing_function(self) -> str:
        """Returns the name of a packed function that the run did not find."""
        return "".join(_MISSING_FUNCTION.findall(self.message)[:1])

    @property
    def time_limit(self) -> float | None:
        """Returns the seconds that a timeout was given."""
        found = re.search(r"within ([\d.e+-]+) s", self.message) if self.kind == TIMEOUT else None
        return float(found[1]) if found else None

    def with_current_signature(self) -> Symptom:
        """Recomputes the signature of a stored symptom, which an earlier release may have derived by other rules."""
        origin, is_derived, _ = self.signature.partition(": ")
        return replace(self, signature=_signature(origin, self.message)) if is_derived else self

    def __str__(self) -> str:
        where = " on both sides" if self.on_both_sides else ""
        return f"{self.kind}{where}: {self.message}" if self.message else self.kind + where


def gist(error: str, log: str) -> str:
    """Returns the line of an error that says what went wrong, without its backtrace."""
    lines = [line.strip() for line in _COLOUR.sub("", error).splitlines() if line.strip()]
    if WAS_PRINTED in error and (printed := diagnostics(log)):
        return gist(log, "") if _BACKTRACE.match(printed[0]) else printed[0][:_MESSAGE_LIMIT]
    matches = [(at, _HEADLINE.match(line)) for at, line in enumerate(lines)]
    found = [(at, m[1]) for at, m in matches if m and "Traceback (most recent" not in m[1]]
    if not found:
        return (lines[-1] if lines else "")[:_MESSAGE_LIMIT]
    at, headline = found[-1]
    if headline.endswith(":") or len(re.findall(r"[A-Za-z]{2,}", headline)) < 3:
        following = [line for line in lines[at + 1 : at + 2] if not _BACKTRACE.match(line)]
        if any(
            line.startswith("#") for line in following
        ):  # The IR follows, and the cause came before.
            following = [line for line in lines[:at] if line.endswith("?")][-1:]
        headline = " ".join([headline, *following])
    return re.sub(r"^(TVMError: )+(?=\w+Error)", "", headline)[:_MESSAGE_LIMIT]


def diagnostics(log: str) -> list[str]:
    """Returns the errors that TVM's parser and type checker print to the log instead of raising them."""
    lines = [line.strip() for line in _COLOUR.sub("", log).splitlines()]
    marked = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    plain = [
        line for line in lines if line and not re.match(r"note:|\[\d\d:\d\d|-->|\d* ?\|", line)
    ]
    return marked or plain


def last_words(log: str) -> list[str]:
    """Returns the last log lines of a dead process that explain its death, such as a failed assertion."""
    return [
        line[:_MESSAGE_LIMIT]
        for line in _COLOUR.sub("", log).splitlines()[-3:]
        if _FATAL.search(line)
    ]


def steady_words(message: str) -> list[str]:
    """Returns the words of an error message that stay the same as the program shrinks."""
    while _BRACKETED.search(message):
        message = _BRACKETED.sub(" ", message)
    words = re.findall(r"[A-Za-z0-9_]{2,}", _VARYING.sub(" ", message))
    steady = (w for w in words if not re.search(r"\d", w) or _STEADY_WITH_DIGIT.fullmatch(w))
    return list(dict.fromkeys(steady))


def _signature(origin: str, message: str) -> str:
    text = message
    operator = []
    if listed := _MISSING_OPERATORS.fullmatch(text):  # Each missing operator is a separate bug.
        text = listed[1]
        operator = sorted(re.findall(r"\w+", listed[2]))[:1]
    return f"{origin}: {' '.join(steady_words(text)[:24] + operator)}"


def error_symptom(phase: str, error: str, log: str, where: str, place: str = "") -> Symptom:
    message = gist(error, log)
    origin = [*_CPP_FILE.findall(error)[-1:], where][0]
    kind = RUNTIME_ERROR if phase == "run" else COMPILE_ERROR
    is_printed = WAS_PRINTED in error
    lines = _COLOUR.sub("", log if is_printed else error).splitlines()
    detail = "\n".join(line.rstrip() for line in lines if not _BACKTRACE.match(line)).strip()
    return Symptom(
        kind, _signature(origin, message), False, message, "", place, detail[:_DETAIL_LIMIT]
    )


def ill_formed(complaint: str) -> Symptom:
    message = complaint[:_MESSAGE_LIMIT] or NOT_WELL_FORMED
    return Symptom(
        ILL_FORMED,
        _signature("check", _VARIABLE.sub(r"\1", message)),
        message=message,
        stage="passes",
    )
