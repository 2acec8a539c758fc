"""Finds the smallest changes to the bad side's passes that make a bug vanish."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug, Cure, culprits_of
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.invariants import meets, of_cures
from relayreduce.oracle.repair import after_repair, cured_side, heals
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.same_bug import confirmed, shows
from relayreduce.oracle.sides import Side


def _passes(
    checker: Checker, graph: Graph, side: Side, with_idle: bool = False, whole: bool = False
) -> list[str]:
    """Returns the passes that change the program on this side. Essential passes are included only with `whole`."""
    compiler = checker.runners.compiler_of(side)
    spared = compiler.essential_passes if compiler and not whole else ()
    runs = checker.passes_run(graph, side, whole=whole)
    names = (run.name for run in runs if (run.changed or with_idle) and not run.only_checks)
    return [name for name in dict.fromkeys(names) if name not in spared]


def least(names: Sequence[str], is_enough: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """Returns a subset of `names` that satisfies `is_enough`, and from which no single name can be dropped."""
    kept = tuple(names)
    for name in reversed(names):
        fewer = tuple(other for other in kept if other != name)
        if fewer and is_enough(fewer):
            kept = fewer
    return kept


def find_cures(checker: Checker, bug: Bug, graph: Graph) -> tuple[Cure, ...]:
    """Returns every single-pass cure, or else one minimal set of passes. Low-level passes are tried last."""
    suspects = _passes(checker, graph, bug.bad)
    missing = []
    if checker.runners.compiler_of(bug.good) is checker.runners.compiler_of(bug.bad):
        present = _passes(checker, graph, bug.bad, with_idle=True)
        missing = [name for name in _passes(checker, graph, bug.good) if name not in present]

    def healing(cures: list[Cure], judged: Bug) -> tuple[Cure, ...]:
        healed = checker.threads.map(lambda cure: heals(checker, judged, cure, graph), cures)
        return tuple(cure for cure, does in zip(cures, healed, strict=True) if does)

    singles = [Cure((name,)) for name in suspects] + [Cure((name,), True) for name in missing]
    if cures := healing(singles, bug) or _joint_cure(checker, bug, graph, suspects, missing):
        return cures
    if (bug.compares_import or bug.compares_reference) and bug.symptom.is_wrong_result:
        return ()  # An importer or an operator is far likelier, and each low-level pass costs a build.
    whole = _passes(checker, graph, bug.bad, whole=True)
    rest = [Cure((name,)) for name in whole if name not in suspects]
    return healing(rest, replace(bug, mode=Mode.STOCK) if bug.mode is Mode.FAST else bug)


def _is_optional(checker: Checker, bug: Bug, graph: Graph, name: str) -> bool:
    """Returns False if the build fails in a new way without the pass, as the VM's does without constant folding."""
    return after_repair(checker, bug, Cure((name,)), graph) is not Answer.UNKNOWN


def _joint_cure(
    checker: Checker, bug: Bug, graph: Graph, suspects: list[str], missing: list[str]
) -> tuple[Cure, ...]:
    """Finds a cure of several passes. With one pass off another may do its work, so the set of suspects grows."""

    def least_cure(names: list[str], enables: bool) -> tuple[Cure, ...]:
        def is_enough(some: Sequence[str]) -> bool:
            return heals(checker, bug, Cure(tuple(some), enables), graph)

        return (Cure(least(names, is_enough), enables),) if is_enough(names) else ()

    off: list[str] = []
    while fresh := [n for n in suspects if n not in off and _is_optional(checker, bug, graph, n)]:
        off += fresh
        if cures := least_cure(off, False):
            return cures
        suspects = _passes(checker, graph, cured_side(checker, bug.bad, Cure(tuple(off))))
    return least_cure(missing, True) if len(missing) > 1 else ()


def isolating_side(checker: Checker, bug: Bug, graph: Graph, kept: Iterable[str]) -> Side:
    """Returns the bad side with every optional pass disabled, except the passes in `kept`."""
    others = [name for name in _passes(checker, graph, bug.bad, with_idle=True) if name not in kept]
    return cured_side(checker, bug.bad, Cure(tuple(others)))


def sufficient_passes(checker: Checker, bug: Bug, graph: Graph) -> tuple[str, ...] | None:
    """Returns the fewest passes that cause the failure when all other passes are off."""
    if not bug.cures or any(cure.enables for cure in bug.cures):
        return None

    def is_enough(names: Sequence[str]) -> bool:
        return shows(checker, replace(bug, bad=isolating_side(checker, bug, graph, names)), graph)

    if is_enough(needed := tuple(cure.passes[0] for cure in bug.cures)):
        return needed
    active = _passes(checker, graph, bug.bad)
    return least(active, is_enough) if is_enough(active) else None


def with_fewest_steps(checker: Checker, bug: Bug, graph: Graph) -> Bug:
    """Drops from the bad side each `+Pass` that the bug does not need. A pipeline stays whole."""
    for name in () if bug.bad.has_own_pipeline else reversed(bug.bad.required_names):
        if name not in culprits_of(bug.cures):
            shorter = replace(bug, bad=bug.bad.not_requiring(name))
            if confirmed(checker, shorter, graph) and meets(of_cures(checker, shorter), graph):
                bug = shorter
    return bug
