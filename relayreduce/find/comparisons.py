"""Compares one planned pair of sides, replacing a side that cannot take the program."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from relayreduce.diagnosis.undefined import find_undefined
from relayreduce.errors import InputError
from relayreduce.find.context import Context, Question
from relayreduce.find.limits import within_limits
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair, Side
from relayreduce.oracle.symptom import COMPILE_ERROR, Symptom


@dataclass(frozen=True)
class Comparison:
    pair: Pair  # The pair holds the sides that were really compared.
    finding: Finding
    notes: tuple[str, ...]  # The notes say why the sides differ from the planned ones.


def comparisons(
    context: Context, question: Question, graph: Graph, planned: Pair, mode: Mode, trial: int
) -> Iterator[Comparison]:
    """Yields a comparison for each candidate good side, and stops at the first good side that gives a result."""
    checker = context.checker
    listener = context.session.listener
    notes = list[str]()
    for good in (candidates := _good_sides(context, question, planned)):
        listener.progress("finding the failure", len(graph.operators), 0)
        pair = Pair(good, planned.bad)
        finding = checker.observe(graph, *pair, mode, trial=trial)
        problem = finding.good_failure or finding.symptom
        if problem is not None and not problem.is_wrong_result:
            (left, left_reasons), (right, right_reasons) = (
                within_limits(context.runners, checker, graph, side, given, mode)
                for side, given in zip(pair, (question.good, question.bad), strict=True)
            )
            pair = Pair(left, right)
            notes = [*notes, *left_reasons, *right_reasons]
            finding = checker.observe(graph, *pair, mode, trial=trial)
        failure = finding.good_failure
        listener.detail(
            f"'{pair.good}' against '{pair.bad}': {finding.symptom or failure or 'agree'}"
        )
        if failure is not None and good.is_framework:
            if (other := _stand_in(context, graph, good, failure)) is not None:
                notes.append(
                    f"'{other}' stands in for '{good}', which says: {failure.message[:200]}"
                )
                candidates.append(other)
                continue
            _require_excused(context, question, graph, pair, failure)
        yield Comparison(pair, finding, tuple(notes))
        if failure is None:
            return


def _good_sides(context: Context, question: Question, planned: Pair) -> list[Side]:
    """Returns the good sides to try. A guessed good side is backed up by the bad side with less optimisation."""
    compiler = context.runners.compiler_of(planned.bad)
    if question.good is not None or planned.good.is_framework or compiler is None:
        return [planned.good]
    return list(dict.fromkeys([planned.good, *compiler.baselines(planned.bad)]))


def _stand_in(context: Context, graph: Graph, good: Side, failure: Symptom) -> Side | None:
    """Returns a substitute for a runtime that lacks a feature. A runtime that rejects the tensors gets none."""
    lacks = failure.kind == COMPILE_ERROR or failure.says_unsupported
    if not lacks or failure.is_no_finding or (other := context.runners.stand_in(good)) is None:
        return None
    return other if context.checker.run(graph, other, Mode.STOCK).failure is None else None


def _require_excused(
    context: Context, question: Question, graph: Graph, pair: Pair, failure: Symptom
) -> None:
    """Raises if a framework rejects its own model, unless it only lacks a kernel or the model is undefined."""
    is_excused = failure.is_no_finding or (failure.says_unsupported and question.good is None)
    if not is_excused and not find_undefined(context.probe(Bug(*pair, failure, Mode.STOCK)), graph):
        raise InputError(f"{pair.good.runner} itself cannot run the model: {failure.message}")
