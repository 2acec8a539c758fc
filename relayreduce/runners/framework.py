"""Runs a model in its own runtime."""

from __future__ import annotations

import sys
from collections.abc import Callable

from packaging.version import Version

from relayreduce.graph import Graph
from relayreduce.oracle.runs import Effort, Mode, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.runners.base import Runner, outcome_of
from relayreduce.runners.frontend import Framework, Runnable
from relayreduce.runners.worker import checks
from relayreduce.workers import Runtime, request
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Environment


def newest_runtime(host: Host, name: str, start: Callable[[], Environment]) -> Runtime:
    """Returns our runtime, or that of `--python` if that has a newer release of the framework `name`."""
    ours = Runtime(start, sys.executable)
    if host.options.python is None:
        return ours

    def release(runtime: Runtime) -> Version:
        greeting = host.workers.greeting(runtime)
        return Version(greeting.result.get(name, "0") if greeting.is_ok else "0")

    return max(ours, Runtime(start, host.options.python), key=release)


class FrameworkRunner(Runner):
    def __init__(self, host: Host, program: Runnable, framework: Framework) -> None:
        super().__init__(host, program)
        self.framework = framework

    def runtime(self, side: Side) -> Runtime:
        if self.framework.start is None:
            return super().runtime(side)
        if side.python:
            return Runtime(self.framework.start, side.python)
        return newest_runtime(self.host, self.framework.name, self.framework.start)

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        self.environment(side)
        run = request(checks.run_framework, self.program.payload(graph), self.framework.build)
        lane = None if effort.mode is Mode.FRESH else ""
        call = self.host.workers.call
        return outcome_of(call(self.runtime(side), run, effort.seconds, lane, most=effort.most))
