"""The interpreter on terms that are written by hand, so that no TVM is needed."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relayreduce.graph.code import Flaw, Severity
from relayreduce.oracle.invariants import stays_valid
from relayreduce.runners.tir.worker.interpreter import interpret
from relayreduce.runners.tir.worker.terms import (
    Allocate,
    Axis,
    Block,
    Buffer,
    Expr,
    Function,
    Loop,
    Region,
    Store,
    While,
)


def term(value):
    if isinstance(value, Expr):
        return value
    return Expr("var" if isinstance(value, str) else "const", "int32", value=value)


def op(name, *operands, dtype="int32"):
    is_test = name in ("LT", "NE", "And")
    return Expr(name, "bool" if is_test else dtype, [term(x) for x in operands])


A, X = (Buffer(name, "int32", [term(4)], name) for name in "AX")
TRUE = Expr("const", "bool", value=1)


def load(buffer, index):
    return Expr("load", "int32", [term(index)], buffer)


def store(buffer, index, value):
    return Store(buffer, [term(index)], term(value))


def loop(name, extent, *body, **more):
    return Loop(name, name, term(0), term(extent), term(1), body, frozenset("AX"), **more)


def block(*body, kind="S", extent=4, writes=()):
    axis = Axis("v", "v", kind, term(0), term(extent), term("i"))
    return loop("i", 4, Block("b", [axis], TRUE, [], [], body, [], writes, frozenset("A")))


def meaning(*body, start=(1, 2, 3, 0), **options):
    return interpret(Function([A], [Allocate(X), *body]), [np.int32(start)], **options)


def result(*body):
    return meaning(*body)["outputs"][0].tolist()


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        (loop("i", 5, store(A, "i", 0)), "it writes A[4], out of the bounds [4]"),
        (store(A, 0, load(A, -1)), "it reads A[-1], out of the bounds [4]"),
        (store(A, 0, load(X, 2)), "it reads X[2], which was never written"),
        (store(A, 0, op("FloorDiv", 6, load(A, 3))), "integer division by zero, in FloorDiv(6, 0)"),
        (store(A, 0, op("Mul", 1 << 30, load(A, 1))), "signed overflow"),
        (store(A, 0, op("Div", -(1 << 31), -1)), "signed overflow"),
        (store(A, 0, op("shift_left", 1, 32)), "a shift out of range"),
        (
            store(A, 0, op("Cast", Expr("const", "float32", value=3e9))),
            "a float that no int32 holds",
        ),
        (store(A, 0, op("Select", op("LT", 1, 0), op("Div", 1, 0), 0)), "division by zero"),
        (op("assume", op("LT", 1, 0)), "`assume` is false"),
        (loop("i", 4, store(A, 0, "i"), promise="parallel"), "parallel loop i race for A[0]"),
    ],
)
def test_what_is_undefined_is_named(statement, text):
    assert text in meaning(statement)["fault"][1]


@pytest.mark.parametrize("guard", ["if_then_else", "Select"])
def test_a_guarded_read_is_no_fault(guard):
    shifted = op(guard, op("LT", "i", 3), load(A, op("Add", "i", 1)), 9)
    assert result(loop("i", 4, store(A, "i", shifted))) == [2, 3, 0, 9]


def test_a_read_of_what_an_earlier_iteration_wrote_is_no_fault():
    scan = loop("i", 3, store(X, op("Add", "i", 1), op("Add", load(X, "i"), 2)))
    assert result(store(X, 0, 1), scan, store(A, 0, load(X, 3)))[0] == 7


@pytest.mark.parametrize(
    ("name", "expected"), [("Div", -2), ("Mod", -1), ("FloorDiv", -3), ("FloorMod", 2)]
)
def test_divisions_round_as_named(name, expected):
    assert result(store(A, 0, op(name, -7, 3)))[0] == expected


def test_a_narrowing_cast_wraps():
    assert result(store(A, 0, op("Cast", op("Cast", 140, dtype="int8"))))[0] == -116


@pytest.mark.parametrize(
    ("statement", "text"),
    [
        (store(A, 0, op("q_multiply_shift", 1, 2, 3, 4)), "lacks q_multiply_shift"),
        (
            store(A, 0, op("Cast", op("Cast", 1, dtype="float8_e5m2"))),
            "lacks the dtype float8_e5m2",
        ),
        (While(TRUE, []), "sees no end"),
        (loop("i", 1 << 30, store(A, 0, load(A, 1)), is_reduction=True), "would take too long"),
    ],
)
def test_it_says_what_it_cannot_tell_and_gives_no_result(statement, text):
    found = meaning(statement)
    assert found["outputs"] is None and text in "".join(found["doubts"].values())


def test_the_ends_of_a_loop_that_is_too_long_are_checked():
    long = loop("i", 1 << 30, store(A, op("FloorDiv", "i", 1 << 27), 0), is_reduction=True)
    assert "A[7]" in meaning(long)["fault"][1]


def test_a_blank_output_must_be_written_whole():
    assert "A[3] unwritten" in meaning(loop("i", 3, store(A, "i", 0)), blank=[0])["fault"][1]


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        (block(store(A, "v", 0), extent=3), "an axis outside its domain"),
        (
            block(store(A, "v", 0), writes=[Region(A, [term(0)], [term(2)])]),
            "a region that is too small",
        ),
        (block(store(A, 0, "v")), "a spatial axis that is none"),
    ],
)
def test_what_a_block_declares_falsely_is_a_doubt(statement, kind):
    assert list(meaning(statement, is_scheduled=True)["doubts"]) == [kind]


def test_points_of_a_reduction_share_an_element_and_without_a_schedule_any_may():
    assert not meaning(block(store(A, 0, "v"), kind="R"), is_scheduled=True)["doubts"]
    assert not meaning(block(store(A, 0, "v")))["doubts"]


INDEX = st.tuples(*[st.integers(0, 3)] * 3)


@given(st.lists(st.tuples(INDEX, INDEX), min_size=1, max_size=3), st.integers(1, 4))
def test_running_iterations_at_once_changes_no_result(copies, rows):
    def index(a, b, c):
        return op("FloorMod", op("Add", op("Add", op("Mul", "i", a), op("Mul", "j", b)), c), 4)

    expected = [1, 2, 3, 0]
    for i, j in np.ndindex(rows, 2):
        for target, source in copies:
            expected[np.dot(target, (i, j, 1)) % 4] = (
                expected[np.dot(source, (i, j, 1)) % 4] + i + 1
            )
    body = [
        store(A, index(*t), op("Add", load(A, index(*s)), op("Add", "i", 1))) for t, s in copies
    ]
    assert result(loop("i", rows, loop("j", 2, *body))) == expected


def test_a_step_may_keep_a_doubt_but_adds_none():
    doubt, other, fault = Flaw("a", ""), Flaw("b", ""), Flaw("a", "", Severity.FATAL)
    assert stays_valid([doubt], [doubt]) and stays_valid([doubt], [])
    assert not stays_valid([doubt], [other]) and not stays_valid([doubt], [fault])
