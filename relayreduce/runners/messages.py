"""What runners send to their workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict

from relayreduce.workers.remote.messages import Arrays, Call, Outputs

Built = Callable[[Arrays, int], list[Outputs]]
"""Runs the inputs through so many new executors. Uninitialised memory shows between executors."""
UNCHECKED = "unchecked"  # among the doubts of a `Meaning`
# These are keys of an `Environment`.
SOURCES = "tvm_python_build"  # the digest of TVM's Python files
TVM_FOLDER = "tvm_folder"
LEFT_ASIDE = "tvm_left_aside"  # the folder of a TVM on PYTHONPATH that was not used


class Payload(TypedDict):
    """A program as a worker takes it."""

    load: Call  # gives the module, or the model
    inputs: Arrays
    params: Arrays  # to bind as constants
    key: str  # names all of it but the values of the inputs


class PassOptions(TypedDict, total=False):
    """The arguments of a PassContext."""

    opt_level: int
    required_pass: list[str]
    disabled_pass: list[str]
    config: dict[str, Any]
    instruments: list[Any]


class RelaySettings(TypedDict):
    importer: Callable[[Any, Arrays, str | None], tuple[Any, Arrays]] | None
    layout: str | None
    passes: list[tuple[str, list[Any]]]
    executor: Callable[[Any, str], Built]
    target: str
    optimize_first: bool
    options: PassOptions


class RelaxSettings(TypedDict):
    importer: Callable[[Any], Any] | None
    passes: list[tuple[str, list[Any]]]
    pipeline: str
    target: Any
    options: PassOptions


class Step(TypedDict):
    """Of a schedule."""

    code: str
    primitive: str  # empty if it only asks for blocks, loops or numbers


class Refusal(TypedDict):
    """The first step that TVM does not take."""

    position: int
    results: int | None  # how many it has, if only that is wrong
    reason: str


class KernelSettings(TypedDict):
    entry: str
    steps: list[Step]
    passes: list[tuple[str, list[Any]]]
    pipeline: str
    target: Any
    options: PassOptions


class Meaning(TypedDict):
    """What the interpreter makes of a kernel."""

    fault: tuple[str, str] | None  # why it is undefined: the kind, and a text that names the access
    doubts: dict[str, str]  # by kind
    outputs: Outputs | None  # all its parameters that are buffers
    allocated: dict[str, Any]  # what it leaves in its own buffers


class Imported(TypedDict):
    """What an importer makes of a model, as a program of its own."""

    source: str
    text: str  # for people
    inputs: Arrays
    params: Arrays
