"""What examines whether a program is defined, on real TVM and onnxruntime."""

import numpy as np
import onnx
import pytest
from support import HEADER
from test_verdicts import f32, i32, i64, model, relax, relay

import relayreduce
from relayreduce.diagnosis.hazards import UNEXAMINED
from relayreduce.diagnosis.undefined import examine
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.session import open_session
from relayreduce.find.variants import variants
from relayreduce.formats.source import Source
from relayreduce.options import Listener, Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import MISMATCH, Symptom

LARGEST = 2**31 - 1
OVERFLOW = "signed overflow"
STEP = "b (int64 i, bool go, int32 s) => (bool on, int32 r) { on = Identity(go) r = Add(s, one) }"
SUM = "b (int32 s, int32 e) => (int32 r) { r = Add(s, e) }"
FUNCTION = """<ir_version: 9, opset_import: ["": 17, "own": 1]>
main (int32 x) => (int32 y) { y = own.Twice(x) }
<domain: "own", opset_import: ["": 17]> Twice (a) => (b) { b = Add(a, a) }"""


def loop(turns, start):
    signature = f"(int32 x) => (int32 y) <int64 n = {{{turns}}}, int32 one = {{1}}>"
    return model(signature, f'y = Loop(n, "", x) <body = {STEP}>', x=i32(start))


def scan(elements):
    body = f"y = Scan<num_scan_inputs = 1, body = {SUM}>(x, v)"
    return model("(int32 x, int32[3] v) => (int32 y)", body, x=i32(0), v=i32(elements))


def flaws_of(program, inputs, params):
    """The kind of flaw for each set of tensors that a job would try."""
    data = program.encode() if isinstance(program, str) else program.SerializeToString()
    source = Source("bug" if isinstance(program, str) else "bug.onnx", data)
    options = Options(jobs=1)
    with open_session(options, Listener()) as session:
        case = Case(source, inputs, params)
        context, question = next(subjects_of(case, options, session, print))
        probe = context.probe(Bug(*question.pairs[0], Symptom(MISMATCH), Mode.FAST))
        flaws = (examine(probe, variant.graph) for variant in variants(context, question, 4))
        return {flaw and flaw.kind for flaw in flaws}


@pytest.mark.parametrize(
    ("program", "kind"),
    [
        (loop(3, LARGEST - 3), None),
        (loop(3, LARGEST - 2), OVERFLOW),
        (loop(1000, 0), UNEXAMINED),
        (scan([LARGEST, -1, 1]), None),
        (scan([LARGEST, 1, -1]), OVERFLOW),
        ((onnx.parser.parse_model(FUNCTION), {"x": i32(5)}, None), None),
        ((onnx.parser.parse_model(FUNCTION), {"x": i32(LARGEST)}, None), OVERFLOW),
        (relax("R.nn.nll_loss(x, t)", x=f32([[1, 2]]), t=i64([-100])), None),
        (relax("R.nn.nll_loss(x, t)", x=f32([[1, 2]]), t=i64([2])), "an index out of range"),
        (relay("mod(%x, %y)", x=np.int8([-128]), y=np.int8([-1])), OVERFLOW),
    ],
)
def test_loops_functions_and_classes_are_examined(program, kind):
    assert flaws_of(*program) == {kind}


@pytest.mark.parametrize(
    "program",
    [
        relax(
            "R.scatter_elements(x, i, u, reduction='add')",
            x=f32([1, 2]),
            i=i64([0] * 9),
            u=f32([0] * 9),
        ),
        relax("R.nn.nll_loss(x, t)", x=np.ones((9, 2), f32), t=i64([0] * 9)),
        relay("gather_nd(%x, %i)", x=np.ones((5, 2), f32), i=np.zeros((2, 9), i64)),
        model("(float[5, 2] x, int64[9, 2] i) => (float[9] y)", "y = GatherND(x, i)"),
        model(
            "(float[5, 2] x, int64[5, 9] i) => (float[5, 9] y)", "y = GatherElements<axis=-1>(x, i)"
        ),
        relay("adv_index((%x, %i, %j))", x=np.ones((5, 2), f32), i=i64([0] * 9), j=i64([0] * 9)),
        relay(
            "nn.sparse_dense(%x, %w, %i, %p)",
            x=f32([[1, 2]]),
            w=f32([1]),
            i=i32([0]),
            p=i32([0, 1]),
        ),
    ],
)
def test_drawn_indices_are_in_range(program):
    assert flaws_of(program[0], None, None) == {None}


