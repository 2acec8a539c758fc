"""What host and worker say to each other."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, TypedDict

Arrays = Mapping[str, Any]  # by name. The host sends tensors, which arrive as arrays
Outputs = list[Any]  # the arrays of one run
Environment = dict[str, str]
# Expressions are walked by recursion, and a sum of many terms is as deep as it is long.
RECURSION_LIMIT = 12_000
ErrorKind = Literal["exception", "import", "refused", "build-fault", "own"]


class RefusedError(Exception):
    """The input cannot be used. Its message is for the user."""


class BuildFaultError(Exception):
    """This build of TVM cannot compile the program, whichever bug it may hold."""


class Call(TypedDict):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Error(TypedDict):
    kind: ErrorKind
    message: str
    log: str
    where: str  # the innermost Python function
    place: str  # the innermost line of TVM's sources, from their root
    module: str  # that could not be imported


class Note(TypedDict, total=False):
    """How far a call has come, which the host still knows after a crash."""

    phase: Literal["compile", "run"]
    stage: str
    entry: str  # the function that was chosen in place of main
    workaround: dict[str, bool]  # options that the build needed
    trace: list[tuple[int, float]]
    enter: tuple[str, str | None]  # a pass, and the program before it
    leave: tuple[bool, str | None]  # whether it changed the program, and the program after it


class Answer(TypedDict, total=False):
    """Any number of notes, and then one of the others."""

    note: Note
    result: Any
    error: Error
    broken: str  # the worker cannot do its job


def perform(call: Call) -> Any:
    return call["function"](*call["arguments"], **call["keywords"])
