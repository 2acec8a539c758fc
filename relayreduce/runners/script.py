"""Runs a program that is itself a script. The good side is the same, or runs on another TVM."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from relayreduce.graph import Graph
from relayreduce.oracle.runs import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.base import Runner, failure_of
from relayreduce.workers import Request, request
from relayreduce.workers.lending import pytest_folders
from relayreduce.workers.remote import scripts


class ScriptRunner(Runner):
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        running = Request[None](self.program.payload(graph)["load"])
        return Outcome(self._failure(side, running, effort.seconds), [[]])

    def run_script(
        self, side: Side, command: Sequence[str], seconds: float, wanted: Symptom
    ) -> Symptom | None:
        path, lent = Path(command[0]), pytest_folders(self.host, self.runtime(side))
        running = request(scripts.run_text, path.read_text("utf-8"), str(path.parent), lent)
        return self._failure(side, running, seconds)

    def _failure(self, side: Side, running: Request[None], seconds: float) -> Symptom | None:
        return failure_of(self.host.workers.call(self.runtime(side), running, seconds, lane=None))
