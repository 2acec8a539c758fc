"""What a format provides. The job, the search and the report work through this alone."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.source import Source
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.graph import Graph, Kind, Rules, Types
from relayreduce.graph.type_cache import TypeCache
from relayreduce.options import Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runner import Effort, Outcome, PassRun
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import CRASH, TIMEOUT, Symptom, error_symptom
from relayreduce.workers import Reply, Workers
from relayreduce.workers.environments import python_with_tvm

READING_SECONDS = 600.0
Pair = tuple[Side, Side]


@dataclass
class Host:
    """What a format may use."""

    workers: Workers
    options: Options
    say: Callable[[str], None]
    _pythons: dict[str, str] = field(default_factory=dict)
    backend: str | None = None  # of workers that can serve this format too, and hold its kernels

    def python_for(self, side: Side | None = None) -> str:
        chooser = side if side is not None and (side.python or side.tvm) else self.options
        if chooser.tvm is None:
            return chooser.python or sys.executable
        if chooser.tvm not in self._pythons:
            self._pythons[chooser.tvm] = python_with_tvm(chooser.tvm, self.say)
        return self._pythons[chooser.tvm]


@dataclass(frozen=True)
class Script:
    """A format's share of `repro.py`, which supplies `np`, `HERE`, `INPUTS` and `PARAMS`."""

    imports: str
    body: str  # defines `build(**side)`, which returns a function that runs and lists the outputs
    arguments: Callable[[Side], Mapping[str, Any]]  # of `build`
    attachments: tuple[str, ...] = ()  # files that it reads


@dataclass(frozen=True)
class Lowered:
    source: Source
    inputs: Mapping[str, Any]
    params: Mapping[str, Any]
    backend: str | None = None  # the worker module that imported it


class Format(ABC):
    name: str
    suffix: str
    language: str = ""  # of its text, for Markdown
    rules: Rules
    plumbing: frozenset[str] = frozenset()
    hands_over_pass_bugs = False  # a pass's bug is shrunk in the lowered program alone
    has_own_constants = False  # a model says itself which tensors are constants

    def __init__(self, host: Host) -> None:
        self.host = host
        self.spellings: dict[str, str] = {}  # the user's name for each renamed parameter
        self._types = TypeCache(self.infer)

    def types(self, graph: Graph) -> Types:
        """Empty for an ill-typed graph."""
        return self._types.of(graph) or {}

    @abstractmethod
    def read(self, source: Source) -> Graph:
        """The program. Leaves whose tensors the file does not hold have no value."""

    @abstractmethod
    def infer(self, graph: Graph) -> Types | None: ...

    @abstractmethod
    def complete(self, side: Side, graph: Graph) -> Side:
        """`side` with its defaults filled in. Raises for one that makes no sense here."""

    @abstractmethod
    def pairs(self, graph: Graph, good: Side | None, bad: Side | None) -> list[Pair]:
        """The sides to compare where one or both are not given, the likeliest first."""

    @abstractmethod
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome: ...

    @abstractmethod
    def trail(
        self,
        graph: Graph,
        side: Side,
        seconds: float,
        shown: Sequence[str] = (),
        whole: bool = False,
    ) -> list[PassRun]: ...

    @abstractmethod
    def switch(self, side: Side, name: str, on: bool) -> Side: ...

    @abstractmethod
    def environment(self, side: Side) -> dict[str, str]: ...

    @abstractmethod
    def text(self, graph: Graph) -> str:
        """For people to read."""

    @abstractmethod
    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script: ...

    def file(self, graph: Graph) -> bytes:
        return self.text(graph).encode()

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]:
        """The program and its tensors."""
        files = {f"{stem}{self.suffix}": self.file(graph)}
        for name, kind in (("inputs.npz", Kind.INPUT), ("params.npz", Kind.CONSTANT)):
            if (tensors := graph.tensors(kind)) or kind is Kind.INPUT:
                files[name] = npz_bytes({key: tensor.array for key, tensor in tensors.items()})
        return files

    def recording_side(self, good: Side) -> Side:
        """Where the values of inner nodes are taken from."""
        return good

    def unoptimised(self, bad: Side) -> Side | None:
        """For a model: the side that shows what the importer alone makes of it."""
        return None

    def second_opinion(self, graph: Graph, bug: Bug) -> list[str]:
        """What an independent implementation says of the two sides."""
        return []

    def lowered(self, graph: Graph, side: Side) -> Lowered | None:
        """For a model: what the importer makes of it."""
        return None


def failure_of(reply: Reply) -> Symptom | None:
    phase = (reply.noted("phase") or ["compile"])[-1]
    stage = (reply.noted("stage") or [""])[-1] if phase == "compile" else ""
    if reply.status == "error":
        return replace(error_symptom(phase, reply.message, reply.log, reply.where), stage=stage)
    if reply.status in (CRASH, TIMEOUT):  # the signal is no part of the signature, as it varies
        doing = "running" if phase == "run" else "compiling"
        return Symptom(reply.status, phase, message=f"{reply.message} while {doing}", stage=stage)
    return None


def outcome_of(reply: Reply, is_incremental: bool = False) -> Outcome:
    workaround = {name: on for noted in reply.noted("workaround") for name, on in noted.items()}
    trace = [(size, total) for noted in reply.noted("trace") for size, total in noted]
    return Outcome(failure_of(reply), reply.result or (), is_incremental, trace, workaround)


def passes_of(reply: Reply) -> list[PassRun]:
    """The innermost passes of a worker's notes. A pass that never ended counts as active."""
    runs: list[PassRun] = []
    entered: list[tuple[str, str | None, int]] = []
    for note in reply.notes:
        if "enter" in note:
            entered.append((note["enter"][0], note["enter"][1], len(runs)))
        elif "leave" in note:
            (name, before, first_inner), (changed, after) = entered.pop(), note["leave"]
            if first_inner == len(runs):
                runs.append(PassRun(name, changed, before, after))
    return runs + [PassRun(name, True, before) for name, before, _ in entered[-1:]]


def refuse_words(side: Side, format_name: str, **words: object) -> None:
    for word, value in words.items():
        if value not in (None, False, ()):
            raise InputError(f"side '{side}': {format_name} has no {word.replace('_', ' ')}")
