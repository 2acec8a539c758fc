"""Holds the stages that find the bug's cause in the small program, and verify that cause on the original."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.verdict import NO_BUGS
from relayreduce.find.context import Context
from relayreduce.find.find import find_bug_behind
from relayreduce.graph import Graph
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.removal import piece_of
from relayreduce.job.stages import shrink_tensors, structural_search, verdict_on
from relayreduce.oracle import cures, same_bug
from relayreduce.oracle.same_bug import Guards
from relayreduce.report.data import several_bugs
from relayreduce.search.passes import Pass


def find_cause(
    context: Context, progress: Progress, small: Reduction, known: Sequence[BugKey]
) -> Reduction:
    """Looks for cures in the small program, where each check costs little."""
    progress.enter("finding the cure", small)
    own = cures.find_cures(context.checker, small.bug, small.best.graph)
    # Any earlier pass may hide an error, so the pass whose source file raises it is named first.
    file = re.sub(r".*/|\..*|_", "", small.bug.symptom.place)
    own = tuple(sorted(own, key=lambda cure: file not in map(str.lower, cure.passes)))
    return _with_verdict(context, replace(small, bug=replace(small.bug, cures=own)), known)


def shrink_while_verifying(
    context: Context, progress: Progress, small: Reduction, passes: Sequence[Pass]
) -> Reduction | None:
    """Shrinks the tensors while spare threads verify the cause.

    Returns None if no thread is spare or the cause is in doubt. The search has then left no trace in `progress`.
    """
    threads = context.checker.threads
    if not threads.are_spare or small.bug.verdict in NO_BUGS:
        return None
    tests = [threads.submit(test) for test in _tests(context, small, small.original.graph)]
    go_back = progress.saved()
    smaller = shrink_tensors(context, progress, small, passes)
    progress.enter("verifying on the original", smaller)
    if False not in [test.result() for test in tests]:
        return smaller
    go_back()
    return None


def verify_on_original(
    context: Context, progress: Progress, small: Reduction, passes: Sequence[Pass]
) -> Reduction:
    """Verifies the cause on the original. If it does not hold, the search restarts under the original's cures."""
    checker, bug, original = context.checker, small.bug, small.original.graph
    progress.enter("verifying on the original", small)
    if _explains(context, small, original):
        return small
    if context.options.all and _is_one_of_several(context, small):
        return replace(small, bug=replace(bug, cures_of_original=() if bug.cures else None))
    own, needed = bug.cures, cures.find_cures(checker, bug, original)
    small = replace(small, bug=replace(bug, cures=needed))
    if not same_bug.meets(same_bug.cure_guards(checker, small.bug), small.best.graph):
        progress.others.setdefault(bug.confirming_symptoms[0], small.best.graph)
        small = _again(context, progress, small, passes, "had another cause than the original", {})
        own = cures.find_cures(checker, small.bug, small.best.graph)
    if own and set(own).isdisjoint(needed):
        small = replace(small, bug=replace(small.bug, cures=own, cures_of_original=needed))
        progress.notes.say(several_bugs(needed))
    return _with_verdict(context, small, ())


def look_behind(
    context: Context, progress: Progress, small: Reduction, passes: Sequence[Pass]
) -> Reduction:
    """Starts again if the result is no bug, but the original has one in some output or on some sides."""
    verdict = small.bug.verdict
    if verdict not in NO_BUGS or (found := find_bug_behind(context, small.question)) is None:
        return small
    progress.notes.say(
        f"the first result was no bug ({verdict}), but the original also has one", *found.notes
    )
    guard = same_bug.other_verdict_guard(verdict, functools.partial(verdict_on, context, found.bug))
    small = structural_search(context, progress, Reduction.of(found), passes, guard)
    return verify_on_original(context, progress, find_cause(context, progress, small, ()), passes)


def _again(
    context: Context,
    progress: Progress,
    small: Reduction,
    passes: Sequence[Pass],
    reason: str,
    more: Guards,
) -> Reduction:
    progress.notes.say(f"the first result {reason}, so it is shrunk again")
    in_force = {**same_bug.cure_guards(context.checker, small.bug), **more}
    return structural_search(
        context, progress, replace(small, best=small.original), passes, in_force
    )


def _with_verdict(context: Context, small: Reduction, known: Sequence[BugKey]) -> Reduction:
    """Adds the verdict to the bug, and also the sufficient passes unless the bug is a known one."""
    graph = small.best.graph
    bug = replace(small.bug, verdict=verdict_on(context, small.bug, graph))
    if not any(map(BugKey.of(bug, graph).is_like, known)):
        bug = replace(bug, sufficient_passes=cures.sufficient_passes(context.checker, bug, graph))
    return replace(small, bug=bug)


def _explains(context: Context, small: Reduction, original: Graph) -> bool:
    return all(context.checker.threads.map(lambda test: test(), _tests(context, small, original)))


def _tests(context: Context, small: Reduction, original: Graph) -> list[Callable[[], bool]]:
    """Returns the tests of whether the small program's cause is the original's. They do not depend on each other."""
    bug, graph = small.bug, small.best.graph
    if graph is original or (not bug.cures and bug.compares_reference):
        return []
    if not bug.cures:
        return [lambda: all(map(context.probe(bug).blames_importer, (graph, original)))]
    enough = bug.sufficient_passes
    isolated = None if enough is None else cures.isolating_side(context.checker, bug, graph, enough)
    guards = same_bug.explaining(context.checker, bug, isolated)
    return [functools.partial(guard, original) for guard in guards.values()]


def _is_one_of_several(context: Context, small: Reduction) -> bool:
    """Returns whether an unedited piece of the original has this bug, whatever other bugs the original has."""
    piece = piece_of(context, small)
    if piece is None or not same_bug.shows(context.checker, small.bug, piece):
        return False
    return not small.bug.cures or _explains(context, small, piece)
