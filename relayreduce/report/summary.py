"""Formats the summary that ends a run in the terminal."""

from __future__ import annotations

import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from relayreduce.diagnosis.verdict import NO_BUGS, OWN_CODE, ROUNDING, UNDECIDED
from relayreduce.oracle.symptom import NONDETERMINISTIC
from relayreduce.report.blockers import bug_line, other_blockers, workaround_lines
from relayreduce.report.markdown import counted, printable
from relayreduce.report.report import CureEntry, FolderReport, Report, Status
from relayreduce.report.result import Result
from relayreduce.report.witness import named, witness_text
from relayreduce.report.wording import conditions_text, listed, options_for, release_line
from relayreduce.runners.frontend import RELAY
from relayreduce.runners.messages import plain_name, tvms_named

_MOST_PROGRAM_LINES = 14
_APART = ("no_failure", "build_faults", "other_systems", "unreadable", "errors", "left_out")
_STOPPED = {
    Status.OUT_OF_TIME: " (--max-time ran out; run it again to go on)",
    Status.INTERRUPTED: " (interrupted)",
}


def _origin(report: Report, is_shrunk: bool) -> str:
    """Says nothing where the witness of a shrunk program says the same."""
    where = report.original if report.original.amplifier else report
    amplified = f", magnified by {named(where.amplifier)}" if where.amplifier else ""
    is_told = (
        is_shrunk and not amplified and report.witness is not None and report.witness.first_wrong
    )
    return named(where.origin) + amplified if where.origin and not is_told else ""


def _witness(report: Report) -> str:
    if report.witness is not None:
        return witness_text(report.witness, report.symptom)
    return f"none, since {report.why_no_witness}" if report.symptom.kind == NONDETERMINISTIC else ""


def _cures(report: Report) -> str:
    def text(cure: CureEntry) -> str:
        options = options_for(cure.side, report.bad)
        return (
            f"{cure.action} {' and '.join(map(plain_name, cure.passes))}"
            + f" ({options})" * bool(options)
        )

    cures = ", or ".join(map(text, report.cures))
    if report.hiding_passes:
        cures += f"; {listed(report.hiding_passes)} only {'hide' if report.hiding_passes[1:] else 'hides'} it"
    if all(cure.heals_original for cure in report.cures):
        return cures
    return f"{cures} (the original still fails with it{'' if report.bugs else '; --all finds why'})"


def _size(report: Report) -> str:
    elements = counted(report.elements_after, "element")
    size = f"{report.ops_before} -> {counted(report.ops_after, 'operator')}, {elements}"
    if report.statements_before:
        after = counted(report.statements_after, "statement")
        statements = f"{report.statements_before} -> {after}"
        size = (
            statements + f", {elements}" * report.ops_before
            if report.ops_before <= 1
            else f"{size}; {statements}"
        )
    return f"{size}; {report.checks} checks, {report.seconds:g} s{_STOPPED.get(report.status, '')}"


def _for_relay_users(report: Report, folder: Path | None) -> list[str]:
    """TVM's maintainers take no reports on Relay, so the answer starts with what its user can do."""
    if (
        report.format != RELAY
        or folder is None
        or report.releases
        or report.verdict in (*NO_BUGS, UNDECIDED, OWN_CODE)
    ):
        return []
    steps = [f"Work around it: {cures}"] if (cures := _cures(report)) else []
    steps += [
        f"Mend your own tree, first at {s.place} {s.function}".rstrip() for s in report.suspects[:1]
    ]
    steps.append(
        f"Try today's TVM: {shlex.join(['relayreduce', 'check', str(folder), '--releases', 'latest'])}"
    )
    return [
        "Relay has left TVM, whose maintainers would close the issue. What you can do:",
        *(f"  {step}" for step in steps),
    ]


def summary(result: Result) -> str:
    if not isinstance(report := result.content, Report):
        releases = [] if isinstance(report, FolderReport) else map(release_line, report.releases)
        return printable("\n".join([report.message, *releases]))
    is_rounding = report.verdict == ROUNDING
    lines = [x for x in result.program.splitlines() if x.strip() and not x.startswith("#")]
    if len(lines) > _MOST_PROGRAM_LINES:
        lines[_MOST_PROGRAM_LINES - 1 :] = ["..."]
    others = f", {counted(len(report.others), 'other failure')} in others/" if report.others else ""
    suspects = [
        f"{s.place} {s.function}".strip() + (f" (tried. {s.why})" if s.is_tried else " (ranked)")
        for s in report.suspects[:3]
    ]
    rows = {
        "symptom": str(replace(report.symptom, message=report.symptom.message[:200])),
        "sides": f"good '{report.good}', bad '{report.bad}'" if report.good else "",
        "tvm": tvms_named(report.environment).removeprefix("TVM "),
        "rate": f"{report.rate:.0%} of runs" if report.rate < 1 else "",
        "layer": f"{report.layer.value}. {report.location}" if report.layer else report.location,
        "suspects": f"\n{'':11}".join(suspects),
        "culprit": ", ".join(report.culprit_passes) if report.layer else "",
        "workaround": "" if is_rounding else _cures(report),
        "verdict": report.verdict or "",
        "evidence": " ".join(report.evidence[:1])[:200],
        "origin": _origin(report, bool(result.program)),
        "where": _witness(report) if result.program or report.witness else "",
        "when": conditions_text(report.conditions, str),
        "size": _size(report) if result.program else "",
        "files": f"{result.folder}: issue.md, repro.py{others}" if result.folder else "",
        "run": result.command,
    }
    for number, bug in enumerate(report.bugs if report.bugs and report.bugs[1:] else (), 1):
        rows[f"bug {number}"] = bug_line(bug)
    rows["blockers"] = other_blockers(report)
    if report.workaround is not None:
        rows["model"] = f"\n{'':11}".join(workaround_lines(report.workaround, result.folder))
    table = [f"{name:10} {text}" for name, text in rows.items() if text]
    if report.has_no_other_bug:
        table.append("It holds no other bug that shows on these sides and tensors.")
    program = ["", *(line[:200] for line in lines), ""] if lines else []
    return printable(
        "\n".join(
            [
                report.headline,
                *_for_relay_users(report, result.folder),
                *program,
                *table,
                *map(release_line, report.releases),
            ]
        )
    )


def triage_summary(found: Mapping[str, Any], folder: Path) -> str:
    lines = [
        f"{group['count']:5} {group['symptom']['kind']:16} "
        f"{', '.join(group['culprit_passes']) or group['suspect'] or group['verdict'] or '-'}: "
        f"{', '.join(dict.fromkeys(group['operators']))}{' (new)' if group['is_new'] else ''}"
        + "".join(f"; on {release['tvm']} it {release['outcome']}" for release in group["releases"])
        for group in found["groups"]
    ]
    apart = {name: sum(group["count"] for group in found[name]) for name in NO_BUGS}
    apart |= {
        name.replace("_", " ").replace("left", "files left"): len(found[name]) for name in _APART
    }
    counts = "".join(f", {name}: {count}" for name, count in apart.items() if count)
    other = len(found["not_as_recorded"])  # Each of these cases is also counted in a group.
    remark = f" ({other} with another failure than recorded)" if other else ""
    lines += [f"on {tvms_named(environment)}" for environment in found["environments"]]
    totals = f"bugs: {len(found['groups'])}, cases: {found['done']}{remark}{counts}"
    lines.append(f"{totals}. See {folder / 'triage.md'}")
    return printable("\n".join(lines))
