"""Takes one operator's rule out of a pass at a time, and finds the rules without which the bug goes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.repair import WithoutRule, heals
from relayreduce.runners.frontend import RELAY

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
) -> Iterator[WithoutRule]:
    """Yields the rules of `operators` without which the program passes, the likeliest first."""
    compiler = context.runners.compiler_of(bug.bad)
    if compiler is not None and compiler.ir == RELAY and bug.rate == 1:
        for op in _in_order(culprit, list(operators)):
            rules = (WithoutRule(op, attributes) for attributes in _ATTRIBUTES.get(culprit, ()))
            yield from (rule for rule in rules if heals(context.checker, bug, rule, graph))
