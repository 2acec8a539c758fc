"""Runs a script in a worker, and reads back what it did."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from relayreduce.capture.messages import (
    EVENTS,
    Attempt,
    Comparison,
    Complaint,
    Event,
    Reference,
    ScriptCall,
    Shape,
    Stored,
)
from relayreduce.capture.script import Script
from relayreduce.capture.worker import run, testing
from relayreduce.errors import SetupError
from relayreduce.formats.torch.installation import USUAL_RELEASE
from relayreduce.graph.tensor import Array
from relayreduce.oracle.symptom import CRASH, TIMEOUT, Symptom, error_symptom
from relayreduce.workers import request
from relayreduce.workers.host import Host
from relayreduce.workers.lending import pytest_folders
from relayreduce.workers.remote import wire

_ARRAYS_HELD = 256


@dataclass(frozen=True)
class Step:
    """Holds one recorded call into TVM, and its outputs or its error."""

    attempt: Attempt
    position: int  # The position is an index into the list of all events.
    outputs: tuple[Stored, ...] = ()
    symptom: Symptom | None = None


@dataclass
class Observation:
    load: Callable[[Stored], Array]
    steps: list[Step] = field(default_factory=list)
    # Comparisons and reference runs are keyed by their position among the events.
    comparisons: dict[int, Comparison] = field(default_factory=dict)
    references: dict[int, Reference] = field(default_factory=dict)
    complaints: list[Complaint] = field(default_factory=list)
    # The script's calls are keyed by their step, in the order in which they began.
    calls: dict[str, ScriptCall] = field(default_factory=dict)
    call_positions: dict[str, int] = field(default_factory=dict)
    returned: set[str] = field(default_factory=set)
    results: dict[str, Shape] = field(default_factory=dict)
    own_steps: set[str] = field(default_factory=set)  # These steps ran code of the user's.
    tvm_ran_own_code: bool = False
    died_in_tvm: bool = False
    plugins: Sequence[str] = ()  # pytest needs these options for the script.
    unseen: list[str] = field(default_factory=list)
    files_read: list[str] = field(default_factory=list)
    # Events at these positions belong to tests that passed, so they are no failures.
    excused: set[int] = field(default_factory=set)
    death: Symptom | None = None  # `death` is set if the script's process crashed or timed out.
    # These lines of the script were running at its death, the innermost first.
    last_lines: Sequence[int] = ()

    @property
    def ended_well(self) -> bool:
        return not self.complaints and self.death is None


def _ended(step: Step, event: Event) -> Step:
    if "error" not in event:
        return replace(step, outputs=tuple(event["outputs"]), symptom=None)
    error = event["error"]
    phase = step.attempt["stage"]
    symptom = error_symptom(phase, error["message"], error["log"], error["where"], error["place"])
    return replace(step, symptom=symptom)


def observation_of(
    events: Iterable[Event], death: Symptom | None, load: Callable[[Stored], Array]
) -> Observation:
    """Collects a script's events. A call that never ended killed its process, which may be a child of the script."""
    seen = Observation(load, death=death)
    test_start = 0
    for position, event in enumerate(events):
        if "began" in event:
            seen.steps.append(Step(event["began"], position, symptom=death or Symptom(CRASH)))
        elif "outputs" in event or "error" in event:
            seen.steps[-1] = _ended(seen.steps[-1], event)
        elif "compared" in event and any(step.outputs for step in seen.steps):
            seen.comparisons[position] = event["compared"]
        elif "called" in event:
            seen.calls[event["called"]["step"]] = event["called"]
            seen.call_positions[event["called"]["step"]] = position
        elif "returned" in event:
            seen.returned.add(event["returned"])
        elif "gave" in event:
            step, seen.results[step], is_own = event["gave"]
            seen.own_steps |= {step} if is_own else set()
        elif "ran_own_code" in event:
            seen.tvm_ran_own_code = True
        elif "reference" in event:
            seen.references[position] = event["reference"]
        elif "complaint" in event:
            seen.complaints.append(event["complaint"])
        elif "read" in event:
            seen.files_read.append(event["read"])
        elif "unseen" in event:
            seen.unseen.append(event["unseen"])
        elif event.get("test") == "began":
            test_start = position
        elif event.get("test") == "passed":
            seen.excused.update(range(test_start, position))
    return seen


def _events_in(folder: Path) -> list[Event]:
    """Reads the event log without its unfinished last line, which a crash may leave."""
    path = folder / EVENTS
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []


def _file_to_run(script: Script, folder: Path) -> Path:
    """TVMScript and pytest reread the file, so a script that was repaired is saved."""
    path = script.source.path
    copy = folder / "script.py"
    if path and path.is_file() and path.suffix == ".py" and not script.code.repairs:
        return Path(os.path.abspath(path))
    copy.write_text(script.code.text, "utf-8")
    return copy


def observe(script: Script, host: Host, folder: Path, seconds: float) -> Observation:
    if "torch" in script.imports:
        host.require_torch(str(USUAL_RELEASE))
    runtime = host.tvm_runtime(run.start)
    path = _file_to_run(script, folder)
    lent = pytest_folders(host, runtime)
    text = script.code.text
    seed = host.options.seed
    # TVM's plugin supplies the fixtures `target` and `dev`.
    has_plugin = "tvm.testing" in text and host.ask(runtime, request(testing.has_plugin)).result
    plugins = ["-p", "tvm.testing.plugin"] if has_plugin else []
    tests = script.pytest_arguments(plugins)
    running = request(
        run.run, str(path), text, str(script.home), script.file, tests, str(folder), seed, lent
    )
    reply = host.workers.call(runtime, running, seconds, lane=None)
    if reply.status == "error" or reply.is_out_of_memory:
        was_killed = reply.is_out_of_memory or "FileExistsError" in reply.message
        cause = "it was killed, likely for lack of memory" if was_killed else reply.cause
        raise SetupError(f"{script.source.name} could not be run to its end: {cause}")
    is_dead = reply.status in (CRASH, TIMEOUT) and reply.message != "exit code 0"

    @functools.lru_cache(_ARRAYS_HELD)
    def load(name: Stored) -> Array:
        array: Array = wire.restored(np.load(folder / name))
        return array

    death = Symptom(reply.status, message=reply.message) if is_dead else None
    seen = observation_of(_events_in(folder), death, load)
    seen.plugins = plugins
    innermost = re.search(r'most recent call first.*\n *File "(.*)"', reply.log)
    seen.died_in_tvm = bool(is_dead and innermost and re.search("/tvm(_ffi)?/", innermost[1]))
    seen.last_lines = list(
        map(int, re.findall(rf'File "{re.escape(str(path))}", line (\d+)', reply.log))
    )
    return seen
