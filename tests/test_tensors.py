import subprocess
import sys

import numpy as np
import pytest
from support import CORPORA, read

from relayreduce import InputError
from relayreduce.formats.tensor_files import read_tensors
from relayreduce.graph import Kind
from relayreduce.graph.draws import drawn

PASTED = CORPORA / "pasted"
PROGRAM = "def @main(%v_param_1: Tensor[(2, 3), float32], %i: Tensor[(2), int32]) { take(%v_param_1, %i, axis=0) }"
DATA = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.mark.parametrize("path", sorted(PASTED.glob("inputs-*.npz")), ids=lambda path: path.stem)
def test_each_form_of_npz_gives_the_same_tensors(workers, path):
    text = (PASTED / "clean.relay").read_text()
    assert (
        read(workers, text, path)[1].digest == read(workers, text, PASTED / "inputs.npz")[1].digest
    )


def test_keys_that_the_printer_renamed_and_params_beside_the_inputs(workers, tmp_path):
    np.savez(tmp_path / "inputs.npz", i=np.int64([1, 0]))
    np.savez(tmp_path / "params.npz", _param_1=DATA)
    _, graph, notes = read(workers, PROGRAM, tmp_path / "inputs.npz")
    assert graph.tensors(Kind.CONSTANT)["v_param_1"].array.tolist() == DATA.tolist()
    assert any("params.npz, as constants" in note for note in notes)


def test_npy_and_tvm_params_files(tmp_path):
    np.save(tmp_path / "x.npy", DATA)
    code = "import tvm, numpy; open('p', 'wb').write(tvm.runtime.save_param_dict({'w': numpy.load('x.npy')}))"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert (
        read_tensors(tmp_path / "x.npy")["arr_0"].tolist()
        == read_tensors(tmp_path / "p")["w"].tolist()
        == DATA.tolist()
    )


@pytest.mark.parametrize(
    ("tensors", "cause"),
    [
        ({"i": np.int64([2**40, 0])}, "'i' is int64.*change its values"),
        ({"i": np.float32([0.5, 0])}, "change its values"),
        ({"i": np.int32([0, 0, 0])}, r"'i' has shape \[3\]"),
        ({"v_param_1": DATA.T}, "only when transposed"),
        ({"other": DATA}, "none of its tensors"),
        ({"i": np.array([{}, {}])}, "pickled"),
    ],
)
def test_wrong_tensors_are_named(workers, tmp_path, tensors, cause):
    np.savez(tmp_path / "in.npz", **tensors)
    with pytest.raises(InputError, match=cause):
        read(workers, PROGRAM, tmp_path / "in.npz")


def test_drawn_indices_are_in_range_and_variances_positive(workers):
    vector = "Tensor[(3), float32]"
    norm = f"def @main(%x: Tensor[(2, 3), float32], %a: {vector}, %v: {vector}) {{ nn.batch_norm(%x, %a, %a, %a, %v) }}"
    for text, is_valid in ((PROGRAM, lambda i: set(i) <= {0, 1}), (norm, lambda v: (v > 0).all())):
        form, graph, _ = read(workers, text)
        for attempt in range(4):
            assert is_valid(
                drawn(graph, graph.parameters, form.types(graph), form.rules, 0, attempt)[
                    -1
                ].value.array
            )
