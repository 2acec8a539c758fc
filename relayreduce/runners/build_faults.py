"""Works around LLVM 21 or later, which may abort while TVM 0.19 raises a codegen error, and so hide that error."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from relayreduce.oracle.fuzzer_log import DEBUG_RECORD_FAULT
from relayreduce.oracle.runs import Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import BUILD_FAULT, COMPILE_ERROR, Symptom

_ABORT = "DbgRecords in blocks not cleaned"
_WORKAROUND = "tir.disable_cse_tir"


def _aborts(outcome: Outcome) -> bool:
    return outcome.failure is not None and _ABORT in outcome.failure.detail


def past_aborts(run: Callable[[Side], Outcome], side: Side) -> Outcome:
    """Runs a side, and again with a workaround if LLVM aborts. The host retries, as the abort kills the worker."""
    if not _aborts(outcome := run(side)):
        return outcome
    if not _aborts(outcome := run(side.with_option(_WORKAROUND, True))):
        return replace(outcome, workaround={**outcome.workaround, _WORKAROUND: True})
    message = (
        f"LLVM aborts on this build's {DEBUG_RECORD_FAULT} records, which hides an error of TVM's. "
        "A model, Relax or TIR can be checked with --tvm 0.27"
    )
    return Outcome(Symptom(COMPILE_ERROR, BUILD_FAULT, message=message))
