"""Finds an operator whose meaning a pass of one side changes on purpose."""

from __future__ import annotations

from relayreduce.diagnosis.probe import Probe
from relayreduce.graph import Graph
from relayreduce.graph.code import Flaw, Severity

_LOWERS_PRECISION = "ToMixedPrecision"


def redefined(probe: Probe, graph: Graph) -> Flaw | None:
    """Returns a flaw if only one side runs such a pass, since the sides then need not agree."""
    bug = probe.bug
    lowered = [_LOWERS_PRECISION in side.required_names for side in (bug.good, bug.bad)]
    if bug.symptom.is_wrong_result and lowered[0] != lowered[1]:
        kind = "a lower precision"
        return Flaw(kind, f"{_LOWERS_PRECISION} changes dtypes and loses digits on purpose")
    for node in graph.operators if bug.symptom.is_wrong_result else ():
        if (name := probe.rules.redefining_pass(node)) is not None:
            sides = (probe.checker.passes_run(graph, side) for side in (bug.good, bug.bad))
            good, bad = (any(run.name == name for run in runs) for runs in sides)
            if good != bad:
                kind = "an operator with two meanings"
                text = f"{kind}: {name} switches the mode of {node.op} on purpose"
                return Flaw(kind, text, Severity.UNDEFINED, node.id)
    return None
