"""Detects a side that fails only because it cannot take this kind of program, and finds a replacement."""

from __future__ import annotations

from relayreduce.errors import InputError
from relayreduce.graph import Graph
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.compiler import Limit
from relayreduce.runners.selection import Runners


def failure_on(checker: Checker, graph: Graph, side: Side, mode: Mode) -> Symptom | None:
    symptom = checker.observe(graph, side, side, mode).symptom
    return None if symptom is None or symptom.is_wrong_result else symptom


def limit_of(
    runners: Runners, checker: Checker, graph: Graph, side: Side, mode: Mode
) -> Limit | None:
    """Returns a known limit of the side that the program hits, if the failure changes once that limit is avoided."""
    compiler = runners.compiler_of(side)
    failure = failure_on(checker, graph, side, mode) if compiler else None
    for limit in compiler.limits(graph, side, failure) if compiler and failure else ():
        if failure_on(checker, graph, limit.way_out, mode) != failure:
            return limit
    return None


def within_limits(
    runners: Runners, checker: Checker, graph: Graph, side: Side, given: Side | None, mode: Mode
) -> tuple[Side, list[str]]:
    """Returns a side that avoids the limits of `side`, and why. Raises rather than change a word the user gave."""
    reasons: list[str] = []
    while (limit := limit_of(runners, checker, graph, side, mode)) is not None:
        if limit.word == "target" or (given is not None and getattr(given, limit.word) is not None):
            raise InputError(f"side '{side}': {limit.reason}. Use '{limit.way_out}'")
        reasons.append(f"{limit.reason}, so '{limit.way_out}' stands in for '{side}'")
        side = limit.way_out
    return side, reasons
