"""Renders `issue.md`, in the form of TVM's bug template."""

from __future__ import annotations

import math

from relayreduce import __version__
from relayreduce.diagnosis.location import Layer
from relayreduce.diagnosis.verdict import NO_BUGS
from relayreduce.graph import Graph, Kind
from relayreduce.graph.tensor import Array
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.symptom import TEST
from relayreduce.privacy import anonymous
from relayreduce.report import wording
from relayreduce.report.data import ReportData
from relayreduce.report.markdown import code
from relayreduce.report.picture import label_of
from relayreduce.report.script import Script
from relayreduce.report.templates import render
from relayreduce.report.witness import public_witness, witness_text
from relayreduce.report.wording import options_for
from relayreduce.runners.messages import plain_name
from relayreduce.runners.python_text import nested

BODY_LIMIT = 65_536  # GitHub allows this many characters in the body of an issue.
ATTACHMENT_LIMIT = 25_000_000  # GitHub allows this many bytes in an attached zip file.
_MOST_SHOWN_ELEMENTS = 16
_MOST_UNFOLDED_LINES = 70
_IR_TITLES = {
    None: "The imported module",
    Layer.IMPORT: "The imported module",
    Layer.OPERATOR: "The kernel",
}
_VERSIONS = {
    "llvm": "LLVM",
    "python": "Python",
    "numpy": "numpy",
    "onnx": "onnx",
    "torch": "torch",
    "tensorflow": "TensorFlow",
}


def _ir_title(data: ReportData) -> str:
    layer = data.diagnosis.location.layer
    is_lowered = data.form.frontend.framework is not None and layer not in (None, Layer.IMPORT)
    title = _IR_TITLES.get(layer, "The IR at that stage")
    return title + " (of the smallest imported module that fails)" * is_lowered


def _numbers(array: Array) -> str:
    return nested(array.squeeze()).replace("np.", "")


def _given(data: ReportData) -> str:
    """Returns the inputs of a lone operator, if they are few enough to stand in a sentence."""
    inputs = data.graph.tensors(Kind.INPUT)
    is_lone = len(data.graph.operators) == 1 and not data.graph.code and not data.differs_in_form
    if not is_lone or sum(x.array.size for x in inputs.values()) > _MOST_SHOWN_ELEMENTS // 2:
        return ""
    return wording.listed([code(f"{name} = {_numbers(x.array)}") for name, x in inputs.items()])


def _values(data: ReportData) -> list[str]:
    """Returns the expected and the actual values as text, or nothing if they are too many to read."""

    def text(array: Array) -> str:
        form = f"{array.dtype}{list(array.shape)}"
        return form if data.differs_in_form else _numbers(array)

    is_shown = data.differs_in_form or data.compared[0].size <= _MOST_SHOWN_ELEMENTS
    return list(map(text, data.compared)) if is_shown and data.wrong_output is not None else []


def _environment(data: ReportData) -> str:
    facts = data.environment
    commit = facts.get("tvm_commit", "")[:10]
    parts = [f"TVM {facts.get('tvm')}" + f" (commit {commit})" * bool(commit)] * ("tvm" in facts)
    parts += [f"{name} {facts[key]}" for key, name in _VERSIONS.items() if facts.get(key)]
    text = ", ".join([*parts, facts.get("platform", "")]).rstrip(", ")
    return anonymous(f"{text}.")


def _amplifier(data: ReportData) -> str:
    pairs = (
        (data.graph, data.diagnosis.divergence, "The difference"),
        (data.original, data.diagnosis.divergence_in_original, "In the original, the difference"),
    )
    for graph, found, lead in pairs:
        if found.origin is not None and found.amplifier is not None:
            origin, amplifier = (code(label_of(graph[i])) for i in (found.origin, found.amplifier))
            return f"{lead} starts in {origin}, and {amplifier} magnifies it some {found.gain:.1g} times."
    return ""


def _cures(data: ReportData) -> str:
    """Says which passes the bug needs, and whether it needs any others."""
    bug = data.bug
    changes = list[str]()
    for cure in bug.cures:
        passes = wording.listed([code(plain_name(name)) for name in cure.passes])
        if words := options_for(str(data.cured_sides[cure]), str(bug.bad)):
            passes += f", that is with {code(words)}"
        changes.append(f"{'with' if cure.enables else 'without'} {passes}")
    if not changes or data.diagnosis.verdict.name in NO_BUGS:
        return ""
    changes[0] += " (`--workaround` in the script)"
    text = f"It passes {', or '.join(changes)}."
    if hiding := data.hiding_passes:
        is_one = len(hiding) == 1
        names = wording.listed(list(map(code, hiding)))
        return f"{text} But {names} {'is' if is_one else 'are'} not at fault, and that only hides the bug."
    if not (enough := bug.sufficient_passes) or bug.bad.is_scheduled:
        return text
    further = [code(name) for name in enough if name not in culprits_of(bug.cures)]
    return f"{text} No other optional pass{' but ' * bool(further)}{wording.listed(further)} is needed to trigger it."


def _size(graph: Graph) -> str:
    if graph.statements:
        return f"{graph.statements} statements"
    return f"{len(graph.operators)} operators"


def issue_text(data: ReportData, script: Script, zip_bytes: int) -> str:
    """Renders the issue, leaving out the details and then the script if GitHub's size limit requires it."""
    if not data.is_finished:
        return render("unfinished.md", title=wording.title_of(data))
    good, bad = wording.side_names(data, code)
    witness = public_witness(data)
    doubt = wording.doubt_of(data)
    is_smaller = _size(data.graph) != _size(data.original)
    is_told = is_smaller and not doubt
    is_one = len(data.graph.operators) == 1 and not data.graph.code
    is_attached = any(name.endswith(data.form.suffix) for name in script.attachments)
    values = {
        "data": data,
        "symptom": data.symptom,
        "title": wording.title_of(data),
        "doubt": doubt,
        "cures": _cures(data),
        "marked": lambda text: wording.marked(anonymous(text), code),
        "ir_title": _ir_title(data),
        "is_relay": data.bug.bad.level is not None and data.bug.bad.executor is not None,
        "subject": wording.subject_of(data, code) if is_one else "the program",
        "good": good,
        "bad": bad,
        "given": _given(data),
        "values": _values(data),
        "conditions": wording.conditions_text(data.conditions, code),
        "witness": witness_text(witness, data.symptom, code) if witness and is_told else "",
        "amplifier": _amplifier(data),
        "program": data.form.text(data.graph) if is_attached else "",
        "environment": _environment(data),
        "credit": f"relayreduce {__version__} cut this from an original of {_size(data.original)}."
        * is_smaller,
        "script": script,
        "script_text": anonymous(script.text) if data.symptom.kind == TEST else script.text,
        "is_script_long": script.text.count("\n") > _MOST_UNFOLDED_LINES,
        "zip_megabytes": math.ceil(zip_bytes / 1e6) if zip_bytes > ATTACHMENT_LIMIT else 0,
    }
    for with_details, with_script in ((True, True), (False, True), (False, False)):
        text = render("issue.md", **values, with_details=with_details, with_script=with_script)
        if len(text) <= BODY_LIMIT:
            break
    return text
