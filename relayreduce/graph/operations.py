"""Classifies operators independently of the names that each format gives them."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto

from relayreduce.graph.tensor import Array


class Operation(Enum):
    """Lists the operations whose result can be undefined, cannot be compared, or depends only on a shape."""

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    POWER = auto()
    NEGATE = auto()
    ABSOLUTE = auto()
    DIVIDE = auto()
    REMAINDER = auto()
    SHIFT = auto()
    CAST = auto()
    ACCUMULATE = auto()  # An accumulation sums or multiplies many elements.
    RANDOM = auto()
    SHAPE = auto()


def operations_named(**names: str) -> dict[str, Operation]:
    """Maps operator names to operations, given arguments such as `ADD="add bias_add"`."""
    return {op: Operation[kind] for kind, ops in names.items() for op in ops.split()}


@dataclass(frozen=True)
class Indexing:
    """Describes an index operand whose values the operator neither checks nor wraps."""

    position: int  # The indices are the operand at this position.
    sizes: Array | int  # The sizes of the indexed axes broadcast against the indices.
    counts_back: bool = False  # If this is set, a negative index counts from the end.
    further_sizes: tuple[int, ...] = ()  # The operands after `position` index axes of these sizes.
    # A scatter without a reduction sets one of these: the axis that its indices replace, or that of their coordinates.
    written_axis: int | None = None
    coordinate_axis: int | None = None
    ignored: int | None = None  # The operator skips an index of this value.

    @property
    def bounds(self) -> dict[int, Array | int]:
        """Returns the size of the indexed axis for each operand of indices, by its position."""
        return dict(enumerate((self.sizes, *self.further_sizes), self.position))


@dataclass(frozen=True)
class Window:
    """Names the attributes that hold the window size, padding and dilation of a convolution or a pool."""

    size: str
    padding: str
    dilation: str
    weight_axes: tuple[int, ...] = ()  # Only a convolution's weight has spatial axes to list here.


class UncheckedError(Exception):
    """The reference has no meaning for something, or more than one meaning would be right."""


class UndefinedError(Exception):
    """The program gives an operator operands whose shapes do not fit."""


class FailedAssertionError(UndefinedError):
    """The program asserts something that is false on its tensors."""
