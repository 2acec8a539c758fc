"""Gathers a diagnosis: the verdict, the culprit passes' diffs, and the operator at which the sides diverge."""

from __future__ import annotations

import difflib
from dataclasses import dataclass, field, replace

from relayreduce.diagnosis.location import Location
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.values import Divergence, ErrorTable, operator_of
from relayreduce.diagnosis.verdict import IMPORTER, ROUNDING, Verdict, weigh
from relayreduce.graph import Graph
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.same_bug import look


@dataclass(frozen=True)
class Diagnosis:
    verdict: Verdict = field(default_factory=Verdict)
    diffs: dict[str, str] = field(default_factory=dict)  # The diffs are keyed by pass name.
    divergence: Divergence = field(default_factory=Divergence)
    divergence_in_original: Divergence = field(default_factory=Divergence)
    location: Location = Location()  # noqa: RUF009


UNDIAGNOSED = Diagnosis()


def diff_of(name: str, before: str, after: str) -> str:
    texts = before.splitlines(), after.splitlines()
    lines = difflib.unified_diff(*texts, f"before {name}", f"after {name}", n=8, lineterm="")
    return "\n".join(lines)


def _diffs(probe: Probe, graph: Graph) -> dict[str, str]:
    diffs: dict[str, str] = {}
    for side, enables in ((probe.bug.bad, False), (probe.bug.good, True)):
        names = culprits_of(cure for cure in probe.bug.cures if cure.enables == enables)
        is_low_level = any("tir" in name.split(".")[0] for name in names)
        for run in probe.checker.passes_run(graph, side, names, is_low_level) if names else ():
            if run.before and run.after and run.changed and run.name not in diffs:
                diffs[run.name] = diff_of(run.name, run.before, run.after)
    return {name: diff for name, diff in diffs.items() if diff}


def _divergence(probe: Probe, graph: Graph) -> Divergence:
    if (found := ErrorTable(probe, graph).divergence()).origin is not None:
        return found
    # No single value differs on its own, so the bug needs all outputs and the differing output is blamed.
    difference = look(probe.checker, probe.bug, graph).difference
    output = graph.outputs[min(difference.output if difference else 0, len(graph.outputs) - 1)]
    return Divergence(operator_of(graph, output))


def explain(probe: Probe, graph: Graph, original: Graph) -> Diagnosis:
    facts = Measurements(probe, graph)
    verdict = weigh(facts)
    diffs = _diffs(probe, graph)
    if facts.undefined is not None:
        return Diagnosis(verdict, diffs, Divergence(facts.undefined.node))
    if probe.bug.symptom.is_error and verdict.name == IMPORTER:
        if (cause := facts.wrong_form) is not None:
            verdict = replace(verdict, evidence=(cause[1], *verdict.evidence))
            in_original = Divergence(cause[0] if cause[0] in original.nodes else None)
            return Diagnosis(verdict, diffs, Divergence(cause[0]), in_original)
    if not probe.bug.symptom.is_wrong_result or probe.bug.is_garbage:
        return Diagnosis(verdict, diffs)
    wrong = probe.bug.witness.wrong if probe.bug.witness and verdict.name != ROUNDING else None
    is_kept = wrong in graph.nodes and wrong is not None and graph[wrong].is_operator
    found = in_original = Divergence(wrong) if is_kept else _divergence(probe, graph)
    if graph is not original and verdict.name == ROUNDING:
        in_original = ErrorTable(probe, original).divergence({node.id for node in graph.operators})
    elif graph is not original:
        in_original = Divergence(found.origin if found.origin in original.nodes else None)
    return Diagnosis(verdict, diffs, found, in_original)
