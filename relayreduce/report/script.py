"""Generates `repro.py`, a standalone script that fails for as long as the bug is there."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from relayreduce.formats.python_text import array_literal
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.graph import Kind, Tensor
from relayreduce.oracle.bug import Cure
from relayreduce.oracle.checker import STEADINESS_RUNS
from relayreduce.oracle.compare import assert_same
from relayreduce.oracle.runs import Outcome
from relayreduce.oracle.sides import Side, SideKind
from relayreduce.oracle.symptom import NONDETERMINISTIC, TEST, TIMEOUT
from relayreduce.report.data import ReportData
from relayreduce.report.embed import embed
from relayreduce.report.templates import render
from relayreduce.runners.base import Snippet
from relayreduce.runners.selection import Runners

_MOST_INLINE_ELEMENTS = 1000
_EXPECTED = "expected.npz"


@dataclass(frozen=True)
class Script:
    text: str
    attachments: tuple[str, ...]  # The script needs these files beside it.
    good_python: str | None  # The good side may need a Python interpreter of its own.
    files: Mapping[str, bytes]  # These are the attachments other than the program and its tensors.
    fallback: Script | None  # A fallback works only on this machine, and is tried second.

    @property
    def own_files(self) -> list[str]:
        """Returns the attachments that are copies of the user's files."""
        return [name for name in self.files if name != _EXPECTED]


def _tensors(name: str, tensors: Mapping[str, Tensor], is_inline: bool) -> str:
    if tensors and not is_inline:
        return f'{name} = dict(np.load(HERE / "{name.lower()}.npz"))'
    lines = "".join(
        f"    {key!a}: {array_literal(t.array, '    ')},\n" for key, t in tensors.items()
    )
    return f"{name} = {{\n{lines}}}" if lines else f"{name} = {{}}"


def _imports_of(*snippets: Snippet) -> set[str]:
    return {line for s in snippets for line in (*s.imports, *embed(s.functions).imports)}


def _in_order(imports: Iterable[str]) -> list[str]:
    return sorted(imports, key=lambda line: (line.startswith("from"), line))


def _sides(data: ReportData, cure: Cure | None) -> dict[str, Side]:
    """Returns the script's sides, each with the options that its TVM needed to build the program at all."""
    bug = data.bug
    sides = {"good": bug.good} if data.symptom.is_wrong_result and bug.good != bug.bad else {}
    sides |= {"bad": bug.bad} | ({} if cure is None else {"cured": data.cured_sides[cure]})
    for built, outcome in zip((bug.good, bug.bad), data.outcomes, strict=True):
        for name, side in sides.items():
            if side.kind is SideKind.TVM and (side.python, side.tvm) == (built.python, built.tvm):
                options = {**dict(side.options), **outcome.workaround}
                sides[name] = replace(side, options=tuple(options.items()))
    return sides


def _recorded(outcome: Outcome) -> Snippet:
    """Returns code that gives the interpreter's recorded outputs, since the script cannot import relayreduce."""
    outputs, lead = (
        outcome.runs[0] if outcome.runs else [],
        "# What the program means, by an interpreter.",
    )
    if sum(array.size for array in outputs) <= _MOST_INLINE_ELEMENTS:
        lines = "".join(f"    {array_literal(array, '    ')},\n" for array in outputs)
        return Snippet(f"{lead}\nreturn [[\n{lines}]]")
    files = {_EXPECTED: npz_bytes({f"arr_{at}": array for at, array in enumerate(outputs)})}
    code = f'{lead}\nreturn [list(np.load(HERE / "{_EXPECTED}").values())]'
    return Snippet(code, attachments=list(files), files=files)


def _tolerance(data: ReportData) -> str:
    """Returns the tolerance arguments of `assert_same`, as a list with one number per output if those differ."""
    runs = data.outcomes[0].runs or data.outcomes[1].runs
    each = [data.bug.tolerance.bounds(output) for run in runs[:1] for output in run] or [
        data.bounds
    ]
    columns = dict(zip(each[0]._fields, map(list, zip(*each, strict=True)), strict=True))
    return ", ".join(f"{k}={v[0] if len(set(v)) == 1 else v}" for k, v in columns.items())


