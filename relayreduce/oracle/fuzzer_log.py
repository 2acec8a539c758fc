"""What was seen by whoever found a case. `same_bug.py` says whether a failure is that one."""

from __future__ import annotations

from dataclasses import dataclass

from relayreduce.oracle.compare import Outputs
from relayreduce.oracle.symptom import ERRORS, gist

DEBUG_RECORD_FAULT = "#dbg_declare"


@dataclass(frozen=True)
class FuzzerLog:
    by: str
    kind: str | None = None  # of the symptom
    log: str = ""
    version: str = ""  # of TVM
    expected: Outputs = ()
    """What its reference gave for the case's tensors."""
    draws_its_tensors: bool = False
    """As GenCoG does: from [0, 1), with all parameters but the first bound as constants."""

    @property
    def is_build_fault(self) -> bool:
        return DEBUG_RECORD_FAULT in self.log

    @property
    def message(self) -> str:
        return gist(self.log, "") if self.kind in ERRORS else ""

    @property
    def not_as_recorded(self) -> str:
        fate = "With that worked around" if self.is_build_fault else "That does not show here, but"
        return f"{self}. {fate} another failure shows"

    def __str__(self) -> str:
        if self.is_build_fault:
            return (
                f"{self.by} recorded a fault of its TVM build, which is no bug of the program: "
                f"LLVM rejects the {DEBUG_RECORD_FAULT} records"
            )
        release = f" on TVM {self.version}" * bool(self.version)
        message = f" ({self.message[:200]})" * bool(self.message)
        return f"{self.by} recorded a {self.kind or 'failure'}{release}{message}"
