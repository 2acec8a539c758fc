"""Runs the search passes to a fixed point. All the search logic is in this module, and none is in the passes."""

from __future__ import annotations

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from typing import NamedTuple, Protocol

from relayreduce.graph import Edit, Graph, size_of
from relayreduce.search.passes import Pass
from relayreduce.search.problem import Facts, Problem, State, Trial
from relayreduce.search.rescue import other_tensors

_FEWEST_TO_BATCH = 12
_BLIND_TRIES = 5
Attempt = Callable[[], list[Trial]]


class Pool(Protocol):
    count: int

    def submit(self, work: Attempt) -> Future[list[Trial]]: ...


class _Proposal(NamedTuple):
    keys: list[Hashable]
    attempt: Attempt
    ill_typed_before: int  # This many candidates were dropped since the last proposal.


def _is_better(chosen: Pass, candidate: Graph, current: State) -> bool:
    if chosen.is_cosmetic:
        return candidate.digest != current.graph.digest
    return size_of(candidate) < current.size


class Search:
    def __init__(
        self,
        problem: Problem,
        start: State,
        pool: Pool | None = None,
        on_step: Callable[[State], None] = lambda state: None,
    ) -> None:
        self.state = start
        self._problem = problem
        self._pool = pool
        self._on_step = on_step
        self._facts = Facts(problem, start)

    def run(self, passes: Sequence[Pass]) -> State:
        """Repeats the passes until none of them can shrink the current program, then runs the cosmetic passes once."""
        repeated = [chosen for chosen in passes if not chosen.is_cosmetic]
        idle = 0
        for chosen in itertools.cycle(repeated):
            if idle == len(repeated):
                break
            before = self.state
            if chosen.enlarges:
                self._try_enlarging(chosen, [other for other in passes if other.follows_excursions])
            else:
                self._sweep(chosen)
            idle = idle + 1 if self.state is before else 0
        for chosen in (chosen for chosen in passes if chosen.is_cosmetic):
            self._sweep(chosen)
        return self.state

    def _accept(self, state: State) -> None:
        self.state = state
        self._facts = Facts(self._problem, state)
        self._on_step(state)

    @contextlib.contextmanager
    def _catching_faults(self, chosen: Pass) -> Iterator[None]:
        """Reports an exception in a search pass, so that a relayreduce bug loses the current edit and not the job."""
        try:
            yield
        except Exception as error:
            self._problem.on_fault(chosen.name, error)

    def _edits(self, chosen: Pass) -> Iterator[Edit]:
        with self._catching_faults(chosen):
            yield from chosen.propose(self._facts)

    def _sweep(self, chosen: Pass) -> None:
        count = sum(1 for _ in self._edits(chosen)) if chosen.is_batched else 0
        group_size = count // 2 if count >= _FEWEST_TO_BATCH else 1
        while group_size >= 3:
            self._sweep_in_groups(chosen, group_size)
            group_size //= 2
        self._sweep_in_groups(chosen, 1)

    def _sweep_in_groups(self, chosen: Pass, group_size: int) -> None:
        """Tries a pass's edits in groups. The sweep goes on after a success; failed edits wait for the next round."""
        tried: set[Hashable] = set()
        while True:
            edits = (edit for edit in self._edits(chosen) if edit.key not in tried)
            for proposal, trials in self._in_order(self._proposals(chosen, edits, group_size)):
                state = self._settle(chosen, trials, proposal.ill_typed_before)
                if state is None or chosen.is_cosmetic:
                    tried.update(proposal.keys)
                if state is not None:
                    self._accept(state)
                    break
            else:
                return

    def _proposals(
        self, chosen: Pass, edits: Iterator[Edit], group_size: int
    ) -> Iterator[_Proposal]:
        current = self.state
        facts = self._facts
        ill_typed = 0
        while group := list(itertools.islice(edits, group_size)):
            with self._catching_faults(chosen):
                candidate = Edit.merged(group).apply(current.graph)
                if not _is_better(chosen, candidate, current):
                    continue
                if not self._is_sound(candidate, facts):
                    ill_typed += 1
                    continue
                keys = [edit.key for edit in group]
                yield _Proposal(keys, self._attempt(chosen, candidate, current), ill_typed)
                ill_typed = 0
        if ill_typed:
            yield _Proposal([], list, ill_typed)

    def _is_sound(self, candidate: Graph, facts: Facts) -> bool:
        """Returns whether a candidate is well-typed and adds no empty tensor, which could trigger a different bug."""

        def has_empty(graph_facts: Facts) -> bool:
            kinds = map(graph_facts.tensor_type, graph_facts.types)
            return any(kind.elements == 0 for kind in kinds if kind is not None)

        proposed = Facts(self._problem, State(candidate))
        return bool(proposed.types) and (not has_empty(proposed) or has_empty(facts))

    def _attempt(self, chosen: Pass, candidate: Graph, current: State) -> Attempt:
        def attempt() -> list[Trial]:
            trials = [self._problem.test(candidate, current, chosen.is_faithful)]
            if chosen.rescue is None or trials[0].state or trials[0].is_hopeless:
                return trials
            for variant in other_tensors(Facts(self._problem, State(candidate)), chosen.rescue):
                if size_of(variant) < current.size:
                    trials.append(self._problem.test(variant, current, False))
                    is_futile = len(trials) > _BLIND_TRIES and not any(t.is_near for t in trials)
                    is_overtaken = self.state is not current
                    if trials[-1].state is not None or is_futile or is_overtaken:
                        break
            return trials

        def guarded() -> list[Trial]:
            with self._catching_faults(chosen):
                return attempt()
            return []

        return guarded

    def _in_order(self, proposals: Iterable[_Proposal]) -> Iterator[tuple[_Proposal, list[Trial]]]:
        """Runs attempts speculatively on threads, but reports them in order, so that threads change no result."""
        pool = self._pool
        if pool is None or pool.count == 1:
            for proposal in proposals:
                yield proposal, proposal.attempt()
            return
        running: deque[tuple[_Proposal, Future[list[Trial]]]] = deque()
        try:
            for proposal in proposals:
                running.append((proposal, pool.submit(proposal.attempt)))
                if len(running) == pool.count:
                    oldest, future = running.popleft()
                    yield oldest, future.result()
            for proposal, future in running:
                yield proposal, future.result()
        finally:
            for _, future in running:
                future.cancel()

    def _settle(self, chosen: Pass, trials: list[Trial], ill_typed: int = 0) -> State | None:
        self._problem.count(chosen.name, trials, ill_typed)
        return trials[-1].state if trials else None

    def _try_enlarging(self, chosen: Pass, passes: Sequence[Pass]) -> None:
        """Follows each enlarging edit with `passes`, and keeps the result only if the program ends up smaller."""
        for edit in self._edits(chosen):
            start = None
            with self._catching_faults(chosen):
                candidate = edit.apply(self.state.graph)
                if self._is_sound(candidate, self._facts):
                    start = self._settle(chosen, self._attempt(chosen, candidate, self.state)())
            if start is not None and not start.size < self.state.size:
                start = Search(self._problem, start, self._pool).run(passes)
            if start is not None and start.size < self.state.size:
                self._accept(start)
                return self._try_enlarging(chosen, passes)
        return None
