"""Defines the base class of runners that build with one of TVM's compilers, and so have passes to switch."""

from __future__ import annotations

import difflib
import functools
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.graph import Graph
from relayreduce.oracle.runs import Effort, Mode, Outcome, PassRun
from relayreduce.oracle.sides import DEFAULT_TARGET, Pair, Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.base import Runner, outcome_of
from relayreduce.runners.frontend import Runnable
from relayreduce.runners.messages import (
    ImportChoice,
    Imported,
    PassOptions,
    Payload,
    Runs,
    is_own_step,
)
from relayreduce.runners.worker import devices
from relayreduce.workers import Reply, Request, Runtime, request
from relayreduce.workers.calls import Result
from relayreduce.workers.host import READING_SECONDS, Host
from relayreduce.workers.remote.messages import Outputs

_UNBOUND = "Did you forget to bind"  # TVM says this of a kernel for a GPU that uses memory outside any thread.


@dataclass(frozen=True)
class Limit:
    """A limit is something that a side is known not to support, and so is not a bug."""

    word: str  # The word names the field of the side that causes the limit.
    reason: str
    way_out: Side


class Compiler(Runner):
    traces_kernels = False  # An incremental run can report a sum of each kernel's result.
    essential_passes: frozenset[str]
    """Nothing builds without the essential passes, so they are suspected last."""

    def __init__(self, host: Host, program: Runnable) -> None:
        super().__init__(host, program)
        self._runnable: set[tuple[Runtime, str | None]] = set()  # These targets were seen to run.

    @abstractmethod
    def default_pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        """Returns the pairs of sides to compare if one or both are not given, the likeliest to fail first."""

    @abstractmethod
    def arguments(self, graph: Graph, side: Side) -> tuple[Payload, Any]:
        """Returns the program and the side's settings, as this compiler's worker functions take them."""

    @abstractmethod
    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]: ...

    @abstractmethod
    def switch(self, side: Side, name: str, on: bool) -> Side: ...

    @abstractmethod
    def baselines(self, side: Side) -> list[Side]:
        """Returns forms of `side` with less optimisation, the least optimised first."""

    @abstractmethod
    def imported(self, graph: Graph, side: Side) -> Imported:
        """Returns what the side's importer makes of a model."""

    def optimised_digest(self, graph: Graph, side: Side, seconds: float) -> str:
        """Returns a digest of the module that the side's passes make, or an empty text if that is not known."""
        return ""

    def recording_side(self, good: Side) -> Side:
        """Returns the side on which intermediate values are recorded."""
        return good

    def limits(self, graph: Graph, side: Side, failure: Symptom) -> Iterator[Limit]:
        """Yields the known limits of the side that may explain `failure`."""
        if failure.message.startswith("SIGILL") and side.target != DEFAULT_TARGET:
            way_out = replace(side, target=DEFAULT_TARGET)
            yield Limit("target", "this CPU lacks instructions of that target", way_out)
        is_unbound = _UNBOUND in failure.detail and "Idx." not in failure.detail
        if is_unbound and not self._schedules_kernels(graph, side):
            reason = "no loop is bound to a GPU's threads, and no pass of this build schedules the kernel"
            yield Limit("target", reason, replace(side, target=DEFAULT_TARGET))

    def _schedules_kernels(self, graph: Graph, side: Side) -> bool:
        """Relay, which alone has executors, always does. Elsewhere it takes a schedule or a pass that makes one."""
        if side.is_scheduled or side.executor is not None:
            return True
        runs = self.passes_run(graph, side, READING_SECONDS, (), False)
        return any("Schedule" in run.name for run in runs)

    @functools.cache  # noqa: B019  (A runner lives as long as its job, so the cache leaks nothing.)
    def is_gpu(self, side: Side) -> bool:
        """A side for a GPU is only built, up to its code generator."""
        is_usual = side.target in (None, DEFAULT_TARGET)
        return not is_usual and self._ask_about(side, request(devices.is_gpu, side.target))

    def _require_runnable(self, side: Side, trivial_run: Request[None]) -> None:
        """Raises if the target cannot run here. The trial gets a new process, as code for another CPU may kill it."""
        tried = self.runtime(side), side.target
        if side.target != DEFAULT_TARGET and tried not in self._runnable and not self.is_gpu(side):
            reply = self.host.workers.call(self.runtime(side), trivial_run, READING_SECONDS, None)
            if not reply.is_ok:
                raise InputError(
                    f"side '{side}': that target cannot run even one operator here ({reply.cause[:200]}). "
                    "For other devices and machines, use --test"
                )
            self._runnable.add(tried)

    def _ask(self, side: Side, question: Request[Result]) -> Reply[Result]:
        return self.host.ask(self.runtime(side), question)

    def _ask_about(self, side: Side, question: Request[Result]) -> Result:
        """Returns the result of a request, and blames the side if the request fails."""
        reply = self._ask(side, question)
        if not reply.is_ok:
            raise InputError(f"side '{side}': {reply.cause[:200]}")
        return reply.result

    def _with_target(self, side: Side) -> Side:
        usual = self.host.options.target
        target = side.target or usual
        return replace(side, target=target, names_target=target == DEFAULT_TARGET != usual)

    def _check(
        self,
        quick: Request[list[Outputs] | None] | None,
        stock: Request[list[Outputs]],
        side: Side,
        effort: Effort,
    ) -> Outcome:
        """Runs the incremental check `quick` if allowed, and falls back on `stock` if that gives no answer."""
        call, runtime = self.host.workers.call, self.runtime(side)
        if effort.mode is Mode.FAST and quick is not None and not self.is_gpu(side):
            reply = call(runtime, quick, effort.seconds, "", effort.most)
            if not reply.is_ok or reply.result is not None:
                return outcome_of(reply, is_incremental=True)
        lane = None if effort.mode is Mode.FRESH else "stock"
        return outcome_of(call(runtime, stock, effort.seconds, lane, effort.most))

    def _follow(self, follow: Request[None], side: Side, seconds: float) -> list[PassRun]:
        return passes_of(self.host.workers.call(self.runtime(side), follow, seconds))


def runs_of(effort: Effort) -> Runs:
    return Runs(count=effort.repeats, poison=effort.poison)


def import_choice(side: Side) -> ImportChoice:
    return ImportChoice(name=side.importer or "", options=dict(side.importer_options))


def pass_options(side: Side, required: Sequence[str] = ()) -> PassOptions:
    """Returns only the PassContext options that differ from TVM's defaults, since scripts show them."""
    options: PassOptions = {} if side.level is None else {"opt_level": side.level}
    if required:
        options["required_pass"] = list(required)
    if side.disabled:
        options["disabled_pass"] = list(side.disabled)
    if side.options:
        options["config"] = side.config
    return options


def passes_of(reply: Reply[Any]) -> list[PassRun]:
    """Returns the innermost passes in a worker's notes. A pass that never ended counts as changing the program."""
    runs: list[PassRun] = []
    entered: list[tuple[str, str | None, int]] = []
    for note in reply.notes:
        if "enter" in note:
            entered.append((*note["enter"], len(runs)))
        elif "leave" in note:
            (name, before, first_inner), (changed, after) = entered.pop(), note["leave"]
            if first_inner == len(runs):
                runs.append(PassRun(name, changed, before, after))
    return runs + [PassRun(name, True, before) for name, before, _ in entered[-1:]]


def require_known(names: set[str], known: Sequence[str], side: Side) -> None:
    for name in sorted(name for name in names - set(known) if not is_own_step(name)):
        close = difflib.get_close_matches(name, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"side '{side}': this TVM's build has no pass {name}.{hint}")
