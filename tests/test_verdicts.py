"""Programs that tempt a reducer into a false claim, on real TVM."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import onnx
import pytest
from support import CORPORA, TIMES_ZERO, WITH_NAN, cli, python_with, run_script

import relayreduce

newer_tvm, tensorflow = pytest.mark.newer_tvm, pytest.mark.tensorflow
NEW = {"tvm": "0.27"}
FAST_MATH = {"good": "O0", "bad": "O4"}
UNREWRITTEN = {"good": "O0 -SimplifyExpr -SimplifyExprPostAlterOp", "bad": "O3"}
f16, f32, i32, i64 = np.float16, np.float32, np.int32, np.int64


def relay(body, **inputs):
    def declared(array):
        sizes = ", ".join(map(str, array.shape))
        return f"Tensor[({sizes}), {array.dtype}]" if sizes else array.dtype

    header = ", ".join(f"%{name}: {declared(array)}" for name, array in inputs.items())
    return f"def @main({header}) {{\n{body}\n}}", inputs, {}


def model(signature, body, opset=17, **inputs):
    text = f'<ir_version: 9, opset_import: ["": {opset}]> main {signature} {{ {body} }}'
    return onnx.parser.parse_model(text), inputs, None


def relax(expression, **inputs):
    header = ", ".join(f'{k}: R.Tensor({x.shape}, "{x.dtype}")' for k, x in inputs.items())
    lines = ["@I.ir_module", "class Module:", "  @R.function", f"  def main({header}):"]
    lines += [
        "    with R.dataflow():",
        f"      y = {expression}",
        "      R.output(y)",
        "    return y\n",
    ]
    return "\n".join(lines), inputs, None


def case(name, program, *expected, **options):
    is_new = any("0.27" in str(value) for value in options.values())
    return pytest.param(program, options, *expected, id=name, marks=[newer_tvm] * is_new)


RAMP = f32([0.3, 0.51, 0.77, 0.9, 1.3, 1.7])
# fmt: off
VERDICTS = [
    case("fast tanh, magnified", relay("cos(multiply(tanh(%x), 1e6f))", x=RAMP), "rounding", "ulps of float32", **FAST_MATH),
    case("fast erf, magnified", relay("sin(divide(erf(%x), 1e-6f))", x=RAMP), "rounding", "erf is off by", **FAST_MATH),
    case("fast exp of a large number", relay("log(exp(%x))", x=f32([88.7])), "miscompile", "exp", **FAST_MATH),
    case("fast exp, in a quotient", relay("divide(1e38f, exp(%x))", x=f32([88.4])), "miscompile", "it gives `inf`", **FAST_MATH),
    case("absorbed by a power of two", relay("add(add(%x, 1180591620717411303424f), -1180591620717411303424f)", x=f32([3])), "rounding", "", **UNREWRITTEN),
    case("an overflow that is folded away", relay("multiply(multiply(%x, 1e30f), 1e-30f)", x=f32([1e20])), "rounding", "match the actual one", **UNREWRITTEN),
    case("an overflow that folding brings", relay("multiply(multiply(%x, 1e30f), 1e30f)", x=f32([1e-30])), "miscompile", "it gives `inf`", **UNREWRITTEN),
    case("a float16 sum", model("(float16[3000] x) => (float16 y)", "y = ReduceSum<keepdims=0>(x)", x=np.full(3000, 0.1, f16)), "rounding", "float16"),
    case("float16 that onnxruntime keeps wider", model("(float16[1] x) => (float16[1] y)", "a = Mul(x, x) y = Sin(a)", x=f16([100.06])), "rounding", "keeps more digits"),
    case("bfloat16 inside", model("(float[6] x) => (float[6] y)", "a = Sin(x) b = Cast<to=16>(a) y = Cast<to=1>(b)", x=RAMP), "rounding", "bfloat16"),
    case("subtraction overflows", relay("less(subtract(%x, 1), %x)", x=np.array(-(2**31), i32)), "undefined", r"overflow in subtract\(-2147483648, 1\)"),
    case("multiplication overflows", relay("divide(multiply(%x, 2), 2)", x=np.array(2**30, i32)), "undefined", "overflow in multiply"),
    case("mod by zero", relay("floor_mod(%x, %y)", x=i64([1]), y=i64([0])), "undefined", "division by zero"),
    case("Div by zero", model("(int32[1] x, int32[1] z) => (int32[1] y)", "y = Div(x, z)", x=i32([1]), z=i32([0])), "undefined", "division by zero"),
    case("a constant out of range", relay('cast(nn.pad(%x, 1e30f, pad_width=[[0, 8]]), dtype="int32")', x=f32([1])), "undefined", "no int32 holds"),
    case("infinity to integer", model("(float[1] x) => (int64[1] y)", "a = Log(x) y = Cast<to=7>(a)", x=f32([0])), "undefined", r"Cast\(-inf\)", **NEW),
    case("an index out of range", relax("R.take(x, i, axis=0)", x=f32([1, 2]), i=i64([2**40])), "undefined", "index out of range", **NEW),
    case("the least integer's remainder", relay("floor_mod(%x, %y)", x=i64([-(2**63)]), y=i64([-1])), "undefined", "overflow in floor_mod"),
    case("a class out of range", relay('nn.nll_loss(%x, %t, %w, reduction="sum", ignore_index=-100)', x=f32([[1, 2]]), t=i64([2**40]), w=f32([1, 1])), "undefined", "index out of range"),
    case("a cast from bfloat16", model("(float[2] x) => (uint64[2] y)", "a = Cast<to=16>(x) y = Cast<to=13>(a)", x=f32([np.nan, np.inf])), "undefined", "no uint64 holds"),
    case("an overflow in a Loop's third turn", model("(int32[1] x) => (int32[1] y, bool[3, 1] z) <int64 n = {3}, bool c = {1}, int32 one = {1}>", "y, z = Loop(n, c, x) <body = b (int64 i, bool go, int32[1] s) => (bool on, int32[1] r, bool[1] g) { on = Identity(go) m = Neg(one) r = Sub(s, m) a = Add(s, one) g = Greater(a, s) }>", x=i32([2**31 - 3])), "undefined", r"overflow in \w+\(2147483647, -?1\)"),
    case("indices of an operator that nothing describes", relay("nn.sparse_dense(%x, %w, %i, %p)", x=f32([[1, 2]]), w=f32([1]), i=i32([2**30]), p=i32([0, 1])), "undecided", "may be indices out of range"),
    case("no Col2Im", model("(float[1, 4, 1] x) => (float[1, 1, 2, 2] y) <int64[2] s = {2, 2}>", "y = Col2Im(x, s, s)", 18), "unsupported", "Col2Im"),
    case("no Det in Relax", model("(float[2, 2] x) => (float y)", "y = Det(x)"), "unsupported", "Det", **NEW),
    case("int32 power", model("(int32[1] x, int32[1] e) => (int32[1] y)", "y = Pow(x, e)", x=i32([7]), e=i32([11])), "importer", r"power\("),
    case("int64 square", model("(int64[1] x, int64[1] e) => (int64[1] y)", "y = Pow(x, e)", x=i64([100001]), e=i64([2])), "importer", "10000200001|no float feeds"),
    case("Min drops NaN", model("(float[1] x, float[1] z) => (float[1] y)", "y = Min(x, z)", x=f32([np.nan]), z=f32([0])), "undecided", r"(?s)^# [^\n]*NaN.*minimum\("),
    case("Relu drops NaN", model("(float[1] x) => (float[1] y)", "y = Relu(x)", x=f32([np.nan])), "undecided", r"(?s)^# [^\n]*NaN.*nn\.relu\("),
    case("the place of a C++ check", relay("cos(%x)", x=i32([1])), None, r"at `src/\S+\.cc:\d+`"),
    case("the place of a check in Relax", model("(int32[1] x) => (int32[1] y)", "y = Pow(x, x)", x=i32([2])), None, r"at `src/\S+\.cc:\d+`", **NEW),
]
SOUND = [
    case("qnn.add", relay('qnn.add(%x, %x, 0.5f, 0, 0.5f, 0, 1f, 0)', x=np.uint8([1, 2]))),
    case("QuantizeLinear", model("(float[6] x) => (uint8[6] y) <float s = {0.125}, uint8 z = {0}>", "y = QuantizeLinear(x, s, z)", 13, x=RAMP)),
    case("Expand to a run-time shape", model("(float[1] x, int64[1] s) => (float[3] y)", "y = Expand(x, s)", x=f32([1]), s=i64([3]))),
    case("Tile a run-time number of times", model("(float[1] x, int64[1] s) => (float[3] y)", "y = Tile(x, s)", x=f32([1]), s=i64([3]))),
    case("a Shape beside a value", model("(float[6] x) => (int64[1] s, float[6] y)", "s = Shape(x) y = Abs(x)", x=RAMP), **NEW),
    case("shape_of", relax("R.shape_of(x)", x=RAMP), **NEW),
    case("zero on 0.19", relax("R.exp(R.add(x, x))", x=RAMP), bad="pipeline=zero"),
    case("zero after passes", relax("R.sum(R.abs(x))", x=RAMP), bad="+LegalizeOps pipeline=zero", **NEW),
    case("Relax on 0.19", relax("R.nn.softmax(x)", x=RAMP)),
    case("Relax on both", relax("R.sin(x)", x=RAMP), good=f"python={sys.executable}", bad="tvm=0.27"),
    case("integer mod", relay("mod(%x, %y)", x=i32([7, -7]), y=i32([2, 3]))),
    case("linear Resize", model("(float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) <float[4] s = {1, 1, 2, 2}>", 'y = Resize<mode="linear">(x, , s)', 13)),
    case("a Loop", model("(float[6] x) => (float[6] y) <int64 n = {2}, bool c = {1}>", "y = Loop(n, c, x) <body = b (int64 i, bool go, float[6] s) => (bool on, float[6] r) { on = Identity(go) r = Abs(s) }>")),
]
REFUSED = [
    case("RandomNormalLike", model("(float[6] x) => (float[6] y)", "y = RandomNormalLike(x)", x=RAMP), "random operator"),
    case("Bernoulli", model("(float[64] x) => (float[64] y)", "y = Bernoulli(x)", x=np.full(64, 0.5, f32)), "random operator"),
    case("no pipeline", relax("R.abs(x)", x=RAMP), "Use 'pipeline=default'", bad="pipeline=none"),
    case("the VM at level 0", relay("abs(%x)", x=RAMP), "Use 'O1 vm'", good="O0 vm", bad="O3"),
    case("qnn at level 0", relay("qnn.dequantize(%x, 0.5f, 0, out_dtype=\"float32\")", x=np.int8([1])), "Use 'O1 graph'", good="O0", bad="O3"),
    case("a branch in the graph executor", relay("if (%c) { %x } else { abs(%x) }", x=RAMP, c=np.array(True)), "Use 'O3 vm'", bad="O3 graph"),
    case("NonZero in the graph executor", model("(float[6] x) => (int64[1, N] y)", "y = NonZero(x)", x=RAMP), "Use 'O2 vm'", bad="O2 graph"),
    case("RISC-V", relay("abs(%x)", x=RAMP), "--test", target="llvm -mtriple=riscv64-linux-gnu"),
    case("C for Relax", relax("R.abs(x)", x=RAMP), "--test", target="c"),
]
# fmt: on


@pytest.mark.parametrize(("program", "options", "verdict", "says"), VERDICTS)
def test_the_verdict_and_its_issue(program, options, verdict, says):
    result = relayreduce.shrink(*program, jobs=1, **options)
    issue = result.files["issue.md"].decode()
    assert result.verdict == verdict, result.report["evidence"]
    assert issue.startswith("# [Bug]") == (verdict in (None, "miscompile", "importer"))
    assert re.search(says, issue), issue
    assert "site-packages" not in issue


@pytest.mark.parametrize(("program", "options"), SOUND)
def test_a_sound_program_does_not_fail(program, options):
    assert relayreduce.check(*program, jobs=1, **options).report["symptom"] is None


@pytest.mark.parametrize(("program", "options", "advice"), REFUSED)
def test_what_cannot_be_compared_is_refused_with_advice(program, options, advice):
    with pytest.raises(relayreduce.InputError, match=advice):
        relayreduce.check(*program, jobs=1, **options)


def test_a_program_that_holds_the_prelude_is_sound():
    code = """import tvm; from tvm import relay
