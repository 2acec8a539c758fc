"""Finds what a small program's failure needs, and tests whether the original's failure needs the same."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Callable
from dataclasses import replace

from relayreduce.descent.rules_off import healing_rules
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.verdict import MISCOMPILE, UNDECIDED, weigh
from relayreduce.find.context import Context
from relayreduce.graph import Edit, Graph
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.oracle import cures, same_bug
from relayreduce.oracle.bug import Bug, Cure, Path, culprits_of
from relayreduce.oracle.invariants import Requirement, of_cures
from relayreduce.oracle.repair import heals
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, Symptom

_MOST_OPERATORS_TO_CONFIRM = 150


def cures_of(probe: Probe, graph: Graph) -> tuple[Cure, ...]:
    """Any earlier pass may hide an error, so the pass whose source file raises it comes first."""
    file = re.sub(r".*/|\..*|_", "", probe.bug.symptom.place)
    found = cures.find_cures(probe.checker, probe.bug, graph)
    return tuple(sorted(found, key=lambda cure: file not in map(str.lower, cure.passes)))


def verdict_on(probe: Probe, graph: Graph) -> str | None:
    """Returns the name of the verdict. Errors and nondeterministic results get only the cheap verdict rules."""
    is_thorough = probe.bug.symptom.kind == MISMATCH and not probe.bug.stock_symptoms
    return weigh(Measurements(probe, graph), is_thorough).name


def same_verdict(probe: Probe) -> list[Requirement]:
    if (verdict := probe.bug.verdict) in (None, UNDECIDED):
        return []
    return [
        Requirement(f"the verdict {verdict}", lambda graph: verdict_on(probe, graph) == verdict)
    ]


def other_verdict(probe: Probe, verdict: str) -> Requirement:
    return Requirement(
        f"a verdict other than {verdict}", lambda graph: verdict_on(probe, graph) != verdict
    )


def same_path(path_of: Callable[[Graph], Path], start: Graph) -> list[Requirement]:
    """A smaller program may run fewer lines of the layer at fault than `start` does, and no others."""
    path = path_of(start)
    return [Requirement("the path", lambda graph: path_of(graph) <= path)] if path else []


def same_rule(context: Context, bug: Bug, start: Graph) -> list[Requirement]:
    """If `start` passes without one operator's rule in a pass, so must a result. Else it holds another bug too."""
    operators = [node.op for node in start.operators]
    rules = (
        rule
        for name in culprits_of(bug.cures)
        for rule in healing_rules(context, bug, start, name, operators)
    )
    return [
        Requirement(f"the rule of {rule.op}", functools.partial(heals, context.checker, bug, rule))
        for rule in itertools.islice(rules, 1)
    ]


def same_attributes(probe: Probe) -> list[Requirement]:
    """If the wrong operator of a model is right without an attribute, a result must be right without it too.

    An importer may ignore an attribute, which no path shows, and have another bug for smaller shapes.
    """
    bug = probe.bug
    witness = bug.witness
    if witness is None or (wrong := witness.wrong) is None or not bug.compares_import or bug.cures:
        return []

    def passes_without(graph: Graph, name: str) -> bool:
        attrs = {key: value for key, value in graph[wrong].attrs.items() if key != name}
        changed = Edit(put=[replace(graph[wrong], attrs=attrs)]).apply(graph)
        return bool(probe.types(changed)) and same_bug.look(probe.checker, bug, changed).is_healthy

    needed: set[str] = set()

    def holds(graph: Graph) -> bool:
        if wrong not in graph.nodes or graph[wrong].op != witness.graph[wrong].op:
            return True
        lost = witness.graph[wrong].attrs.keys() - graph[wrong].attrs.keys()
        needed.update(name for name in sorted(lost) if passes_without(witness.graph, name))
        return needed.isdisjoint(lost) and all(
            passes_without(graph, name) for name in sorted(needed)
        )

    return (
        [Requirement("the attributes that it needs", holds)] if bug.symptom.kind == MISMATCH else []
    )


def same_meaning(probe: Probe, start: Graph) -> list[Requirement]:
    """Where no side runs the program, the reference must run each smaller one if it runs `start`."""

    def is_evaluated(graph: Graph) -> bool:
        try:
            return probe.evaluation is not None and bool(probe.evaluation(graph).outputs())
        except (UncheckedError, UndefinedError):
            return False

    is_asked = probe.bug.symptom.on_both_sides and is_evaluated(start)
    return [Requirement("a program that the reference runs", is_evaluated)] if is_asked else []


def allowing_for_garbage(probe: Probe, small: Graph, original: Graph) -> Bug:
    """Requires a mismatch to stay nondeterministic on stock builds, if both programs are so there.

    A large original is too costly to check, so then either symptom is accepted.
    """
    bug = probe.bug
    garbage = replace(bug, stock_symptoms=(Symptom(NONDETERMINISTIC),), witness=None)
    if bug.symptom.kind != MISMATCH or not same_bug.confirmed(probe.checker, garbage, small):
        return bug
    if len(original.operators) > _MOST_OPERATORS_TO_CONFIRM:
        return replace(garbage, stock_symptoms=(bug.symptom, *garbage.stock_symptoms))
    return garbage if same_bug.confirmed(probe.checker, garbage, original) else bug


def tests_of_cause(probe: Probe, small: Graph) -> list[Callable[[Graph], bool]]:
    """Returns the tests of whether another program fails for the small one's cause.

    Each cure must heal it, and it must still fail with all other passes off.
    """
    bug = probe.bug
    if not bug.cures:
        is_of_model = bug.compares_import and probe.blames_importer(small)
        return (
            []
            if bug.compares_reference
            else [lambda graph: is_of_model and probe.blames_importer(graph)]
        )
    tests = [requirement.holds for requirement in of_cures(probe.checker, bug)]
    if bug.sufficient_passes is not None:
        alone = cures.isolating_side(probe.checker, bug, small, bug.sufficient_passes)
        tests.append(functools.partial(same_bug.shows, probe.checker, replace(bug, bad=alone)))
    return tests


def shows_against_reference(context: Context, bug: Bug, small: Graph) -> bool:
    if bug.verdict != MISCOMPILE or bug.is_garbage or not context.runners.own_reference:
        return False
    return bug.good.is_tvm and same_bug.shows(
        context.checker, replace(bug, good=Side(REFERENCE)), small
    )
