"""`issue.md`, in the form of TVM's bug template."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np

from relayreduce import __version__
from relayreduce.diagnosis.origin import Parting
from relayreduce.graph import Graph, Kind
from relayreduce.oracle.compare import Outputs
from relayreduce.oracle.cures import Cure, culprits_of
from relayreduce.oracle.sides import Side
from relayreduce.report.findings import Contents
from relayreduce.report.markdown import anonymous, block, code, mermaid_label
from relayreduce.report.picture import label_of, visible_operands

BODY_LIMIT = 65_536  # GitHub's
_MOST_DRAWN_NODES = 60
_LONGEST_DIFF = 6000
_HEADLINES = {
    "mismatch": "Different results",
    "nondeterministic": "Results change from run to run",
    "compile-error": "Compile error",
    "runtime-error": "Run-time error",
    "crash": "Crash",
    "timeout": "Hang",
    "test": "Failure",
}
_VERDICTS = {
    "rounding": "rounding: the program magnifies errors of the size that float arithmetic allows",
    "miscompile": "a miscompile, not rounding",
    "importer": "the importer",
    "nondeterministic": "non-deterministic",
    "undecided": "undecided between rounding and a miscompile",
}


def _side(side: Side) -> str:
    return code(anonymous(str(replace(side, python=side.python and "another"))))


def title_of(contents: Contents) -> str:
    ops = list(dict.fromkeys(node.op for node in contents.graph.operators if node.op))
    subject = ", ".join(ops[:4]) + ", ..." * (len(ops) > 4) or "a program without operators"
    cures = contents.diagnosis.cures
    cause = (
        f" {'without' if cures[0].enables else 'with'} {' + '.join(culprits_of(cures))}"
        if cures
        else ""
    )
    cause = " after import" if contents.diagnosis.verdict.name == "importer" else cause
    words = re.sub(r"[^\w .,+-]", "_", f"{_HEADLINES[contents.symptom.kind]} for {subject}{cause}")
    return f"[Bug] [{contents.form.name}] {words}"


def _outputs(outputs: Outputs) -> str:
    texts = [
        np.array2string(array, threshold=64, edgeitems=2, separator=", ") for array in outputs[:8]
    ]
    return block(
        "\n".join(
            f"{a.dtype}{list(a.shape)}: {text}" for a, text in zip(outputs, texts, strict=False)
        )
    )


def _behaviour(contents: Contents) -> list[str]:
    bug, symptom, (good, bad) = contents.bug, contents.symptom, contents.outcomes
    if symptom.is_wrong_result and good.runs and bad.runs:
        expected = [
            f"{_side(bug.bad)} gives the same result as {_side(bug.good)}, which is:",
            _outputs(good.runs[0]),
        ]
        if bug.good == bug.bad:
            expected = [f"{_side(bug.bad)} gives the same result on every run."]
        shown = bad.runs[: 3 if symptom.kind == "nondeterministic" else 1]
        actual = [f"With {_side(bug.bad)}, {symptom.message}:", *map(_outputs, shown)]
    else:
        works = (
            ""
            if symptom.on_both_sides or not str(bug.good)
            else f", as it does with {_side(bug.good)}"
        )
        expected = [f"The program, which is well-typed, builds and runs{works}."]
        actual = [f"With {_side(bug.bad)}:", block(anonymous(symptom.message))]
    if bug.rate < 1:
        actual.append(f"This happens in about {bug.rate:.0%} of runs.")
    return ["### Expected behavior", *expected, "### Actual behavior", *actual]


def _cure(cure: Cure, contents: Contents) -> str:
    verb = "Enabling" if cure.enables else "Disabling"
    scope = ", in the original program too" if contents.diagnosis.is_verified else ""
    return f"{verb} {' and '.join(map(code, cure.passes))} cures it{scope}: {_side(cure.applied(contents.bug))}."


def _parting(graph: Graph, parting: Parting, where: str) -> list[str]:
    if parting.origin is None:
        return []
    text = f"{where}he sides first part at {code(label_of(graph[parting.origin]))}"
    if parting.amplifier is not None:
        text += f", and {code(label_of(graph[parting.amplifier]))} magnifies the difference {parting.gain:.3g} times"
    return [text + "."]


def _findings(contents: Contents) -> list[str]:
    diagnosis = contents.diagnosis
    points = [_cure(cure, contents) for cure in diagnosis.cures]
    if diagnosis.sufficient:
        points.append(
            f"It shows with every optional pass off but {' and '.join(map(code, diagnosis.sufficient))}."
        )
    points += _parting(contents.graph, diagnosis.parting, "T")
    if diagnosis.parting_in_original.amplifier is not None:
        points += _parting(
            contents.original, diagnosis.parting_in_original, "In the original program t"
        )
    if diagnosis.verdict.name:
        points.append(
            " ".join(
                [
                    f"Verdict: {_VERDICTS[diagnosis.verdict.name]}.",
                    *map(anonymous, diagnosis.verdict.evidence),
                ]
            )
        )
    sections = [
        "#### Findings",
        "\n".join(f"- {point}" for point in [*points, *diagnosis.remarks]),
    ] * bool(points)
    for name, diff in diagnosis.diffs.items():
        sections += [f"What {code(name)} does:", block(diff[:_LONGEST_DIFF], "diff")]
    return sections


def _mermaid(contents: Contents) -> list[str]:
    graph, types = contents.graph, contents.form.types(contents.graph)
    nodes = [node for node in graph if node.kind not in (Kind.TUPLE, Kind.ITEM)]
    if len(nodes) > _MOST_DRAWN_NODES:
        return []
    names, lines = {node.id: f"n{at}" for at, node in enumerate(nodes)}, ["graph TD"]
    for node in nodes:
        parts = [label_of(node), str(types.get(node.id, "")), contents.role_of(node.id)]
        label = "<br>".join(mermaid_label(part) for part in parts if part)
        lines.append(
            f'  {names[node.id]}(["{label}"])' if node.is_leaf else f'  {names[node.id]}["{label}"]'
        )
        lines += [
            f"  {names[operand]} --> {names[node.id]}" for operand in visible_operands(graph, node)
        ]
    return [block("\n".join(lines), "mermaid")]


def issue_text(contents: Contents, script: str, has_attachments: bool) -> str:
    facts = {
        name: value for name, value in contents.environment.items() if value and "build" not in name
    }
    environment = "\n".join(
        f"- {name.replace('_', ' ')}: {code(anonymous(value))}" for name, value in facts.items()
    )
    sizes = f"{len(contents.original.operators)} operators to {len(contents.graph.operators)}"
    attached = " It reads the files in the attached `attachments.zip`." * has_attachments
    title, behaviour = f"# {title_of(contents)}", _behaviour(contents)

    def with_details(details: list[str], listing: str) -> str:
        steps = [
            f"relayreduce {__version__} shrank the program from {sizes}. Run this script.{attached}",
            listing,
        ]
        tail = [
            "### Environment",
            environment,
            "### Steps to reproduce",
            *steps,
            "### Triage",
            "* needs-triage",
        ]
        return "\n\n".join([title, *behaviour, *details, *tail]) + "\n"

    program = (
        []
        if "PROGRAM = '''" in script
        else [block(contents.form.text(contents.graph)[:8000], contents.form.language)]
    )
    listing, findings = (
        block(anonymous(script) if contents.symptom.kind == "test" else script, "python"),
        _findings(contents),
    )
    choices = [
        with_details([*findings, *_mermaid(contents), *program], listing),
        with_details(findings[:2], listing),
        with_details(findings[:2], "It is too long to show here: attach `repro.py`."),
    ]
    return next((text for text in choices if len(text) <= BODY_LIMIT), choices[-1])
