"""Defines the base class of runners, each of which is one way to run a side."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.graph import Graph
from relayreduce.oracle.compare import assert_same
from relayreduce.oracle.runs import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import (
    BUILD_FAULT,
    COMPILE_ERROR,
    CRASH,
    MISMATCH,
    OUT_OF_REACH,
    OWN_FAULT,
    RUNTIME_ERROR,
    TIMEOUT,
    Symptom,
    error_symptom,
    last_words,
)
from relayreduce.runners.frontend import Runnable
from relayreduce.workers import Reply, Runtime, request
from relayreduce.workers.host import Host
from relayreduce.workers.remote import scripts
from relayreduce.workers.remote.messages import Environment


@dataclass(frozen=True)
class Snippet:
    """A snippet is a piece of `repro.py`. The script supplies `np`, `HERE`, `INPUTS` and `PARAMS`."""

    code: str
    value: str = ""  # A program's value is the expression that gives it, as `Payload["load"]` does.
    functions: Sequence[Callable[..., Any]] = ()  # The snippet needs these functions' source.
    imports: Sequence[str] = ()
    attachments: Sequence[str] = ()  # The snippet reads these files.
    # The snippet itself supplies the content of these attachments, such as copies of the user's files.
    files: Mapping[str, bytes] = field(default_factory=dict)
    fallback: Snippet | None = None  # A fallback works only on this machine, and is tried second.


class Runner(ABC):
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

    @abstractmethod
    def script(self, graph: Graph, side: Side, program: str) -> Snippet:
        """Returns the body of a script function that builds `program` and returns the outputs of `times` runs."""

    def run_script(
        self,
        side: Side,
        command: Sequence[str],
        variables: Mapping[str, str],
        seconds: float,
    ) -> Symptom | None:
        """Runs a `repro.py` in a new process of its bad side's runtime, and returns how it fails."""
        path, *arguments = command
        script = request(scripts.run, path, arguments, dict(variables))
        reply = self.host.workers.call(self.runtime(side), script, seconds, lane=None)
        return Symptom(MISMATCH) if reply.where == assert_same.__name__ else failure_of(reply)


def failure_of(reply: Reply[Any]) -> Symptom | None:
    phase = ["compile", *(note["phase"] for note in reply.notes if "phase" in note)][-1]
    stages = [note["stage"] for note in reply.notes if "stage" in note and phase == "compile"]
    stage = stages[-1] if stages else ""
    if reply.kind in ("build-fault", "own", "refused"):
        fault = {"own": OWN_FAULT, "build-fault": BUILD_FAULT, "refused": OUT_OF_REACH}[reply.kind]
        return Symptom(COMPILE_ERROR, fault, message=reply.message.strip())
    if reply.is_out_of_memory:  # Running out of memory is the machine's limit, and not a bug.
        return Symptom(COMPILE_ERROR, OUT_OF_REACH, message=f"out of memory ({reply.cause})")
    if reply.status == "runaway":
        return Symptom(RUNTIME_ERROR, OUT_OF_REACH, message=reply.message)
    if reply.status == "error":
        return replace(
            error_symptom(phase, reply.message, reply.log, reply.where, reply.place), stage=stage
        )
    if reply.status in (CRASH, TIMEOUT):  # The signal varies, so the signature leaves it out.
        doing = "running" if phase == "run" else "compiling"
        message = f"{reply.message} while {doing}"
        detail = "\n".join([message, *last_words(reply.log)])
        return Symptom(reply.status, phase, message=message, stage=stage, detail=detail)
    return None


def outcome_of(reply: Reply[Any], is_incremental: bool = False) -> Outcome:
    workaround = dict(item for note in reply.notes for item in note.get("workaround", {}).items())
    trace = [(size, total) for note in reply.notes for size, total in note.get("trace", ())]
    return Outcome(
        failure_of(reply), reply.result or (), is_incremental, trace, workaround, reply.usage
    )


def refuse_words(side: Side, owner: str, **words: object) -> None:
    for word, value in words.items():
        if value not in (None, False, ()):
            raise InputError(f"side '{side}': {owner} has no {word.replace('_', ' ')}")
