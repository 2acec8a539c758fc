"""Scripts among the cases of a triage."""

from relayreduce.campaign.cases import find_cases
from relayreduce.campaign.stamps import files_of_test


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


def test_a_script_names_only_whole_names_and_a_fuzzers_report_is_no_result(tmp_path):
    (tmp_path / "run.py").write_text("import tvm\nprint(open('my-a.relay').read())\n")
    (tmp_path / "own").mkdir()
    (tmp_path / "own/report.json").write_text("{}")
    (tmp_path / "own/repro.py").write_text("")
    for name in ("a.relay", "my-a.relay", "own/b.relay"):
        (tmp_path / name).write_text("def @main() { 1 }")
    cases = find_cases(tmp_path, tmp_path / "out", is_trusted=True).cases
    assert [case.name for case in cases] == ["a.relay", "run.py", "own"]


def test_a_test_is_known_by_the_packages_that_it_imports(tmp_path):
    (tmp_path / "test.py").write_text("from checks.inner import rule\n")
    (tmp_path / "checks/inner").mkdir(parents=True)
    (tmp_path / "checks/inner/rule.py").write_text("")
    assert tmp_path / "checks/inner/rule.py" in files_of_test([str(tmp_path / "test.py")])
