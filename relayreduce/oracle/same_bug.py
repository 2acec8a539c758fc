"""Tells whether a program shows a bug, and whether two failures that were seen apart are one.

`invariants.py` lists what else a smaller program must keep.
"""

from __future__ import annotations

import functools
from dataclasses import replace

from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.fuzzer_log import FuzzerLog
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import (
    CRASH,
    ERRORS,
    ILL_FORMED,
    MISMATCH,
    NONDETERMINISTIC,
    NOT_WELL_FORMED,
    TIMEOUT,
    WAS_PRINTED,
    Symptom,
    steady_words,
)

RATE_TRIALS = 20
_QUICK_TRIALS = 4
_BARELY_UNSTEADY = 2  # So few distinct results in one check may be chance.
_MOST_OPERATORS_TO_REPEAT = 20


def look(checker: Checker, bug: Bug, graph: Graph) -> Finding:
    """Returns the finding of the first trial that shows the bug's symptom, or else that of the last trial."""
    for trial in range(bug.trials - 1):
        if (finding := _observe(checker, bug, graph, trial)).symptom == bug.symptom:
            return finding
    return _observe(checker, bug, graph, bug.trials - 1)


def _observe(checker: Checker, bug: Bug, graph: Graph, trial: int) -> Finding:
    return checker.observe(graph, bug.good, bug.bad, bug.mode, bug.symptom, trial, bug.tolerance)


def shows(checker: Checker, bug: Bug, graph: Graph) -> bool:
    return look(checker, bug, graph).symptom == bug.symptom


def confirmed(checker: Checker, bug: Bug, graph: Graph) -> Finding | None:
    """Returns the finding of stock builds in new processes if they show this bug, and otherwise None."""
    finding = look(checker, replace(bug, mode=Mode.FRESH), graph)
    if finding.symptom not in bug.confirming_symptoms:
        return None
    is_unsteady = finding.symptom == Symptom(NONDETERMINISTIC)
    is_faint = is_unsteady and finding.distinct_runs <= _BARELY_UNSTEADY
    return None if is_faint and bug.stock_symptoms else finding


def is_another(bug: Bug, symptom: Symptom) -> bool:
    """Returns whether a candidate's symptom is worth reporting as a separate bug."""
    is_apart = symptom.kind == TIMEOUT or symptom.on_both_sides or symptom.is_no_finding
    return not is_apart and not symptom.is_like(bug.symptom)


def measured_rate(checker: Checker, bug: Bug, graph: Graph) -> float:
    def share(trials: int) -> float:
        findings = checker.threads.map(
            functools.partial(_observe, checker, bug, graph), range(trials)
        )
        return sum(finding.symptom == bug.symptom for finding in findings) / trials

    # A crash takes the kernel cache with it, so each trial of a large program is a full build.
    is_large = len(graph.operators) > _MOST_OPERATORS_TO_REPEAT and bug.symptom.kind == CRASH
    is_steady = bug.rate >= 1 and share(1 if is_large else _QUICK_TRIALS) == 1
    return 1.0 if is_steady else share(RATE_TRIALS)


def is_recorded(record: FuzzerLog, symptom: Symptom) -> bool:
    """Returns whether a symptom matches a fuzzer's log, which may lack the exception's name or part of its text."""
    if record.kind in ERRORS and symptom.is_error:
        recorded, seen = (
            {word for word in steady_words(text) if not word.endswith("Error")}
            for text in (record.message, symptom.message)
        )
        return WAS_PRINTED in record.log or recorded <= seen or seen <= recorded
    return record.kind in (None, symptom.kind, MISMATCH if symptom.is_wrong_result else None)


def is_same_error(theirs: Symptom, ours: Symptom) -> bool:
    """Compares two errors loosely, since a reporter's script calls TVM from other functions and with other names."""
    if not theirs.is_error or not ours.is_error:
        return theirs.kind == ours.kind
    left, right = (set(s.signature.partition(": ")[2].split()) for s in (theirs, ours))
    is_same_place = bool(theirs.place) and theirs.place == ours.place
    return left == right or (is_same_place and 2 * len(left & right) >= len(left | right))


def is_same_in_imported_form(bug: Bug, imported: Bug) -> bool:
    """Returns whether the imported program fails on the model's bad side, with the model's symptom."""
    are_wrong = imported.symptom.is_wrong_result and bug.symptom.is_wrong_result
    return imported.bad == bug.bad.after_import and (
        are_wrong or imported.symptom.is_like(bug.symptom)
    )


def script_shows(symptom: Symptom, seen: Symptom | None) -> bool:
    """Returns whether `repro.py` failed as expected. The script reports no build phase, and kills itself on a hang."""
    if seen is None:
        return False
    if symptom.kind == ILL_FORMED:
        return NOT_WELL_FORMED in seen.message
    if symptom.is_error:
        # A signature starts with the Python caller, which may be the script itself.
        words = {error.signature.split(": ", 1)[-1] for error in (symptom, seen)}
        return seen.is_error and len(words) == 1
    alike = {NONDETERMINISTIC: MISMATCH, TIMEOUT: CRASH}
    return seen.kind in (symptom.kind, alike.get(symptom.kind))