def repro_script(
    data: ReportData, runners: Runners, stem: str, cure: Cure | None, seconds: float
) -> Script:
    """Generates `repro.py`. Its `--workaround` option applies `cure`, and it ends a hang after `seconds`."""
    form, graph = data.form, data.graph
    if data.symptom.kind == TEST:
        files = list(form.case_files(graph, stem))
        program = Snippet(f"FILES = {files!a}", "FILES", attachments=files)
    else:
        program = form.script(graph, f"{stem}{form.suffix}")
    sides = {
        name: _recorded(data.outcomes[0])
        if s.kind is SideKind.INTERPRETER
        else runners.of(s).script(graph, s, program.value)
        for name, s in _sides(data, cure).items()
    }
    good_python = runners.other_python(data.bug.good, data.bug.bad) if "good" in sides else None
    return _assembled(data, program, sides, good_python, seconds)


def _assembled(
    data: ReportData,
    program: Snippet,
    sides: dict[str, Snippet],
    good_python: str | None,
    seconds: float,
) -> Script:
    graph, kind, snippets = data.graph, data.symptom.kind, [program, *sides.values()]
    tensors = {
        name: graph.tensors(role)
        for name, role in (("INPUTS", Kind.INPUT), ("PARAMS", Kind.CONSTANT))
        if kind != TEST and any(name in side.code for side in sides.values())
    }
    elements = sum(tensor.array.size for group in tensors.values() for tensor in group.values())
    # np.load does not bring back the dtypes that numpy lacks.
    is_foreign = any(
        t.array.dtype.isbuiltin == 2 for group in tensors.values() for t in group.values()
    )
    is_inline = elements <= _MOST_INLINE_ELEMENTS or is_foreign
    npz_files = [
        f"{name.lower()}.npz" for name, group in tensors.items() if group and not is_inline
    ]
    attachments = (*(name for snippet in snippets for name in snippet.attachments), *npz_files)
    functions = [function for side in sides.values() for function in side.functions]
    functions += [assert_same] if data.symptom.is_wrong_result else []
    first = embed(program.functions).definitions

    imports = {"import os", "import sys", "import numpy as np", *_imports_of(program)}
    imports |= {"from pathlib import Path"} if attachments else set()
    imports |= {"import ml_dtypes"} if is_foreign else set()
    imports |= {"import faulthandler"} if kind == TIMEOUT else set()
    imports |= {"import subprocess", "import tempfile"} if good_python else set()
    good = _imports_of(*(side for name, side in sides.items() if name == "good"))
    bad = _imports_of(*(side for name, side in sides.items() if name != "good"))
    standard = {x for x in imports | good | bad if x.split()[1] in sys.stdlib_module_names}
    imports |= standard | (good & bad if good_python else bad)
    # The good side's libraries are imported last, since the bad side was confirmed without them. Load order decides
    # which routines compiled code calls: after onnxruntime, TVM's faulty cast to float16 is not used.
    last = set() if good_python else good - imports
    text = render(
        "repro.py",
        standard_imports=_in_order(standard),
        imports=[*_in_order(imports - standard), *_in_order(last)],
        uses_onnxruntime=any("onnxruntime" in line for line in imports | good | bad),
        is_split=good_python is not None,
        good_imports=_in_order(good - imports),
        bad_imports=_in_order(bad - imports),
        has_attachments=bool(attachments),
        tensors=[_tensors(name, group, is_inline) for name, group in tensors.items()],
        program_definitions=list(first.values()),
        program=program.code,
        definitions=[
            text for name, text in embed(functions).definitions.items() if name not in first
        ],
        sides={name: side.code for name, side in sides.items()},
        seconds=seconds if kind == TIMEOUT else None,
        runs=STEADINESS_RUNS if kind == NONDETERMINISTIC else 1,
        tolerance=_tolerance(data),
        bug=data.bug,
    )
    files = {name: content for snippet in snippets for name, content in snippet.files.items()}
    local = sides["bad"].fallback
    fallback = _assembled(data, program, {"bad": local}, good_python, seconds) if local else None
    return Script(text, attachments, good_python, files, fallback)
