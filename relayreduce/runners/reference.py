"""Runs the side `reference`, which is relayreduce's own evaluation of Relay and Relax."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from relayreduce.graph import Edit, Graph, Kind, Node, Tensor, TupleType, leaf
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.graph.scopes import operands_of
from relayreduce.oracle.runs import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import OUT_OF_REACH, RUNTIME_ERROR, Symptom
from relayreduce.reference.evaluator import Evaluation, arrays_in
from relayreduce.runners.base import Runner
from relayreduce.runners.frontend import Runnable
from relayreduce.workers.host import Host

_MOST_FROM_TVM = 24


class ReferenceRunner(Runner):
    def __init__(self, host: Host, program: Runnable, on_tvm: Callable[[Graph], Outcome]) -> None:
        super().__init__(host, program)
        self._on_tvm = on_tvm
        self.unchecked: dict[str, None] = {}  # These operators have taken TVM's values in some run.

    def environment(self, side: Side) -> dict[str, str]:
        return {}

    def evaluation(self, graph: Graph) -> Evaluation:
        """Prepares a walk in which an operator that the reference lacks is run alone on TVM."""
        types, spare = self.program.types(graph), iter(range(_MOST_FROM_TVM))

        def stand_in(node: Node, operands: Sequence[Any]) -> Any:
            ids, arrays = operands_of(graph, node), list(arrays_in(tuple(operands)))
            if len(ids) == len(arrays) and next(spare, None) is not None:
                cuts = [leaf(i, Kind.INPUT, Tensor(x)) for i, x in zip(ids, arrays, strict=True)]
                put = [replace(node, depth=0), *(x for x in cuts if x.id not in graph.constant_ids)]
                alone = Edit(put=put, outputs=[node.id], unpin=frozenset(graph.main.effects))
                for run in self._on_tvm(alone.apply(graph)).runs[:1]:
                    if isinstance(types.get(node.id), TupleType) or len(run) == 1:
                        return tuple(run) if isinstance(types.get(node.id), TupleType) else run[0]
            raise UncheckedError(f"`{node.op}`")

        return Evaluation(graph, self.program.rules, types, stand_in)

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        evaluation = self.evaluation(graph)
        try:
            outputs = evaluation.outputs()
        except (UncheckedError, UndefinedError) as error:
            message = f"it cannot evaluate {error}"
            return Outcome(Symptom(RUNTIME_ERROR, OUT_OF_REACH, message=message))
        self.unchecked |= evaluation.unchecked
        return Outcome(runs=[outputs])
