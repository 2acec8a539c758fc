"""What models have in common: a runtime of their own as a side, and an importer into TVM."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.base import Lowered, Pair, outcome_of
from relayreduce.formats.compiled import CompiledFormat
from relayreduce.formats.source import Source
from relayreduce.graph import Graph
from relayreduce.oracle.runner import Effort, Mode, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.workers import Runtime


class ModelFormat(CompiledFormat):
    has_own_constants = True
    framework: str

    @abstractmethod
    def run_framework(self, graph: Graph, side: Side, effort: Effort) -> Outcome: ...

    def _run_in(
        self, runtime: Runtime, function: str, graph: Graph, side: Side, effort: Effort
    ) -> Outcome:
        """For `run_framework`: `function` of a worker, which is a new one for a confirmation."""
        arguments = {"program": self.program(graph, side)}
        lane = None if effort.mode is Mode.FRESH else ""
        return outcome_of(
            self.host.workers.call(runtime, function, arguments, effort.seconds, lane)
        )

    def needs_vm(self, graph: Graph) -> bool:
        return not graph.is_dataflow

    def complete(self, side: Side, graph: Graph) -> Side:
        if side.framework not in (None, self.framework):
            raise InputError(f"side '{side}': a {self.name} model runs on {self.framework}")
        if side.framework:
            return side
        self.plumbing = self.plumbing | self.compiler(side).plumbing
        return self.compiler(side).complete(side, self.needs_vm(graph))

    def pairs(self, graph: Graph, good: Side | None, bad: Side | None) -> list[Pair]:
        """The importer is tried first, so that a pass is not blamed for it."""
        own = Side(self.framework)
        if bad is not None:
            return [(own, bad)] + ([] if bad.framework else self.compiler(bad).pairs(None, bad))
        if good is not None and not good.framework:
            return self.compiler(good).pairs(good, None)
        within_tvm = self.compiler(None).pairs(None, None)
        plain = within_tvm[0][0]
        if good is not None:
            return [(good, plain), *((good, side) for _, side in within_tvm)]
        return [(own, plain), *within_tvm]

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        if side.framework:
            return self.run_framework(graph, side, effort)
        compiler = self.compiler(side)
        fast = f"{self.backend}.run_fast" * (graph.is_dataflow or compiler.ir == "Relax")
        return compiler.run((fast, f"{self.backend}.run"), self.program(graph, side), side, effort)

    def unoptimised(self, bad: Side) -> Side | None:
        return None if bad.framework else self.compiler(bad).unoptimised(bad)

    def lowered(self, graph: Graph, side: Side) -> Lowered | None:
        compiler = self.compiler(side)
        arguments = {"program": self.program(graph, side), "side": compiler.settings(side)}
        reply = compiler.ask(f"{self.backend}.lowered", side, **arguments)
        if reply.status != "ok":
            return None
        source = Source("the imported model", reply.result["source"].encode())
        return Lowered(source, reply.result["inputs"], reply.result["params"], self.backend)

    def script_arguments(self, side: Side) -> Mapping[str, Any]:
        if side.framework:
            return {"runtime": side.framework}
        return self.compiler(side).script_arguments(side)

    def tvm_side(self, sides: Pair) -> Side:
        return next(
            (side for side in reversed(sides) if not side.framework),
            replace(sides[1], framework=None),
        )
