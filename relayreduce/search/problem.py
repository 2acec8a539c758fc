"""Defines the interface through which the search tests candidates and learns about the current program."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol

from relayreduce.graph import Graph, Rules, Size, TensorType, Types, Values, size_of
from relayreduce.graph.scopes import computed_tensors, static_ids


@dataclass(frozen=True, eq=False)
class State:
    """A state is a program that shows the failure."""

    graph: Graph
    evidence: Any = None  # Only the `Problem` reads the evidence; the search passes it along.
    # The focus is the position of the most wrong output, and the index of its most wrong element.
    focus: tuple[int, tuple[int, ...]] | None = None

    @cached_property
    def size(self) -> Size:
        return size_of(self.graph)


@dataclass(frozen=True)
class Trial:
    graph: Graph
    state: State | None = None  # A trial has a state only if the failure shows.
    is_hopeless: bool = False  # A trial is hopeless if no other tensors can restore the failure.
    evidence: Any = None
    broken: str = ""  # A trial without a state broke the invariant of this name.
    is_near: bool = False  # A near miss fails faintly, so other tensors may bring the failure back.


class Problem(Protocol):
    rules: Rules
    seed: int

    def infer(self, graph: Graph) -> Types | None:
        """Returns the type of each node, or None for an ill-typed graph. Leaves need no values."""
        ...

    def record(self, graph: Graph) -> Values:
        """Returns the tensors that the main function computes, as far as they can be recorded."""
        ...

    def suspect(self, graph: Graph) -> int | None:
        """Returns a node near which the bug may lie, if one is known."""
        ...

    def test(self, graph: Graph, current: State, is_faithful: bool) -> Trial:
        """Tests a candidate. The search calls this method from several threads, and may discard the result."""
        ...

    def count(self, name: str, trials: Sequence[Trial], ill_typed: int) -> None:
        """Counts what the pass `name` proposed, as a single thread would have met it, in that order."""
        ...

    def on_fault(self, name: str, error: Exception) -> None:
        """Handles an exception from the pass `name`. Unless this method raises, the search skips that edit."""
        ...


class Facts:
    """Holds what a search pass may know about the current program. Each fact is computed on first use."""

    def __init__(self, problem: Problem, state: State) -> None:
        self.graph, self.focus = state.graph, state.focus
        self.rules, self.seed, self.infer = problem.rules, problem.seed, problem.infer
        self._problem = problem

    @cached_property
    def types(self) -> Types:
        return self.infer(self.graph) or {}

    @cached_property
    def values(self) -> Values:
        return self._problem.record(self.graph)

    @cached_property
    def static_ids(self) -> frozenset[int]:
        return static_ids(self.graph, self.rules)

    @cached_property
    def suspect(self) -> int | None:
        return self._problem.suspect(self.graph)

    @cached_property
    def computed(self) -> list[int]:
        """Returns the ids of the tensors that the main function always computes, operands first."""
        return list(computed_tensors(self.graph, self.types, self.rules))

    def tensor_type(self, node_id: int) -> TensorType | None:
        kind = self.types.get(node_id)
        return kind if isinstance(kind, TensorType) else None
