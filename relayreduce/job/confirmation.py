"""Confirms a result before it is published: stock builds, and then `repro.py` itself, must show the bug."""

from __future__ import annotations

import functools
import shlex
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from relayreduce.diagnosis.explain import UNDIAGNOSED, Diagnosis
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.witness import why_no_witness
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug, Cure, culprits_of
from relayreduce.oracle.checker import STEADINESS_RUNS, Checker
from relayreduce.oracle.finding import Finding, judge
from relayreduce.oracle.repair import cured_side
from relayreduce.oracle.runs import Mode, Outcome
from relayreduce.oracle.sides import Pair
from relayreduce.oracle.symptom import MISMATCH, TEST, Symptom
from relayreduce.report.data import ReportData
from relayreduce.report.files import case_files
from relayreduce.report.script import Script, repro_script
from relayreduce.runners.messages import is_own_step

_TRIES_IF_FLAKY = 3
_START_SECONDS = 60  # `repro.py` gets this much extra time for its imports.


def report_data(
    context: Context, reduction: Reduction, finding: Finding, diagnosis: Diagnosis
) -> ReportData:
    """Collects the data for a report. `finding` is what a check saw in the best program of `reduction`."""
    bug = reduction.bug
    if bug.bad.passes_only and any(map(is_own_step, culprits_of(bug.cures))):
        # Not to make the call is no workaround.
        bug = replace(bug, cures=(), sufficient_passes=None)
    usual = bug.tolerance.bounds(np.ones(1, "float32"))
    return ReportData(
        context.form,
        bug,
        reduction.best.graph,
        reduction.given,
        finding.symptom or bug.symptom,
        usual if finding.difference is None else finding.difference.bounds,
        context.environment(Pair(bug.good, bug.bad)),
        {cure: cured_side(context.checker, bug.bad, cure) for cure in bug.cures},
        diagnosis,
        reduction.question.entry,
        why_no_witness(context.form, bug, reduction.original.graph),
        conditions=reduction.conditions,
        releases=reduction.releases,
    )


def failing_outcomes(checker: Checker, bug: Bug, graph: Graph) -> tuple[Outcome, Outcome]:
    """Returns both sides' outcomes in the trial that confirmed the bug, which the checker still has cached."""
    for trial in range(bug.trials):
        bad = checker.run(graph, bug.bad, Mode.FRESH, STEADINESS_RUNS, trial)
        good = bad if bug.good == bug.bad else checker.run(graph, bug.good, Mode.FRESH, 1, trial)
        if judge(good, bad, bug.tolerance).symptom in bug.confirming_symptoms:
            return good, bad
    return replace(good, runs=()), replace(bad, runs=())


def _run(
    context: Context, data: ReportData, script: Script, stem: str, *arguments: str
) -> Symptom | None:
    bug = data.bug
    seconds = _START_SECONDS + (1 + 2 * bug.trials) * context.checker.timeout_for(data.graph)
    with tempfile.TemporaryDirectory(prefix="relayreduce-script-") as folder:
        for name, content in case_files(data, script, stem).items():
            if name in ("repro.py", *script.attachments):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_bytes(content)
        command = [str(Path(folder, "repro.py")), *arguments]
        return context.runners.of(bug.bad).run_script(bug.bad, command, seconds, data.symptom)


def script_command(context: Context, bug: Bug, folder: Path) -> str:
    """Returns the command that runs `repro.py`, or an empty string if relayreduce's own Python will do."""
    if bug.symptom.kind == TEST:
        return ""
    python = context.runners.of(bug.bad).runtime(bug.bad).python
    command = shlex.join([python, str(folder / "repro.py")])
    return "" if python == sys.executable else command


def confirm(
    context: Context, progress: Progress, reduction: Reduction, diagnosis: Diagnosis, stem: str
) -> tuple[ReportData, Script] | None:
    """`repro.py` is a stock build itself, so incremental checks may give a partial result its numbers."""
    bug = reduction.bug
    graph = reduction.best.graph
    checker = context.checker
    if (
        diagnosis is UNDIAGNOSED
        and bug.mode is Mode.FAST
        and bug.symptom.kind == MISMATCH
        and not bug.is_garbage
    ):
        if (finding := same_bug.look(checker, bug, graph)).symptom == bug.symptom:
            good, bad = (checker.run(graph, side, Mode.FAST) for side in (bug.good, bug.bad))
            data = replace(
                report_data(context, reduction, finding, diagnosis), outcomes=(good, bad)
            )
            if shown := _shown_by_script(context, progress, data, stem):
                return shown
    if (confirmed := same_bug.confirmed(checker, bug, graph)) is None:
        return None
    data = report_data(context, reduction, confirmed, diagnosis)
    return _shown_by_script(
        context, progress, replace(data, outcomes=failing_outcomes(checker, bug, graph)), stem
    )


def _shown_by_script(
    context: Context, progress: Progress, data: ReportData, stem: str
) -> tuple[ReportData, Script] | None:
    bug = data.bug
    graph = data.graph
    seconds = context.checker.timeout_for(graph)
    for is_general in (False, True):
        write = functools.partial(
            repro_script, data, context.runners, stem, seconds=seconds, is_general=is_general
        )
        script = write(next(iter(data.bug.cures), None))
        for _ in range(_TRIES_IF_FLAKY if bug.may_be_flaky or bug.is_garbage else 1):
            if same_bug.script_shows(data.symptom, seen := _run(context, data, script, stem)):
                return _with_working_cures(context, progress, data, write, stem)
        progress.detail(f"repro.py gave {seen or 'no failure'}, so that is not published")
    return None


def _with_working_cures(
    context: Context,
    progress: Progress,
    data: ReportData,
    write: Callable[[Cure | None], Script],
    stem: str,
) -> tuple[ReportData, Script]:
    """Names a pass only if the script passes without it."""
    working = []
    for cure, side in data.cured_sides.items():
        if (seen := _run(context, data, write(cure), stem, "--workaround")) is None:
            working.append(cure)
        else:
            progress.notes.say(
                f"'{side}' is no workaround after all: with it, repro.py gave {seen}"
            )
    script = write(next(iter(working), None))
    if script.is_general and data.symptom.kind == TEST:
        progress.notes.say(
            "the test fails as a copy, perhaps for want of a file that its command does "
            "not name. repro.py runs it where it is now; attach it to the issue yourself"
        )
    return data if len(working) == len(data.cured_sides) else _with_cures(data, working), script


def _with_cures(data: ReportData, cures: Sequence[Cure]) -> ReportData:
    diffs = {
        name: diff for name, diff in data.diagnosis.diffs.items() if name in culprits_of(cures)
    }
    return replace(
        data,
        bug=replace(data.bug, cures=tuple(cures), sufficient_passes=None),
        cured_sides={cure: data.cured_sides[cure] for cure in cures},
        diagnosis=replace(data.diagnosis, diffs=diffs),
    )
