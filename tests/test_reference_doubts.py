"""No mistake of a reference, and no result that is open, becomes a bug of TVM."""

import subprocess
import sys

import ml_dtypes
import numpy as np
import onnx
import pytest
from support import ROOT, python_with, read, run_side

import relayreduce

ONNX = '<ir_version: 8, opset_import: ["": 19]> main '
RESIZE = """(double[1, 1, 2, %d] x) => (double[1, 1, 2, %d] y) <int64[4] s = {1, 1, 2, %d}> {
    y = Resize <mode = "linear"> (x, "", "", s) }"""
POOL = """(double[1, 1, 1, 4] x) => (double[1, 1, 1, 3] y) {
    y = AveragePool <kernel_shape = [1, 2]> (x) }"""
BRANCH = """(bool c, double[2] x) => (double[2] y) { y = If(c) <
    then_branch = a () => (double[2] z) { z = Atan(x) },
    else_branch = b () => (double[2] z) { z = Neg(x) }> }"""


def model_of(text):
    return onnx.parser.parse_model(ONNX + text)


def test_a_mistake_of_onnx_reference_is_no_failure():
    """onnx.reference leaves a NaN out of an average, where onnxruntime and TVM keep it."""
    result = relayreduce.check(model_of(POOL), {"x": np.array([[[[1, np.nan, 2, 3]]]])}, jobs=1)
    assert not result.fails
    assert "could only be compared with itself" in result.report["message"]


def test_onnxruntime_confirms_a_branch_whose_kernel_it_lacks(workers):
    inputs = {"c": np.array(True), "x": np.array([0.5, 2])}
    form, graph, _ = read(workers, model_of(BRANCH).SerializeToString(), inputs)
    assert run_side(form, graph, "onnxruntime").failure.says_unsupported
    ((result,),) = run_side(form, graph, "onnx.reference").runs
    np.testing.assert_allclose(result, np.arctan(inputs["x"]), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(("have", "count"), [(20, 28), (10, 14), (300, 170)])
def test_a_float64_resize_is_no_bug(have, count):
    """onnx.reference is wrong for the first two, and TVM's coordinates are float32 in the last."""
    result = relayreduce.check(model_of(RESIZE % (have, count, count)), explain=True, jobs=1)
    assert not result.fails or result.verdict == "rounding"


def test_a_half_that_overflows_midway_is_no_failure():
    text = "def @main(%x: Tensor[(2), float16]) { mean(%x) }"
    result = relayreduce.check(text, {"x": np.float16([60000, 60000])}, {}, bad="O0", jobs=1)
    assert not result.fails
    assert "mean where float16 may overflow midway" in result.report["message"]


@pytest.mark.parametrize("shape", [(2,), ()])
def test_bfloat16_is_compared_by_its_values(shape):
    text = f"def @main(%x: Tensor[({'2' * len(shape)}), bfloat16]) {{ add(%x, %x) }}"
    inputs = {"x": np.full(shape, 1.5, ml_dtypes.bfloat16)}
    result = relayreduce.check(text, inputs, {}, good="reference", bad="O0", jobs=1)
    assert not result.fails
    assert "Compared 'reference' with" in result.report["message"]


def test_a_sequence_length_past_the_axis_is_defined():
    text = """def @main(%x: Tensor[(1, 3), float32], %n: Tensor[(1), int32]) {
        multiply(reverse_sequence(%x, %n), 0f) }"""
    inputs = {"x": np.float32([[1, np.nan, 2]]), "n": np.int32([7])}
    result = relayreduce.check(text, inputs, {}, good="reference", bad="O3", explain=True, jobs=1)
    assert result.verdict == "miscompile"
    assert "out of range" not in str(result.report)


BATCH_NORM = """@R.function
def main(x: R.Tensor((4, 2), "float32"), v: R.Tensor((2,), "float32")):
    y = R.nn.batch_norm(x, v, v, v, R.abs(v), axis=1%s)
    return y[0]
"""


@pytest.mark.parametrize(
    ("release", "attribute", "name"),
    [
        pytest.param(None, "", "DecomposeOpsForInference", marks=pytest.mark.slow),
        pytest.param("0.27", "", "DecomposeOpsForInference", marks=pytest.mark.newer_tvm),
        pytest.param(
            "0.27", ", training=False", "DecomposeOpsForTraining", marks=pytest.mark.newer_tvm
        ),
    ],
)
def test_a_pass_that_chooses_the_mode_of_batch_norm_is_not_blamed(release, attribute, name):
    python = release and python_with(release)
    text = BATCH_NORM % attribute
    inputs = {"x": np.arange(8, dtype="f").reshape(4, 2), "v": np.float32([1, 2])}
    result = relayreduce.check(text, inputs, bad=f"+{name}", python=python, explain=True, jobs=1)
    assert (result.verdict, result.report["layer"]) == ("undefined", None)
    assert f"{name} switches the mode of nn.batch_norm on purpose" in str(result.report)


@pytest.mark.torch
def test_every_disagreement_on_drawn_calls_has_a_class():
    command = [sys.executable, ROOT / "benchmarks/operators.py", "--seeds", "2"]
    command += ["--python", python_with("0.27"), "--torch", python_with("0.27", torch="2.13.0")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    lines = (line.split(maxsplit=1) for line in done.stdout.splitlines())
    counts = {what: int(count) for count, what in lines}
    for other in ("TVM 0.19 (Relay)", "TVM 0.27 (Relax)", "torch", "onnxruntime"):
        assert counts[f"cases compared with {other}"] > 1000
    assert counts["cases compared with the stand-in"] > 100