def test_a_nan_is_true_as_a_boolean():
    kernel = """@T.prim_func
def main(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "bool")):
    for i in range(2):
        B[i] = T.Cast("bool", A[i])
"""
    result = relayreduce.shrink(kernel, {"A": f32([0, np.nan])}, jobs=1)
    assert result.files["issue.md"].startswith(b"# [Bug]")


@pytest.mark.newer_tvm
def test_a_negative_index_of_index_tensor_counts_from_the_end():
    program = relax("R.index_tensor(x, (i,))", x=f32([1, 2, 3]), i=i64([-1]))
    result = relayreduce.shrink(*program, tvm="0.27", jobs=1)
    assert result.files["issue.md"].startswith(b"# [Bug]")


def test_an_assertion_of_the_program_that_is_false_is_no_bug():
    text = """@I.ir_module
class Module:
    @R.function(pure=False)
    def main(x: R.Tensor((), "int32")):
        checked = R.assert_op(R.less(x, R.const(3, "int32")), format="too large")
        return x
"""
    assert relayreduce.check(text, {"x": np.int32(5)}, jobs=1).verdict == "undefined"


def test_a_pass_that_lowers_the_precision_on_purpose_is_not_blamed():
    text = HEADER + "def @main(%x: Tensor[(2, 4), float32]) { nn.dense(%x, %x, units=2) }"
    result = relayreduce.check(text, good="O2", bad="O2 +ToMixedPrecision", jobs=1)
    assert result.fails and result.verdict == "undecided"


def test_a_nan_in_a_comparison_of_onnx_is_open():
    header = '<ir_version: 8, opset_import: ["" : 17]>\n'
    model = onnx.parser.parse_model(header + "main (float[2] x) => (float[2] y) { y = Relu (x) }")
    result = relayreduce.check(model, {"x": np.float32([np.nan, 1])}, explain=True, jobs=1)
    assert (
        result.verdict == "undecided" and "leaves that result open" in result.report["evidence"][0]
    )


def test_an_error_of_a_program_that_nothing_runs_to_its_end_is_in_doubt():
    text = """type Either { Left(int32), Right(int32), }
    def @main(%x: int32) { let %e = Left(%x); match? (%e) { Right(%v) => %v, } }"""
    result = relayreduce.check(HEADER + text, {"x": np.int32(1)}, jobs=1)
    assert result.fails and result.verdict == "undecided"


def test_a_computed_shape_with_another_number_of_elements_is_no_bug():
    text = """def @main(%x: Tensor[(4), float32], %s: Tensor[(2), int64]) {
      dyn.reshape(%x, %s, newshape=[])
    }"""
    inputs = {"x": f32([1, 2, 3, 4]), "s": i64([3, 3])}
    assert relayreduce.check(HEADER + text, inputs, jobs=1).verdict == "undefined"


def test_a_bound_tensor_that_does_not_fit_its_user_is_no_bug():
    text = "def @main(%x: Tensor[(2), float32], %w: Tensor[(?), float32]) { multiply(%x, %w) }"
    result = relayreduce.check(HEADER + text, {"x": f32([1, 2])}, {"w": f32([1, 2, 3])}, jobs=1)
    assert result.verdict == "undefined"


@pytest.mark.newer_tvm
def test_tensors_that_give_one_symbolic_size_two_values_are_no_bug():
    signature = "(float[N] a, float[N] b) => (float[N] y)"
    program = model(signature, "y = Add(a, b)", a=f32([1, 2]), b=f32([1]))
    assert relayreduce.check(*program, tvm="0.27", jobs=1).verdict == "undefined"


def test_a_recursion_without_an_end_is_in_doubt():
    text = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((), "int32")) -> R.Tensor((), "int32"):
        y = Module.main(x)
        return y
"""
    result = relayreduce.check(text, {"x": np.int32(5)}, jobs=1)
    assert result.fails and result.verdict == "undecided"


def test_a_requirement_of_a_pass_that_the_user_adds_is_in_doubt():
    program = relax("R.exp(x)", x=f32([1, 2]))
    result = relayreduce.check(*program, bad='+Gradient=["main"]', explain=True, jobs=1)
    assert result.fails and result.verdict == "undecided"
