"""Everything known about a failure, and the files made of it."""

from __future__ import annotations

import io
import json
import math
import time
import zipfile
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from relayreduce import __version__
from relayreduce.diagnosis.origin import Parting
from relayreduce.graph import Graph, size_of
from relayreduce.oracle.cures import culprits_of
from relayreduce.report.findings import SCHEMA, Contents
from relayreduce.report.issue import issue_text
from relayreduce.report.picture import picture
from relayreduce.report.script import repro_script

__all__ = ["Contents", "case_files", "files_of", "report_of"]


def _operator(graph: Graph, node_id: int | None) -> dict[str, str] | None:
    if node_id is None:
        return None
    return {"op": graph[node_id].op or graph[node_id].kind.value, "place": graph[node_id].place}


def _parting(graph: Graph, parting: Parting) -> dict[str, Any]:
    amplifier = _operator(graph, parting.amplifier)
    gain = round(parting.gain) if math.isfinite(parting.gain) else None
    return {
        "origin": _operator(graph, parting.origin),
        "amplifier": amplifier and {**amplifier, "gain": gain},
    }


def report_of(
    contents: Contents, status: str, started: float, checks: int, notes: Sequence[str]
) -> dict[str, Any]:
    bug, graph, original, diagnosis = (
        contents.bug,
        contents.graph,
        contents.original,
        contents.diagnosis,
    )
    return {
        "schema": SCHEMA,
        "status": status,
        "format": contents.form.name,
        "symptom": asdict(contents.symptom),
        "good": str(bug.good),
        "bad": str(bug.bad),
        **asdict(bug.bench.tolerance),
        "rate": bug.rate,
        "ops_before": len(original.operators),
        "ops_after": len(graph.operators),
        "elements_before": size_of(original).elements,
        "elements_after": size_of(graph).elements,
        "checks": checks,
        "seconds": round(time.monotonic() - started, 1),
        "culprit_passes": culprits_of(diagnosis.cures),
        "cures": [
            {
                "action": "enable" if cure.enables else "disable",
                "passes": list(cure.passes),
                "side": str(cure.applied(bug)),
                "heals_original": diagnosis.is_verified,
            }
            for cure in diagnosis.cures
        ],
        "sufficient_passes": diagnosis.sufficient and list(diagnosis.sufficient),
        "pass_diffs": diagnosis.diffs,
        "verdict": diagnosis.verdict.name,
        "evidence": [*diagnosis.verdict.evidence, *diagnosis.remarks],
        **_parting(graph, diagnosis.parting),
        "original": _parting(original, diagnosis.parting_in_original),
        "operators": [_operator(graph, node.id) for node in graph.operators],
        "environment": {"relayreduce": __version__, **contents.environment},
        "notes": list(notes),
    }


def case_files(contents: Contents, stem: str = "bug") -> dict[str, bytes]:
    """The program, its tensors and a script that runs it."""
    script = repro_script(contents, stem)[0].encode()
    return contents.form.case_files(contents.graph, stem) | {"repro.py": script}


def files_of(contents: Contents, report: dict[str, Any]) -> dict[str, bytes]:
    files = case_files(contents, "reduced")
    script, needed = repro_script(contents, "reduced")
    if needed:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name in dict.fromkeys(["repro.py", *needed]):
                archive.writestr(zipfile.ZipInfo(name), files[name], zipfile.ZIP_DEFLATED, 1)
        files["attachments.zip"] = buffer.getvalue()
    files["issue.md"] = issue_text(contents, script, bool(needed)).encode(errors="replace")
    files["graph.svg"] = picture(contents)
    files["report.json"] = json.dumps(report, indent=1).encode() + b"\n"
    return files
