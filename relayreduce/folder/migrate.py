"""Opens what earlier format versions stored.

Version 1 had no list of the files that it wrote. Versions 1 and 2 made a job's id of their own
reading of the program, and stamped a triage's cases in other ways. Their journals of checks are
caches, and are ignored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from relayreduce.graph import Graph, size_of
from relayreduce.options import Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.symptom import WRONG_RESULTS
from relayreduce.report.report import FORMAT_VERSION

Json = Mapping[str, Any]
_VERSION_1_SUFFIXES = {
    "Relay": [".relay"],
    "Relax": [".py"],
    "ONNX": [".onnx"],
    "Keras": [".h5", ".keras"],
    "TensorFlow": [".pb", ".pbtxt"],
}
_CASE_FILES = ("inputs.npz", "params.npz", "repro.py")
_REPORT_FILES = ("issue.md", "graph.svg", "report.json", "attachments.zip")


def unlisted_files(folder: Path, read: Callable[[Path], Json]) -> Iterator[str]:
    """Yields the files that format version 1 wrote, as far as its reports tell."""
    if "groups" in read(folder / "triage.json"):
        yield from ("triage.json", "triage.md")
    if "job" not in read(folder / "report.json"):
        return
    yield from (path.name for path in folder.glob(".journal-" + "[0-9a-f]" * 16))
    for prefix in ("", "ir/"):
        report = read(folder / prefix / "report.json")
        suffixes = _VERSION_1_SUFFIXES.get(str(report.get("format")), [])
        names = [*_CASE_FILES, *_REPORT_FILES, *(f"reduced{suffix}" for suffix in suffixes)]
        for other in report.get("others", ()):
            programs = (f"bug{suffix}" for suffix in suffixes)
            names += [f"{other['folder']}/{name}" for name in (*_CASE_FILES, *programs)]
        yield from (prefix + name for name in names if report)


def is_earlier_result(report: Json) -> bool:
    return report.keys() >= {"job", "symptom"} and "format_version" not in report


def may_be_same_job(old: Json, form: str, original: Graph, bug: Bug, options: Options) -> bool:
    """Returns whether an earlier version's result may be of this job, as far as its report can tell.

    This test is weaker than comparing ids, so the earlier result is never deleted. One of the two sizes is enough,
    since version 1 left some unused operators and tensors out of its counts.
    """
    size = size_of(original)
    return (
        old.get("format") == form
        and (old.get("ops_before") == size.operators or old.get("elements_before") == size.elements)
        and (old["symptom"]["kind"] in WRONG_RESULTS) == bug.symptom.is_wrong_result
        and (options.good is None or old.get("good") == str(bug.good))
        and (options.bad is None or set(str(old.get("bad")).split()) <= set(str(bug.bad).split()))
        and all(getattr(options, name) in (None, old.get(name)) for name in ("rtol", "atol"))
    )


def triage_entry(old: Json) -> Json:
    """Converts a line of a triage's journal to the current format. It gets no stamp, so its case is done again."""
    if old.get("version") == FORMAT_VERSION:
        return old
    bugs = [old, *old.get("more", ())] if old["outcome"] == "bug" else []
    return {"outcome": old["outcome"], "message": old.get("message", ""), "bugs": bugs} | {
        "not_as_recorded": old.get("not_as_recorded", "")
    }
