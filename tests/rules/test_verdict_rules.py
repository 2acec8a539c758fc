"""The verdict rules on given measurements, and the measurements on the toy compiler."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from toy import build, evaluate, op, ops, tensor
from toy_compiler import ERROR, WRONG, ToyCompiler, fault, off_by, shrink, toy_job

from relayreduce import NoFailureError
from relayreduce.diagnosis.departures import Departure
from relayreduce.diagnosis.hazards import faults
from relayreduce.diagnosis.measurements import Measurements, WideRun
from relayreduce.diagnosis.noise import ulps
from relayreduce.diagnosis.undefined import find_undefined
from relayreduce.diagnosis.verdict import weigh
from relayreduce.graph import Edit, Tensor, leaf
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.operations import Operation
from relayreduce.oracle.bug import Cure
from relayreduce.oracle.compare import FORM, Difference
from relayreduce.oracle.symptom import Symptom

AGREES, DIFFERS = (WideRun("float64", None, Difference(m), (0, 1000)) for m in (0, 9))
LACKS = replace(ERROR, message="OpNotImplemented: Det")


def departing(excess, is_measured=True):
    return Departure("exp", "float32", excess, excess, is_measured)


USUAL = {
    "flaws": (),
    "doubt": "",
    "wrong_form": None,
    "open_nan": None,
    "bug": WRONG,
    "undefined": None,
    "blames_importer": False,
    "packed_dtype": None,
    "third_opinion": None,
    "difference": Difference(1000),
    "departure": departing(401),
    "wide": AGREES,
    "wide_departure": None,
}


def failing(symptom, **fields):
    return {"bug": replace(WRONG, symptom=symptom, **fields)}


@pytest.mark.parametrize(
    ("measured", "verdict"),
    [
        ({"undefined": Flaw("", "", Severity.UNDEFINED)}, "undefined"),
        (failing(replace(LACKS, on_both_sides=True)), "unsupported"),
        (failing(LACKS) | {"blames_importer": True}, "unsupported"),
        (failing(LACKS), None),
        (failing(ERROR) | {"blames_importer": True, "packed_dtype": "int4"}, "unsupported"),
        (failing(ERROR) | {"packed_dtype": "int4"}, None),
        ({"blames_importer": True, "packed_dtype": "int4"}, "importer"),
        (failing(replace(LACKS, on_both_sides=True), cures=(Cure(("A",)),)), None),
        (failing(ERROR) | {"blames_importer": True}, "importer"),
        (failing(Symptom("nondeterministic")), "nondeterministic"),
        ({"difference": None}, "undecided"),
        ({"difference": Difference(9, traits=(FORM,)), "departure": None}, "miscompile"),
        ({}, "miscompile"),
        ({"wide": None, "blames_importer": True}, "importer"),
        ({"third_opinion": ("reference", True, False)}, "miscompile"),
        ({"third_opinion": ("reference", False, True)}, "undecided"),
        ({"wide": replace(AGREES, errors=(1000, 0)), "departure": departing(400)}, "rounding"),
        ({"wide": replace(AGREES, errors=(1000, 0)), "departure": departing(np.inf)}, "rounding"),
        ({"wide": replace(AGREES, errors=(1000, 0))}, "undecided"),
        ({"wide": replace(DIFFERS, errors=(1000, 0))}, "miscompile"),
        ({"departure": departing(20)}, "rounding"),
        ({"departure": departing(400)}, "undecided"),
        ({"departure": departing(1e6, is_measured=False)}, "undecided"),
        ({"departure": None}, "undecided"),
        (
            {"departure": departing(1), "wide_departure": Departure("erf", "float64", 1e9, 1e9)},
            "rounding",
        ),
        ({"departure": departing(1), "wide": DIFFERS, "wide_departure": departing(1)}, "rounding"),
        (
            {"departure": departing(1), "wide": DIFFERS, "wide_departure": departing(1e9)},
            "miscompile",
        ),
    ],
)
def test_verdicts(measured, verdict):
    assert weigh(SimpleNamespace(**USUAL | measured)).name == verdict


def test_at_a_glance_nothing_is_measured():
    assert (
        weigh(
            SimpleNamespace(bug=WRONG, undefined=None, flaws=(), doubt=""), is_thorough=False
        ).name
        is None
    )


class OneWrongOperator(ToyCompiler):
    """The bad side's first `name` is off by so many ulps, in float32 and narrower."""

    def __init__(self, name, error):
        super().__init__()
        self.name, self.error = name, error

    def run(self, graph, side, effort):
        for node in [node for node in graph if node.op == self.name and side.level][:1]:
            value = np.asarray(evaluate(graph)[node.id])
            if value.dtype != "float64":
                wrong = (value + self.error * ulps(value, value.dtype.name)).astype(value.dtype)
                graph = Edit(put=[leaf(node.id, graph.leaves[0].kind, Tensor(wrong))]).apply(graph)
        return super().run(graph, side, effort)


def magnified(dtype, factor):
    x = tensor("x", [0.3, 0.7, 1.1], dtype)
    return build(x, op("sigmoid", 0), tensor("k", factor, dtype), op("mul", 1, 2), op("sin", 3))


