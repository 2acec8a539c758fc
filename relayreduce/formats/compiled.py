"""A format whose sides a compiler builds."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence

from relayreduce.formats.base import Format, Pair
from relayreduce.formats.compiler import Compiler, Program
from relayreduce.graph import Graph
from relayreduce.oracle.runner import PassRun
from relayreduce.oracle.sides import Side


class CompiledFormat(Format):
    backend: str  # the worker module that builds it

    @abstractmethod
    def compiler(self, side: Side | None) -> Compiler: ...

    @abstractmethod
    def program(self, graph: Graph, side: Side) -> Program: ...

    @property
    def trail_function(self) -> str:
        return f"{self.backend}.trail"

    def pairs(self, graph: Graph, good: Side | None, bad: Side | None) -> list[Pair]:
        return self.compiler(None).pairs(good, bad)

    def trail(
        self,
        graph: Graph,
        side: Side,
        seconds: float,
        shown: Sequence[str] = (),
        whole: bool = False,
    ) -> list[PassRun]:
        if side.framework:
            return []
        program = self.program(graph, side)
        return self.compiler(side).trail(self.trail_function, program, side, seconds, shown, whole)

    def switch(self, side: Side, name: str, on: bool) -> Side:
        return self.compiler(side).switch(side, name, on)

    def environment(self, side: Side) -> dict[str, str]:
        return self.compiler(side).environment(side)
