"""Scripts among the cases of a triage."""

from relayreduce.campaign.cases import find_cases


def test_triage_takes_a_trusted_script_in_place_of_the_files_that_it_names(tmp_path):
    (tmp_path / "a").mkdir()
    for name in ("model.onnx", "inputs.npz"):
        (tmp_path / "a" / name).write_bytes(b"")
    (tmp_path / "a/show.py").write_text("import tvm\nload('model.onnx', 'inputs.npz')\n")
    (tmp_path / "plot.py").write_text("import os\nprint('tvm')\n")

    def found(is_trusted):
        cases = find_cases(tmp_path, tmp_path / "out", is_trusted).cases
        return [(case.name, case.program.name, case.inputs is not None) for case in cases]

    assert found(False) == [("a", "model.onnx", True)]
    assert found(True) == [("a", "show.py", False)]
