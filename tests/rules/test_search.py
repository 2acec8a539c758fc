"""The search against cheap predicates, in a toy language of broadcasting operators."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import Toy, chain, evaluate, has_pair, ops, program, shrunk

from relayreduce.graph import Edit, Tensor
from relayreduce.search.driver import Search
from relayreduce.search.passes import PASSES, for_garbage, like_known
from relayreduce.search.problem import State


def test_a_known_bug_is_cut_out_in_one_check():
    graph = chain(["add", "sin", "add", "neg", "sin", "mul", "neg", "mul"])
    problem = Toy(has_pair("neg", "sin"))
    known = like_known([["dot"], ["neg", "sin"]])
    assert ops(Search(problem, State(graph)).run([known]).graph) == ["neg", "sin"]
    assert len(problem.counted) == 1


@st.composite
def programs(draw):
    steps = []
    for at in range(2, draw(st.integers(3, 25))):
        op = draw(st.sampled_from(["neg", "sin", "add", "mul"]))
        steps.append((op, at - 1, *[draw(st.integers(0, at - 1))] * (op in ("add", "mul"))))
    return program([(3, 4), (4,)], steps)


@given(programs(), st.integers(2, 5))
def test_every_step_is_smaller_and_the_search_ends_whatever_the_predicate(graph, modulus):
    def fails(candidate):
        return int(candidate.content_digest, 16) % modulus == 0

    _, steps, _ = shrunk(graph, fails)
    for before, after in itertools.pairwise(steps):
        is_renamed = after.graph.content_digest == before.graph.content_digest
        assert after.size < before.size or (is_renamed and after is steps[-1])
    assert all(fails(step.graph) for step in steps[1:])


@given(programs())
def test_threads_change_neither_the_result_nor_the_checks_and_a_result_is_final(graph):
    def fails(candidate):
        return set(ops(graph)[:2]) <= set(ops(candidate))

    result, _, alone = shrunk(graph, fails)
    threaded, _, together = shrunk(graph, fails, jobs=3)
    assert (threaded.digest, together.counted) == (result.digest, alone.counted)
    assert shrunk(result, fails)[0].digest == result.digest


def test_a_bug_deep_in_thousands_of_operators_is_found_without_recursion():
    graph = chain(["neg"] * 1500 + ["sin", "mul"] + ["neg"] * 1500)
    result, _, problem = shrunk(graph, has_pair("sin", "mul"))
    assert ops(result) == ["sin", "mul"]
    assert len(set(problem.counted)) < 600


@pytest.mark.parametrize(
    ("name", "left"),
    [
        ("outputs", ["neg", "sin", "mul"]),
        ("cut", ["sin", "mul", "neg", "neg"]),
        ("bypass", ["sin", "mul", "neg"]),
    ],
)
def test_each_structural_pass_alone(name, left):
    graph = chain(["neg", "sin", "mul", "neg", "neg"])
    assert ops(shrunk(graph, has_pair("sin", "mul"), [name])[0]) == left


def test_a_cut_holds_the_value_that_was_computed():
    graph = chain(["neg", "sin"])
    result = shrunk(graph, lambda candidate: "sin" in ops(candidate), ["cut"])[0]
    assert result.leaves[0].value == Tensor(-graph.leaves[0].value.array)


def test_equal_sizes_move_together_only_where_an_operator_ties_them():
    graph = program([(6, 6), (6, 6)], [("dot", 0, 1)])
    result = shrunk(graph, lambda candidate: candidate[0].type.shape[1] >= 5, ["shapes"])[0]
    assert [node.type.shape for node in result.leaves] == [(1, 5), (5, 1)]


def test_a_program_that_reads_garbage_keeps_room_for_it():
    start = State(program([(64, 3), (3, 40)], [("dot", 0, 1)]))
    result = Search(Toy(lambda graph: ops(graph) == ["dot"]), start).run(for_garbage(PASSES)).graph
    assert [node.type.shape for node in result.leaves] == [(16, 3), (3, 16)]


def test_only_the_value_that_matters_stays_odd():
    graph = chain(["neg"])
    graph = Edit(put=[graph[0].holding(Tensor(np.float32([0.377, 88.51234])))]).apply(graph)
    result = shrunk(
        graph, lambda candidate: 88.4 < candidate[0].value.array.max() < 88.7, ["values"]
    )[0]
    assert result[0].value == Tensor(np.float32([0, 88.5]))


def test_other_tensors_bring_back_a_failure_that_an_edit_lost():
    def fails(graph):
        values = evaluate(graph)
        return any(node.op == "sin" and (values[node.inputs[0]] < 0).all() for node in graph)

    graph = chain(["neg", "sin"])
    graph = Edit(put=[graph[0].holding(Tensor(np.float32([1])))]).apply(graph)
    assert ops(shrunk(graph, fails, ["bypass"])[0]) == ["neg", "sin"]
    assert ops(shrunk(graph, fails, ["rescue"])[0]) == ["sin"]