module = tvm.IRModule(); relay.prelude.Prelude(module)
x = relay.var("x", shape=[2]); module["main"] = relay.Function([x], relay.abs(x))
print(tvm.ir.save_json(module))"""
    saved = subprocess.check_output([sys.executable, "-c", code])
    assert relayreduce.check(saved, {"x": f32([1, -2])}, {}, jobs=1).report["symptom"] is None


def test_a_bug_of_a_quantized_program_is_found_with_no_good_side():
    body = '(qnn.quantize(%y, 0.5f, 0, out_dtype="int8"), exp(%x))'
    result = relayreduce.shrink(*relay(body, x=f32([88.5]), y=f32([1])), bad="O4", jobs=1)
    assert (result.report["good"], result.culprit_passes) == ("O1 graph", ["FastMath"])


@newer_tvm
@pytest.mark.parametrize(
    "body",
    [
        "s = Shape(c) n = Gather(s, first) z = ConstantOfShape<value=int64[1] {7}>(n) m = Neg(z) j = Concat<axis=0>(m, x) y = Reshape(j, to)",
        "s = Shape(to) n = Gather(s, first) z = ConstantOfShape<value=int64[1] {0}>(n) j = Concat<axis=0>(x, z) y = Reshape(j, to)",
    ],
)
def test_a_static_shape_stays_static(body):
    constants = "<int64[2] c = {5, 6}, int64[1] first = {0}, int64[2] to = {-1, 2}>"
    program = model(f"(int64[2] x) => (int64[2, 2] y) {constants}", body, x=i64([1, 2]))
    result = relayreduce.shrink(*program, jobs=1, **NEW)
    assert "?" not in result.program
    assert "Gather" in result.program


@pytest.mark.parametrize(
    ("program", "left"),
    [
        (relay("nn.conv2d(%x, %w, padding=[2, 1, 2, 1], dilation=[2, 1])", x=f32([[[[2]]]]), w=np.ones((1, 1, 3, 3), f32)), 2),
        (model("(float[1, 1, 1] x, float[1, 1, 5] w) => (float[1, 1, 1] y)", "y = Conv<pads=[2, 2], kernel_shape=[5]>(x, w)"), 2),
    ],
)  # fmt: skip
def test_a_kernel_shrinks_with_its_padding(program, left):
    def has_one_output(path):
        if path.suffix == ".onnx":
            graph = onnx.load(path).graph
            sizes = {size.dim_value for size in graph.output[0].type.tensor_type.shape.dim}
            return [node.op_type for node in graph.node] == ["Conv"] and sizes == {1}
        return "nn.conv2d" in path.read_text()

    skipped = ["shapes", "cap", "rewire", "defaults", "attributes"]
    result = relayreduce.shrink(*program, test=has_one_output, skip=skipped, jobs=1)
    assert result.report["elements_after"] == left


def test_a_clip_with_crossed_bounds_does_not_slip_to_the_bug_of_a_lone_bound():
    header = "(int32[3] x) => (int32[3] y) <int32 low = {255}, int32 high = {1}>"
    program = model(header, "y = Clip(x, low, high)", x=i32([0, 5, 7]))
    reduced = onnx.load_from_string(relayreduce.shrink(*program, jobs=1).files["reduced.onnx"])
    assert [len(node.input) for node in reduced.graph.node] == [3]


def test_an_operand_that_has_no_share_in_an_importers_error_is_dropped():
    header = "(float[2] x, float[2] a, float[2] b) => (float[2] y)"
    program = model(header, "y = Min(x, a, b)", x=f32([np.nan, 1]), a=f32([0, 2]), b=f32([3, 4]))
    reduced = onnx.load_from_string(relayreduce.shrink(*program, jobs=1).files["reduced.onnx"])
    assert [len(node.input) for node in reduced.graph.node] == [2]


def test_the_issue_of_a_users_test_reproduces_elsewhere_and_names_no_folder(tmp_path):
    test = tmp_path / "my tests" / "sees.sh"
    test.parent.mkdir()
    test.write_text('#!/bin/sh\ngrep -q multiply "$1"\n')
    test.chmod(0o755)
    result = relayreduce.shrink(
        TIMES_ZERO, WITH_NAN, test=f"'{test}'", output=tmp_path / "out", jobs=1
    )
    test.unlink()
    zipfile.ZipFile(tmp_path / "out/attachments.zip").extractall(tmp_path / "there")
    assert "the test sees the bug" in run_script(tmp_path / "there/repro.py").stderr
    assert b"my tests" not in result.files["issue.md"] + result.files["repro.py"]


def test_a_test_that_needs_its_own_folder_is_said_to_be_missing_and_never_passes(tmp_path):
    (tmp_path / "word").write_text("multiply")
    test = tmp_path / "sees.sh"
    test.write_text('grep -q -f "$(dirname "$0")/word" "$1" && echo "0 instead of nan"')
    result = relayreduce.shrink(
        TIMES_ZERO, WITH_NAN, test=f"sh {test}", output=tmp_path / "out", jobs=1
    )
    issue = result.files["issue.md"].decode()
    assert "It also needs the test" in issue and "and prints:\n\n```\n0 instead of nan\n" in issue
    assert "the test sees the bug" in run_script(tmp_path / "out/repro.py").stderr
    test.unlink()
    assert "FileNotFoundError" in run_script(tmp_path / "out/repro.py").stderr


@newer_tvm
def test_the_command_that_runs_the_script_on_another_tvm_is_given(tmp_path):
    model = CORPORA / "onnx/onnx27-pow-int/bug.onnx"
    said = cli("shrink", model, "--tvm", "0.27", "-o", tmp_path / "a b").stdout.splitlines()
    (command,) = [line.removeprefix("run") for line in said if line.startswith("run ")]
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert "Check failed: (IsFloat" in done.stderr


@newer_tvm
def test_a_chosen_tvm_is_not_shadowed_by_one_on_the_path(tmp_path):
    python = python_with("0.27")
    (tmp_path / "tvm").mkdir()
    (tmp_path / "tvm/__init__.py").write_text("raise ImportError('the TVM of PYTHONPATH')")
    (tmp_path / "bug.py").write_text(relax("R.abs(x)", x=RAMP)[0])
    command = [
        "env",
        f"PYTHONPATH={tmp_path}",
        sys.executable,
        "-m",
        "relayreduce",
        "check",
        "--json",
    ]
    done = subprocess.run([*command, tmp_path / "bug.py", "--python", python], capture_output=True)
    assert json.loads(done.stdout)["status"] == "no-failure"


@tensorflow
def test_keras_models_get_their_own_verdicts(tmp_path):
    code = """import tf_keras as k
k.Sequential([k.Input([4, 2], 1), k.layers.Conv1D(2, 3)]).save('conv1d.h5')
k.Sequential([k.Input([2], 1, dtype='int32'), k.layers.Embedding(5, 2)]).save('embedding.h5')
k.Sequential([k.Input([6], 1), k.layers.Activation('tanh')]).save('tanh.h5')"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    for name in ("conv1d.h5", "embedding.h5"):
        assert relayreduce.check(tmp_path / name, jobs=1).report["symptom"] is None
    exact = {"rtol": 0, "atol": 0, "good": "keras", "bad": "O4", "explain": True}
    report = relayreduce.check(tmp_path / "tanh.h5", {"arr_0": RAMP[None]}, jobs=1, **exact).report
    assert report["verdict"] == "rounding"
    assert "cannot be run in a wider float" in " ".join(report["evidence"])


def test_an_abort_of_this_builds_llvm_does_not_stand_for_the_error_that_it_hides():
    program = relay("erf(%x)", x=np.ones((2, 2), "float16"))
    report = relayreduce.check(*program, good="O0", bad="O1", jobs=1).report
    assert "unknown intrinsic" in report["symptom"]["message"]
