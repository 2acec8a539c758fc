"""Finds the failure: the sides, the constants and the tensors with which a program goes wrong."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.formats.base import Format, Pair
from relayreduce.graph import Edit, Graph, Kind
from relayreduce.graph.draws import RANGES, UNKNOWN_SIZE, drawn
from relayreduce.graph.types import tensors_in
from relayreduce.job.tensors import Supplied
from relayreduce.options import Listener, Options
from relayreduce.oracle.bench import Bench, Finding
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runner import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC

_QUICK_SECONDS = 5  # a check that is quicker is repeated before the failure is given up
_RETRIES = 3


@dataclass(frozen=True)
class Failure:
    graph: Graph  # with all its tensors, and its constants marked
    bug: Bug
    finding: Finding
    choices: tuple[str, ...] = ()  # what was decided for the user


class Finder:
    def __init__(
        self, form: Format, bench: Bench, supplied: Supplied, options: Options, listener: Listener
    ) -> None:
        self._form, self._bench, self._supplied = form, bench, supplied
        self._options, self._listener = options, listener
        self.pairs = self._pairs()
        self._last_resort: Failure | None = None

    def _pairs(self) -> list[Pair]:
        graph, texts = self._supplied.graph, (self._options.good, self._options.bad)
        good, bad = (
            None if t is None else self._form.complete(Side.parse(t), graph) for t in texts
        )
        if good is not None and bad is not None:
            return [(good, bad)]
        pairs = self._form.pairs(graph, good, bad)
        complete = {side: self._form.complete(side, graph) for side in set(itertools.chain(*pairs))}
        return list(dict.fromkeys((complete[left], complete[right]) for left, right in pairs))

    def _variants(self, draws: int) -> Iterator[tuple[Graph, tuple[str, ...]]]:
        graph, form = self._supplied.graph, self._form
        missing = [node for node in graph.leaves if node.value is None]
        starts = [len(graph.parameters)]
        if not self._supplied.knows_constants and Kind.CONSTANT in form.rules.leaf_kinds:
            starts = list(dict.fromkeys([*starts, min(1, *starts), 0]))
        for attempt, first_bound in itertools.product(range(draws if missing else 1), starts):
            filled = drawn(
                graph, missing, form.types(graph), form.rules, self._options.seed, attempt
            )
            variant = Edit(put=filled).apply(graph)
            bound = [replace(node, kind=Kind.CONSTANT) for node in variant.parameters[first_bound:]]
            choices = []
            if missing:
                low, high = RANGES[attempt]
                choices.append(
                    f"drew {len(missing)} missing tensors from [{low:g}, {high:g}] with seed {self._options.seed}"
                )
            if any(not tensor.is_static for node in missing for tensor in tensors_in(node.type)):
                choices.append(f"took {UNKNOWN_SIZE} for each size that the program leaves open")
            if len(starts) > 1:
                which = (
                    "no parameter"
                    if not bound
                    else "all parameters but the first"
                    if first_bound
                    else "all parameters"
                )
                choices.append(f"bound {which} as constants")
            yield Edit(put=bound).apply(variant), tuple(choices)

    def find(self, is_stock: bool) -> Failure:
        """Incremental checks go first. Stock builds then look for what those cannot see."""
        seen_on_stock: set[tuple[str, Pair]] = set()
        rounds = [(Mode.FAST, 0)] * (not is_stock) + [(Mode.STOCK, 0)]
        retries = ((Mode.FRESH, trial) for trial in itertools.count(1))
        for mode, trial in itertools.chain(rounds, retries):
            is_quick = len(self.pairs) == 1 and self._bench.slowest < _QUICK_SECONDS
            if trial >= max(self._options.repeat, _RETRIES * is_quick):
                break
            draws = len(RANGES) if (mode, trial) == rounds[0] else 1 + (not trial)
            for graph, choices in self._variants(draws):
                unseen = [
                    pair
                    for pair in self.pairs
                    if trial or (graph.digest, pair) not in seen_on_stock
                ]
                for pair, finding in self._findings(graph, unseen, mode, trial):
                    if finding.symptom is not None:
                        return replace(self._failure(graph, pair, finding, trial), choices=choices)
                    if not finding.is_incremental:
                        seen_on_stock.add((graph.digest, pair))
            if self._last_resort is not None and mode is not Mode.FAST:
                return self._last_resort
        compared = "; ".join(f"'{good}' with '{bad}'" for good, bad in self.pairs)
        tolerance = self._bench.tolerance
        missing = sum(node.value is None for node in self._supplied.graph.leaves)
        draws_made = f". Tensors drawn with seed {self._options.seed}: {missing}" * bool(missing)
        raise NoFailureError(
            f"no failure found: the sides agree within rtol {tolerance.rtol:g}, atol {tolerance.atol:g}. "
            f"Compared {compared}{draws_made}"
        )

    def _findings(
        self, graph: Graph, pairs: list[Pair], mode: Mode, trial: int
    ) -> Iterator[tuple[Pair, Finding]]:
        stand_ins: dict[Side, Side] = {}
        for good, bad in pairs:
            good = stand_ins.get(good, good)
            self._listener.progress("finding the failure", len(graph.operators), 0)
            finding = self._bench.observe(graph, good, bad, mode, trial=trial)
            self._listener.detail(
                f"'{good}' against '{bad}': {finding.symptom or finding.good_failure or 'agree'}"
            )
            problem = finding.symptom or finding.good_failure
            if problem is not None and "BuildFaultError" in problem.message:
                raise SetupError(f"this TVM cannot build the program at all: {problem.message}")
            if finding.good_failure is not None:
                self._note_failing_good_side(graph, good, bad, mode)
                if self._options.good is None and not good.framework:
                    stand_ins[good] = bad
            yield (good, bad), finding

    def _note_failing_good_side(self, graph: Graph, good: Side, bad: Side, mode: Mode) -> None:
        """That is a failure too, though less likely the one that the user came for."""
        swapped = self._bench.observe(graph, bad, good, mode)
        if good.framework:
            cause = self._bench.observe(graph, good, good, mode).symptom
            raise InputError(
                f"{good.framework} itself cannot run the model: {cause and cause.message}"
            )
        if swapped.symptom is not None:
            choice = f"'{good}' is the side that fails, so it is taken as the bad side"
            failure = replace(self._failure(graph, (bad, good), swapped, 0), choices=(choice,))
        else:
            alone = self._bench.observe(graph, bad, bad, mode)
            if alone.symptom is None:
                return
            choice = f"'{good}' fails too, in another way, so '{bad}' stands alone"
            failure = replace(self._failure(graph, (bad, bad), alone, 0), choices=(choice,))
        if self._last_resort is None or self._last_resort.bug.symptom.on_both_sides:
            self._last_resort = failure

    def _failure(self, graph: Graph, pair: Pair, finding: Finding, trial: int) -> Failure:
        assert finding.symptom is not None
        is_fast = finding.is_incremental and finding.symptom.kind != NONDETERMINISTIC
        bug = Bug(self._bench, *pair, finding.symptom, Mode.FAST if is_fast else Mode.STOCK)
        if (
            trial
            or (finding.symptom.kind != MISMATCH and bug.may_be_flaky)
            or self._options.repeat > 1
        ):
            rate = replace(
                bug, mode=Mode.FRESH if trial else bug.mode, rate=0.5 if trial else 1
            ).measured_rate(graph)
            if rate < 1:
                bug = replace(bug, mode=Mode.FRESH, rate=max(rate, 0.05))
        return Failure(graph, bug, finding)
