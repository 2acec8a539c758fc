"""ONNX, Relax, Keras and TensorFlow. The marked tests need a TVM or an extra of their own."""

import re
import subprocess
import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import pytest
from support import CORPORA, judged, key_of, python_with, read, run_script, run_side, shrink_case

import relayreduce

newer_tvm, tensorflow = pytest.mark.newer_tvm, pytest.mark.tensorflow
CONTROL_FLOW = """
<ir_version: 8, opset_import: ["": 17, "local": 1]>
main (float[N, 2] x, bool c) => (float[N, 2] y) <int64 n = {3}, float top = {1}> {
  a = local.Twice(x)
  b = If (c) <then_branch = t () => (float[N, 2] u) { u = Clip(a, "", top) },
              else_branch = e () => (float[N, 2] v) { v = Neg(a) }>
  y = Loop (n, "", b) <body = l (int64 i, bool go, float[N, 2] s) => (bool on, float[N, 2] r) {
    on = Identity(go)
    r = Add(s, x)
  }>
}
<domain: "local", opset_import: ["": 17]>
Twice (p) => (q) { q = Add(p, p) }
"""
RELAX_MODULE = """
@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def twice(source: T.Buffer((2, 2), "float32"), target: T.Buffer((2, 2), "float32")):
        for i, j in T.grid(2, 2):
            target[i, j] = source[i, j] * T.float32(2)

    @R.function(private=True)
    def helper(v: R.Tensor(("m", 2), "float32")) -> R.Tensor(("m", 2), "float32"):
        w = R.sin(v)
        return w

    @R.function
    def main(x: R.Tensor(("n", 2), "float32"), a: R.Tensor((2, 2), "float32"), b: R.Tensor((1, 2), "float32")):
        cls = Module
        with R.dataflow():
            doubled = R.call_tir(cls.twice, (a,), R.Tensor((2, 2), "float32"))
            product = R.matmul(x, R.add(doubled, b))
            R.output(product)
        y = cls.helper(product)
        return y
"""
SCRIPT = """import tvm
raise SystemExit("this must never run")

@tvm.script.ir_module
class Before:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        y = {}
        return y

print(Before)
"""


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("onnx/onnx19-conv-split-layout", marks=pytest.mark.slow),
        pytest.param("onnx/onnx27-pow-int", marks=newer_tvm),
        pytest.param("relax/relax-fuse-nested-tuple", marks=newer_tvm),
        pytest.param("keras/keras-relu-threshold-slope", marks=tensorflow),
    ],
)
def test_a_model_ends_as_its_core(name, tmp_path):
    case, key, out = CORPORA / name, key_of(CORPORA / name), tmp_path / "out"
    chosen = {"python": python_with("0.27")} if key["tvm"] == "0.27" else {}
    result = shrink_case(case, out, **chosen)
    verdict = judged(case, out, **chosen)
    assert verdict["problem"] is None
    assert verdict["ops"] <= key["best_ops"]
    is_below_import = bool(key["cures"]) or key.get("layer") == "operator"
    assert (result.verdict == "importer") != is_below_import
    assert (out / "ir").exists() == (name.startswith("onnx") and is_below_import)
    assert key.get("message", "AssertionError") in run_script(out / "repro.py", **chosen).stderr


def test_onnx_bodies_functions_and_symbols_are_carried_and_shrunk(workers, tmp_path):
    model = onnx.parser.parse_model(CONTROL_FLOW)
    inputs = {"x": np.float32([[0.25, 2]]), "c": np.array(True)}
    form, graph, _ = read(workers, model.SerializeToString(), inputs)
    assert run_side(form, graph, "onnxruntime").runs[0][0].tolist() == [[1.25, 7]]

    def has_clip(path):
        onnx.checker.check_model(onnx.load(path), full_check=True)
        return b"Clip" in path.read_bytes()

    result = relayreduce.shrink(model, inputs, test=has_clip, jobs=1)
    assert [
        node.op_type for node in onnx.load_from_string(result.files["reduced.onnx"]).graph.node
    ] == ["Clip"]


def test_a_hostile_name_stays_text_in_the_whole_report(tmp_path):
    name = "x'\"```\n<b>&]); raise SystemExit(7) #"
    info = [
        onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [1, 1, 3])
        for n in (name, "y")
    ]
    top = onnx.numpy_helper.from_array(np.float32(1), "top")
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node("Clip", [name, "", "top"], ["y"])], "g", info[:1], info[1:], [top]
    )
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8
    )
    inputs = {name: np.float32([[[0, 5, 0]]])}
    files = relayreduce.shrink(
        model, inputs, good="onnxruntime", bad="O0", skip=["names"], jobs=1
    ).files
    (tmp_path / "pasted.py").write_text(
        re.search("(?s)\n(`{4,})python\n(.*?)\n\\1\n", files["issue.md"].decode())[2]
    )
    (tmp_path / "reduced.onnx").write_bytes(files["reduced.onnx"])
    assert "AssertionError" in run_script(tmp_path / "pasted.py").stderr
    assert "<b>&]); raise" in "".join(ElementTree.fromstring(files["graph.svg"]).itertext())


