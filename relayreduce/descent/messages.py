"""Defines the data that the descent exchanges with its workers."""

from __future__ import annotations

from typing import TypedDict

from relayreduce.workers.remote.messages import Outputs

# The lines that ran are keyed by their file's path in the `tvm` package.
Lines = dict[str, list[int]]
# These two stages of a kernel are neither a pass nor a schedule primitive.
TE_SCHEDULE, MACHINE_CODE = "the TE schedule", "machine code"


class Trace(TypedDict):
    lines: Lines
    traceback: str  # The traceback is empty unless the work raised.


class WrongStage(TypedDict):
    """Describes the first stage after which a kernel no longer computes what it did."""

    names: list[str]  # The stages before the last one could not be interpreted.
    is_measured: bool  # The last one was seen to be wrong, and is not just where the build fails.
    before: str
    after: str
    fault: str  # The fault is what the interpreter objects to, if it gave no result.


class Interpreted(TypedDict):
    """Holds the result of a program whose kernels were interpreted before any schedule or lowering."""

    outputs: Outputs | None  # There are no outputs if a kernel has a fault, or is unchecked.
    fault: str
    unchecked: str  # This says why a kernel could not be interpreted.
    kernels: list[str]
    returns_kernel_results: bool  # Each output is an array that a kernel wrote.
    wrong_stage: WrongStage | None
