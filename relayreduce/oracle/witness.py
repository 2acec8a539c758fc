"""A witness is the smallest piece of the user's program that fails unedited, on the values that it really gets."""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

from relayreduce.graph import Graph, Kind


class Generality(IntEnum):
    """Tells what becomes of a failure when the program's tensors are nudged a little."""

    SPECIAL = 0  # The failure goes, so it needs a special value such as a zero, a tie or a NaN.
    ERRATIC = 1  # The failure stays, but the error changes a lot.
    STEADY = 2  # The error stays about as it was.


@dataclass(frozen=True)
class Witness:
    graph: Graph
    wrong: int | None = None  # The first operator whose result is wrong has this id.
    generality: Generality = Generality.SPECIAL
    nudged_kinds: tuple[Kind, ...] = ()  # The generality holds for nudges of these kinds of leaves.
    original_passes: bool | None = None  # The original passes once the witness's results are right.
    alike: int = 1  # That proof made this many operators of the wrong operator's kind right.

    @property
    def needs_special_values(self) -> bool:
        has_constants = any(leaf.kind is not Kind.INPUT for leaf in self.graph.leaves)
        needs_its_constants = has_constants and self.nudged_kinds == (Kind.INPUT,)
        return self.generality is Generality.SPECIAL or needs_its_constants
