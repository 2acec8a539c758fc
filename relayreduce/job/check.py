"""Does the program fail, and how?"""

from __future__ import annotations

from relayreduce.diagnosis.explain import Diagnosis, explain
from relayreduce.errors import NoFailureError
from relayreduce.job.recording import Recorder
from relayreduce.job.setup import Setup
from relayreduce.oracle.bench import OutOfTime
from relayreduce.oracle.cures import find_cures, sufficient_passes
from relayreduce.oracle.runner import Mode
from relayreduce.report.contents import Contents, report_of
from relayreduce.report.result import Result


def check(setup: Setup, explains: bool) -> Result:
    failure = setup.find(setup.options.stock)
    try:
        if failure.bug.mode is Mode.FAST and failure.bug.confirmed(failure.graph) is None:
            failure = setup.find(is_stock=True)
    except OutOfTime:
        raise NoFailureError("--max-time ran out before the failure was confirmed") from None
    bug, graph, diagnosis = failure.bug, failure.graph, Diagnosis()
    if explains:
        setup.listener.progress("diagnosing", len(graph.operators), 0)
        try:
            cures = find_cures(bug, graph)
            record = Recorder(setup.form, bug).values
            diagnosis = explain(
                setup.form, bug, graph, graph, cures, sufficient_passes(bug, graph, cures), record
            )
        except OutOfTime:
            setup.say("--max-time ran out during the diagnosis")
    contents = Contents(setup.form, bug, graph, graph, failure.finding, diagnosis)
    return Result(report_of(contents, "fails", setup.started, 0, setup.notes))
