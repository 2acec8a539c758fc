"""Defines the messages that the host and a worker exchange."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypedDict

Arrays = Mapping[str, Any]  # The host sends tensors by name, and they arrive as arrays.
Outputs = list[Any]  # The outputs are the arrays of one run.
Environment = dict[str, str]
# This key of an environment holds the digest of the user's code, if any is loaded.
OWN_CODE = "own_code"
# Expressions are walked by recursion, and a sum of many terms is as deep as it is long.
RECURSION_LIMIT = 12_000
ErrorKind = Literal["exception", "import", "refused", "build-fault", "ill-formed", "own"]


class RefusedError(Exception):
    """The input cannot be used. The exception's message is meant for the user."""


@contextlib.contextmanager
def refusing() -> Iterator[None]:
    """Blames any error on the input, for code that does nothing but try what the user wrote."""
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        raise RefusedError(str(error)) from None


class BuildFaultError(Exception):
    """This build of TVM cannot compile the program, whichever bug it may hold."""


class IllFormedError(Exception):
    """A pass has made a module that TVM's own check rejects. The message is that of the check."""


class Call(TypedDict):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]


class Error(TypedDict):
    kind: ErrorKind
    message: str
    log: str
    where: str  # `where` names the innermost Python function.
    place: str  # `place` is the innermost line of TVM's sources, relative to their root.
    module: str  # `module` names the module that could not be imported.


class Note(TypedDict, total=False):
    """A note tells the host how far a call has come, so that the host still knows after a crash."""

    phase: Literal["compile", "run"]
    stage: str
    entry: str  # The entry is the function that was chosen in place of main.
    workaround: dict[str, bool]  # The build needed these extra options, where they are true.
    replaces_lets: bool  # The build needed the code of `runners/debug_records.py`.
    loses_shape: bool
    optimised: str  # This is the digest of the optimised module.
    is_only_built: bool  # The program was built for a GPU, and not run.
    trace: list[tuple[int, float]]
    enter: tuple[str, str | None]  # A pass starts; the note has its name and the program before it.
    leave: tuple[bool, str | None]  # A pass ends; the note has a changed flag and the program.


class Answer(TypedDict, total=False):
    """A worker answers a call with any number of notes, and then one result, error or `broken` message."""

    note: Note
    result: Any
    error: Error
    broken: str  # `broken` says why the worker cannot do its job.


def perform(call: Call) -> Any:
    return call["function"](*call["arguments"], **call["keywords"])
