"""Groups the cases by bug, into the content of `triage.json` and `triage.md`."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import quote

from relayreduce.campaign.task import CaseResult, Outcome
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.verdict import NO_BUGS
from relayreduce.graph.model import digest_of
from relayreduce.privacy import without_home
from relayreduce.report.report import SCHEMA, BugSummary, Status, json_text
from relayreduce.report.templates import render
from relayreduce.workers.remote.messages import Environment

_LONGEST_NAME = 250  # File systems allow 255 bytes.
# Each outcome other than a bug is listed under one of these keys in triage.json.
_APART = {
    Outcome.NO_FAILURE: "no_failure",
    Outcome.BUILD_FAULT: "build_faults",
    Outcome.OTHER_SYSTEM: "other_systems",
    Outcome.UNREADABLE: "unreadable",
    Outcome.ERROR: "errors",
    Outcome.WRONG_OPTION: "errors",
}
Member = tuple[str, BugSummary]  # A member of a group is a case's name and one of its bugs.


def output_name(case: str) -> str:
    """Returns a case's output folder. The name is flattened, since one case's folder may lie inside another's."""
    escaped = quote(case, safe="/ ", errors="surrogateescape").replace("/", "+")
    if len(escaped) > _LONGEST_NAME:
        escaped = f"{escaped[:100]}~{digest_of(case)[:16]}"
    return f"cases/{'%2E' if case == '.' else escaped}"


def key_of(bug: BugSummary) -> BugKey:
    kind, _, *rest = bug.kinship.cause
    signature = bug.symptom.with_current_signature().signature
    return replace(bug.kinship, cause=(kind, signature, *rest))


def _groups(results: Mapping[str, CaseResult]) -> list[list[Member]]:
    """Groups the bugs. Each group's best result comes first and represents it, whichever case finished first."""

    def rank(member: Member) -> tuple[Any, ...]:
        name, bug = member
        return bug.status is not Status.REDUCED, bug.ops_after, bug.elements_after, name

    groups: dict[BugKey, list[Member]] = {}
    firsts: dict[BugKey, BugKey] = {}  # Each key leads to that of its group's first member.
    members = [(name, bug) for name, result in results.items() for bug in result.bugs]
    for name, bug in sorted(members, key=rank):
        key = key_of(bug)
        first = next((first for known, first in firsts.items() if key.is_like(known)), key)
        groups.setdefault(first, []).append((name, bug))
        # A case that was stopped as a duplicate has no suspect, and is like the member that it repeats.
        if first is key or key.suspect:
            firsts[key] = first
    return list(groups.values())


def _group(members: list[Member], earlier: set[str], issues: Mapping[str, str]) -> dict[str, Any]:
    (smallest, bug), cases = members[0], {name for name, _ in members}
    folder = PurePosixPath(output_name(smallest), bug.folder)
    issue = issues.get(smallest) if bug.folder == "." else None
    return {
        "symptom": bug.symptom,
        "culprit_passes": bug.culprit_passes,
        "verdict": bug.verdict,
        "operators": bug.kinship.operators,
        "suspect": bug.kinship.suspect or None,
        "count": len(cases),
        "is_new": earlier.isdisjoint(cases),
        "smallest": smallest,
        "folder": str(folder),
        "issue": next(
            (str(folder / x.issue) for x in bug.releases if x.issue),
            issue or str(folder / "issue.md"),
        ),
        "releases": bug.releases,
        "cases": sorted(cases),
    }


def summarise(
    results: Mapping[str, CaseResult],
    earlier: set[str],
    total: int,
    issues: Mapping[str, str] = {},
    left_out: Mapping[str, str] = {},
    environments: Sequence[Environment] = (),
) -> dict[str, Any]:
    """Returns the content of `triage.json`. `earlier` names the cases in which a previous run found a bug."""
    groups = [_group(members, earlier, issues) for members in _groups(results)]
    groups.sort(key=lambda group: (-group["count"], group["smallest"]))
    apart = {key: list[dict[str, str]]() for key in (*_APART.values(), "not_as_recorded")}
    for name, result in sorted(results.items()):
        if result.outcome in _APART:
            apart[_APART[result.outcome]].append({"case": name, "message": result.message})
        if result.not_as_recorded:
            apart["not_as_recorded"].append({"case": name, "message": result.not_as_recorded})
    summary = {
        "schema": SCHEMA,
        "cases": total,
        "done": len(results),
        "groups": [group for group in groups if group["verdict"] not in NO_BUGS],
        **{name: [group for group in groups if group["verdict"] == name] for name in NO_BUGS},
        **apart,
        "left_out": [{"file": name, "message": why} for name, why in sorted(left_out.items())],
        "environments": [{k: without_home(v) for k, v in facts.items()} for facts in environments],
    }
    return dict(json.loads(json_text(summary)))


def markdown(summary: Mapping[str, Any], results: Mapping[str, CaseResult]) -> str:
    remarks = {name: r.remarks for name, r in results.items() if r.remarks is not None}
    return render("triage.md", **summary, summary=summary, no_bugs=NO_BUGS, remarks=remarks)