def test_large_weights_reach_a_worker_uncopied_and_make_the_same_model(workers):
    text = """<ir_version: 8, opset_import: ["" : 17]> g (float[1, 200] x) => (float[1, 100] y)
        <float[1] b = {1}> { p = MatMul(x, w) y = Add(p, b) }"""
    model, weight = onnx.parser.parse_model(text), np.random.default_rng(0).random((200, 100), "f")
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    form, graph, _ = read(workers, model.SerializeToString(), {"x": np.ones((1, 200), "f")})
    parts = form.written_payload(graph)["load"]["arguments"]
    assert any(part is node.value for part in parts for node in graph.leaves)
    joined = onnx.load_from_string(b"".join(part.array.data for part in parts))
    whole = onnx.load_from_string(form.file(graph))
    for each in (joined, whole):
        each.graph.initializer.sort(key=lambda tensor: tensor.name)
    assert joined == whole
    outputs = run_side(form, graph, "onnxruntime").runs[0]
    np.testing.assert_allclose(outputs[0][0], weight.sum(0) + 1, rtol=1e-5)


def test_onnx_external_data_is_read(workers, tmp_path):
    original = CORPORA / "onnx/onnx27-pow-int/bug.onnx"
    onnx.save(
        onnx.load(original), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0
    )
    graph = read(workers, (tmp_path / "m.onnx").read_bytes(), path=tmp_path / "m.onnx")[1]
    assert graph.content_digest == read(workers, original.read_bytes())[1].content_digest


@newer_tvm
def test_what_tvm_prints_of_symbolic_shapes_is_read(workers):
    python = python_with("0.27")
    printer = (
        "import sys, tvm.script; from tvm.relax.transform import LegalizeOps\n"
        "module = tvm.script.from_source(sys.stdin.read())\n"
        "print(module.script(), LegalizeOps()(module).script(), sep='\\0')"
    )
    module = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 4), "float32")):
        y = R.strided_slice(R.nn.softmax(x), axes=[0], begin=[0], end=[2])
        return y
"""
    printed = subprocess.check_output([python, "-c", printer], input=module, text=True)
    for text in (module, *printed.split("\0")):
        assert len(read(workers, text, python=python)[1].operators) == 2


@newer_tvm
def test_a_module_is_taken_out_of_a_script_and_relay_needs_the_older_tvm(workers):
    graph = read(workers, SCRIPT.format('R.add(x, R.const(float("nan"), "float32"))'), tvm="0.27")[
        1
    ]
    assert [node.op for node in graph.operators] == ["add"]
    with pytest.raises(relayreduce.SetupError, match=r"no Relay.*--tvm 0\.19"):
        read(workers, "def @main(%x: float32) { %x }", tvm="0.27")


def test_garbage_in_an_onnx_model_is_found_with_no_sides():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        main (float[1] x) => (int64[9] y, float[1] z) <int64[2] ends = {0, 8}, float far = {1e30}> {
          a = Sin(x)
          b = Pad(a, ends, far)
          y = Cast<to = 7>(b)
          z = Neg(a)
        }"""
    )
    result = relayreduce.shrink(model, {"x": np.float32([1])}, jobs=1)
    assert (result.report["symptom"]["kind"], result.verdict) == ("nondeterministic", "undefined")
    assert [operator["op"] for operator in result.report["operators"]] == ["Pad", "Cast"]


@newer_tvm
def test_a_regression_between_two_tvms_is_shrunk():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 18]>
        main (int32[3] x) => (int32[3] y) <int32 two = {2}> {
          a = Abs(x)
          b = Pow(a, two)
          y = Add(b, x)
        }"""
    )
    result = relayreduce.shrink(model, good="O0", bad="tvm=0.27", jobs=1)
    assert [operator["op"] for operator in result.report["operators"]] == ["Pow"]


def test_the_script_shows_a_bug_that_loading_onnxruntime_first_would_hide(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        main (double x) => (float16 y) { y = Cast <to = 10> (x) }"""
    )
    relayreduce.shrink(model, {"x": np.array(1.0)}, output=tmp_path / "out", jobs=1)
    assert "DESIRED: array(1., dtype=float16)" in run_script(tmp_path / "out/repro.py").stderr


@newer_tvm
def test_the_bug_of_a_relax_pass_in_an_onnx_model_is_also_written_as_relax():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        main (float[1, 2] x, float[2, 2] a, float[1, 2] b) => (float[1, 2] y) {
          s = Add(a, b)
          m = MatMul(x, s)
          y = Sin(m)
        }"""
    )
    result = relayreduce.shrink(model, bad="+ExpandMatmulOfSum", tvm="0.27", jobs=1)
    assert result.report["culprit_passes"] == ["ExpandMatmulOfSum"]
    assert b"R.matmul" in result.files["ir/reduced.py"]


@newer_tvm
def test_relax_functions_kernels_and_symbols_are_shrunk_away():
    inputs = {"x": np.ones((3, 2), "f"), "a": np.ones((2, 2), "f"), "b": np.ones((1, 2), "f")}
    passes = "+CanonicalizeBindings +ExpandMatmulOfSum +DeadCodeElimination"
    result = relayreduce.shrink(RELAX_MODULE, inputs, bad=passes, tvm="0.27", jobs=1)
    assert [operator["op"] for operator in result.report["operators"]] == ["add", "matmul"]
    assert result.report["bad"] == "+ExpandMatmulOfSum passes-only pipeline=default"
    assert "prim_func" not in result.program


def test_the_shapes_of_an_operator_that_onnx_lacks_follow_its_operands():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "com.microsoft" : 1]>
    main (float[4,6] x) => (float[4,6] y) { y = com.microsoft.QuickGelu (x) }""")
    result = relayreduce.shrink(model, jobs=1)
    small = onnx.load_from_string(result.files["reduced.onnx"]).graph
    assert result.report["elements_after"] == 1
    assert small.output[0].type == small.input[0].type
