"""Builds `report.json` and the other output files of a failure."""

from __future__ import annotations

import io
import math
import os
import zipfile
from collections.abc import Sequence
from dataclasses import replace

from msgspec.structs import replace as replace_struct

from relayreduce import __version__, own_files
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.values import Divergence
from relayreduce.graph import Graph, size_of
from relayreduce.oracle.symptom import TEST
from relayreduce.privacy import anonymous, without_home
from relayreduce.report.data import ReportData
from relayreduce.report.issue import issue_text
from relayreduce.report.picture import picture
from relayreduce.report.report import Amplifier, CureEntry, Origin, Report, Status, json_text
from relayreduce.report.script import Script
from relayreduce.report.witness import operator_entry, witness_entry
from relayreduce.report.wording import headline_of
from relayreduce.workers.host import own_files_of

_NOT_LOOKED_FOR = "none was looked for: that takes a shrink or --explain"


def _origin(graph: Graph, found: Divergence) -> Origin:
    origin = None if found.origin is None else operator_entry(graph, found.origin)
    if found.amplifier is None:
        return Origin(origin, None)
    grown = operator_entry(graph, found.amplifier)
    gain = round(found.gain) if math.isfinite(found.gain) else None
    return Origin(origin, Amplifier(grown.op, grown.place, gain))


def _own_files(data: ReportData) -> Sequence[str]:
    return own_files_of(data.form.host.options) if data.needs_own_code else ()


def report_of(
    data: ReportData, status: Status, seconds: float, checks: int, notes: Sequence[str]
) -> Report:
    bug = data.bug
    graph = data.graph
    original = data.original
    diagnosis = data.diagnosis
    here = _origin(graph, diagnosis.divergence)
    heals_original = bug.cures_of_original is None
    location = diagnosis.location
    cures = [
        CureEntry(
            "enable" if cure.enables else "disable", list(cure.passes), str(side), heals_original
        )
        for cure, side in data.cured_sides.items()
    ]
    return Report(
        status=status,
        headline=headline_of(data),
        format=data.form.name,
        entry=data.entry or data.form.host.options.entry or data.form.entry(original),
        symptom=replace(data.symptom, detail=anonymous(data.symptom.detail)),
        good=str(bug.good),
        bad=str(bug.bad),
        **data.bounds._asdict(),
        rate=bug.rate,
        ops_before=len(original.operators),
        ops_after=len(graph.operators),
        statements_before=original.statements,
        statements_after=graph.statements,
        elements_before=size_of(original).elements,
        elements_after=size_of(graph).elements,
        checks=checks,
        seconds=round(seconds, 1),
        culprit_passes=data.culprits,
        hiding_passes=data.hiding_passes,
        layer=location.layer,
        location=location.finding.replace("`", ""),
        suspects=[replace(s, why=s.why.replace("`", "")) for s in location.suspects],
        cures=cures,
        sufficient_passes=None if bug.sufficient_passes is None else list(bug.sufficient_passes),
        pass_diffs=diagnosis.diffs,
        verdict=diagnosis.verdict.name,
        evidence=[*diagnosis.verdict.evidence, *data.remarks],
        origin=here.origin,
        amplifier=here.amplifier,
        original=_origin(original, diagnosis.divergence_in_original),
        operators=[operator_entry(graph, node.id) for node in graph.operators],
        witness=witness_entry(data),
        why_no_witness="" if bug.witness else data.why_no_witness or _NOT_LOOKED_FOR,
        conditions=[replace_struct(c, change=c.change.replace("`", "")) for c in data.conditions],
        releases=list(data.releases),
        environment={
            "relayreduce": __version__,
            **{name: without_home(fact) for name, fact in data.environment.items()},
        },
        notes=list(notes),
        kinship=BugKey.of(replace(bug, stock_symptoms=(data.symptom,)), graph, location.suspects),
        is_as_recorded=bug.is_as_recorded,
        imports=[f"{own_files.FOLDER}/{os.path.basename(path)}" for path in _own_files(data)],
    )


def case_files(data: ReportData, script: Script, stem: str) -> dict[str, bytes]:
    """Returns the files of the program, its tensors and the script that runs it."""
    files = data.form.case_files(data.graph, stem)
    return {**files, **script.files, "repro.py": script.text.encode()}


def _without_home(content: bytes) -> bytes:
    """Removes the home folder's path from a text file. Binary files stay, as they store each string's length."""
    try:
        return content if b"\0" in content else without_home(content.decode()).encode()
    except UnicodeDecodeError:
        return content


def files_of(data: ReportData, script: Script, report: Report) -> dict[str, bytes]:
    files = case_files(data, script, "reduced")
    if script.attachments and data.is_finished:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in dict.fromkeys(["repro.py", *script.attachments]):
                is_text = name.endswith((".py", ".relay")) or name in script.files
                content = _without_home(files[name]) if is_text else files[name]
                if name == "repro.py" and data.symptom.kind == TEST:
                    content = anonymous(script.text).encode()
                archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 1)
        files["attachments.zip"] = buffer.getvalue()
    issue = issue_text(data, script, len(files.get("attachments.zip", b"")))
    files["issue.md"] = without_home(issue).encode(errors="replace")
    files |= own_files.stored(_own_files(data))
    files["graph.svg"] = picture(data)
    files["report.json"] = json_text(report).encode()
    return files
