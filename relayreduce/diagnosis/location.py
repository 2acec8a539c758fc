"""Describes where in TVM a bug lies. `descent/` finds that out."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from relayreduce.oracle.bug import Cure, culprits_of
from relayreduce.runners.messages import plain_name


class Layer(str, Enum):
    IMPORT = "import"
    PASS = "pass"
    OPERATOR = "operator"
    SCHEDULE = "schedule"
    LOWERING = "lowering"
    CODEGEN = "codegen"
    RUNTIME = "runtime"


class OwnCode(Enum):
    """Says what the user's own code was seen to do in the failure."""

    UNKNOWN = auto()
    IDLE = auto()  # None of it runs for the result, but perhaps to call TVM.
    TAKES_PART = auto()
    AT_FAULT = auto()  # It raises the error, or runs in the stage that is at fault.


@dataclass(frozen=True)
class Suspect:
    # The path is relative to the `tvm` package or to the user's own folder, or starts with `src/` or `include/`.
    file: str
    function: str
    lines: tuple[int, int] | None
    why: str
    is_tried: bool = (
        False  # The bug was seen to go without this function. Other suspects are only ranked.
    )

    @property
    def place(self) -> str:
        first, last = self.lines or (0, 0)
        return self.file + (f":{first}" if first else "") + (f"-{last}" if last != first else "")


@dataclass(frozen=True)
class Location:
    layer: Layer | None = None
    finding: str = ""  # These sentences say what was seen. Names stand between backticks.
    culprit: str = ""  # The culprit is the pass or the schedule primitive at fault, if it is one.
    suspects: Sequence[Suspect] = ()
    # The IR is that of the layer: a module, a kernel, or the diff that the culprit makes.
    ir: str = ""
    lacks_kernel: bool = False  # Nothing legalises the operator.
    is_complete: bool = True  # Every worker that was asked gave its answer.
    own_code: OwnCode = OwnCode.UNKNOWN

    def culprits(self, cures: Sequence[Cure]) -> list[str]:
        """Returns the passes at fault, or without a layer those that the failure needs.

        Passes that must be off together with the culprit each do the same harm.
        """
        if self.layer is None:
            return list(map(plain_name, culprits_of(cures))) if self.is_complete else []
        alike = culprits_of(cure for cure in cures if self.culprit in cure.passes)
        return alike or ([self.culprit] if self.culprit else [])
