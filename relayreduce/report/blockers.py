"""Words what was seen of a whole model: its blockers, its further bugs and its workaround."""

from __future__ import annotations

from pathlib import Path

from relayreduce.diagnosis.location import Suspect
from relayreduce.report.report import BlockerEntry, BugSummary, Report, WorkaroundEntry
from relayreduce.report.wording import listed

_LONGEST_MESSAGE = 160


def _line(operators: str, count: int, place: str, message: str, suspect: Suspect | None) -> str:
    places = ", ".join(
        filter(
            None, [f"{count} places" * (count > 1), place and f"{'first ' * (count > 1)}at {place}"]
        )
    )
    where = f" See {suspect.place} {suspect.function}".rstrip() if suspect else ""
    return f"{operators}{f' ({places})' * bool(places)}: {message[:_LONGEST_MESSAGE].rstrip('. ')}.{where}"


def blocker_line(entry: BlockerEntry) -> str:
    return _line(entry.op, entry.count, entry.place, entry.message, entry.suspect)


def bug_line(bug: BugSummary) -> str:
    line = _line(
        " + ".join(bug.operators) or "no operator",
        bug.count,
        "",
        bug.message or bug.symptom.kind,
        bug.suspect,
    )
    cause = ", ".join(filter(None, [bug.symptom.kind, *bug.culprit_passes, bug.verdict]))
    return f"{line} [{cause}; in {bug.folder}/]"


def other_blockers(report: Report) -> str:
    """Counts the blockers whose operators the result does not hold."""
    shrunk = {operator.op for operator in report.operators}
    others = [entry.op for entry in report.blockers if entry.op not in shrunk]
    if not others or report.bugs:
        return ""
    count = f"{len(others)} other blockers" if others[1:] else "1 other blocker"
    return f"The model has {count}, in {listed(list(dict.fromkeys(others)))}. --all shrinks each."


def workaround_lines(workaround: WorkaroundEntry, folder: Path | None) -> list[str]:
    if workaround.passes:
        lines = [
            f"{Path(folder or '', workaround.file)} gives the right values on stock TVM. In it:",
            *workaround.steps,
        ]
    else:
        lines = ["No rewrite of the whole model was found that gives the right values."]
        lines += [f"This stays: {failure[:_LONGEST_MESSAGE]}" for failure in workaround.remaining]
    if errors := [
        f"{name} by {error:g}" for name, error in workaround.errors_against_float32.items()
    ]:
        lines.append(
            f"As a share of the largest value in float32, the result is off for {listed(errors)}."
        )
    return lines
