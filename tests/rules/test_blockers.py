"""The rules by which a piece of a model is fed, rewritten and judged."""

import math
from dataclasses import replace
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from relayreduce.blockers.precision import is_within_half_precision, relative_error
from relayreduce.blockers.splice import with_inputs_of
from relayreduce.blockers.workaround import Workaround
from relayreduce.graph import Graph, Kind, Node, Region, Tensor, TensorType, leaf
from relayreduce.graph.sizes import with_symbolic_sizes
from relayreduce.options import Options


def given(node_id, actual, declared=None, name="x"):
    node = leaf(node_id, Kind.INPUT, Tensor(np.ones(actual, "float32")))
    return replace(node, name=name, type=TensorType(declared or actual, "float32"))


def program(*inputs, op="neg"):
    result = Node(9, Kind.OP, op, tuple(node.id for node in inputs))
    return Graph.of({node.id: node for node in (*inputs, result)}, Region(9))


@pytest.mark.parametrize(
    ("actual", "inferred", "expected"),
    [
        ((1, 5, 8), ("batch", "length", 8), ("batch", "length", 8)),
        ((5, 5), (5, "unknown"), (5, "length")),
        ((1, 1, 5), None, ("batch", 1, "length")),
        ((6,), ("unknown",), ("?",)),
    ],
)
def test_a_value_that_is_fed_in_keeps_its_symbolic_sizes(actual, inferred, expected):
    graph = program(given(0, (1, 5), ("batch", "length")))
    kind = inferred and TensorType(inferred, "float32")
    assert with_symbolic_sizes(graph, given(1, actual), kind).type.shape == expected


def test_a_rewrite_may_neither_fix_a_size_nor_add_an_input():
    original = program(given(0, (5,), ("n",)))
    assert with_inputs_of(original, program(given(3, (5,), ("m",)), op="abs")) is not None
    assert with_inputs_of(original, program(given(3, (5,)), op="abs")) is None
    assert with_inputs_of(original, program(given(3, (5,), ("m",)), given(4, (5,)))) is None


def test_a_workaround_counts_only_with_the_inputs_of_the_model():
    workaround = Workaround(SimpleNamespace(options=Options()), None, program(given(0, (2,))))
    assert not workaround.passes
    workaround.model = program(given(0, (2,)), op="abs")
    assert workaround.passes
    workaround.model = program(given(0, (2,)), given(1, (2,), name="cut"))
    assert not workaround.passes


def test_an_error_is_a_share_of_the_largest_value_and_any_other_difference_is_infinite():
    right = np.float32([100, 0, np.inf])
    assert relative_error([right], [np.float32([100, 1, np.inf])]) == pytest.approx(0.01)
    for wrong in ([100, 0, 0], [100, np.nan, np.inf], [100, 0]):
        assert relative_error([right], [np.float32(wrong)]) == math.inf
    assert relative_error([np.int64([1000])], [np.int64([1001])]) == math.inf


@pytest.mark.parametrize(
    ("dtype", "seen", "is_right"),
    [
        ("float16", 101, True),
        ("float16", 103, False),
        (ml_dtypes.bfloat16, 103, True),
        ("f", 101, False),
    ],
)
def test_only_in_reduced_precision_half_of_the_digits_are_enough(dtype, seen, is_right):
    assert is_within_half_precision([np.array([100], dtype)], [np.array([seen], dtype)]) == is_right
