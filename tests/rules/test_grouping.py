"""Finding a triage's cases, and grouping what became of them."""

import os
from pathlib import Path

import msgspec
import pytest
from msgspec.structs import replace

from relayreduce.campaign.cases import find_cases
from relayreduce.campaign.grouping import summarise
from relayreduce.campaign.stamps import Stamps
from relayreduce.campaign.task import CaseResult, Outcome
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.options import Options
from relayreduce.oracle.symptom import error_symptom
from relayreduce.report.report import BugSummary
from relayreduce.report.summary import triage_summary


def entry(operators, verdict="miscompile", message="", signature="", status="reduced"):
    kind = "compile-error" if signature else "mismatch"
    bug = {
        "status": status,
        "symptom": {"kind": kind, "signature": signature, "message": message},
        "culprit_passes": ["P"],
        "verdict": verdict,
        "ops_after": len(operators),
        "elements_after": 1,
        "kinship": {"cause": [kind, signature, verdict or "", "P"], "operators": operators},
    }
    return CaseResult(Outcome.BUG, bugs=[msgspec.convert(bug, BugSummary)])


def members(groups):
    return [(group["smallest"], group["cases"], group["is_new"]) for group in groups]


def test_the_best_result_stands_for_its_group_and_rounding_stands_apart():
    entries = {
        "a": entry(["add", "sin"]),
        "b": entry(["sin"], status="duplicate"),
        "c": entry(["exp"]),
        "d": entry(["sin"], "rounding"),
        "e": CaseResult(Outcome.NO_FAILURE, "fine"),
    }
    summary = summarise(entries, {"b"}, 6)
    assert members(summary["groups"]) == [("a", ["a", "b"], False), ("c", ["c"], True)]
    assert members(summary["rounding"]) == [("d", ["d"], True)]
    assert (summary["no_failure"], summary["done"]) == ([{"case": "e", "message": "fine"}], 5)


def test_the_last_line_counts_no_case_twice():
    entries = {
        "a": replace(entry(["sin"], "rounding"), not_as_recorded="the fuzzer saw a crash"),
        "b": CaseResult(Outcome.NO_FAILURE, "fine"),
    }
    assert triage_summary(summarise(entries, set(), 2), Path("out")) == (
        "bugs: 0, cases: 2 (1 with another failure than recorded), rounding: 1, no failure: 1. "
        "See out/triage.md"
    )


def test_stored_signatures_are_grouped_by_the_rules_of_today():
    lacks = "The following operators are not supported for frontend ONNX: "
    stored = "f: The following operators are not supported for frontend ONNX"
    entries = {op: entry([op], None, lacks + op, stored) for op in ("Col2Im", "ReduceL1")}
    assert [group["count"] for group in summarise(entries, set(), 2)["groups"]] == [1, 1]


def test_a_case_that_is_a_link_changes_with_its_target(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "target").write_text("one")
    os.symlink(tmp_path / "target", tmp_path / "cases/1.relay")
    (case,) = find_cases(tmp_path / "cases", tmp_path / "out").cases
    before = Stamps(Options()).of(case)
    (tmp_path / "target").write_text("another")
    assert Stamps(Options()).of(case) != before


def error(operator, message, place="src/a.cc:3", verdict="", culprit="P"):
    signature = error_symptom("compile", f"TVMError: {message}", "", "f").signature
    return BugKey(("compile-error", signature, verdict, culprit), (operator,), place)


@pytest.mark.parametrize(
    ("first", "second", "is_one"),
    [
        (error("cos", "Check failed: of x"), error("ceil", "Check failed: of y"), True),
        (
            error("pad", "Check failed: cannot find ShapeFunc for pad"),
            error("flip", "Check failed: cannot find ShapeFunc for flip"),
            False,
        ),
        (
            error("Cos", "cannot lower tir.cos of int32"),
            error("Sin", "cannot lower tir.sin of int8"),
            True,
        ),
        (error("add", "bad pool2d layout"), error("add", "bad pool3d layout"), False),
        (
            error("add", "Check failed: n == 1"),
            error("add", "Check failed: n == 2", "src/a.cc:9"),
            False,
        ),
        (error("add", "Check failed: it"), error("add", "Check failed: it", culprit="Q"), False),
        (
            error("add", "Check failed: it"),
            error("add", "Check failed: it", verdict="undefined"),
            False,
        ),
        (
            error("add", "Check failed: rank", "src/type_solver.cc:6"),
            error("add", "Check failed: axis", "src/type_solver.cc:6"),
            False,
        ),
        (
            error("Cos", "Cos is not supported", verdict="unsupported"),
            error("Sin", "Sin is not supported", verdict="unsupported"),
            False,
        ),
        (error("add", "the same words", ""), error("cos", "the same words"), True),
    ],
)
def test_errors_are_grouped_by_the_check_that_fails(first, second, is_one):
    assert first.is_like(second) == second.is_like(first) == is_one


def test_two_results_that_each_run_a_line_of_their_own_are_two_bugs():
    def key(*lines):
        return BugKey(("mismatch", "", "importer"), ("Pad",), path=(("onnx_frontend.py", lines),))

    assert key(1, 2).is_like(key(1, 2, 3))
    assert not key(1, 2).is_like(key(1, 3))


def test_a_case_with_several_bugs_is_in_several_groups():
    bugs = [*entry(["sin"]).bugs, replace(entry(["exp"]).bugs[0], folder="bugs/2")]
    entries = {"a": CaseResult(Outcome.BUG, bugs=bugs), "b": entry(["exp", "add"])}
    groups = summarise(entries, set(), 2)["groups"]
    assert [(group["cases"], group["issue"]) for group in groups] == [
        (["a", "b"], "cases/a/bugs/2/issue.md"),
        (["a"], "cases/a/issue.md"),
    ]
