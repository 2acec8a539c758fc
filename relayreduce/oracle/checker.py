"""Runs a program on two sides and reports the finding. Findings are cached, so nothing is checked twice."""

from __future__ import annotations

import math
import time
from collections.abc import MutableMapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import msgspec

from relayreduce.cache import Cache
from relayreduce.graph import Graph
from relayreduce.graph.model import digest_of
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.finding import Finding, judge
from relayreduce.oracle.runs import Effort, Mode, Outcome, PassRun, SideRunner
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import NONDETERMINISTIC, TIMEOUT, Symptom
from relayreduce.oracle.threads import Threads
from relayreduce.oracle.timing import Deadline, Usage, first_timeout, scaled_timeout, scaled_usage

STEADINESS_RUNS = 8
POISONED = 0  # In place of a number of runs, this asks for one run on poisoned memory.
_POISONS = range(0x5B, 0x7B)  # Any float or integer that is made of one of these bytes is large.
_DEBUG_SLACK = 3
_KEPT_BYTES, _LEAST_OUTCOME_BYTES = 1 << 27, 1 << 15


class Checker:
    def __init__(
        self,
        runners: SideRunner,
        tolerance: Tolerance,
        journal: MutableMapping[str, Any],
        deadline: Deadline,
        threads: Threads,
        timeout: float | None = None,
    ) -> None:
        self.runners, self.tolerance, self.threads = runners, tolerance, threads
        self._journal, self._deadline, self._timeout = journal, deadline, timeout
        self.slowest, self._needed = 0.0, Usage()  # Both track the costliest run so far.
        self._has_own_timeout, self._has_run = timeout is not None, False
        self._most: Usage | None = None
        self._setups: dict[Side, str] = {}
        self._poisons: dict[Side, int] = {}  # Two sides that read stray memory must not agree.
        self._optimised: dict[tuple[str, Side], str] = {}  # These are digests of optimised modules.
        self._first_alike: dict[tuple[str, str, Side], Side] = {}
        self._outcomes = Cache[Outcome](_KEPT_BYTES, lambda o: max(o.bytes, _LEAST_OUTCOME_BYTES))

    def timeout_for(self, graph: Graph) -> float:
        return self._timeout or first_timeout(graph)

    def _key(self, sides: Sequence[Side], *parts: object) -> str:
        """Returns a journal key. The key covers each side's environment, so a changed TVM is checked again."""
        for side in (side for side in sides if side not in self._setups):
            self._setups[side] = digest_of(side, self.runners.environment(side))
        return digest_of([self._setups[side] for side in sides], parts)

    def limit_candidates(self, bug: Bug, original: Graph, value_bytes: int) -> None:
        """Limits later runs, so that a candidate is ended if it takes far more time or memory than the original.

        The journal stores the limits, since a resumed job replays its first checks and cannot measure them.
        """
        key = self._key([bug.bad], "limits", original.digest)
        if self.slowest and key not in self._journal:
            most = scaled_usage(self._needed, value_bytes)
            # Only a program that has run to its end shows how long a run may take.
            if self._has_own_timeout or bug.symptom.kind == TIMEOUT or not self._has_run:
                most = replace(most, run_seconds=math.inf)
            self._journal[key] = scaled_timeout(self.slowest), most.run_seconds, most.bytes
        if key in self._journal:
            seconds, *usage = self._journal[key]
            self._timeout, self._most = self._timeout or seconds, Usage(*usage)

    def _most_for(self, graph: Graph, side: Side, mode: Mode) -> Usage | None:
        """Returns a run's limits. Confirmations get none, and only programs with control flow get a time limit."""
        if self._most is None or mode is Mode.FRESH:
            return None
        compiles_as_it_runs = side.executor == "debug"
        slack = math.inf if graph.is_dataflow else _DEBUG_SLACK if compiles_as_it_runs else 1
        return replace(self._most, run_seconds=self._most.run_seconds * slack)

    def run(
        self,
        graph: Graph,
        side: Side,
        mode: Mode,
        repeats: int = 1,
        trial: int = 0,
        last_stage: str = "",
    ) -> Outcome:
        key = graph.digest, side, mode, trial, last_stage
        for count in (repeats, STEADINESS_RUNS, *[POISONED] * (repeats == 1)):
            if (outcome := self._outcomes.get((*key, count))) is not None:
                return replace(outcome, runs=outcome.runs[: repeats or None])
        self._deadline.seconds_left()  # Not every side runs in a worker.
        started, most = time.monotonic(), self._most_for(graph, side, mode)
        effort = Effort(mode, self.timeout_for(graph), repeats, last_stage, most)
        if repeats == POISONED:
            poison = self._poisons.setdefault(side, _POISONS[len(self._poisons) % len(_POISONS)])
            effort = replace(effort, repeats=STEADINESS_RUNS, poison=poison)
        outcome = self.runners.run(graph, side, effort)
        if outcome.failure is None or outcome.failure.kind != TIMEOUT:
            self.slowest = max(self.slowest, time.monotonic() - started)
            self._needed = self._needed.or_more(outcome.usage)
            self._has_run |= bool(outcome.runs)
        if outcome.optimised:
            self._optimised[graph.digest, side] = outcome.optimised
        if outcome.bytes < _KEPT_BYTES // 4:  # A huge recording would evict the original's outcome.
            self._outcomes.put((*key, repeats), outcome)
        return outcome

    def passes_run(
        self, graph: Graph, side: Side, shown: Sequence[str] = (), whole: bool = False
    ) -> list[PassRun]:
        if (compiler := self.runners.compiler_of(side)) is None:
            return []
        key = self._key([side], "passes", graph.digest, list(shown), whole)
        if key not in self._journal:
            runs = compiler.passes_run(graph, side, self.timeout_for(graph), shown, whole)
            self._journal[key] = [asdict(run) for run in runs]
        return msgspec.convert(self._journal[key], list[PassRun])

    def observe(
        self,
        graph: Graph,
        good: Side,
        bad: Side,
        mode: Mode,
        expected: Symptom | None = None,
        trial: int = 0,
        tolerance: Tolerance | None = None,
    ) -> Finding:
        """Checks a program on both sides. The good side is skipped if the bad side alone rules out `expected`."""
        tolerance = tolerance or self.tolerance
        wanted = expected and (expected.kind, expected.signature, expected.on_both_sides)
        key = self._key([good, bad], graph.digest, mode, wanted, trial, tolerance)
        if key not in self._journal:
            finding = self._observe(graph, good, bad, mode, expected, trial, tolerance)
            self._journal[key] = asdict(finding)
        return msgspec.convert(self._journal[key], Finding)

    def optimise(self, graph: Graph, side: Side) -> None:
        """Runs only the side's passes, so that stock builds can be shared without an incremental check."""
        compiler = self.runners.compiler_of(side)
        if compiler is not None and (graph.digest, side) not in self._optimised:
            digest = compiler.optimised_digest(graph, side, self.timeout_for(graph))
            self._optimised[graph.digest, side] = digest

    def _built_for(self, graph: Graph, side: Side) -> Side:
        """Returns the first side whose passes were seen to make the same module, since one build serves both."""
        if not (digest := self._optimised.get((graph.digest, side))):
            return side
        but_for_passes = replace(side, level=None, required=(), disabled=())
        return self._first_alike.setdefault((graph.digest, digest, but_for_passes), side)

    def _observe(
        self,
        graph: Graph,
        good: Side,
        bad: Side,
        mode: Mode,
        expected: Symptom | None,
        trial: int,
        tolerance: Tolerance,
    ) -> Finding:
        if expected is None and mode is Mode.STOCK:
            good = self._built_for(graph, good)
            bad = self._built_for(graph, bad)
        if expected is None and mode is Mode.STOCK and good != bad:
            # Stray memory shows as a difference here. Only then do more runs tell what kind it is.
            outcomes = self.threads.map(
                lambda side: self.run(graph, side, mode, POISONED, trial), (bad, good)
            )
            finding = judge(outcomes[1], outcomes[0], tolerance)
            if not any(x and x.is_wrong_result for x in (finding.symptom, finding.good_failure)):
                return finding
        is_thorough = expected in (None, Symptom(NONDETERMINISTIC)) or mode is Mode.FRESH
        repeats = STEADINESS_RUNS if is_thorough else 1
        first: Outcome | None
        # Both sides run concurrently for a first check and for a confirmation, which nearly always need both.
        if good != bad and (expected is None or (mode is Mode.FRESH and self.threads.are_spare)):
            runs = [(bad, repeats), (good, repeats if expected is None else 1)]
            second, first = self.threads.map(
                lambda r: self.run(graph, r[0], mode, r[1], trial), runs
            )
        else:
            last_stage = expected.stage if expected is not None and mode is Mode.FAST else ""
            second = self.run(graph, bad, mode, repeats, trial, last_stage=last_stage)
            first = second if good == bad else None
        if expected is not None:
            wanted = None if expected.is_wrong_result else replace(expected, on_both_sides=False)
            if second.failure != wanted:
                return Finding(second.failure, is_incremental=second.is_incremental)
        return judge(first or self.run(graph, good, mode, 1, trial), second, tolerance)
