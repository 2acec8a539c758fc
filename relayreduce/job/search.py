"""Holds the one loop of a shrink: search, check the requirements, and back up to the last step that held."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum

from relayreduce.diagnosis.undefined import all_flaws
from relayreduce.diagnosis.values import ErrorTable
from relayreduce.diagnosis.verdict import MISCOMPILE, ROUNDING
from relayreduce.find.context import Context
from relayreduce.find.outcome import Found, state_of
from relayreduce.graph import Graph, Types, Values
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.witness import is_bulky, suspects_pass, why_no_witness, witness_of
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.invariants import INVARIANTS, Cost, Requirement, Step, meets
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import COMPILE_ERROR, MISMATCH, TEST, TIMEOUT
from relayreduce.search.driver import Search
from relayreduce.search.passes import Pass, for_bulk, for_garbage
from relayreduce.search.problem import State, Trial

_FLAWS_KEPT = 8
_ROUNDING_MARGIN = 0.01  # This share of the tolerance is some 80 ulps of float32.


class Phase(IntEnum):
    WITNESS = 0  # Only edits that change no value are made.
    OPERATORS = 1
    TENSORS = 2


_TITLES = ("finding the first wrong operator", "removing operators", "shrinking shapes and values")


class NothingHoldsError(Exception):
    """No step meets a requirement, and neither does the original."""


class Reducer:
    """Keeps every step from the original to the best program, so that none that held is ever lost."""

    def __init__(
        self, context: Context, progress: Progress, found: Found, passes: Sequence[Pass]
    ) -> None:
        self._context = context
        self._progress = progress
        self._passes = passes
        self._start = Reduction.of(found)
        self._steps = [(Phase.WITNESS, found.original)]
        self._next_phase = 0
        # These requirements were broken once, so each step meets them.
        self._in_force: set[str] = set()
        self.bug = found.bug

    @property
    def best(self) -> Graph:
        return self._steps[-1][1].graph

    @property
    def now(self) -> Reduction:
        return replace(self._start, bug=self.bug, best=self._steps[-1][1])

    def search(
        self, until: Phase, requirements: Sequence[Requirement], holding: Graph | None = None
    ) -> None:
        """Goes through the phases up to `until`, and ends at a program that meets the requirements.

        The search never backs up beyond `holding`, which is a step that is known to meet them.
        """
        while True:
            in_force = [each for each in requirements if each.name in self._in_force]
            while self._next_phase <= until:
                self._run(Phase(self._next_phase), in_force)
                self._next_phase += 1
            broken = [each for each in requirements if not self._progress.ask(each, self.best)]
            if not broken or self.best is holding:
                return
            self._progress.detail(
                f"that has lost {' and '.join(x.name for x in broken)}; going back"
            )
            self._in_force.update(each.name for each in broken)
            self._back_up([*broken, *in_force], holding)

    def _back_up(self, requirements: Sequence[Requirement], holding: Graph | None) -> None:
        """Tries steps from the end in doubling strides, since one may hold although an earlier one does not."""
        graphs = [state.graph for _, state in self._steps]
        floor = graphs.index(holding) if holding in graphs else 0
        for position in _strides_back(len(graphs) - 1, floor):
            if graphs[position] is holding or meets(requirements, graphs[position]):
                del self._steps[position + 1 :]
                self._next_phase = self._steps[-1][0]
                return
        raise NothingHoldsError

    def _run(self, phase: Phase, in_force: Sequence[Requirement]) -> None:
        if phase is Phase.WITNESS:
            self.bug = replace(self.bug, witness=None)
        self._progress.enter(_TITLES[phase], self.now)
        # Rounding has no wrong operator to hold on to, and shows only on lucky values.
        bug = replace(self.bug, witness=None) if self.bug.verdict == ROUNDING else self.bug
        problem = BugProblem(self._context, bug, self._progress, in_force)

        def on_step(state: State) -> None:
            self._steps.append((phase, state))
            self._progress.step(self.now)

        has_witness = not why_no_witness(self._context.form, bug, self._start.original.graph)
        threads = self._context.checker.threads
        Search(problem, self._steps[-1][1], threads, on_step).run(self._passes_of(phase))
        if phase is Phase.WITNESS and has_witness:
            witness = witness_of(self._context.probe(bug), self._steps[-1][1])
            self.bug = replace(self.bug, witness=witness)

    def _passes_of(self, phase: Phase) -> Sequence[Pass]:
        structural = [chosen for chosen in self._passes if chosen.is_structural]
        if phase is Phase.TENSORS:
            return for_garbage(self._passes) if self.bug.is_garbage else self._passes
        if phase is Phase.OPERATORS:
            return structural
        if is_bulky(self.best) and not self.bug.is_garbage:
            return for_bulk(self._passes)  # Otherwise each recorded value would be as large.
        faithful = [chosen for chosen in structural if chosen.is_faithful and not chosen.enlarges]
        if (
            faithful and faithful[0].name == "blockers"
        ):  # The look at the model has measured each value already.
            return faithful
        return [*suspects_pass(self._context, self.bug, self.best), *faithful]


def _strides_back(last: int, first: int) -> Iterator[int]:
    stride = 1
    while last - stride > first:
        yield last - stride
        stride *= 2
    if first < last:
        yield first


class BugProblem:
    """Presents a bug to the search, which knows nothing of sides and symptoms."""

    def __init__(
        self, context: Context, bug: Bug, progress: Progress, in_force: Sequence[Requirement] = ()
    ) -> None:
        self.rules = context.form.rules
        self.seed = context.options.seed
        self._context = context
        self._bug = bug
        self._progress = progress
        self._probe = context.probe(bug)
        self._all_flaws = functools.lru_cache(_FLAWS_KEPT)(
            functools.partial(all_flaws, self._probe)
        )
        self._invariants = [*INVARIANTS, *(each.at_every_step() for each in in_force)]

    def infer(self, graph: Graph) -> Types | None:
        return self._context.form.types(graph) or None

    def record(self, graph: Graph) -> Values:
        return self._context.recorder.values(self._bug.good, graph)

    def suspect(self, graph: Graph) -> int | None:
        is_traced = self._bug.mode is Mode.FAST and self._bug.symptom.is_wrong_result
        return ErrorTable(self._probe, graph).first_unreproduced() if is_traced else None

    def test(self, graph: Graph, current: State, is_faithful: bool) -> Trial:
        probe = self._probe
        step = Step(
            probe.checker,
            self._bug,
            self.rules,
            probe.types,
            probe.flaws,
            self._all_flaws,
            current.graph,
            current.evidence,
            graph,
            is_faithful,
        )
        broken = next((each for each in self._invariants if not each.holds(step)), None)
        if broken is None:
            return Trial(graph, state_of(graph, step.seen_after), evidence=step.seen_after)
        if broken.cost is Cost.FREE:
            return Trial(graph, is_hopeless=True, broken=broken.name)
        finding = step.seen_after
        is_hopeless = not (
            broken.depends_on_values and self._may_return_with_other_tensors(finding)
        )
        # A miscompile is not brought back by tensors that make mere rounding larger.
        faintest = _ROUNDING_MARGIN if self._bug.verdict == MISCOMPILE else 0
        is_faint = finding.difference is not None and finding.difference.margin > faintest
        return Trial(
            graph, None, is_hopeless, finding, broken.name, is_faint and broken.cost is Cost.CHECK
        )

    def _may_return_with_other_tensors(self, finding: Finding) -> bool:
        symptom = self._bug.symptom
        needs_values = symptom.kind in (MISMATCH, TEST) or symptom.signature == "run"
        has_run = finding.good_failure is None and finding.symptom in (None, symptom)
        is_costly = self._bug.rate < 1 or symptom.kind in (COMPILE_ERROR, TIMEOUT)
        return needs_values and has_run and not is_costly

    def count(self, name: str, trials: Sequence[Trial], ill_typed: int) -> None:
        self._progress.count(name, trials, ill_typed, [each.name for each in self._invariants])

    def on_fault(self, name: str, error: Exception) -> None:
        skipped = f"an edit of `{name}` was skipped, and the result may be larger than it could be"
        self._progress.on_fault(error, skipped)
