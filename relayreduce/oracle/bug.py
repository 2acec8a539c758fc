"""A failure between two sides, and the test of whether another program shows the same one."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

from relayreduce.graph import Graph
from relayreduce.oracle.bench import Bench, Finding
from relayreduce.oracle.runner import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import CRASH, MISMATCH, NONDETERMINISTIC, TEST, Symptom

CLEAR_MARGIN = 4.0  # a mismatch may not fade below this many tolerances, or below where it stands
_CLEARLY_UNSTEADY = 4  # distinct results in the runs of one check
_MISS_CHANCE = 0.02
_RATE_TRIALS = 20
_QUICK_TRIALS = 4
_MOST_OPERATORS_TO_REPEAT = 20


@dataclass(frozen=True)
class Bug:
    bench: Bench
    good: Side
    bad: Side
    symptom: Symptom
    mode: Mode
    rate: float = 1.0  # the share of runs that show it
    on_stock: tuple[Symptom, ...] = ()
    """What confirms it, if not `symptom`: garbage is a plain mismatch to the incremental check."""

    @property
    def trials(self) -> int:
        """How many runs it takes to be fairly sure of seeing it."""
        if self.rate >= 1:
            return 1
        return max(2, math.ceil(math.log(_MISS_CHANCE) / math.log(1 - self.rate)))

    @property
    def is_garbage(self) -> bool:
        return Symptom(NONDETERMINISTIC) in (self.symptom, *self.on_stock)

    def _observe(self, graph: Graph, trial: int) -> Finding:
        return self.bench.observe(graph, self.good, self.bad, self.mode, self.symptom, trial)

    def look(self, graph: Graph) -> Finding:
        """The first run that shows the symptom, or else the last."""
        for trial in range(self.trials):
            finding = self._observe(graph, trial)
            if finding.symptom == self.symptom:
                break
        return finding

    def shows_in(self, graph: Graph) -> bool:
        return self.look(graph).symptom == self.symptom

    def confirmed(self, graph: Graph) -> Finding | None:
        """What stock builds in new processes see, if that is this bug."""
        finding = replace(self, mode=Mode.FRESH).look(graph)
        if finding.symptom not in (self.on_stock or (self.symptom,)):
            return None
        is_faint = finding.symptom == Symptom(NONDETERMINISTIC) and finding.distinct_runs < 3
        return None if is_faint and self.on_stock else finding

    def is_gone_on(self, graph: Graph, bad: Side) -> bool:
        good = bad if self.symptom.on_both_sides else self.good
        expected = self.symptom if self.symptom.is_wrong_result else Symptom(MISMATCH)
        return all(
            self.bench.observe(graph, good, bad, self.mode, expected, trial).is_healthy
            for trial in range(self.trials)
        )

    def measured_rate(self, graph: Graph) -> float:
        def share(trials: int) -> float:
            findings = self.bench.map(lambda trial: self._observe(graph, trial), range(trials))
            return sum(finding.symptom == self.symptom for finding in findings) / trials

        # A crash takes the kernel cache with it, so each trial of a large program is a full build.
        is_large = len(graph.operators) > _MOST_OPERATORS_TO_REPEAT and self.symptom.kind == CRASH
        is_steady = self.rate >= 1 and share(1 if is_large else _QUICK_TRIALS) == 1
        return 1.0 if is_steady else share(_RATE_TRIALS)

    @property
    def may_be_flaky(self) -> bool:
        return self.rate < 1 or self.symptom.kind in (CRASH, NONDETERMINISTIC, TEST)

    def is_as_frequent_in(self, graph: Graph) -> bool:
        """Within one standard error, for a measured rate is itself a draw."""
        error = math.sqrt(self.rate * (1 - self.rate) / _RATE_TRIALS)
        return self.rate >= 1 or self.measured_rate(graph) >= self.rate - error

    def is_kept(self, before: Finding, after: Finding, is_faithful: bool) -> bool:
        """A faithful edit changes no value, so a NaN that it lays bare was there all along."""
        if after.symptom != self.symptom:
            return False
        if before.difference is None or after.difference is None:
            return True
        if self.symptom.kind == NONDETERMINISTIC:  # garbage has no margin or traits to keep
            return after.distinct_runs >= min(before.distinct_runs, _CLEARLY_UNSTEADY)
        if after.difference.margin < min(before.difference.margin, CLEAR_MARGIN):
            return False
        return is_faithful or set(after.difference.traits) <= set(before.difference.traits)
