"""Implements the `check` command, which says whether and how a program fails, without shrinking it."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.verdict import weigh
from relayreduce.errors import NoFailureError
from relayreduce.find.find import find
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import Found, NothingFoundError
from relayreduce.job.confirmation import report_data
from relayreduce.job.pipeline import Pipeline, limit_candidates
from relayreduce.job.progress import Progress, Reduction
from relayreduce.oracle import same_bug
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.timing import OutOfTime
from relayreduce.privacy import without_home
from relayreduce.report.files import report_of
from relayreduce.report.report import NoFailure, Status
from relayreduce.report.result import Result


def check(failing: Failing, explains: bool) -> Result:
    failing = _on_stock_builds(failing)
    context = failing.context
    found = Reduction.of(failing.found)
    diagnosis = Diagnosis()
    limit_candidates(context, failing.found)
    try:
        if explains:
            pipeline = _explained(failing)
            found = replace(pipeline.result, best=pipeline.result.original)
            diagnosis = pipeline.diagnosis
        else:
            facts = Measurements(context.probe(found.bug), found.best.graph)
            diagnosis = Diagnosis(weigh(facts, is_thorough=False))
    except OutOfTime:
        failing.notes.say("--max-time ran out during the diagnosis")
    data = report_data(context, found, found.best.evidence, diagnosis)
    seconds = context.session.deadline.elapsed
    return Result(report_of(data, Status.FAILS, seconds, 0, failing.notes.texts))


def no_failure(error: NoFailureError) -> Result:
    if not isinstance(error, NothingFoundError):
        return Result(NoFailure(message=str(error)))
    outcome = error.outcome
    report = NoFailure(
        message=str(error),
        ops_before=outcome.operators,
        ops_after=outcome.operators,
        compared=[{"good": str(good), "bad": str(bad)} for good, bad in outcome.pairs],
        rtol=outcome.bounds.rtol if outcome.pairs else None,
        atol=outcome.bounds.atol if outcome.pairs else None,
        environment={name: without_home(fact) for name, fact in outcome.environment.items()},
    )
    return Result(report)


def _on_stock_builds(failing: Failing) -> Failing:
    """Returns a failure that stock builds show, searching on if only the incremental check saw the given one."""
    context = failing.context
    found = failing.found
    is_fast = found.bug.mode is Mode.FAST
    if not is_fast or same_bug.confirmed(context.checker, found.bug, found.original.graph):
        return failing
    outcome = find(context, found.question, is_stock=True)
    failing.notes.say(*outcome.notes)
    if isinstance(outcome, Found):
        return replace(failing, found=outcome)
    return _on_stock_builds(first_failure(failing.later, failing.notes, [outcome]))


def _explained(failing: Failing) -> Pipeline:
    """Runs the pipeline with only the edits that change no value, so that it ends at the witness."""
    context = failing.context
    passes = [
        p for p in context.form.passes if p.is_structural and p.is_faithful and not p.enlarges
    ]
    progress = Progress(context.session, failing.notes, Reduction.of(failing.found))
    pipeline = Pipeline(failing, progress, passes, lambda low: _explained(low).diagnosis.location)
    pipeline.run()
    return pipeline
