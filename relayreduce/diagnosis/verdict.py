"""Holds the rules that give a failure its verdict. The first rule in `_RULES` that applies wins."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from relayreduce.diagnosis.departures import SAME_ORDER, Departure
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.oracle.compare import FORM, Bounds
from relayreduce.oracle.sides import SCRIPT
from relayreduce.oracle.symptom import (
    COMPILE_ERROR,
    ILL_FORMED,
    MISMATCH,
    NONDETERMINISTIC,
    TEST,
)

ROUNDING, MISCOMPILE, IMPORTER, UNDECIDED = "rounding", "miscompile", "importer", "undecided"
UNDEFINED, UNSUPPORTED, OWN_CODE = "undefined", "unsupported", "own-code"
NO_BUGS = (ROUNDING, UNDEFINED, UNSUPPORTED)  # Triage lists these verdicts apart from real bugs.

_FROM_THE_REFERENCE = "The reference evaluates each operator on numpy, with no code of TVM's."


@dataclass(frozen=True)
class Verdict:
    name: str | None = None
    evidence: tuple[str, ...] = ()
    remark: str = ""  # The remark is the part of the evidence that a maintainer wants to know.
    is_tvms_choice: bool = False  # The result may be allowed, but some layer of TVM decides it.


def _fault(facts: Measurements, *evidence: str) -> Verdict:
    remark = _FROM_THE_REFERENCE * facts.bug.compares_reference
    good = facts.bug.good.runner if facts.bug.compares_import else f"'{facts.bug.good}'"
    if facts.bug.symptom.kind == MISMATCH and facts.third_opinion is not None:
        name, with_good, with_bad = facts.third_opinion
        if with_bad and not with_good:
            doubt = f"{name} gives the actual values, so {good} may be the one at fault."
            return Verdict(UNDECIDED, (doubt, *evidence))
        remark = f"{name} gives {'the expected values too' if with_good else 'a third result'}."
        evidence += (remark,)
    if not facts.blames_importer:
        return Verdict(MISCOMPILE, evidence, remark)
    plain = f"It needs no optimisation, and {good} runs the model."
    return Verdict(IMPORTER, (plain, *evidence), remark)


def _undefined(facts: Measurements) -> Verdict | None:
    return Verdict(UNDEFINED, (f"It meets {facts.undefined.text}.",)) if facts.undefined else None


def _unsupported(facts: Measurements) -> Verdict | None:
    """Calls a feature unsupported only if no side of this TVM has it, since otherwise a pass is at fault."""
    symptom = facts.bug.symptom
    if symptom.says_unsupported and not facts.bug.cures:
        if symptom.on_both_sides or facts.bug.compares_interpreter or facts.blames_importer:
            return None if facts.wrong_form else Verdict(UNSUPPORTED)
    return None


def _of_statements(facts: Measurements) -> Verdict | None:
    if facts.bug.bad.runner != SCRIPT:
        return None
    if not facts.bug.symptom.on_both_sides:
        return Verdict(None, ("The same script passes on the good side's TVM.",))
    doubt = (
        "Only the script's statements were cut, so nothing has checked that it uses TVM rightly."
    )
    return Verdict(UNDECIDED, (doubt,))


def _of_a_rejected_program(facts: Measurements) -> Verdict | None:
    return (
        Verdict(UNDECIDED, (f"The original is in doubt: {facts.doubt}.",)) if facts.doubt else None
    )


def _packed(facts: Measurements) -> Verdict | None:
    """Calls sub-byte inputs and outputs unsupported if TVM fails to copy them or returns them as raw bytes."""
    if (dtype := facts.packed_dtype) is None or not facts.blames_importer:
        return None
    if facts.bug.symptom.is_error or _other_form(facts):
        lack = f"TVM cannot take or return {dtype}, whose elements are smaller than a byte."
        return Verdict(UNSUPPORTED, (lack,))
    return None


def _flawed(facts: Measurements) -> Verdict | None:
    """Leaves a flawed program undecided, except for compile errors and user tests, which ignore run-time flaws."""
    if facts.bug.symptom.kind in (COMPILE_ERROR, ILL_FORMED, TEST) or not facts.flaws:
        return None
    return Verdict(UNDECIDED, tuple(f"{f.text[0].upper()}{f.text[1:]}." for f in facts.flaws))


def _unsteady(facts: Measurements) -> Verdict | None:
    if facts.bug.is_garbage:
        return Verdict(NONDETERMINISTIC, ("The same build gives other results from run to run.",))
    return None


def _no_wrong_result(facts: Measurements) -> Verdict | None:
    if facts.bug.symptom.kind != MISMATCH:
        return _fault(facts) if facts.blames_importer else Verdict()
    if facts.difference is None or facts.difference.margin <= 1:
        gone = "The difference did not show again when it was to be measured."
        return Verdict(UNDECIDED, (gone,))
    return None


def _other_form(facts: Measurements) -> Verdict | None:
    if facts.difference is not None and FORM in facts.difference.traits:
        return _fault(facts, "The results differ in shape or type, which rounding never causes.")
    return None


def _open_nan(facts: Measurements) -> Verdict | None:
    if facts.open_nan is None:
        return None
    doubt = f"{facts.open_nan} gets a NaN, and its specification leaves that result open."
    return Verdict(UNDECIDED, (doubt,), is_tvms_choice=True)


def _beyond_the_stand_in(facts: Measurements) -> Verdict | None:
    """onnxruntime confirms `onnx.reference` in float32, so further digits are in doubt."""
    difference = facts.difference
    if facts.bug.good.runner != "onnx.reference" or difference is None:
        return None
    if difference.margin * difference.bounds.rtol > Bounds().rtol or not difference.bounds.rtol:
        return None
    doubt = "The results agree as far as float32 goes, and onnx.reference is confirmed no further."
    return Verdict(ROUNDING, (doubt,))


def _exact_bad_side(facts: Measurements) -> Verdict | None:
    """Detects that the bad side is the more accurate, as when a pass removes a sum that rounds or overflows."""
    wide = facts.wide
    if wide is None or wide.sides_differ or not wide.errors[1] <= 1 < wide.errors[0]:
        return None
    agreement = (
        f"In {wide.dtype} the results agree, and match the actual one rather than the expected."
    )
    departure = facts.departure
    evidence = (*_where(departure, "It is first seen where"), agreement)
    if departure and departure.is_clear and math.isfinite(departure.ulps):
        swap = (
            f"So '{facts.bug.good}' seems to be the wrong one: give the sides the other way round."
        )
        return Verdict(UNDECIDED, (*evidence, swap))
    return Verdict(ROUNDING, evidence)


def _where(departure: Departure | None, lead: str) -> list[str]:
    return [] if departure is None else [f"{lead} {departure}."]


def _by_noise(facts: Measurements) -> Verdict:
    departure = facts.departure
    wide = facts.wide
    evidence = _where(departure, "It is first seen where")
    if wide is None:
        evidence.append("The program cannot be run in a wider float.")
    else:
        outcome = "still differ" if wide.sides_differ else "agree"
        evidence.append(f"In {wide.dtype} the results {outcome}.")
    if departure and departure.is_clear:
        # Inside an operator, such as a normalisation of equal values, rounding can decide the whole result.
        if departure.is_ill_conditioned and wide is not None and not wide.sides_differ:
            moved = f"An ulp in the operands of {departure.op} moves its result as far."
            return Verdict(ROUNDING, (moved, *evidence[1:]))
        return _fault(facts, *evidence)
    # An approximation may be as coarse in float64 as it is in float32, where it is mere rounding.
    wider = facts.wide_departure
    if wider is not None and wider.is_clear and wider.float32_ulps > SAME_ORDER:
        return _fault(facts, *evidence, *_where(wider, "There,"))
    # A runtime without float16 kernels computes in float32, and does not round between operators.
    if departure is None and facts.bug.compares_import and wide and not wide.sides_differ:
        finer = f"Each operator alone agrees, so {facts.bug.good} keeps more digits between them."
        return Verdict(ROUNDING, (finer, *evidence))
    if departure is None or not departure.is_measured:
        return Verdict(UNDECIDED, (*evidence, "What rounding does there could not be measured."))
    return Verdict(ROUNDING if departure.excess <= SAME_ORDER else UNDECIDED, tuple(evidence))


_Rule = Callable[[Measurements], Verdict | None]
_CHEAP_RULES: tuple[_Rule, ...] = (
    _undefined,
    _unsupported,
    _of_statements,
    _of_a_rejected_program,
    _flawed,
)
_RULES = (
    *_CHEAP_RULES,
    _packed,
    _unsteady,
    _no_wrong_result,
    _other_form,
    _open_nan,
    _beyond_the_stand_in,
    _exact_bad_side,
    _by_noise,
)


def weigh(facts: Measurements, is_thorough: bool = True) -> Verdict:
    """Returns the first verdict that applies. Without `is_thorough`, only the rules that need no build are tried."""
    verdicts = (rule(facts) for rule in (_RULES if is_thorough else _CHEAP_RULES))
    return next(filter(None, verdicts), Verdict())
