"""`--all` on the toy compiler."""

import json

import pytest
from toy import build, chain, has, has_pair, op, tensor
from toy_compiler import ERROR, ToyCompiler, fault, shrink, toy_job

from relayreduce import Listener
from relayreduce.report.summary import summary

IN_A_ROW = chain(["neg", "sin", "abs", "neg", "sigmoid", "neg"])
SHARING = build(tensor("x", [1, 2]), op("sin", 0), op("abs", 1), op("sigmoid", 1), op("add", 2, 3))
SIN_THEN_ABS, SIGMOID = has_pair("sin", "abs"), has("sigmoid")


def every_bug(program, *faults, folder=None, **options):
    return shrink(toy_job(program, ToyCompiler(*faults), all=True, **options), folder)


def found(result):
    bugs = result.report["bugs"]
    return sorted((*bug["culprit_passes"], *bug["kinship"]["operators"]) for bug in bugs)


@pytest.mark.parametrize(
    ("faults", "bugs"),
    [
        ([fault("A", SIN_THEN_ABS)], [("A", "abs", "sin")]),
        ([fault("A", SIN_THEN_ABS), fault("B", SIGMOID)], [("A", "abs", "sin"), ("B", "sigmoid")]),
        ([fault("A", SIN_THEN_ABS), fault("A", SIGMOID)], [("A", "abs", "sin"), ("A", "sigmoid")]),
        (
            [fault("A", SIGMOID, ERROR), fault("B", SIN_THEN_ABS)],
            [("A", "sigmoid"), ("B", "abs", "sin")],
        ),
        ([fault("A", has("neg")), fault("B", SIGMOID)], [("A", "neg"), ("B", "sigmoid")]),
    ],
    ids=["one", "two passes", "one pass", "behind an error", "one bug in three places"],
)
def test_each_bug_is_found_once(faults, bugs):
    result = every_bug(IN_A_ROW, *faults)
    assert (found(result), result.report["has_no_other_bug"]) == (bugs, True)


def test_an_operator_that_two_bugs_share_is_left_for_the_second():
    result = every_bug(SHARING, fault("A", SIN_THEN_ABS), fault("B", has_pair("sin", "sigmoid")))
    assert found(result) == [("A", "abs", "sin"), ("B", "sigmoid", "sin")]


def test_a_bug_that_only_shrinking_makes_is_not_listed():
    result = every_bug(IN_A_ROW, fault("A", SIN_THEN_ABS), fault("B", has_pair("abs", "sigmoid")))
    assert found(result) == [("A", "abs", "sin")]


def test_a_bug_that_keeps_coming_back_is_switched_off():
    notes = []

    class Noting(Listener):
        note = staticmethod(notes.append)

    program = chain(["neg", "abs"] * 8)
    result = every_bug(program, fault("A", has("neg")), listener=Noting())
    assert (found(result), result.report["has_no_other_bug"]) == ([("A", "neg")], True)
    assert "looking for more, but not in A" in notes


def test_a_bug_that_cannot_be_taken_away_ends_the_search_with_a_note():
    result = every_bug(IN_A_ROW, fault([], effect=ERROR))
    assert not result.report["has_no_other_bug"]
    assert "may hold more bugs" in result.report["notes"][-1]


def test_each_bug_has_a_folder_which_a_plain_shrink_leaves_alone(tmp_path):
    faults = fault("A", SIN_THEN_ABS), fault("B", SIGMOID)
    result = every_bug(IN_A_ROW, *faults, folder=tmp_path)
    assert "in bugs/2/" in summary(result)
    plain = shrink(toy_job(IN_A_ROW, ToyCompiler(*faults)), tmp_path)
    assert "the original still fails with it; --all" in summary(plain)
    report = json.loads((tmp_path / "report.json").read_text())
    assert [bug["folder"] for bug in report["bugs"]] == [".", "bugs/2"]
    second = json.loads((tmp_path / "bugs/2/report.json").read_text())
    assert second["culprit_passes"] == report["bugs"][1]["culprit_passes"]
