"""Prefers the failure that a fuzzer recorded to any other, and explains when that failure does not show."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from relayreduce.find.context import Context, Question
from relayreduce.find.sightings import Sighting, Tally
from relayreduce.graph import Graph
from relayreduce.oracle import same_bug
from relayreduce.oracle.compare import compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair, Side
from relayreduce.oracle.symptom import MISMATCH, Symptom


def recorded_first(
    context: Context, question: Question, seen: Iterable[Sighting], tally: Tally
) -> Iterator[Sighting]:
    """Yields the sightings that match the fuzzer's record first, and the others only afterwards."""
    log = question.fuzzer_log
    others = list[Sighting]()
    for sighting in filter(None, (_as_expected(context, question, s, tally) for s in seen)):
        assert sighting.finding.symptom is not None
        if log is None or log.is_build_fault or same_bug.is_recorded(log, sighting.finding.symptom):
            yield sighting
        else:
            others.append(sighting)
    yield from others


def _as_expected(
    context: Context, question: Question, sighting: Sighting, tally: Tally
) -> Sighting | None:
    """Swaps the sides of a mismatch if only the bad side gives the output that the fuzzer expected."""
    graph = sighting.graph
    (good, bad) = sighting.pair
    log = question.fuzzer_log
    if log is None or sighting.finding.symptom != Symptom(MISMATCH):
        return sighting
    mode = Mode.FAST if sighting.finding.is_incremental else Mode.STOCK
    if [_gives_expected(context, question, graph, s, mode) for s in (good, bad)] != [False, True]:
        return sighting
    why = f"'{bad}' gives the output that {log.by} expected, and '{good}' does not"
    if good.is_framework:
        tally.remark(why)
        return None
    if (finding := context.checker.observe(graph, bad, good, mode)).symptom is None:
        return None
    choices = (*sighting.choices, f"{why}, so the sides are swapped")
    return Sighting(graph, Pair(bad, good), finding, choices=choices)


def _gives_expected(
    context: Context, question: Question, graph: Graph, side: Side, mode: Mode
) -> bool | None:
    """Returns whether a side gives the output that the fuzzer expected, or None if that cannot be told."""
    expected = question.fuzzer_log.expected if question.fuzzer_log else ()
    if not expected or any(node.value is None for node in question.graph.leaves):
        return None
    if (outcome := context.checker.run(graph, side, mode)).failure is not None:
        return None
    return compare(expected, outcome.runs[0], context.checker.tolerance).margin <= 1


def why_unseen(context: Context, question: Question) -> str | None:
    """Returns a remark on the fuzzer's recorded failure, for a case in which no failure shows."""
    if (log := question.fuzzer_log) is None:
        return None
    if log.is_build_fault:
        return f"{log}. It was worked around"
    side = question.pairs[0].bad
    if _gives_expected(context, question, question.graph, side, Mode.STOCK) is False:
        return f"{log}. Its expected output does differ, but from all of these sides alike"
    return f"{log}, which does not show on TVM {context.runners.environment(side).get('tvm')} here"
