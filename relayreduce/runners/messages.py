"""What runners send to their workers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypedDict

from relayreduce.workers.remote.messages import Arrays, Call, Environment, Outputs

Built = Callable[[Arrays, int], list[Outputs]]
"""Runs the inputs through so many new executors. Uninitialised memory shows between executors."""
UNCHECKED, TOO_LARGE = "unchecked", "too large"  # kinds of doubt in a `Meaning`
# These are keys of an `Environment`.
SOURCES = "tvm_python_build"  # the digest of TVM's Python files
TVM_FOLDER = "tvm_folder"
LEFT_ASIDE = "tvm_left_aside"  # the folder of a TVM on PYTHONPATH that was not used


def build_of(environment: Environment) -> tuple[str, ...]:
    """The facts that tell one TVM from another, wherever each is installed."""
    return tuple(environment.get(key, "") for key in ("tvm", "tvm_build", SOURCES))


def tvm_named(environment: Environment) -> str:
    folder = environment.get(TVM_FOLDER)
    return f"TVM {environment.get('tvm')}" + (f" in {folder}" if folder else "")


def tvms_named(environment: Environment) -> str:
    """Also names the good side's TVM, if that is another."""
    prefix = "good side's "
    good = {k.removeprefix(prefix): v for k, v in environment.items() if k.startswith(prefix)}
    other = f" (the good side on {tvm_named({**environment, **good})})" if good else ""
    return tvm_named(environment) + other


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


class TVMScriptSettings(TypedDict):
    entry: str
    passes: list[tuple[str, list[Any]]]
    pipeline: str
    target: Any
    options: PassOptions


class RelaxSettings(TVMScriptSettings):
    importer: Callable[[Any], Any] | None


class Step(TypedDict):
    """Of a schedule."""

    code: str
    primitive: str  # empty if it only asks for blocks, loops or numbers


class Refusal(TypedDict):
    """The first step that TVM does not take."""

    position: int
    results: int | None  # how many it has, if only that is wrong
    reason: str


class KernelSettings(TVMScriptSettings):
    steps: list[Step]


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
