"""Lists what a smaller program must keep to have the same bug. Each invariant has a name and a cost."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from relayreduce.graph import Edit, Graph, Kind, Rules, TensorType, TupleType, Type, Types
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.nudge import nudged
from relayreduce.graph.operations import Operation
from relayreduce.graph.tensor import Array
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.repair import heals
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.oracle.symptom import NONDETERMINISTIC
from relayreduce.oracle.witness import Generality

_CLEAR_MARGIN = 4.0  # A step may not bring a mismatch below this many tolerances.
_CLEARLY_UNSTEADY = 4  # Stray memory must still give this many distinct results in one check.
_ERROR_DRIFT = 0.05  # Rounding may change the difference between the sides by this share of it.
_NUDGED_DRIFT = 0.5  # A nudge of the tensors may change a steady error by this share of it.


@dataclass(frozen=True)
class Step:
    """A step leads from the best program so far to a candidate."""

    checker: Checker
    bug: Bug
    rules: Rules
    types: Callable[[Graph], Types]
    flaws: Callable[[Graph], Sequence[Flaw]]  # The format sees these without a run of either side.
    all_flaws: Callable[[Graph], Sequence[Flaw]]
    before: Graph
    seen_before: Finding
    after: Graph
    is_faithful: bool  # A faithful edit keeps the values of all that remains.

    @functools.cached_property
    def seen_after(self) -> Finding:
        """Most candidates lose the bug. If the reference can tell that, the good side need not be built."""
        if self.bug.shows_against_reference:
            against_reference = replace(self.bug, good=Side(REFERENCE))
            if (finding := same_bug.look(self.checker, against_reference, self.after)).is_healthy:
                return finding
        return same_bug.look(self.checker, self.bug, self.after)


class Cost(IntEnum):
    FREE = 0  # It runs neither side.
    CHECK = 1  # It needs the candidate's check.
    MORE = 2  # It may need further runs.


@dataclass(frozen=True)
class Invariant:
    name: str
    cost: Cost
    holds: Callable[[Step], bool]
    depends_on_values: bool = False  # Other tensors may restore it.


@dataclass(frozen=True)
class Requirement:
    """A requirement is an invariant that costs several builds, so at first only a result is held to it."""

    name: str
    holds: Callable[[Graph], bool]

    def at_every_step(self) -> Invariant:
        return Invariant(self.name, Cost.MORE, lambda step: self.holds(step.after))


def _keeps_static_shapes(step: Step) -> bool:
    def is_static(kind: Type | None) -> bool:
        return isinstance(kind, TensorType) and kind.is_static

    old = step.types(step.before)
    new = step.types(step.after)
    were_static = (node.id for node in step.after.operators if is_static(old.get(node.id)))
    return all(is_static(new.get(i)) or isinstance(new.get(i), TupleType) for i in were_static)


def _keeps_origin(step: Step) -> bool:
    """The operator whose result loses its shape stays, and still does so. Else the error has another cause."""
    if (origin := step.bug.origin) is None:
        return True
    graph = step.after
    if not any(node.id == origin for node in graph.operators):
        return False
    results = [user.id for user in graph.users[origin] if user.kind is Kind.ITEM] or [origin]
    alone = Edit(outputs=results, unpin=frozenset(graph.main.effects)).apply(graph)
    return step.checker.run(alone, step.bug.bad, step.bug.mode).loses_shape


def _keeps_a_value(step: Step) -> bool:
    """A program that returns only shapes computes nothing."""

    def gives_shapes(graph: Graph) -> bool:
        return all(step.rules.operation(graph[i]) is Operation.SHAPE for i in graph.outputs)

    return gives_shapes(step.before) or not gives_shapes(step.after)


def _adds_no_edge_case(step: Step) -> bool:
    def edge_cases(graph: Graph) -> set[int]:
        types = step.types(graph)
        return {node.id for node in graph.operators if step.rules.is_edge_case(node, types)}

    return edge_cases(step.after) <= edge_cases(step.before)


def _adds_no_broadcast(step: Step) -> bool:
    """TVM never accepts a model that fails to import, and an operand that newly broadcasts may deserve the error."""

    def fitting(graph: Graph) -> dict[tuple[int, int, int], bool]:
        """Tells for each two operands of an operator whether the second one's shape ends the first one's."""
        types = step.types(graph)
        fits = {}
        for node in graph.operators:
            kinds = enumerate(map(types.get, node.inputs))
            shapes = [(at, kind.shape) for at, kind in kinds if isinstance(kind, TensorType)]
            for (left, whole), (right, end) in itertools.permutations(shapes, 2):
                fits[node.id, left, right] = bool(end) and whole[-len(end) :] == end
        return fits

    if step.bug.symptom.stage != "import" or step.is_faithful:
        return True
    after = fitting(step.after)
    return all(after.get(pair, True) for pair, fits in fitting(step.before).items() if fits)


def stays_valid(before: Sequence[Flaw], after: Sequence[Flaw]) -> bool:
    """Returns whether a step adds no flaw to the program, and keeps any undefined behaviour that it had."""
    old = {(flaw.kind, flaw.severity) for flaw in before}
    new = {(flaw.kind, flaw.severity) for flaw in after}
    needed = {(kind, severity) for kind, severity in old if severity is Severity.UNDEFINED}
    return needed <= new <= old and not any(flaw.is_fatal for flaw in after)


def keeps_symptom(bug: Bug, before: Finding, after: Finding, is_faithful: bool) -> bool:
    """An error keeps the line that raises it. Only an edit that changes no value may expose a new NaN."""
    if after.symptom is None or after.symptom != bug.symptom:
        return False
    if before.difference is None or after.difference is None:
        return before.symptom is None or before.symptom.place == after.symptom.place
    if bug.symptom.kind == NONDETERMINISTIC:  # Stray memory has no meaningful margin or traits.
        return after.distinct_runs >= min(before.distinct_runs, _CLEARLY_UNSTEADY)
    if after.difference.margin < min(before.difference.margin, _CLEAR_MARGIN):
        return False
    return is_faithful or set(after.difference.traits) <= set(before.difference.traits)


def _keeps_wrong_operator(step: Step) -> bool:
    """The first wrong operator stays, unless the step leaves the wrong values as they were."""
    witness = step.bug.witness
    if witness is None or (wrong := witness.wrong) is None:
        return True

    def has_it(graph: Graph) -> bool:
        return wrong in graph.nodes and graph[wrong].op == witness.graph[wrong].op

    if has_it(step.after) or not has_it(step.before):
        return True
    return _have_same_error(step.checker, step.bug, step.before, step.after, _ERROR_DRIFT)


def is_as_frequent(checker: Checker, bug: Bug, graph: Graph) -> bool:
    """Returns whether the program fails as often as before, allowing one standard error for sampling noise."""
    error = math.sqrt(bug.rate * (1 - bug.rate) / same_bug.RATE_TRIALS)
    return bug.rate >= 1 or same_bug.measured_rate(checker, bug, graph) >= bug.rate - error


def _keeps_generality(step: Step) -> bool:
    """If the witness fails on most tensors, a candidate that fails only on special ones has another bug."""
    witness = step.bug.witness
    if step.is_faithful or witness is None or witness.generality is Generality.SPECIAL:
        return True

    def generality(graph: Graph) -> Generality:
        moved = nudged(graph, witness.nudged_kinds, step.types(graph), step.rules)
        if moved is None:
            return witness.generality
        return generality_of(step.checker, step.bug, graph, moved)

    # A cut can show that the user's own values were special inside the witness, as those after a floor are.
    after = generality(step.after)
    return after >= witness.generality or after >= generality(step.before)


def generality_of(checker: Checker, bug: Bug, graph: Graph, moved: Graph) -> Generality:
    if not same_bug.shows(checker, bug, moved):
        return Generality.SPECIAL
    is_steady = _have_same_error(checker, bug, graph, moved, _NUDGED_DRIFT)
    return Generality.STEADY if is_steady else Generality.ERRATIC


def _errors(checker: Checker, bug: Bug, graph: Graph) -> list[Array]:
    """Returns the bad side's result less the good side's, for each output that has the right shape."""
    good, bad = (checker.run(graph, side, bug.mode).runs[:1] for side in (bug.good, bug.bad))
    with np.errstate(all="ignore"):
        return [
            np.where(x == y, 0, y.astype(np.float64) - x.astype(np.float64))
            for runs in zip(good, bad, strict=False)
            for x, y in zip(*runs, strict=False)
            if x.shape == y.shape and x.dtype.kind != "U"
        ]


def _have_same_error(checker: Checker, bug: Bug, first: Graph, second: Graph, drift: float) -> bool:
    """Tells whether two programs are wrong in the same elements, by amounts that differ by under `drift`."""
    old_errors = _errors(checker, bug, first)
    new_errors = _errors(checker, bug, second)
    if not old_errors or [x.shape for x in old_errors] != [x.shape for x in new_errors]:
        return False
    old = np.concatenate(old_errors, axis=None)
    new = np.concatenate(new_errors, axis=None)
    is_finite = np.isfinite(old)
    if not np.array_equal(is_finite, np.isfinite(new)):
        return False
    return not is_finite.all() or bool(np.abs(new - old).sum() <= drift * np.abs(old).sum())


# Each step is held to these, the cheapest first.
INVARIANTS = (
    Invariant("static shapes", Cost.FREE, _keeps_static_shapes),
    Invariant("an output that is no shape", Cost.FREE, _keeps_a_value),
    Invariant("no new edge case", Cost.FREE, _adds_no_edge_case),
    Invariant("no new broadcast", Cost.FREE, _adds_no_broadcast),
    Invariant(
        "a valid program", Cost.FREE, lambda s: stays_valid(s.flaws(s.before), s.flaws(s.after))
    ),
    Invariant(
        "the symptom",
        Cost.CHECK,
        lambda s: keeps_symptom(s.bug, s.seen_before, s.seen_after, s.is_faithful),
        depends_on_values=True,
    ),
    Invariant("the origin", Cost.MORE, _keeps_origin),
    Invariant("the wrong operator", Cost.MORE, _keeps_wrong_operator),
    Invariant("the rate", Cost.MORE, lambda s: is_as_frequent(s.checker, s.bug, s.after)),
    Invariant(
        "a defined program",
        Cost.MORE,
        lambda s: stays_valid(s.all_flaws(s.before), s.all_flaws(s.after)),
    ),
    Invariant("a failure on most tensors", Cost.MORE, _keeps_generality, depends_on_values=True),
)
ON_STOCK_BUILDS = "the failure on stock builds"


def on_stock_builds(checker: Checker, bug: Bug) -> Requirement:
    return Requirement(
        ON_STOCK_BUILDS, lambda graph: same_bug.confirmed(checker, bug, graph) is not None
    )


def of_cures(checker: Checker, bug: Bug) -> list[Requirement]:
    return [
        Requirement(
            f"the workaround with {' and '.join(cure.passes)}",
            functools.partial(heals, checker, bug, cure),
        )
        for cure in bug.cures
    ]


def meets(requirements: Sequence[Requirement], graph: Graph) -> bool:
    return all(requirement.holds(graph) for requirement in requirements)
