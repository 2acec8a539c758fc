"""Programs within a node, such as a kernel, which their format edits and checks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from enum import Enum, auto


class Code(ABC):
    """An attribute that is a program. Its `repr` tells it from every other."""

    is_as_read: bool = False
    """The graph's `extras` hold it too, so it is no part of its node's label."""

    @property
    @abstractmethod
    def statements(self) -> int:
        """Its size for people."""

    @property
    @abstractmethod
    def terms(self) -> int:
        """Counts as nodes do."""

    @property
    @abstractmethod
    def cost(self) -> int:
        """Counts as attributes do."""


class Severity(Enum):
    DOUBTFUL = auto()  # The result is left open, or could not be checked.
    UNDEFINED = auto()  # An operator has no defined result for the values that it gets.
    FATAL = auto()  # The program is not valid on its tensors, and must not be run.


@dataclass(frozen=True)
class Flaw:
    """A reason why a program's failure may not be the compiler's fault."""

    kind: str
    text: str
    severity: Severity = Severity.DOUBTFUL
    node: int = -1  # the operator, for one that is undefined

    @property
    def is_fatal(self) -> bool:
        return self.severity is Severity.FATAL
