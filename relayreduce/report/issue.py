"""Renders `issue.md`, in the form of TVM's bug template."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from relayreduce import __version__
from relayreduce.diagnosis.explain import UNDIAGNOSED
from relayreduce.diagnosis.origin import Divergence
from relayreduce.diagnosis.verdict import IMPORTER, MEANINGS, NO_BUGS, UNDECIDED
from relayreduce.graph import Graph, Kind
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.compare import FORM, Outputs, compare, margins
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, TEST
from relayreduce.privacy import anonymous
from relayreduce.report.data import ReportData
from relayreduce.report.markdown import code, mermaid_label
from relayreduce.report.picture import label_of, visible_operands
from relayreduce.report.script import Script
from relayreduce.report.templates import render
from relayreduce.report.witness import witness_entry, witness_text
from relayreduce.runners.messages import LEFT_ASIDE, TVM_FOLDER

BODY_LIMIT = 65_536  # GitHub allows this many characters in the body of an issue.
_MOST_DRAWN_NODES = 60
_HEADLINES = {
    "mismatch": "Different results",
    "nondeterministic": "Results change from run to run",
    "compile-error": "Compile error",
    "runtime-error": "Run-time error",
    "crash": "Crash",
    "timeout": "Hang",
    "test": "Failure",
}


def _side(side: Side) -> str:
    return anonymous(str(replace(side, python=side.python and "another")))


def title_of(data: ReportData) -> str:
    ops = list(dict.fromkeys(node.op for node in data.graph.operators if node.op))
    subject = ", ".join([*ops[:4], "..."] if len(ops) > 4 else ops) or "a program without operators"
    cures, cause = data.bug.cures, ""
    if data.diagnosis.verdict.name == IMPORTER:
        cause = " after import"
    elif cures:
        cause = f" {'without' if cures[0].enables else 'with'} {' + '.join(culprits_of(cures))}"
    headline = "NaN differs" if _only_nan_differs(data) else _HEADLINES[data.symptom.kind]
    words = re.sub(r"[^\w .,+-]", "_", f"{headline} for {subject}{cause}")
    return f"{'' if _doubt(data) else '[Bug] '}[{data.form.name}] {words}"


def _doubt(data: ReportData) -> str | None:
    """Returns a sentence on why the failure may not be a TVM bug, or None if there is no such doubt."""
    if data.diagnosis is UNDIAGNOSED:
        return "The job ended before its diagnosis, so it is not known whether TVM is at fault"
    verdict = data.diagnosis.verdict.name or ""
    return (
        f"This may be no bug of TVM's. The verdict is {MEANINGS[verdict]}"
        if verdict in (*NO_BUGS, UNDECIDED)
        else None
    )


def _only_nan_differs(data: ReportData) -> bool:
    good, bad = (outcome.runs for outcome in data.outcomes)
    if data.symptom.kind != MISMATCH or not (good and bad):
        return False
    if FORM in compare(good[0], bad[0], data.bug.tolerance).traits:
        return False
    return all(
        ((margins(x, y, *data.bug.tolerance.bounds(x)) <= 1) | (x != x) | (y != y)).all()
        for x, y in zip(good[0], bad[0], strict=True)
    )


def _outputs(outputs: Outputs) -> str:
    return "\n".join(
        f"{a.dtype}{list(a.shape)}: {np.array2string(a, threshold=64, edgeitems=2, separator=', ')}"
        for a in outputs[:8]
    )


def _named(graph: Graph, found: Divergence) -> dict[str, object]:
    ids = {"origin": found.origin, "amplifier": found.amplifier}
    labels = {role: None if i is None else label_of(graph[i]) for role, i in ids.items()}
    return {**labels, "gain": found.gain}


def _witness(data: ReportData) -> str:
    if (witness := witness_entry(data)) is not None:
        return witness_text(witness, data.symptom, code)
    return f"No operator is named, since {data.why_no_witness}." if data.bug.is_garbage else ""


def _diagram(data: ReportData) -> str:
    graph, types = data.graph, data.form.types(data.graph)
    nodes = [node for node in graph if node.kind not in (Kind.TUPLE, Kind.ITEM)]
    if len(nodes) > _MOST_DRAWN_NODES:
        return ""
    names, lines = {node.id: f"n{at}" for at, node in enumerate(nodes)}, ["graph TD"]
    for node in nodes:
        parts = [label_of(node), str(types.get(node.id, "")), data.role_of(node.id)]
        label = "<br>".join(mermaid_label(part) for part in parts if part)
        lines.append(
            f'  {names[node.id]}(["{label}"])' if node.is_leaf else f'  {names[node.id]}["{label}"]'
        )
        lines += [
            f"  {names[operand]} --> {names[node.id]}" for operand in visible_operands(graph, node)
        ]
    return "\n".join(lines)


def issue_text(data: ReportData, script: Script) -> str:
    """Renders the issue, leaving out the details and then the script if GitHub's size limit requires it."""
    bug, diagnosis, symptom, (good, bad) = data.bug, data.diagnosis, data.symptom, data.outcomes
    is_shown = symptom.is_wrong_result and good.runs and bad.runs
    runs = bad.runs[: 3 if symptom.kind == NONDETERMINISTIC else 1]
    values = {
        "title": title_of(data),
        "doubt": _doubt(data),
        "imported": diagnosis.imported,
        "bug": bug,
        "symptom": symptom,
        "good": _side(bug.good),
        "bad": _side(bug.bad),
        "expected": [_outputs(good.runs[0])] if is_shown else [],
        "actual": list(map(_outputs, runs)) if is_shown else [],
        "cures": [(cure, _side(side)) for cure, side in data.cured_sides.items()],
        "found": _named(data.graph, diagnosis.divergence),
        "found_in_original": _named(data.original, diagnosis.divergence_in_original),
        "witness": _witness(data),
        "meaning": MEANINGS.get(diagnosis.verdict.name or ""),
        "evidence": list(diagnosis.verdict.evidence),
        "remarks": data.remarks,
        "diffs": diagnosis.diffs,
        "diagram": _diagram(data),
        "program": "" if "PROGRAM = '''" in script.text else data.form.text(data.graph),
        "language": data.form.language,
        "environment": {
            name: fact
            for name, fact in data.environment.items()
            if fact and not name.endswith(("_build", TVM_FOLDER, LEFT_ASIDE))
        },
        "version": __version__,
        "sizes": (len(data.original.operators), len(data.graph.operators)),
        "statements": (data.original.statements, data.graph.statements),
        "has_attachments": bool(script.attachments),
        "own_files": script.own_files,
        "lacks_test": symptom.kind == TEST and script.fallback is None,
        "script": anonymous(script.text) if symptom.kind == TEST else script.text,
    }
    for with_details, with_script in ((True, True), (False, True), (False, False)):
        text = render("issue.md", **values, with_details=with_details, with_script=with_script)
        if len(text) <= BODY_LIMIT:
            break
    return text
