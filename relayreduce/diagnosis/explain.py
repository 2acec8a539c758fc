"""Gathers the diagnosis."""

from __future__ import annotations

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from relayreduce.diagnosis.origin import Parting, find_parting, operator_of
from relayreduce.diagnosis.verdict import ROUNDING, Record, Verdict, weigh
from relayreduce.formats.base import Format
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.cures import Cure, culprits_of


@dataclass(frozen=True)
class Diagnosis:
    cures: Sequence[Cure] = ()
    is_verified: bool = True  # the cures heal the original
    sufficient: Sequence[str] | None = None
    diffs: dict[str, str] = field(default_factory=dict)  # by pass
    verdict: Verdict = field(default_factory=Verdict)
    parting: Parting = field(default_factory=Parting)
    parting_in_original: Parting = field(default_factory=Parting)
    remarks: tuple[str, ...] = ()


def _diffs(bug: Bug, graph: Graph, cures: Sequence[Cure]) -> dict[str, str]:
    diffs: dict[str, str] = {}
    for side, enables in ((bug.bad, False), (bug.good, True)):
        names = culprits_of(cure for cure in cures if cure.enables == enables)
        is_low_level = any("tir" in name.split(".")[0] for name in names)
        for run in bug.bench.trail(graph, side, names, is_low_level) if names else ():
            if run.before and run.after and run.changed and run.name not in diffs:
                texts = run.before.splitlines(), run.after.splitlines()
                lines = difflib.unified_diff(
                    *texts, f"before {run.name}", f"after {run.name}", n=8, lineterm=""
                )
                diffs[run.name] = "\n".join(lines)
    return {name: diff for name, diff in diffs.items() if diff}


def explain(
    form: Format,
    bug: Bug,
    graph: Graph,
    original: Graph,
    cures: Sequence[Cure],
    sufficient: Sequence[str] | None,
    record: Record,
) -> Diagnosis:
    verdict = weigh(form, bug, graph, cures, record)
    verdict = replace(verdict, evidence=(*verdict.evidence, *form.second_opinion(graph, bug)))
    parting = in_original = Parting()
    if bug.symptom.is_wrong_result:
        parting = find_parting(bug, graph, record)
        if parting.origin is None:  # the bug needs all the outputs, so none shows it alone
            difference = bug.look(graph).difference
            output = graph.outputs[
                min(difference.output if difference else 0, len(graph.outputs) - 1)
            ]
            parting = Parting(operator_of(graph, output))
        in_original = (
            parting
            if graph is original
            else Parting(parting.origin if parting.origin in original.nodes else None)
        )
        if verdict.name == ROUNDING and graph is not original:
            in_original = find_parting(bug, original, record, {node.id for node in graph.operators})
    return Diagnosis(
        cures, True, sufficient, _diffs(bug, graph, cures), verdict, parting, in_original
    )
