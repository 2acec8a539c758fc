"""Sound programs that LLVM rejects for TVM 0.19's debug records, where no option helps, are checked."""

import numpy as np
import onnx
import pytest
from support import HEADER, read, run_script, run_side

import relayreduce
from relayreduce.formats.registry import every_pass
from relayreduce.oracle.runs import Mode

POOL = """<ir_version: 8, opset_import: ["" : 13]>
main (float[1, 1, 5, 5] x) => (float[1, 1, 3, 3] y) {
    y = MaxPool <auto_pad = "SAME_LOWER", kernel_shape = [2, 2], strides = [2, 2]> (x)
}"""
# Folding builds the resize in a context of its own. The product with zero loses a NaN at level 3.
FOLDED = (
    HEADER
    + """def @main(%x: Tensor[(1, 1, 4, 4), float32], %w: Tensor[(1, 1, 3, 3), float32]) {
  %0 = image.resize2d(%w, size=[4, 4], roi=[0f, 0f, 0f, 0f], method="linear");
  %1 = multiply(%x, 0f);
  add(%0, %1)
}"""
)
WEIGHTS = {"w": np.arange(9, dtype="float32").reshape(1, 1, 3, 3)}
INPUTS = {"x": np.full((1, 1, 4, 4), np.nan, "float32")}
SWAP = """@T.prim_func
def main(A: T.Buffer((8,), "float32"), scale: T.float32):
    old: T.float32x4 = A[0:4]
    A[0:4] = A[4:8]
    A[4:8] = old * T.Broadcast(scale, 4)
"""


def test_a_model_whose_importer_folds_its_padding_is_compared():
    assert not relayreduce.check(onnx.parser.parse_model(POOL), bad="O0", jobs=1).fails


@pytest.mark.parametrize("mode", list(Mode))
def test_a_folded_constant_has_the_value_that_it_has_unfolded(workers, mode):
    zeros = {"x": np.zeros((1, 1, 4, 4), "float32")}
    form, graph, _ = read(workers, FOLDED, zeros, WEIGHTS)
    folded, plain = (run_side(form, graph, side, mode) for side in ("O3", "O0"))
    np.testing.assert_allclose(folded.runs[0][0], plain.runs[0][0], rtol=1e-6)
    assert folded.runs[0][0].max() == 8


def test_a_let_keeps_what_it_read_before_a_store(workers):
    form, graph, _ = read(workers, SWAP, {"A": np.arange(8), "scale": 2})
    outcome = run_side(form, graph, "pipeline=default")
    assert outcome.runs[0][0].tolist() == [4, 5, 6, 7, 0, 2, 4, 6]
    assert outcome.replaces_lets
    assert not outcome.workaround


@pytest.mark.slow
def test_the_reproducer_stands_alone_where_lets_must_be_replaced(tmp_path):
    unshrunk = [listed.name for listed in every_pass()]
    options = {"good": "O0", "bad": "O3", "skip": unshrunk, "jobs": 1}
    relayreduce.shrink(FOLDED, INPUTS, WEIGHTS, output=tmp_path / "out", **options)
    assert "def without_lets" in (tmp_path / "out/repro.py").read_text()
    assert "nan location mismatch" in run_script(tmp_path / "out/repro.py").stderr


@pytest.mark.slow
def test_a_script_that_folds_on_its_own_runs_to_its_end(tmp_path):
    (tmp_path / "bug.py").write_text(
        f"""import numpy as np, tvm
from tvm import relay
mod = relay.parse({FOLDED!r})
mod["main"] = relay.build_module.bind_params_by_name(mod["main"], {{"w": np.ones((1, 1, 3, 3), "f")}})
mod = relay.transform.FoldConstant()(relay.transform.InferType()(mod))
def run(level):
    with tvm.transform.PassContext(opt_level=level):
        main = relay.create_executor("graph", mod).evaluate()
        return main(np.full((1, 1, 4, 4), np.nan, "f")).numpy()
np.testing.assert_allclose(run(3), run(0))
"""
    )
    assert relayreduce.check(tmp_path / "bug.py", trust=True, jobs=1).kind == "mismatch"
