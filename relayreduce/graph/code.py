"""Defines programs nested in a node, such as TIR kernels, which only their format can edit and check."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto


class Code(ABC):
    """Represents a node attribute that is itself a program. Different programs must have different reprs."""

    is_as_read: bool = False
    """Unedited code is also in the graph's `extras`, so it is left out of its node's label."""

    @property
    def telling_names(self) -> Sequence[str]:
        """Returns the names in the code that may reveal what it is for."""
        return ()

    @property
    @abstractmethod
    def statements(self) -> int:
        """Returns the number of statements, which reports give as the code's size."""

    @property
    @abstractmethod
    def terms(self) -> int:
        """Returns the code's contribution to the node count in the size order."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """Returns the code's contribution to the attribute cost in the size order."""


class Severity(Enum):
    DOUBTFUL = auto()  # The program's result is unspecified, or could not be checked.
    UNDEFINED = auto()  # An operator has no defined result for the values that it gets.
    FATAL = auto()  # The program is not valid on its tensors, and must not be run.


@dataclass(frozen=True)
class Flaw:
    """Gives a reason why a program's failure may not be the compiler's fault."""

    kind: str
    text: str
    severity: Severity = Severity.DOUBTFUL
    node: int = -1  # A flaw of one operator holds that operator's id.

    @property
    def is_fatal(self) -> bool:
        return self.severity is Severity.FATAL
