"""Tracks a job's deadline, and computes the time and memory limits of a single run."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from relayreduce.graph import Graph

_LEAST_SECONDS, _LEAST_RUN_SECONDS, _LEAST_BYTES = 30, 2, 1 << 30
_SLACK = 10  # A candidate may take this many times as long as the slowest first check.


# A job ends at most 5 s or a tenth after `--max-time`. Part of that is left for writing the result.
_GRACE_SECONDS, _GRACE_SHARE = 3.5, 0.07


class OutOfTime(Exception):
    """The job's time is up."""


@dataclass(frozen=True)
class Usage:
    """Holds the CPU seconds of a run after its build, and the bytes by which the worker grows, or limits on both."""

    run_seconds: float = 0
    bytes: int = 0

    def or_more(self, other: Usage) -> Usage:
        return Usage(max(self.run_seconds, other.run_seconds), max(self.bytes, other.bytes))


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self._started, self._seconds = time.monotonic(), seconds or math.inf
        self._with_grace = self._seconds + max(_GRACE_SECONDS, _GRACE_SHARE * self._seconds)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        """Returns the seconds until the deadline, and raises `OutOfTime` once none are left."""
        if (left := self._seconds - self.elapsed) <= 0:
            raise OutOfTime
        return left

    def grant_grace(self) -> None:
        """Moves the deadline a little, once, so that the best result so far can be confirmed."""
        self._seconds = self._with_grace


def first_timeout(graph: Graph) -> float:
    return 120 + 2 * len(graph.operators)


def scaled_timeout(slowest: float) -> float:
    """Returns a timeout in proportion to the slowest first check, so that a hang wastes little time."""
    return max(_LEAST_SECONDS, _SLACK * slowest)


def scaled_usage(needed: Usage, value_bytes: int) -> Usage:
    """Returns a candidate's limits, given what the original needed and the total bytes of its values.

    A recording holds all values at once, in several copies, and a diagnosis widens them to float64.
    """
    run_seconds = max(_LEAST_RUN_SECONDS, _SLACK * needed.run_seconds)
    return Usage(run_seconds, _LEAST_BYTES + 4 * needed.bytes + 8 * value_bytes)
