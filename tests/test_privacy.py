"""Nothing of the original but its operators is in the files for publishing, unless the user is told."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from support import HEADER

import relayreduce

RELAY = (
    HEADER
    + """
type FalconBox { FalconFull(Tensor[(3), float32]) }
def @falcon_zero(%falcon_in: Tensor[(3), float32]) -> Tensor[(3), float32] { multiply(%falcon_in, 0f) }
def @main(%x: Tensor[(3), float32], falcon="falcon model") {
  %0 = (match (FalconFull(%x)) { FalconFull(%falcon_held: Tensor[(3), float32]) => %falcon_held });
  @falcon_zero(%0)
}
"""
)
RELAX = """@I.ir_module
class Module:
    @R.function(private=True)
    def falcon_gate(v: R.Tensor(("falcon_rows", 4), "float32")) -> R.Tensor(("falcon_rows", 4), "float32"):
        return R.abs(v)

    @R.function
    def falcon_head(x: R.Tensor(("falcon_rows", 4), "float32")):
        R.func_attr({"falcon_owner": "falcon team"})
        falcon_rows = T.int64()
        falcon_gated = Module.falcon_gate(x)
        return R.reshape(falcon_gated, (falcon_rows * 4,))
"""
ONNX = """<ir_version: 9, opset_import: ["": 17, "falcon.ops": 1]>
falcon_net (float[falcon_rows] falcon_in) => (float[falcon_rows] falcon_out) {
  ["/falcon/gate"] falcon_out = falcon.ops.FalconGate<falcon_slope = 0.5>(falcon_in)
}
<domain: "falcon.ops", opset_import: ["": 17]>
FalconGate <falcon_slope> (falcon_a) => (falcon_b) {
  ["/falcon/inner"] falcon_b = LeakyRelu<alpha: float = @falcon_slope>(falcon_a)
}"""


def published(result):
    texts = [result.files["issue.md"]]
    if "attachments.zip" in result.files:
        with zipfile.ZipFile(io.BytesIO(result.files["attachments.zip"])) as archive:
            texts += map(archive.read, archive.namelist())
    return b"\n".join(texts).lower()


def needs(*words):
    return lambda path: all(word.encode() in path.read_bytes() for word in words)


def has_function_of_open_size(path):
    model = onnx.load(path)
    sizes = [size for info in model.graph.input for size in info.type.tensor_type.shape.dim]
    return bool(model.functions) and any(size.dim_param for size in sizes)


@pytest.mark.parametrize(
    ("program", "test"),
    [
        (
            RELAY,
            lambda path: path.read_text().count("def @") == 2 and needs("match", "multiply")(path),
        ),
        (RELAX, needs("cls.", "R.abs", "* 4", "T.int64()")),
        (onnx.parser.parse_model(ONNX), has_function_of_open_size),
    ],
    ids=["Relay", "Relax", "ONNX"],
)
def test_functions_types_and_sizes_that_must_stay_lose_their_names(program, test):
    result = relayreduce.shrink(program, test=test, jobs=1)
    assert b"falcon" not in published(result)
    assert not any("your names" in note for note in result.report["notes"])


def test_the_witness_is_told_without_its_place():
    text = """<ir_version: 9, opset_import: ["": 17]> g (int64[1] x, int64[1] e) => (int64[1] y) {
      ["/falcon/a"] a = Neg(x) ["/falcon/b"] b = Pow(a, e) ["/falcon/c"] y = Neg(b) }"""
    inputs = {"x": np.int64([-100001]), "e": np.int64([2])}
    result = relayreduce.shrink(onnx.parser.parse_model(text), inputs, jobs=1)
    assert result.report["witness"]["first_wrong"]["place"] == "/falcon/b"
    assert b"first wrong operator" in published(result) and b"falcon" not in published(result)


def test_a_name_and_a_value_that_the_failure_needs_are_told():
    def test(path):
        values = np.concatenate(
            [np.zeros(1), *np.load(path.with_name("inputs.npz")).values()], axis=None
        )
        return "falcon_zero" in path.read_text() and np.float32(1.2345) in values

    result = relayreduce.shrink(RELAY, {"x": np.float32([1.2345, 2, 3])}, {}, test=test, jobs=1)
    notes = " ".join(result.report["notes"])
    assert "your names falcon_zero;" in notes and "1 value that may be your own" in notes


def test_a_stopped_job_leaves_the_program_out_of_the_files_for_publishing(tmp_path):
    class Stopping(relayreduce.Listener):
        def gained(self):
            self.gained = lambda: None
            raise KeyboardInterrupt

    text = HEADER + "def @main(%falcon: Tensor[(999), float32]) { abs(multiply(sin(%falcon), 0f)) }"
    inputs = {"falcon": np.append(np.linspace(0, 1, 998), np.nan).astype("float32")}
    with pytest.raises(KeyboardInterrupt):
        relayreduce.shrink(text, inputs, {}, output=tmp_path / "out", listener=Stopping(), jobs=1)
    assert (tmp_path / "out/tensors.npz").exists() and not (
        tmp_path / "out/attachments.zip"
    ).exists()
    assert "falcon" not in (tmp_path / "out/issue.md").read_text()
