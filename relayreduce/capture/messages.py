"""What the worker that runs a script writes down. Programs and arrays are files beside the events."""

from __future__ import annotations

from typing import Literal, TypedDict

from relayreduce.workers.remote.messages import Error

EVENTS = "events.jsonl"
Stored = str  # the name of a file, which is a digest of its content
Stage = Literal["import", "pass", "build", "run"]


class Form(TypedDict):
    """A program as the script held it at some point, and what it has done to it since."""

    program: Stored
    words: list[str]  # of a side
    params: dict[str, Stored]  # bound as constants
    left_out: list[str]  # steps for which a side has no word
    is_model: bool  # it has yet to be imported
    has_reference: bool  # its own runtime, or for a kernel the interpreter
    schedule: str  # a kernel's, as TVM prints its trace
    is_channels_first: bool  # the script's tensors are, and the model's are not
    outputs: list[str]  # of a TensorFlow graph
    remark: str  # what the script may have got wrong, should its failure not show again


class Attempt(TypedDict):
    """A call into TVM that may fail: an import, a pass, a build or a run."""

    name: str
    line: int
    stage: Stage
    forms: list[Form]  # the earliest first
    words: list[str]  # of a side, for the build
    device: str  # the kind of its target, if that is no CPU
    inputs: dict[str, Stored]
    entry: str  # the function that a run calls, if the script names it


class Comparison(TypedDict):
    actual: Stored
    desired: Stored
    rtol: float
    atol: float
    line: int
    holds: bool


class Reference(TypedDict):
    """A run of a model in its own runtime."""

    inputs: dict[str, Stored]
    outputs: list[Stored]


class Complaint(TypedDict):
    """How the script, or one of its tests, ended badly."""

    error: Error
    line: int
    is_assertion: bool


class Event(TypedDict, total=False):
    """One of these. `outputs` or `error` ends the attempt that began last."""

    began: Attempt
    outputs: list[Stored]
    error: Error
    compared: Comparison
    reference: Reference
    complaint: Complaint
    test: Literal["began", "passed"]
    read: str  # a file that the script has imported or opened
    unseen: str  # why something could not be written down
