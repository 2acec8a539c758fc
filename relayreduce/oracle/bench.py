"""Runs a program on two sides and says what it sees. Nothing is checked twice."""

from __future__ import annotations

import math
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, MutableMapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

from relayreduce.graph import Graph
from relayreduce.graph.model import digest_of
from relayreduce.oracle.compare import Difference, Tolerance, compare
from relayreduce.oracle.runner import Effort, Mode, Outcome, PassRun, Runner
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, TIMEOUT, Symptom

Item = TypeVar("Item")
Answer = TypeVar("Answer")
STEADINESS_RUNS = 8
_KEPT_OUTCOMES, _KEPT_BYTES = 4096, 1 << 27
_LEAST_SECONDS = 30
_SLACK = 10  # a candidate may take this many times as long as the slowest first check


class OutOfTime(Exception):
    """The job's time is up."""


@dataclass(frozen=True)
class Finding:
    symptom: Symptom | None = None
    difference: Difference | None = None
    good_failure: Symptom | None = None  # the good side failed, and not as the bad side did
    is_incremental: bool = False
    distinct_runs: int = 1

    @property
    def is_healthy(self) -> bool:
        return self.symptom is None and self.good_failure is None

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Finding:
        def revive(kind: Any, fields: dict[str, Any] | None) -> Any:
            return fields and kind(
                **{k: tuple(v) if type(v) is list else v for k, v in fields.items()}
            )

        kinds = {"symptom": Symptom, "difference": Difference, "good_failure": Symptom}
        return Finding(**saved | {name: revive(kind, saved[name]) for name, kind in kinds.items()})


