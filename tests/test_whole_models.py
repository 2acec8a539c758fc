"""A model's blockers are listed at one look, and its workaround gives the framework's values on stock TVM."""

import io
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from support import python_with

import relayreduce
from relayreduce.report.summary import summary

NORMALISED = """
    a = GroupNormalization<num_groups=2>(x, s, b)
    r = Relu(a)
    y = GroupNormalization<num_groups=2>(r, s, b)"""
X = np.random.default_rng(0).normal(size=(1, 4, 3, 3)).astype("float32")
COUNTING = """<ir_version: 8, opset_import: ["": 17]>
    g (float[N] x) => (float[N] y) <int64 zero = {0}, int64 one = {1}> {
    s = Shape(x)
    n = Gather(s, zero)
    r = Range(zero, n, one)
    f = Cast<to=1>(r)
    e = Exp(x)
    y = Add(e, f)
}"""
EXPORTING = """import sys
import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("positions", torch.linspace(0, 1, 16))

    def forward(self, x, mask):
        placed = x + self.positions[: x.shape[0]]
        return torch.nn.functional.dropout(placed, training=False).tanh(), mask.cumsum(0)


given = torch.randn(5), torch.tensor([1, 0, 1], dtype=torch.int32)
sizes = {0: torch.export.Dim.AUTO}, None
torch.export.save(torch.export.export(Model(), given, dynamic_shapes=sizes), sys.argv[1])
"""
RUNNING = """import sys
import torch, tvm
from tvm.relax.frontend.torch import from_exported_program

given = torch.randn(7), torch.tensor([1, 1, 0], dtype=torch.int32)
expected = torch.export.load(sys.argv[1]).module()(*given)
module = from_exported_program(torch.export.load(sys.argv[2]))
machine = tvm.relax.VirtualMachine(tvm.compile(module, "llvm"), tvm.cpu())
for right, seen in zip(expected, machine["main"](*(tvm.runtime.tensor(x.numpy()) for x in given))):
    torch.testing.assert_close(torch.from_numpy(seen.numpy()), right)
"""


def model_of(body, outputs="float[1,4,3,3] y"):
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        g (float[1,4,3,3] x) => ({outputs}) <float[4] s = {{1, 2, 3, 4}}, float[4] b = {{0, 1, 0, 1}}>
        {{ {body} }}"""
    )


def values_of(data, inputs):
    return onnxruntime.InferenceSession(data).run(None, inputs)


def test_one_shrink_counts_the_places_and_writes_a_model_that_runs():
    model = model_of(NORMALISED)
    result = relayreduce.shrink(model, {"x": X}, jobs=1)
    report = result.report
    assert [(x["op"], x["count"]) for x in report["blockers"]] == [("GroupNormalization", 2)]
    assert report["workaround"]["passes"] and "ONNX function" in report["workaround"]["steps"][0]
    mended = result.files["workaround/model.onnx"]
    np.testing.assert_allclose(
        values_of(mended, {"x": X}), values_of(model.SerializeToString(), {"x": X}), atol=1e-4
    )
    assert not relayreduce.check(mended, {"x": X}, jobs=1).fails
    assert b"workaround" not in result.files.get("attachments.zip", b"")


def test_a_blocker_without_a_rewrite_is_said_to_stay_and_no_model_is_written():
    model = model_of(f"{NORMALISED} d = Det(y)", "float[1,4] d")
    result = relayreduce.shrink(model, {"x": X}, jobs=1)
    workaround = result.report["workaround"]
    assert not workaround["passes"] and [x[:4] for x in workaround["remaining"]] == ["Det:"]
    assert not any(name.startswith("workaround/") for name in result.files)
    assert "The model has 1 other blocker" in summary(result)


def test_all_lists_each_blocker_before_it_shrinks_any():
    class Recording(relayreduce.Listener):
        events = []  # noqa: RUF012

        def note(self, text):
            self.events.append(text.partition(" (")[0])

        def gained(self):
            self.events.append("shrunk")

    model = model_of(f"{NORMALISED} d = Det(y)", "float[1,4] d")
    report = relayreduce.shrink(model, {"x": X}, all=True, jobs=1, listener=Recording()).report
    before = Recording.events[: Recording.events.index("shrunk")]
    assert sum(text.startswith("blocker: ") for text in before) == 2
    bugs = {tuple(bug["operators"]): bug["count"] for bug in report["bugs"]}
    assert bugs == {("GroupNormalization",): 2, ("Det",): 1} and report["has_no_other_bug"]
    assert all(bug["suspect"]["file"] == "relay/frontend/onnx.py" for bug in report["bugs"])


def test_an_importer_that_takes_only_this_model_gives_no_blockers(tmp_path):
    (own := tmp_path / "mine.py").write_text(
        "from tvm import relay\n\n\ndef load(model):\n"
        '    return relay.frontend.from_onnx(model, {"x": (1, 4, 3, 3)})\n'
    )
    model = model_of("a = Relu(x) r = Neg(a) d = Det(r)", "float[1,4] d")
    result = relayreduce.shrink(model, {"x": X}, bad=f"O0 importer={own}:load", jobs=1)
    assert result.report["blockers"] == [] and result.report["workaround"] is None


@pytest.mark.newer_tvm
def test_a_lost_shape_is_blamed_on_its_maker_and_the_workaround_keeps_the_dynamic_size():
    model = onnx.parser.parse_model(COUNTING)
    result = relayreduce.shrink(model, {"x": np.ones(5, "f")}, tvm="0.27", all=True, jobs=1)
    report = result.report
    assert [entry["op"] for entry in report["blockers"]] == ["Range"]
    assert report["verdict"] == "importer" and report["has_no_other_bug"]
    mended = result.files["workaround/model.onnx"]
    longer = {"x": np.arange(9, dtype="f")}
    assert onnx.load(io.BytesIO(mended)).graph.input[0] == model.graph.input[0]
    np.testing.assert_allclose(
        values_of(mended, longer), values_of(model.SerializeToString(), longer)
    )
    assert not relayreduce.check(mended, longer, tvm="0.27", jobs=1).fails


@pytest.mark.newer_tvm
def test_a_product_that_is_summed_in_float16_is_mended_in_float32():
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 17]>
        g (float16[2,4096] x, float16[4096,2] w) => (float16[2,2] y) { p = MatMul(x, w) y = Relu(p) }"""
    )
    inputs = {"x": np.ones((2, 4096), "float16"), "w": np.ones((4096, 2), "float16")}
    workaround = relayreduce.shrink(model, inputs, tvm="0.27", jobs=1).report["workaround"]
    errors = workaround["errors_against_float32"]
    assert workaround["passes"] and "float32" in workaround["steps"][0]
    assert (errors["TVM"], errors["TVM with the workaround"]) == (0.5, 0)


@pytest.mark.torch
def test_a_torch_model_with_a_clamped_size_and_a_wrong_dtype_runs_on_stock_tvm(tmp_path):
    python = python_with("0.27", torch="2.13.0")
    model = tmp_path / "model.pt2"
    subprocess.run([python, "-c", EXPORTING, model], check=True)
    output = tmp_path / "out"
    report = relayreduce.shrink(model, python=python, all=True, output=output, jobs=1).report
    assert {entry["op"] for entry in report["blockers"]} == {"aten.slice.Tensor", "aten.cumsum"}
    assert report["has_no_other_bug"] and all(bug["ops_after"] <= 4 for bug in report["bugs"])
    subprocess.run([python, "-c", RUNNING, model, output / "workaround/model.pt2"], check=True)
