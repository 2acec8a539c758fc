"""Defines the base class of runners, each of which is one way to run a side."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.graph import Graph, Kind
from relayreduce.graph.tensor import Array
from relayreduce.oracle.runs import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import (
    BUILD_FAULT,
    COMPILE_ERROR,
    CRASH,
    MISMATCH,
    OUT_OF_REACH,
    RUNTIME_ERROR,
    TIMEOUT,
    Symptom,
    error_symptom,
    ill_formed,
    last_words,
)
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.frontend import Runnable
from relayreduce.workers import Reply, Runtime, request
from relayreduce.workers.host import Host
from relayreduce.workers.remote import scripts
from relayreduce.workers.remote.messages import Environment

_NUMPY_ASSERTIONS = (
    "assert_array_compare",
    "assert_equal",
    "func_assert_same_pos",
    "assert_same_inf_values",
)


class Runner(ABC):
    ir = ""  # A compiler names the IR that it builds.

    def __init__(self, host: Host, program: Runnable) -> None:
        self.host, self.program = host, program

    def complete(self, side: Side, graph: Graph) -> Side:
        """Returns `side` with its defaults filled in. Raises for a side that this runner cannot run."""
        return side

    def runtime(self, side: Side) -> Runtime:
        return self.host.tvm_runtime(self.program.frontend.start, side)

    def environment(self, side: Side) -> Environment:
        return self.host.environment(self.runtime(side))

    @abstractmethod
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome: ...

    def script(self, draft: Draft, side: Side) -> SideCode:
        """Returns the lines of `repro.py` that take the module `mod` to this side's result."""
        raise InputError(f"'{side}' can only be the good side")

    def inputs(self, graph: Graph, side: Side) -> dict[str, Array]:
        return {name: tensor.array for name, tensor in graph.tensors(Kind.INPUT).items()}

    def as_tvm_gives(self, output: Array, side: Side) -> Array:
        return output

    def run_script(
        self, side: Side, command: Sequence[str], seconds: float, wanted: Symptom
    ) -> Symptom | None:
        """Runs a `repro.py` in a new process of its bad side's runtime, and returns how it fails."""
        path, *arguments = command
        is_corruption = (wanted.kind, wanted.signature) == (CRASH, "run")
        run = scripts.run_in_new_interpreter if is_corruption else scripts.run
        script = request(run, path, arguments)
        # The script imports what it needs itself.
        runtime = replace(self.runtime(side), imports=())
        reply = self.host.workers.call(runtime, script, seconds, lane=None)
        return Symptom(MISMATCH) if reply.where in _NUMPY_ASSERTIONS else failure_of(reply)


def failure_of(reply: Reply[Any]) -> Symptom | None:
    phase = ["compile", *(note["phase"] for note in reply.notes if "phase" in note)][-1]
    stages = [note["stage"] for note in reply.notes if "stage" in note and phase == "compile"]
    stage = stages[-1] if stages else ""
    if reply.kind in ("build-fault", "refused"):
        fault = BUILD_FAULT if reply.kind == "build-fault" else OUT_OF_REACH
        return Symptom(COMPILE_ERROR, fault, message=reply.message.strip())
    if reply.kind == "ill-formed":
        return ill_formed(reply.message)
    if reply.is_out_of_memory:  # Running out of memory is the machine's limit, and not a bug.
        return Symptom(COMPILE_ERROR, OUT_OF_REACH, message=f"out of memory ({reply.cause})")
    if reply.status == "runaway":
        return Symptom(RUNTIME_ERROR, OUT_OF_REACH, message=reply.message)
    if reply.status == "error":
        symptom = error_symptom(phase, reply.message, reply.log, reply.where, reply.place)
        return replace(symptom, stage=stage)
    if reply.status in (CRASH, TIMEOUT):  # The signal varies, so the signature leaves it out.
        doing = "running" if phase == "run" else "compiling"
        message = f"{reply.message} while {doing}"
        detail = "\n".join([message, *last_words(reply.log)])
        return Symptom(reply.status, phase, message=message, stage=stage, detail=detail)
    return None


def outcome_of(reply: Reply[Any], is_incremental: bool = False) -> Outcome:
    tried = dict(item for note in reply.notes for item in note.get("workaround", {}).items())
    workaround = {option: True for option, is_needed in tried.items() if is_needed}
    replaces_lets = any("replaces_lets" in note for note in reply.notes)
    trace = [(size, total) for note in reply.notes for size, total in note.get("trace", ())]
    is_only_built = any("is_only_built" in note for note in reply.notes)
    loses_shape = any("loses_shape" in note for note in reply.notes)
    failure = failure_of(reply)
    runs = reply.result if reply.is_ok else ()
    return Outcome(
        failure,
        runs,
        is_incremental,
        trace,
        workaround,
        reply.usage,
        is_only_built,
        replaces_lets,
        loses_shape,
        "".join(note.get("optimised", "") for note in reply.notes),
    )


def refuse_words(side: Side, owner: str, **words: object) -> None:
    for word, value in words.items():
        if value not in (None, False, ()):
            raise InputError(f"side '{side}': {owner} has no {word.replace('_', ' ')}")
