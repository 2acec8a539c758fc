"""Takes one operator's rule out of a pass at a time, and finds the rules without which the bug goes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from relayreduce.descent.worker import tracing
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import compare
from relayreduce.runners.frontend import RELAY
from relayreduce.runners.relay.worker import stock
from relayreduce.workers import request

# These passes do what each operator has registered under these attributes. Those of one tuple go together.
_ATTRIBUTES: dict[str, list[tuple[str, ...]]] = {
    "AlterOpLayout": [("FInferCorrectLayout",), ("FTVMAlterOpLayout",)],
    "ConvertLayout": [("FInferCorrectLayout",), ("FTVMConvertOpLayout",)],
    "BackwardFoldScaleAxis": [("FScaleAxisBackwardPrep", "FScaleAxisBackwardTransform")],
    "ForwardFoldScaleAxis": [("FScaleAxisForwardRewrite", "FScaleAxisForwardPrep")],
    "Legalize": [("FTVMLegalize",)],
    "QnnLegalize": [("FTVMQnnLegalize",)],
    "FakeQuantizationToInteger": [("FTVMFakeQuantizationToInteger",)],
}
_MOST_OPERATORS = 8


class Rule(NamedTuple):
    op: str
    attributes: tuple[str, ...]


def _in_order(culprit: str, operators: Sequence[str]) -> list[str]:
    """Taking out one rule can keep the pass from reaching another, so the likeliest operator comes first.

    A layout is handed on from one operator to the next, so that is the last. A scale travels between a product and a
    convolution, whose rules every folding runs, so it is one between those.
    """
    ordered = list(dict.fromkeys(reversed(operators)))
    if "Scale" in culprit:
        ordered.sort(key=lambda op: op == "multiply" or "conv" in op or "dense" in op)
    return ordered[:_MOST_OPERATORS]


def healing_rules(
    context: Context, bug: Bug, graph: Graph, culprit: str, operators: Iterable[str]
) -> Iterator[Rule]:
    """Yields the rules of `operators` without which the program passes, the likeliest first."""
    compiler = context.runners.compiler_of(bug.bad)
    if compiler is not None and compiler.ir == RELAY and bug.rate == 1:
        for op in _in_order(culprit, list(operators)):
            rules = (Rule(op, attributes) for attributes in _ATTRIBUTES.get(culprit, ()))
            yield from (rule for rule in rules if passes_without(context, bug, rule, graph))


def passes_without(context: Context, bug: Bug, rule: Rule, graph: Graph) -> bool:
    """The build gets a process of its own, so that no other one lacks the rule."""

    def measure() -> bool:
        compiler = context.runners.compiler_of(bug.bad)
        assert compiler is not None
        running = request(stock.run, *compiler.arguments(graph, bug.bad), 1).call
        seconds = min(context.session.deadline.seconds_left(), context.checker.timeout_for(graph))
        asking = request(tracing.without_rules, rule.op, rule.attributes, running)
        reply = context.session.workers.call(compiler.runtime(bug.bad), asking, seconds, lane=None)
        if not reply.is_ok or reply.result is None:
            return False
        if not bug.symptom.is_wrong_result:
            return True
        expected = context.probe(bug).outputs(graph, bug.good)
        return (
            expected is not None and compare(expected, reply.result[0], bug.tolerance).margin <= 1
        )

    return context.checker.remembered(
        [bug.good, bug.bad], ("without", rule, graph.content_digest), measure
    )