@pytest.mark.parametrize(
    ("graph", "error", "verdict"),
    [
        (magnified("float32", 1e6), 1, "rounding"),
        (magnified("float32", 1e6), 100, "undecided"),
        (magnified("float32", 1e6), 1e6, "miscompile"),
        (magnified("float16", 100), 2, "rounding"),
        (
            build(
                tensor("x", [0.0]),
                op("sigmoid", 0),
                tensor("k", 2),
                op("mul", 1, 2),
                op("floor", 3),
            ),
            -1,
            "rounding",
        ),
    ],
    ids=["one ulp", "a hundred", "a million", "float16", "a threshold"],
)
def test_a_difference_is_judged_where_it_starts(graph, error, verdict):
    found = weigh(
        Measurements(toy_job(graph, OneWrongOperator("sigmoid", error)).context.probe(WRONG), graph)
    )
    assert found.name == verdict
    assert found.evidence[0].startswith("It is first seen where sigmoid is off by")


def test_an_operator_that_is_wrong_at_a_threshold_is_no_rounding():
    graph = build(tensor("x", [1.0]), op("floor", 0))
    job = toy_job(graph, ToyCompiler(fault("A", effect=off_by(-1))))
    assert weigh(Measurements(job.context.probe(WRONG), graph)).name == "miscompile"


TOP = 2**63 - 1


@pytest.mark.parametrize(
    ("operation", "operands", "dtype", "kind"),
    [
        ("ADD", [TOP - 1, 1], "int64", None),
        ("ADD", [TOP, 1], "int64", "signed overflow"),
        ("ADD", [255, 1], "uint8", None),
        ("SUBTRACT", [-127, 1], "int8", None),
        ("SUBTRACT", [-128, 1], "int8", None),
        ("MULTIPLY", [2**16, 2**15], "int32", "signed overflow"),
        ("POWER", [3, 39], "int64", None),
        ("POWER", [3, 40], "int64", "signed overflow"),
        ("ABSOLUTE", [-(2**31)], "int32", "signed overflow"),
        ("DIVIDE", [-(2**31), -1], "int32", "signed overflow"),
        ("REMAINDER", [-(2**31), -1], "int32", "signed overflow"),
        ("REMAINDER", [1, 0], "uint8", "integer division by zero"),
        ("SHIFT", [1, 31], "uint32", None),
        ("SHIFT", [1, 32], "uint32", "a shift out of range"),
        ("CAST", [127.9], "int8", None),
        ("CAST", [-0.9], "uint8", None),
        ("CAST", [2.0**31], "int32", "a float that no int32 holds"),
        ("CAST", [np.nan], "int64", "a float that no int64 holds"),
    ],
)
def test_what_is_undefined(operation, operands, dtype, kind):
    arrays = [np.array(x, "float32" if operation == "CAST" else dtype) for x in operands]
    found = (name for name, values in faults(Operation[operation], arrays, dtype) if values)
    with np.errstate(all="ignore"):
        assert next(found, None) == kind


BIG = 2_000_000_000


@pytest.mark.parametrize(
    ("graph", "text"),
    [
        (
            build(tensor("x", [1, 2]), tensor("i", [1, 2], "int32"), op("take", 0, 1)),
            "an index out of range in take: 2 where the size is 2",
        ),
        (
            build(
                tensor("x", [[BIG, BIG]], "int32"),
                tensor("y", [[1], [1]], "int32"),
                op("dot", 0, 1),
            ),
            "signed overflow in dot: no int32 holds 4000000000",
        ),
        (
            build(tensor("x", [1, BIG], "int32"), op("neg", 0), op("add", 1, 1)),
            "signed overflow in add(-2000000000, -2000000000), whose result is int32",
        ),
    ],
)
def test_undefined_behaviour_is_named_with_its_values(graph, text):
    assert find_undefined(toy_job(graph, ToyCompiler()).context.probe(WRONG), graph).text == text


def overflows(graph):
    values = evaluate(graph)
    sums = (sum(values[i].astype(int) for i in n.inputs) for n in graph if n.op == "add")
    return graph.leaves[0].type.dtype == "int32" and any((abs(x) >= 2**31).any() for x in sums)


OVERFLOWING = build(tensor("x", [BIG], "int32"), op("add", 0, 0), op("abs", 1))


def test_a_failure_that_needs_the_overflow_is_undefined_and_no_bug():
    result = shrink(toy_job(OVERFLOWING, ToyCompiler(fault("A", overflows))), None)
    assert (result.verdict, result.ops_after) == ("undefined", 1)
    assert result.files["issue.md"].startswith(b"# [Toy] ")


def test_a_bug_beside_an_overflow_is_still_a_bug():
    result = shrink(toy_job(OVERFLOWING, ToyCompiler(fault("A", lambda g: "abs" in ops(g)))), None)
    assert (result.verdict, result.ops_before, result.ops_after) == ("miscompile", 2, 1)


def test_a_defined_program_does_not_shrink_into_an_undefined_one():
    def fails(graph):
        return overflows(graph) or ops(graph) == ["affine", "add"]

    graph = build(tensor("x", [BIG], "int32"), op("affine", 0, scale=-1), op("add", 0, 1))
    result = shrink(toy_job(graph, ToyCompiler(fault("A", fails))), None)
    assert (result.verdict, result.ops_after) == ("miscompile", 2)


def test_tensors_of_our_own_drawing_make_no_program_undefined():
    drawn = replace(OVERFLOWING[0], value=None, type=Tensor(np.ones(99, "int32")).type)
    graph = build(drawn, op("affine", 0, shift=BIG), op("add", 1, 1))
    with pytest.raises(NoFailureError, match=r"drawn tensors were left out.*signed overflow"):
        shrink(toy_job(graph, ToyCompiler(fault("A", overflows))), None)