class Bench:
    def __init__(
        self,
        runner: Runner,
        tolerance: Tolerance,
        journal: MutableMapping[str, Any],
        timeout: float | None = None,
        jobs: int = 1,
    ) -> None:
        self.runner, self.tolerance, self.jobs = runner, tolerance, jobs
        self.deadline = math.inf
        self._journal, self._timeout = journal, timeout
        self.slowest = 0.0
        self._outcomes: OrderedDict[object, Outcome] = OrderedDict()
        self._held_bytes = 0
        self._lock = threading.Lock()

    def seconds_for(self, graph: Graph) -> float:
        if (left := self.deadline - time.monotonic()) <= 0:
            raise OutOfTime
        return min(left, self._timeout or 120 + 2 * len(graph.operators))

    def scale_timeout(self) -> None:
        """From now on a hang costs little more than the checks so far have."""
        self._timeout = self._timeout or max(_LEAST_SECONDS, _SLACK * self.slowest)

    @property
    def _has_spare_threads(self) -> bool:
        return self.jobs > 1 and not threading.current_thread().name.startswith("relayreduce")

    def map(self, work: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        if not self._has_spare_threads:
            return [work(item) for item in items]
        pool = ThreadPoolExecutor(self.jobs, "relayreduce")
        try:
            return list(pool.map(work, items))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def run(
        self,
        graph: Graph,
        side: Side,
        mode: Mode,
        repeats: int = 1,
        trial: int = 0,
        traced: bool = False,
        last_stage: str = "",
    ) -> Outcome:
        key, thorough = (
            (graph.digest, side, mode, count, trial, traced, last_stage)
            for count in (repeats, STEADINESS_RUNS)
        )
        with self._lock:
            for known in (key, thorough):
                if (outcome := self._outcomes.get(known)) is not None:
                    self._outcomes.move_to_end(known)
                    return replace(outcome, runs=outcome.runs[:repeats])
        started = time.monotonic()
        outcome = self.runner.run(
            graph, side, Effort(mode, self.seconds_for(graph), repeats, traced, last_stage)
        )
        if outcome.failure is not None and outcome.failure.kind == TIMEOUT:
            self.seconds_for(graph)  # it is no observation if the job's own time ran out
        else:
            self.slowest = max(self.slowest, time.monotonic() - started)
        with self._lock:
            self._held_bytes += outcome.bytes - self._outcomes.pop(key, Outcome()).bytes
            self._outcomes[key] = outcome
            while len(self._outcomes) > _KEPT_OUTCOMES or self._held_bytes > _KEPT_BYTES:
                dropped = next(iter(self._outcomes))
                if self._held_bytes > _KEPT_BYTES:  # not the oldest, which are the original's
                    dropped = max(self._outcomes, key=lambda known: self._outcomes[known].bytes)
                self._held_bytes -= self._outcomes.pop(dropped).bytes
        return outcome

    def trail(
        self, graph: Graph, side: Side, shown: Sequence[str] = (), whole: bool = False
    ) -> list[PassRun]:
        key = digest_of("trail", graph.digest, str(side), list(shown), whole)
        if key not in self._journal:
            runs = self.runner.trail(graph, side, self.seconds_for(graph), shown, whole)
            self.seconds_for(graph)
            self._journal[key] = [asdict(run) for run in runs]
        return [PassRun(**run) for run in self._journal[key]]

    def observe(
        self,
        graph: Graph,
        good: Side,
        bad: Side,
        mode: Mode,
        expected: Symptom | None = None,
        trial: int = 0,
    ) -> Finding:
        """With `expected`, the good side is spared where the bad side alone rules that out."""
        wanted = expected and replace(expected, message="")
        key = digest_of(graph.digest, str(good), str(bad), mode.value, wanted, trial)
        if key not in self._journal:
            self._journal[key] = asdict(self._observe(graph, good, bad, mode, expected, trial))
        return Finding.from_json(self._journal[key])

    def _observe(
        self, graph: Graph, good: Side, bad: Side, mode: Mode, expected: Symptom | None, trial: int
    ) -> Finding:
        is_thorough = expected in (None, Symptom(NONDETERMINISTIC)) or mode is Mode.FRESH
        repeats = STEADINESS_RUNS if is_thorough else 1
        first: Outcome | None
        # A first look needs both sides, and so do most confirmations.
        if good != bad and (expected is None or (mode is Mode.FRESH and self._has_spare_threads)):
            runs = [(bad, repeats), (good, repeats if expected is None else 1)]
            second, first = self.map(lambda run: self.run(graph, run[0], mode, run[1], trial), runs)
        else:
            last_stage = expected.stage if expected is not None and mode is Mode.FAST else ""
            second = self.run(graph, bad, mode, repeats, trial, last_stage=last_stage)
            first = second if good == bad else None
        if expected is not None:
            wanted = None if expected.is_wrong_result else replace(expected, on_both_sides=False)
            if second.failure != wanted:
                return Finding(second.failure, is_incremental=second.is_incremental)
        return self._judge(first or self.run(graph, good, mode, 1, trial), second)

    def _judge(self, good: Outcome, bad: Outcome) -> Finding:
        seen = Finding(is_incremental=bad.is_incremental)
        if good.failure is not None:
            if good.failure == bad.failure:
                return replace(seen, symptom=replace(good.failure, on_both_sides=True))
            return replace(seen, symptom=None, good_failure=good.failure)
        if bad.failure is not None:
            return replace(seen, symptom=bad.failure)
        if (drift := self._unsteadiness(bad)) is not None:
            return drift
        if (drift := self._unsteadiness(good)) is not None:
            return replace(seen, good_failure=drift.symptom)
        difference = compare(good.runs[0], bad.runs[0], self.tolerance)
        if difference.margin <= 1:
            return replace(seen, difference=difference)
        symptom = Symptom(MISMATCH, message=difference.description)
        return replace(seen, symptom=symptom, difference=difference)

    def _unsteadiness(self, outcome: Outcome) -> Finding | None:
        first, *others = outcome.runs
        drifts = [compare(first, other, self.tolerance) for other in others]
        drift = max(drifts, key=lambda difference: difference.margin, default=None)
        if drift is None or drift.margin <= 1:
            return None
        distinct = len({b"".join(array.tobytes() for array in run) for run in outcome.runs})
        message = f"{distinct} distinct results in {len(outcome.runs)} runs; {drift.description}"
        return Finding(Symptom(NONDETERMINISTIC, message=message), drift, distinct_runs=distinct)
