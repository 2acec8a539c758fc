"""Defines the data that runners exchange with their workers."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

from relayreduce.own_files import CALLING
from relayreduce.workers.remote.messages import Arrays, Call, Environment, Outputs

Built = Callable[[Arrays, int], list[Outputs]]
"""A built program runs the inputs on a given number of new executors, which exposes uninitialised memory."""
UNCHECKED, TOO_LARGE = "unchecked", "too large"  # These are kinds of doubt in a `Meaning`.
NOT_CHECKED = "the kernel was not checked, as "
SOURCES = "tvm_python_build"  # This `Environment` key holds the digest of TVM's Python files.
# Among the passes to show, this asks for those that the user's own steps run.
INSIDE_OWN_STEPS = "*"
TVM_FOLDER = "tvm_folder"
API = "tvm_api"  # This `Environment` key lists which of the names that releases differ in this TVM has.
# A fact of the good side's TVM has this prefix, if that TVM is another one.
GOOD_SIDES = "good side's "
LEFT_ASIDE = "tvm_left_aside"  # This `Environment` key holds the folder of an ignored TVM.


def build_of(environment: Environment) -> tuple[str, ...]:
    """Returns the facts that tell one TVM build from another, wherever each is installed."""
    return tuple(environment.get(key, "") for key in ("tvm", "tvm_build", SOURCES))


def tvm_named(environment: Environment) -> str:
    """Names a TVM by its version and folder, which for an installed one is that of its environment."""
    package = environment.get(TVM_FOLDER, "")
    folder = re.sub(r"/lib(64)?/python[^/]*/site-packages/tvm$", "", package)
    return f"TVM {environment.get('tvm')}" + (f" in {folder}" if folder else "")


def tvms_named(environment: Environment) -> str:
    """Names the job's TVM, and also the good side's TVM if that is a different one."""
    good = of_good_side(environment)
    other = f" (the good side on {tvm_named(good)})" if good != environment else ""
    return tvm_named(environment) + other


def of_good_side(environment: Mapping[str, str]) -> Environment:
    keys = [key for key in environment if key.startswith(GOOD_SIDES)]
    own = {key.removeprefix(GOOD_SIDES): environment[key] for key in keys}
    return {**environment, **own}


class Payload(TypedDict):
    """A payload is a program in the form that a worker takes."""

    load: Call  # The `load` call returns the module or the model.
    inputs: Arrays
    params: Arrays  # The params are bound as constants.
    key: str  # The key identifies the whole payload except for the values of the inputs.


class Runs(TypedDict):
    count: int
    poison: int
    """Unless this byte is 0, new memory holds it, and one run stands for all if no kernel is parallel."""


ONCE = Runs(count=1, poison=0)


class PassOptions(TypedDict, total=False):
    """Holds the arguments of a PassContext."""

    opt_level: int
    required_pass: list[str]
    disabled_pass: list[str]
    config: dict[str, Any]
    instruments: list[Any]


def is_own_step(name: str | None) -> bool:
    """Tells whether a pass or an importer is the user's own, and so is named as `FILE.py:NAME`."""
    return ".py:" in (name or "")


def plain_name(step: str) -> str:
    """Returns a pass's name for people. That of an own step lacks its file, and what relayreduce put before it."""
    return step.rpartition(":")[2].removeprefix(CALLING)


class ImportChoice(TypedDict):
    name: str  # The name is empty for a format's usual importer.
    options: dict[str, Any]


class RelaySettings(TypedDict):
    importer: Callable[[Any, Arrays, str | None, ImportChoice], tuple[Any, Arrays]] | None
    choice: ImportChoice
    passes_only: bool
    layout: str | None
    passes: list[tuple[str, list[Any]]]
    executor: Callable[[Any, str], Built]
    target: str
    optimize_first: bool
    without_rule: list[str]  # This holds an operator, and the attributes that it lacks.
    options: PassOptions


class TVMScriptSettings(TypedDict):
    entry: str
    passes: list[tuple[str, list[Any]]]
    passes_only: bool
    pipeline: str
    target: Any
    options: PassOptions


class RelaxSettings(TVMScriptSettings):
    importer: Callable[[Any, ImportChoice], Any] | None
    choice: ImportChoice


class Step(TypedDict):
    """Holds one step of a TIR schedule."""

    code: str
    primitive: str  # The primitive is empty if the step only gets blocks, loops or numbers.


class Refusal(TypedDict):
    """Describes the first step of a schedule that TVM rejects."""

    position: int
    results: int | None  # The step's real number of results is set if only that number is wrong.
    reason: str


class KernelSettings(TVMScriptSettings):
    steps: list[Step]


class Meaning(TypedDict):
    """Holds the result of running a kernel in relayreduce's interpreter."""

    fault: tuple[str, str] | None  # An undefined kernel has a fault: its kind and a description.
    doubts: dict[str, str]  # Doubts are keyed by their kind.
    outputs: Outputs | None  # The outputs are all of the kernel's buffer parameters.
    allocated: dict[str, Any]  # These are the final contents of the kernel's own buffers.


def faulty(fault: tuple[str, str]) -> Meaning:
    return Meaning(fault=fault, doubts={}, outputs=None, allocated={})


def unchecked(reason: str, kind: str = UNCHECKED) -> Meaning:
    doubts = {kind: f"{NOT_CHECKED}the interpreter {reason}"}
    return Meaning(fault=None, doubts=doubts, outputs=None, allocated={})


class Imported(TypedDict):
    """Holds what an importer makes of a model, as a program of its own."""

    source: str
    text: str  # The text is the program in a form for people to read.
    inputs: Arrays
    params: Arrays


def release_of(version: str) -> list[int]:
    """Returns the major and the minor number. A source build's version need not follow PEP 440."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]
