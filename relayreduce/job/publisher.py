"""Confirms results, renders their files, and keeps the best result on disk."""

from __future__ import annotations

import copy
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import msgspec
import numpy as np

from relayreduce.diagnosis.explain import UNDIAGNOSED, Diagnosis
from relayreduce.diagnosis.location import Location
from relayreduce.diagnosis.undefined import all_flaws
from relayreduce.find.context import Context
from relayreduce.find.limits import limit_of
from relayreduce.graph import Graph
from relayreduce.graph.nudge import float_leaves
from relayreduce.graph.tensor import count_of_detailed
from relayreduce.job.confirmation import confirm, script_command
from relayreduce.job.destination import Destination
from relayreduce.job.progress import Progress, Reduction
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.invariants import meets, of_cures
from relayreduce.report.data import ReportData
from relayreduce.report.files import case_files, files_of, report_of
from relayreduce.report.markdown import counted
from relayreduce.report.report import Other, Report, Status
from relayreduce.report.result import Result
from relayreduce.report.script import Script
from relayreduce.search.passes.names import telling_names
from relayreduce.search.problem import State

_SECONDS_BETWEEN = 20
_SECONDS_PER_OPERATOR = 0.5  # A large program is costly to confirm, and so is confirmed less often.
# Publishing pauses for this many times as long as the last confirmation took, to keep its share of the job small.
_PAUSE_PER_SECOND = 10
_MOST_OTHERS = 5


@dataclass(frozen=True)
class Published:
    reduction: Reduction
    report: Report
    result: Result
    location: Location


class Publisher:
    def __init__(
        self, context: Context, destination: Destination | None, given_files: Mapping[str, bytes]
    ) -> None:
        """`given_files` are written beside each result."""
        self._context = context
        self._destination = destination
        self._given_files = given_files
        self._published_at = time.monotonic()
        self._pause = 0.0
        self.confirmed: Reduction | None = None
        self._shown: tuple[ReportData, Script] | None = None  # This is what confirmed it.

    def publish_if_due(self, progress: Progress, is_milestone: bool) -> None:
        best = progress.latest.best
        wait = max(_SECONDS_BETWEEN, self._pause, _SECONDS_PER_OPERATOR * best.size.operators)
        is_due = is_milestone or time.monotonic() - self._published_at > wait
        is_new = self.confirmed is None or best is not self.confirmed.best
        if self._destination is not None and is_due and is_new:
            self.publish_unfinished(progress, Status.PARTIAL)

    def publish_unfinished(self, progress: Progress, status: Status) -> Published | None:
        """Publishes the best program so far, if the cures that are known still heal it."""
        latest = progress.latest
        is_same_bug = meets(of_cures(self._context.checker, latest.bug), latest.best.graph)
        return self.publish(progress, latest, status) if is_same_bug else None

    def is_shown(self, progress: Progress, graph: Graph) -> bool:
        """Tells whether the `repro.py` of a program would show the bug."""
        candidate = replace(
            progress.latest, bug=_without_cause(progress.latest.bug), best=State(graph)
        )
        return confirm(self._context, progress, candidate, UNDIAGNOSED, "reduced") is not None

    def publish(
        self,
        progress: Progress,
        reduction: Reduction,
        status: Status,
        diagnosis: Diagnosis | None = None,
        attached: Mapping[str, bytes] | None = None,
    ) -> Published | None:
        """Returns None if the result is not confirmed. Without a diagnosis, the report names no cause."""
        context = self._context
        started = time.monotonic()
        claimed = reduction if diagnosis else replace(reduction, bug=_without_cause(reduction.bug))
        shown = confirm(context, progress, claimed, diagnosis or UNDIAGNOSED, "reduced")
        self._published_at = time.monotonic()
        self._pause = _PAUSE_PER_SECOND * (self._published_at - started)
        if shown is None:
            return None
        self.confirmed = reduction
        self._shown = shown
        return self._write(progress, status, diagnosis is not None, attached)

    def publish_again(self, progress: Progress, status: Status) -> Published | None:
        """Publishes the last result that was confirmed, and runs nothing for it."""
        return None if self._shown is None else self._write(progress, status, False, None)

    def _write(
        self,
        progress: Progress,
        status: Status,
        is_diagnosed: bool,
        attached: Mapping[str, bytes] | None,
    ) -> Published:
        assert self.confirmed is not None and self._shown is not None
        context = self._context
        destination = self._destination
        reduction = self.confirmed
        data, script = self._shown
        data = replace(data, is_finished=is_diagnosed and status is not Status.DUPLICATE)
        if data.is_finished:
            progress.notes.say(*_what_is_private(data, script, reduction.question.graph))
        others, files = self._others(progress, reduction) if status is Status.REDUCED else ([], {})
        seconds = context.session.deadline.elapsed
        report = msgspec.structs.replace(
            report_of(data, status, seconds, len(progress.checked), progress.notes.texts),
            job=destination.job_id if destination else "",
            others=others,
            steps=list(progress.steps),
            counts=copy.deepcopy(progress.counts),
        )
        files |= {**files_of(data, script, report), **self._given_files, **(attached or {})}
        path = None
        command = ""
        if destination is not None:
            is_final = status is Status.REDUCED and is_diagnosed
            destination.write(files, report, is_final, progress.notes)
            path = destination.path
            command = script_command(context, reduction.bug, path)
        text = context.form.text(reduction.best.graph)
        return Published(
            reduction, report, Result(report, text, path, files, command), data.diagnosis.location
        )

    def _others(
        self, progress: Progress, result: Reduction
    ) -> tuple[list[Other], dict[str, bytes]]:
        context = self._context
        bug = result.bug
        kept: list[Other] = []
        files: dict[str, bytes] = {}
        for symptom, graph in list(progress.others.items())[:_MOST_OTHERS]:
            other = Bug(bug.good, bug.bad, symptom, bug.mode, tolerance=bug.tolerance)
            is_limit = limit_of(context.runners, context.checker, graph, bug.bad, bug.mode)
            if is_limit or not _is_valid(context, other, graph):
                continue
            met = replace(result, bug=other, best=State(graph), given=graph)
            if (shown := confirm(context, progress, met, UNDIAGNOSED, "bug")) is not None:
                folder = f"others/{len(kept) + 1}-{symptom.kind}"
                files |= {f"{folder}/{name}": x for name, x in case_files(*shown, "bug").items()}
                kept.append(Other(folder, str(shown[0].symptom)))
        return kept, files


