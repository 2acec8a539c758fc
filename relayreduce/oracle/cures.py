"""Cures: the smallest changes to the bad side's passes that make a bug vanish."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runner import Mode, PassRun
from relayreduce.oracle.sides import Side


@dataclass(frozen=True)
class Cure:
    passes: tuple[str, ...]
    enables: bool = False  # the passes are missing from the bad side, not at fault in it

    def applied(self, bug: Bug) -> Side:
        side = bug.bad
        for name in self.passes:
            side = bug.bench.runner.switch(side, name, self.enables)
        return side

    def heals(self, bug: Bug, graph: Graph) -> bool:
        return bug.is_gone_on(graph, self.applied(bug))


def _names(runs: Iterable[PassRun]) -> list[str]:
    return list(dict.fromkeys(run.name for run in runs))


def least(names: Sequence[str], is_enough: Callable[[tuple[str, ...]], bool]) -> tuple[str, ...]:
    """A subset of `names` that is enough, and from which no name can go."""
    kept = tuple(names)
    for name in reversed(names):
        fewer = tuple(other for other in kept if other != name)
        if fewer and is_enough(fewer):
            kept = fewer
    return kept


def find_cures(bug: Bug, graph: Graph) -> list[Cure]:
    """Every single pass that cures, or else one smallest set, with the rarer suspects last."""
    bench, plumbing = bug.bench, bug.bench.runner.plumbing
    trail = bench.trail(graph, bug.bad)
    active = _names(run for run in trail if run.changed)
    on_good = _names(run for run in bench.trail(graph, bug.good) if run.changed)
    missing = [name for name in on_good if name not in _names(trail) and name not in plumbing]
    suspects = [name for name in active if name not in plumbing]

    def healing(cures: list[Cure], judge: Bug = bug) -> list[Cure]:
        verdicts = bench.map(lambda cure: cure.heals(judge, graph), cures)
        return [cure for cure, heals in zip(cures, verdicts, strict=True) if heals]

    singles = [Cure((name,)) for name in suspects] + [Cure((name,), True) for name in missing]
    if cures := healing(singles) or _joint_cure(bug, graph, suspects, missing):
        return cures
    if bug.good.framework and bug.symptom.is_wrong_result:
        return []  # next to an importer, a low-level pass is too unlikely to be worth a build each
    whole = _names(run for run in bench.trail(graph, bug.bad, whole=True) if run.changed)
    rest = [Cure((name,)) for name in whole if name not in suspects]
    return healing(rest, replace(bug, mode=Mode.STOCK) if bug.mode is Mode.FAST else bug)


def _is_optional(bug: Bug, graph: Graph, name: str) -> bool:
    """False for a pass without which the build fails in a new way, as the VM's does without folding."""
    symptom = replace(bug, bad=Cure((name,)).applied(bug)).look(graph).symptom
    return symptom is None or symptom == bug.symptom or symptom.is_wrong_result


def _joint_cure(bug: Bug, graph: Graph, suspects: list[str], missing: list[str]) -> list[Cure]:
    """With one pass off, another may take over its work, so the suspects grow until none does."""
    off: list[str] = []
    while fresh := [
        name for name in suspects if name not in off and _is_optional(bug, graph, name)
    ]:
        off += fresh
        if Cure(tuple(off)).heals(bug, graph):
            return [Cure(least(off, lambda names: Cure(names).heals(bug, graph)))]
        trail = bug.bench.trail(graph, Cure(tuple(off)).applied(bug))
        suspects = [
            n for n in _names(r for r in trail if r.changed) if n not in bug.bench.runner.plumbing
        ]
    if len(missing) > 1 and Cure(tuple(missing), True).heals(bug, graph):
        return [Cure(least(missing, lambda names: Cure(names, True).heals(bug, graph)), True)]
    return []


def culprits_of(cures: Iterable[Cure]) -> list[str]:
    return list(dict.fromkeys(name for cure in cures for name in cure.passes))


def isolating_side(bug: Bug, graph: Graph, kept: Iterable[str]) -> Side:
    """The bad side with every pass off that can be, except those `kept`."""
    spared = {*kept, *bug.bench.runner.plumbing}
    others = [name for name in _names(bug.bench.trail(graph, bug.bad)) if name not in spared]
    return Cure(tuple(others)).applied(bug)


def sufficient_passes(bug: Bug, graph: Graph, cures: Sequence[Cure]) -> tuple[str, ...] | None:
    """The fewest passes that bring the failure about when all others are off."""
    if not cures or any(cure.enables for cure in cures):
        return None

    def is_enough(names: tuple[str, ...]) -> bool:
        return replace(bug, bad=isolating_side(bug, graph, names)).shows_in(graph)

    needed = tuple(name for cure in cures for name in cure.passes[:1])
    if is_enough(needed):
        return needed
    trail = bug.bench.trail(graph, bug.bad)
    active = [
        n for n in _names(r for r in trail if r.changed) if n not in bug.bench.runner.plumbing
    ]
    return least(active, is_enough) if is_enough(tuple(active)) else None


def with_fewest_steps(bug: Bug, graph: Graph, cures: Sequence[Cure]) -> Bug:
    """`bug` without those of the bad side's listed passes that it does not need."""
    for name in reversed(bug.bad.required_names):
        if name not in culprits_of(cures):
            shorter = replace(bug, bad=bug.bad.not_requiring(name))
            if shorter.confirmed(graph) and all(cure.heals(shorter, graph) for cure in cures):
                bug = shorter
    return bug
