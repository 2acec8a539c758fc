"""Shrinks the first bug. With `--all`, removes each bug from the original and looks again until none is left."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import msgspec

from relayreduce.diagnosis.kinship import BugKey
from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.find.context import Context, Question, Subject
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NothingFoundError, Reason
from relayreduce.find.session import Notes
from relayreduce.graph import Edit, Graph
from relayreduce.job.destination import Destination
from relayreduce.job.progress import Reduction
from relayreduce.job.publisher import Published
from relayreduce.job.removal import without
from relayreduce.job.shrink import shrink
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.repair import cured_side
from relayreduce.oracle.sides import Pair
from relayreduce.oracle.timing import OutOfTime
from relayreduce.report.report import Report, Status, json_text
from relayreduce.report.result import Result

_MOST_REPEATS = 2  # A bug that comes back more often is switched off by its cure.


def shrink_bugs(
    failing: Failing, destination: Destination | None, known: Sequence[BugKey] = ()
) -> tuple[Report, Result]:
    if destination is not None:
        destination.accept(failing)
    found = [first := shrink(failing, destination, known)]
    if not failing.context.options.all:
        return first.report, first.result

    def publish(status: Status, is_clean: bool, is_final: bool) -> tuple[Report, Result]:
        report, files = _joined(found, failing, status, is_clean)
        files["report.json"] = json_text(report).encode()
        if destination is not None:
            destination.write(files, report, is_final, failing.notes)
        return report, replace(first.result, content=report, files=files)

    status = first.report.status
    try:
        publish(status, is_clean=False, is_final=False)
        for further in _further(failing, first, known):
            found.append(further)
            publish(status, is_clean=False, is_final=False)
    except OutOfTime:
        failing.notes.say("--max-time ran out, so the program may hold more bugs")
        return publish(Status.OUT_OF_TIME, is_clean=False, is_final=False)
    except (InputError, NoFailureError, SetupError) as error:
        failing.notes.say(f"the program may hold more bugs: {error}")
        return publish(status, is_clean=False, is_final=True)
    return publish(status, is_clean=True, is_final=True)


def _joined(
    found: Sequence[Published], failing: Failing, status: Status, is_clean: bool
) -> tuple[Report, dict[str, bytes]]:
    """Returns the first bug's report and files, with the further bugs added under `bugs/`."""
    bugs = [found[0].report.summary()]
    files = dict(found[0].result.files)
    for number, further in enumerate(found[1:], 2):
        bugs.append(further.report.summary(f"bugs/{number}"))
        files |= {f"bugs/{number}/{name}": data for name, data in further.result.files.items()}
    report = msgspec.structs.replace(
        found[0].report,
        status=status,
        bugs=bugs,
        has_no_other_bug=is_clean,
        notes=list(failing.notes.texts),
        seconds=round(failing.context.session.deadline.elapsed, 1),
    )
    return report, files


def _further(failing: Failing, last: Published, known: Sequence[BugKey]) -> Iterator[Published]:
    """Yields each further bug until every function of the program is clean, and raises if that cannot be reached."""
    keys = [last.report.kinship]
    repeats = 0
    later = failing.later
    while True:
        if last.report.status not in (Status.REDUCED, Status.DUPLICATE):
            raise OutOfTime
        context = failing.context
        notes = Notes(failing.context.session.listener)
        rest: Subject = context, _cleared(context, last.reduction, repeats > _MOST_REPEATS, notes)
        try:
            failing = first_failure(itertools.chain([rest], later), notes)
        except NothingFoundError as error:
            if error.outcome.reason is Reason.AGREE and not error.outcome.left_out_a_function:
                return
            raise
        last = shrink(failing, None, [*keys, *known])
        repeats = repeats + 1 if any(map(last.report.kinship.is_like, keys)) else 0
        if not repeats:
            keys.append(last.report.kinship)
            yield last


def _cleared(context: Context, shrunk: Reduction, prefers_cure: bool, notes: Notes) -> Question:
    """Cuts the bug out of the original, or else applies its cure, which also hides the other bugs of that pass."""
    bug = shrunk.bug
    question = shrunk.question
    runners = context.runners
    cure = next(iter(bug.cures), None)
    if not (prefers_cure and cure) and (rest := without(context, shrunk)) is not None:
        notes.say("looking for more, with the bugs that were found cut out of the original")
        return _about(question, rest)
    cured = [
        Pair(good, cured_side(context.checker, bad, cure) if cure else bad)
        for good, bad in question.pairs
        if runners.compiler_of(bad) is runners.compiler_of(bug.bad)
    ]
    if cure is None or cured == question.pairs:
        raise NoFailureError("the last one has no workaround, and no operator that can be cut out")
    notes.say(f"looking for more, but not in {' and '.join(culprits_of([cure]))}")
    return replace(_about(question, shrunk.original.graph), pairs=cured)


def _about(question: Question, graph: Graph) -> Question:
    """Asks about a new graph, with the parameters that `find` bound set free, as other bugs may need others bound."""
    given = question.graph.parameters
    free = [replace(graph[node.id], kind=node.kind) for node in given if node.id in graph.nodes]
    return replace(question, graph=Edit(put=free).apply(graph), fuzzer_log=None, is_as_read=False)