def _what_is_private(data: ReportData, script: Script, given: Graph) -> Iterator[str]:
    """Yields a note on each thing of the user's that the files for publishing hold."""
    if script.own_files:
        yield f"attachments.zip holds your {', '.join(script.own_files)}"
    if names := telling_names(data.graph, data.form.rules):
        yield f"issue.md and its attachment hold your names {', '.join(names)}; read them first"
    is_any_given = any(node.value is not None for node in given.leaves)
    arrays = (node.value.array for node in data.graph.leaves if node.value is not None)
    if is_any_given and (count := sum(map(count_of_detailed, arrays))):
        yield f"issue.md and its attachment hold {counted(count, 'value')} that may be your own"


def _is_valid(context: Context, bug: Bug, graph: Graph) -> bool:
    """Tells whether a program that the search made up is sound enough to be reported.

    A reference that gives NaN or infinity for finite tensors shows an attribute or a value that means nothing.
    """
    probe = context.probe(bug)
    if not all(map(context.form.rules.is_valid, graph.operators)) or all_flaws(probe, graph):
        return False
    if (outputs := probe.outputs(graph, bug.good)) is None:
        return False
    given = [array for _, array in float_leaves(graph)]
    floats = [array for array in outputs if array.dtype.kind == "f"]
    is_given_finite, is_finite = (all(np.isfinite(x).all() for x in xs) for xs in (given, floats))
    return is_finite or not is_given_finite


def _without_cause(bug: Bug) -> Bug:
    return replace(bug, cures=(), sufficient_passes=None, cures_of_original=None, verdict=None)
