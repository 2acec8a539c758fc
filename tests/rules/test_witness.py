"""The witness is found before any edit, is proven on the original, and holds the search to its bug."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from toy import ToyRules, build, chain, has, op, tensor
from toy_compiler import ToyCompiler, fault, garbage, miscomputes, shrink, toy_job

from relayreduce.cli.terminal import Terminal
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.graph import Kind, TensorType
from relayreduce.graph.nudge import nudged
from relayreduce.graph.sizes import with_symbolic_sizes
from relayreduce.oracle.repair import cut_out
from relayreduce.oracle.symptom import Symptom

WRONG_SIGMOID = miscomputes("A", sigmoid=np.tanh)


def placed(graph):
    nodes = {node.id: replace(node, place=f"line {node.id}") for node in graph}
    return type(graph).of(nodes, graph.main)


def report_of(graph, *faults, **options):
    return shrink(toy_job(placed(graph), ToyCompiler(*faults), **options)).report


def operators(report):
    return [operator["op"] for operator in report["operators"]]


@pytest.mark.parametrize("before", [0, 70, 140])
def test_the_first_wrong_operator_is_found_in_one_look_wherever_it_lies(before):
    report = report_of(
        chain(["neg"] * before + ["sigmoid"] + ["neg"] * (140 - before)), WRONG_SIGMOID
    )
    assert report["witness"]["first_wrong"] == {"op": "sigmoid", "place": f"line {before + 1}"}
    assert report["witness"]["original_passes"] is True
    assert report["steps"][0]["operators"] == 1


def test_an_original_that_still_fails_without_the_witness_says_so():
    faults = miscomputes("A", sigmoid=np.tanh, sin=np.cos)
    result = shrink(toy_job(chain(["neg", "sigmoid", "neg", "sin", "neg"]), ToyCompiler(faults)))
    assert result.report["witness"]["original_passes"] is False
    assert "the original still fails" in result.files["issue.md"].decode()


def test_an_error_that_only_the_proof_meets_proves_nothing():
    def is_proof(graph):
        return len(graph.operators) == 4 and not has("sigmoid")(graph)

    faults = WRONG_SIGMOID, fault("A", is_proof, Symptom("compile-error", "f: no"))
    report = report_of(chain(["neg", "sin", "sigmoid", "abs", "neg"]), *faults)
    assert report["witness"]["original_passes"] is None


def test_a_recorded_value_takes_the_symbolic_sizes_of_the_inputs():
    x = replace(tensor("x", np.ones((1, 3, 1))), type=TensorType(("batch", "length", 1), "float32"))
    graph = build(x, op("sin", 0), op("add", 0, 1))
    rest = cut_out(
        graph, [1], {1: x.value}, sized=lambda cut: with_symbolic_sizes(graph, cut, None)
    )
    assert rest[1].type == x.type


def test_every_operator_of_the_wrong_kind_is_made_right_for_the_proof():
    report = report_of(chain(["neg", "sigmoid", "neg", "sigmoid", "neg"]), WRONG_SIGMOID)
    assert (report["witness"]["original_passes"], report["witness"]["alike"]) == (True, 2)


def test_a_wrong_value_that_reaches_no_output_is_passed_over():
    graph = build(
        tensor("x", [1, 2, 3]),
        op("sin", 0),
        op("shape", 1),
        op("cast", 2, dtype="float32"),
        op("sigmoid", 0),
        op("mul", 3, 4),
    )
    report = report_of(graph, miscomputes("A", sigmoid=np.tanh, sin=np.cos))
    assert operators(report) == ["sigmoid"]


def test_a_failure_on_most_values_does_not_slip_to_one_that_needs_a_zero():
    def wrong(x):
        return np.where(x == 0, 9, np.where(x > 5, -x, x)).astype(x.dtype)

    graph = build(tensor("x", [6.5, 7.5]), op("abs", 0))
    result = shrink(toy_job(graph, ToyCompiler(miscomputes("A", abs=wrong))))
    assert result.report["witness"]["needs_special_values"] is False
    assert "gives `-" in result.files["issue.md"].decode()


def test_a_failure_on_values_that_the_program_makes_special_still_loses_its_elements():
    def wrong(x):
        return np.where(x == 2, 9, np.abs(x)).astype(x.dtype)

    graph = build(tensor("x", [1.5, 2.5, 3.5]), op("floor", 0), op("abs", 1))
    report = report_of(graph, miscomputes("A", abs=wrong), skip=["cut"])
    assert (operators(report), report["elements_after"]) == (["abs"], 1)


def test_the_wrong_operator_is_not_swapped_for_another_that_fails_too():
    faults = miscomputes("A", sigmoid=np.tanh, abs=lambda x: x + 5)
    assert operators(report_of(chain(["sigmoid"]), faults)) == ["sigmoid"]


def test_stray_memory_has_no_witness_and_says_why():
    report = report_of(chain(["neg", "sin", "abs", "neg"]), fault("A", has("sin"), garbage))
    assert (operators(report), report["witness"]) == (["sin"], None)
    assert "change from run to run" in report["why_no_witness"]


def test_another_failure_is_listed_only_if_its_program_is_valid(monkeypatch):
    def is_bare(graph):
        return any(node.op == "affine" and node.attrs.get("scale") != 3 for node in graph)

    graph = build(tensor("x", [1, 2]), op("affine", 0, scale=3))
    faults = fault("A", has("affine")), fault("B", is_bare, Symptom("compile-error", "f: no"))
    assert len(report_of(graph, *faults)["others"]) == 1
    monkeypatch.setattr(ToyRules, "is_valid", lambda _, node: node.attrs.get("scale") == 3)
    assert report_of(graph, *faults)["others"] == []


@given(arrays("float32", st.integers(1, 6), elements=st.floats(width=32)))
def test_a_nudge_leaves_no_zero_and_no_nan(array):
    array[np.abs(array) < 1e-30] = 0
    graph = build(tensor("x", array), op("abs", 0))
    (moved,) = nudged(graph, [Kind.INPUT], {}, ToyRules()).tensors(Kind.INPUT).values()
    assert np.isfinite(moved.array).all() and moved.array.all()


def test_two_bugs_of_one_operator_stay_apart_if_their_witnesses_differ():
    key = BugKey(("mismatch", "", "importer"), ("Resize",), "", False, ("mode=linear",))
    assert key.is_like(replace(key, settings=("mode=linear", "float16")))
    assert key.is_like(replace(key, needs_special_values=None, settings=()))
    assert not key.is_like(replace(key, settings=("mode=cubic",)))
    assert not key.is_like(replace(key, needs_special_values=True))


def test_the_progress_line_names_the_stage_and_tells_a_stall(monkeypatch):
    monkeypatch.setattr("time.monotonic", lambda: 100)
    terminal = Terminal(is_quiet=True, is_verbose=False)
    terminal.progress("finding the witness", 40, 7)
    assert terminal.line(101) == "finding the witness: 40 operators, 7 checks"
    assert terminal.line(130).endswith("7 checks, no gain for 30 s")
