"""ONNX, Relax, Keras and TensorFlow. The marked tests need a TVM or an extra of their own."""

import re
import subprocess
import sys
import xml.etree.ElementTree as ElementTree

import numpy as np
import onnx
import pytest
from support import CORPORA, judged, key_of, read, run_script, shrink_case

import relayreduce
from relayreduce.oracle.runner import Effort, Mode
from relayreduce.oracle.sides import Side
from relayreduce.workers.environments import python_with_tvm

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
        "onnx/onnx19-conv-split-layout",
        pytest.param("onnx/onnx27-pow-int", marks=newer_tvm),
        pytest.param("relax/relax-fuse-nested-tuple", marks=newer_tvm),
        pytest.param("keras/keras-relu-threshold-slope", marks=tensorflow),
    ],
)
def test_a_model_ends_as_its_core(name, tmp_path):
    case, key, out = CORPORA / name, key_of(CORPORA / name), tmp_path / "out"
    chosen = {"python": python_with_tvm("0.27", print)} if key["tvm"] == "0.27" else {}
    result = shrink_case(case, out, **chosen)
    verdict = judged(case, out, **chosen)
    assert verdict["problem"] is None
    assert verdict["ops"] <= key["best_ops"]
    assert (result.verdict == "importer") == (not key["cures"])
    assert (out / "ir").exists() == (name.startswith("onnx") and bool(key["cures"]))
    assert key.get("message", "AssertionError") in run_script(out / "repro.py", **chosen).stderr


@tensorflow
def test_a_frozen_graph_ends_as_the_operator_that_is_imported_wrongly(tmp_path):
    build = (
        "import tensorflow.compat.v1 as tf\n"
        "with tf.Graph().as_default() as graph:\n"
        "    x = tf.placeholder('float32', [1, 1], 'x')\n"
        "    tf.sin(tf.round(tf.matmul(x, [[0.5]])))\n"
        "open('model.pb', 'wb').write(graph.as_graph_def().SerializeToString())"
    )
    subprocess.run([sys.executable, "-c", build], cwd=tmp_path, check=True)
    sides = {"good": "tensorflow", "bad": "O0"}
    result = relayreduce.shrink(tmp_path / "model.pb", {"x": [[5.0]]}, jobs=1, **sides)
    assert ([operator["op"] for operator in result.report["operators"]], result.verdict) == (
        ["Round"],
        "importer",
    )


def test_onnx_bodies_functions_and_symbols_are_carried_and_shrunk(workers, tmp_path):
    model = onnx.parser.parse_model(CONTROL_FLOW)
    inputs = {"x": np.float32([[0.25, 2]]), "c": np.array(True)}
    form, graph, _ = read(workers, model.SerializeToString(), inputs)
    assert form.run(graph, Side("onnxruntime"), Effort(Mode.STOCK, 60)).runs[0][0].tolist() == [
        [1.25, 7]
    ]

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
    assert "AssertionError" in run_script(tmp_path / "pasted.py").stderr
    assert "<b>&]); raise" in "".join(ElementTree.fromstring(files["graph.svg"]).itertext())


def test_onnx_external_data_is_read(workers, tmp_path):
    original = CORPORA / "onnx/onnx27-pow-int/bug.onnx"
    onnx.save(
        onnx.load(original), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0
    )
    graph = read(workers, (tmp_path / "m.onnx").read_bytes(), path=tmp_path / "m.onnx")[1]
    assert graph.content_digest == read(workers, original.read_bytes())[1].content_digest


@pytest.mark.parametrize(
    "expression",
    [
        'open("made", "w")',
        "R.abs.__globals__",
        "[x for x in (x,)][0]",
        'R.call_packed("f", x)',
        'R.reshape(x, ("print(1)",))',
        "T.tvm.os.getcwd()",
    ],
)
def test_tvmscript_that_would_run_python_is_refused(workers, expression):
    with pytest.raises(relayreduce.InputError, match=r"bug:8: .*--trust"):
        read(workers, SCRIPT.format(expression))


@newer_tvm
def test_a_module_is_taken_out_of_a_script_and_relay_needs_the_older_tvm(workers):
    graph = read(workers, SCRIPT.format('R.add(x, R.const(float("nan"), "float32"))'), tvm="0.27")[
        1
    ]
    assert [node.op for node in graph.operators] == ["add"]
    with pytest.raises(relayreduce.SetupError, match=r"no Relay.*--tvm 0\.19"):
        read(workers, "def @main(%x: float32) { %x }", tvm="0.27")
