"""The time that a job has, and the time and memory that one run has."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from relayreduce.graph import Graph

_LEAST_SECONDS, _LEAST_RUN_SECONDS, _LEAST_BYTES = 30, 2, 1 << 30
_SLACK = 10  # a candidate may take this many times as long as the slowest first check


class OutOfTime(Exception):
    """The job's time is up."""


@dataclass(frozen=True)
class Usage:
    """What one build and run takes, or may take."""

    run_seconds: float = 0  # of CPU, after the build
    bytes: int = 0  # by which the worker grows

    def or_more(self, other: Usage) -> Usage:
        return Usage(max(self.run_seconds, other.run_seconds), max(self.bytes, other.bytes))


class Deadline:
    def __init__(self, seconds: float | None = None) -> None:
        self._started, self._seconds = time.monotonic(), seconds or math.inf

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        """Raises once there are none."""
        if (left := self._seconds - self.elapsed) <= 0:
            raise OutOfTime
        return left

    def lift(self) -> None:
        """For confirming and writing what there is."""
        self._seconds = math.inf


def first_timeout(graph: Graph) -> float:
    return 120 + 2 * len(graph.operators)


def scaled_timeout(slowest: float) -> float:
    """With this, a hang costs little more than the first checks have."""
    return max(_LEAST_SECONDS, _SLACK * slowest)


def scaled_usage(needed: Usage, value_bytes: int) -> Usage:
    """What a candidate may take, if the original `needed` that and has values of so many bytes.

    A recording holds all values at once, in several copies, and a diagnosis widens them to float64.
    """
    run_seconds = max(_LEAST_RUN_SECONDS, _SLACK * needed.run_seconds)
    return Usage(run_seconds, _LEAST_BYTES + 4 * needed.bytes + 8 * value_bytes)
