"""Calls the stages of a shrink in order, and deals with `--max-time` and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.location import Location
from relayreduce.diagnosis.verdict import Verdict
from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.find.context import Context
from relayreduce.find.first import Failing
from relayreduce.formats.registry import every_pass
from relayreduce.job import cause, stages
from relayreduce.job.conditions import find_conditions
from relayreduce.job.destination import Destination
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.publisher import Published, Publisher
from relayreduce.job.recheck import result_on_releases
from relayreduce.job.witness import prove_witness, with_proof
from relayreduce.oracle import same_bug
from relayreduce.oracle.timing import OutOfTime
from relayreduce.report.report import Status
from relayreduce.search.passes import PASSES, Pass, like_known


def _run_stages(
    context: Context,
    progress: Progress,
    publisher: Publisher,
    edits: Sequence[Pass],
    known: Sequence[BugKey],
) -> Published:
    # This stage first finds the witness, which is the smallest piece that fails before any edit.
    small = stages.remove_operators(context, progress, progress.latest, edits)
    wait_for_proof = context.checker.threads.ahead(functools.partial(with_proof, context, small))
    publisher.publish_partial(progress, small)

    # The search starts again if the TVM pass at fault is not the original's, or only rounding is left.
    small = cause.find_cause(context, progress, small, known)
    smaller = None if known else cause.shrink_while_verifying(context, progress, small, edits)
    if smaller is None:
        small = cause.verify_on_original(context, progress, small, edits)
        small = cause.look_behind(context, progress, small, edits)
        if any(map(BugKey.of(small.bug, small.best.graph).is_like, known)):
            return _publish_duplicate(context, progress, publisher, small)
        publisher.publish_partial(progress, small)
        smaller = stages.shrink_tensors(context, progress, small, edits)
    small = stages.drop_needless_tvm_passes(context, progress, smaller)

    wait_for_proof()
    small = prove_witness(context, progress, small)  # The original must pass once that is right.
    lower: list[Published] = []  # A model's bug below the importer is shrunk again, into `ir/`.

    def shrink_imported(failing: Failing) -> Location:
        published = shrink(failing)
        lower[:] = [published] if published.location.finding else lower
        return published.location

    diagnosis = stages.diagnose(context, progress, small, shrink_imported)
    small = replace(small, conditions=find_conditions(context, progress, small, diagnosis))
    small = replace(small, releases=result_on_releases(context, small))
    status = lower[0].report.status if lower else Status.REDUCED
    ir_files = {f"ir/{name}": x for each in lower for name, x in each.result.files.items()}
    # A result is published only if stock builds and its own `repro.py` show the bug.
    published = publisher.publish(progress, small, status, diagnosis, ir_files)
    return published or _publish_a_larger_one(context, progress, publisher, status)


def shrink(
    failing: Failing,
    destination: Destination | None = None,
    known: Sequence[BugKey] = (),
    prefix: str = "",
) -> Published:
    """Shrinks a failure and publishes the result. Stops early once the bug turns out to be among those `known`."""
    context, start = failing.context, Reduction.of(failing.found)
    passes = chosen_passes(context.options.skip, context.form.passes)
    if likely := [key.operators for key in known if key.may_explain(start.bug.symptom)]:
        passes.insert(0, like_known(likely))
    stages.limit_candidates(context, start)
    publisher = Publisher(context, destination, failing.files, prefix)
    progress = Progress(context.session, failing.notes, start, publisher.publish_if_due)
    try:
        return _run_stages(context, progress, publisher, passes, known)
    except OutOfTime:
        return _stop(context, progress, publisher, Status.OUT_OF_TIME)
    except KeyboardInterrupt:
        with contextlib.suppress(NoFailureError, SetupError):
            _stop(context, progress, publisher, Status.INTERRUPTED)
        raise


def chosen_passes(skipped: Sequence[str], passes: Sequence[Pass] = PASSES) -> list[Pass]:
    names = [chosen.name for chosen in every_pass()]
    if unknown := [name for name in skipped if name not in names]:
        raise InputError(f"--skip {unknown[0]}: no such pass. They are: {', '.join(names)}")
    return [chosen for chosen in passes if chosen.name not in skipped]


def _publish_duplicate(
    context: Context, progress: Progress, publisher: Publisher, small: Reduction
) -> Published:
    diagnosis = Diagnosis(Verdict(small.bug.verdict))
    published = publisher.publish(progress, small, Status.DUPLICATE, diagnosis)
    return published or _publish_a_larger_one(context, progress, publisher, Status.DUPLICATE)


def _stop(context: Context, progress: Progress, publisher: Publisher, status: Status) -> Published:
    latest, session = progress.latest, context.session
    # Checks end before the deadline is lifted, or a check that the deadline cut short would look like a hang.
    session.threads.end_checks(session.workers.cancel)
    session.deadline.lift()
    progress.enter("confirming the best so far", latest)
    is_sound = same_bug.meets(same_bug.cure_guards(context.checker, latest.bug), latest.best.graph)
    published = publisher.publish(progress, latest, status) if is_sound else None
    return published or _publish_a_larger_one(context, progress, publisher, status)


def _publish_a_larger_one(
    context: Context, progress: Progress, publisher: Publisher, status: Status
) -> Published:
    """Publishes the last result that was confirmed, or else the original."""
    bug, original = progress.latest.bug, progress.latest.original
    if publisher.confirmed is None and original.graph.is_as_given:
        if not same_bug.shows(context.checker, bug, replace(original.graph, is_as_given=False)):
            raise SetupError(
                f"TVM fails on the file as it is ({bug.symptom}), but not on relayreduce's own text "
                "of it, so it cannot be shrunk. That is a fault of relayreduce"
            )
    progress.notes.say(
        "the smallest program did not fail the same way when it was confirmed, "
        "so a larger one is written, with no diagnosis"
    )
    for earlier in filter(None, (publisher.confirmed, replace(progress.latest, best=original))):
        if (published := publisher.publish(progress, earlier, status)) is not None:
            return published
    if not bug.may_be_flaky and same_bug.confirmed(context.checker, bug, original.graph):
        raise SetupError(
            f"stock builds show the failure ({bug.symptom}), but the script that was written for "
            "it does not. That is a fault of relayreduce"
        )
    raise NoFailureError(
        "the failure did not show again on a stock build; if it is rare, raise --repeat"
    )
