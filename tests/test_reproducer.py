"""`repro.py`, the issue and the conditions are written for the case, and are true on stock TVM."""

import json
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
from support import CORPORA, HEADER, TIMES_ZERO, WITH_NAN, cli, python_with, run_script

import relayreduce
from relayreduce.report import issue
from relayreduce.report.data import ReportData
from relayreduce.report.report import Release, ReleaseOutcome

newer_tvm = pytest.mark.newer_tvm
CLIP = """<ir_version: 8, opset_import: ["": 13]>
main (float[3] x) => (float[3] y) <float low = {2}, float high = {1}> { y = Clip(x, low, high) }"""
POW = """<ir_version: 8, opset_import: ["": 15]>
main (int64[2] x, int64[2] n) => (int64[2] y) { y = Pow(x, n) }"""


def core(name, output, **options):
    case = CORPORA / "cores" / name
    return relayreduce.shrink(
        case / "core.relay", case / "inputs.npz", output=output, jobs=1, **options
    )


def lines_of(result):
    return [line for line in result.files["repro.py"].decode().splitlines() if line.strip()]


def under_pytest(folder, python=sys.executable):
    command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "repro.py"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout


@pytest.fixture(scope="module")
def times_zero(tmp_path_factory):
    folder = tmp_path_factory.mktemp("times-zero")
    return relayreduce.shrink(TIMES_ZERO, WITH_NAN, good="O0", bad="O1", output=folder, jobs=1)


def test_the_script_of_a_wrong_result_is_one_short_test(times_zero):
    assert len(lines_of(times_zero)) <= 25
    assert "1 failed in" in under_pytest(times_zero.folder)
    assert run_script(times_zero.folder / "repro.py", "--workaround").returncode == 0
    assert "attachments.zip" not in times_zero.files


def test_the_issue_says_what_is_wrong_in_tvms_words_and_shows_the_program_once(times_zero):
    text = times_zero.files["issue.md"].decode()
    assert text.startswith(
        "# [Bug] [Relay] multiply loses a NaN in the lowering pass tir.Simplify\n"
    )
    assert "Relay was removed in TVM 0.20" in text
    assert not re.search(r"\bsides?\b|culprit|\bcures?\b|O1 graph", text)
    assert re.sub("(?s)<details>.*?</details>", "", text).count("def @main") == 1
    assert times_zero.report["headline"].startswith("This is a bug of TVM")


def test_a_difference_from_a_later_tvm_is_no_regression():
    def data(good, bad):
        facts = {"tvm": bad, "good side's tvm": good}
        return ReportData(*[None] * 6, facts, {}, None)

    assert data("0.27.0", "0.9.0").fixed_in == "0.27.0"
    assert not data("0.27.0.post1", "0.27.dev0").fixed_in
    passing = [Release("0.25", ReleaseOutcome.PASSES)]
    assert not replace(data("0.27.0", "0.27.0"), releases=passing).fixed_in


def test_the_script_of_a_compile_error_neither_runs_nor_compares(tmp_path):
    result = core("layout-squeeze", tmp_path)
    assert not re.search("inputs|assert|numpy", "\n".join(lines_of(result)))
    assert "1 failed in" in under_pytest(tmp_path)


def test_a_model_stands_in_the_script_as_text_with_its_opset(tmp_path):
    model = onnx.parser.parse_model(CLIP)
    result = relayreduce.shrink(model, {"x": np.float32([0, 1, 3])}, output=tmp_path, jobs=1)
    assert "opset 13" in result.files["issue.md"].decode().splitlines()[0]
    assert "onnx.parser.parse_model(" in result.files["repro.py"].decode()
    assert "AssertionError" in run_script(tmp_path / "repro.py").stderr


def test_only_large_tensors_go_into_a_file_and_a_zip_too_large_for_github_is_named(monkeypatch):
    monkeypatch.setattr(issue, "ATTACHMENT_LIMIT", 1)
    text = HEADER + "def @main(%x: Tensor[(300), float32]) { multiply(%x, 0f) }"
    x = np.append(np.arange(299), np.nan).astype("float32")
    skipped = ["shapes", "ranks", "values"]
    result = relayreduce.shrink(text, {"x": x}, good="O0", bad="O1", skip=skipped, jobs=1)
    assert {"tensors.npz", "attachments.zip"} <= result.files.keys()
    assert b"too large to attach on GitHub" in result.files["issue.md"]


def test_rounding_is_called_no_bug_and_has_no_culprit():
    case = CORPORA / "cores/scale-rounding"
    done = cli("check", case / "core.relay", "--inputs", case / "inputs.npz", "--explain", "-j1")
    assert done.stdout.startswith("This is no bug to file: the results differ only by rounding.")
    assert "culprit" not in done.stdout


def test_each_condition_on_a_dtype_holds_on_stock_tvm(times_zero, tmp_path):
    conditions = {c["dtype"]: c["shows"] for c in times_zero.report["conditions"] if "dtype" in c}
    assert len(conditions) == 3
    script = times_zero.files["repro.py"].decode()
    for dtype, shows in conditions.items():
        suffix = {"float32": "f", "float64": "f64", "float16": "f16"}[dtype]
        changed = script.replace("float32", dtype).replace(" 0f)", f" 0{suffix})")
        (tmp_path / "changed.py").write_text(changed)
        errors = run_script(tmp_path / "changed.py").stderr
        assert ("AssertionError" in errors, "Traceback" in errors) == (shows, shows)


@newer_tvm
def test_conditions_are_told_both_ways_and_hold_on_stock_tvm(tmp_path):
    model, python = onnx.parser.parse_model(POW), python_with("0.27")
    result = relayreduce.shrink(model, tvm="0.27", jobs=1)
    conditions = {c["dtype"]: c["shows"] for c in result.report["conditions"] if "dtype" in c}
    assert set(conditions.values()) == {True, False}
    assert result.files["issue.md"].startswith(b"# [Bug] [ONNX] Pow (opset 15) of int32 fails to")
    assert b"fails for int32 and int64, and passes for float32" in result.files["issue.md"]
    for dtype, shows in conditions.items():
        name = {"float32": "float", "float64": "double"}.get(dtype, dtype)
        script = result.files["repro.py"].decode()
        (tmp_path / "changed.py").write_text(re.sub(r"\bint32\b", name, script))
        assert bool(run_script(tmp_path / "changed.py", python=python).returncode) == shows


@newer_tvm
def test_an_error_at_run_time_keeps_its_result(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        main (float[N] x) => (float[M] y) <int64[1] a = {3}, int64[1] b = {1}> { y = Slice(x, a, b) }"""
    )
    result = relayreduce.shrink(model, {"x": np.ones(4, "f")}, tvm="0.27", output=tmp_path, jobs=1)
    assert (result.kind, result.status) == ("runtime-error", "reduced")
    assert run_script(tmp_path / "repro.py", python=python_with("0.27")).returncode


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_check_tells_whether_a_folders_bug_still_shows_and_changes_nothing(times_zero):
    before = contents(times_zero.folder)
    done = cli("check", times_zero.folder)
    assert (done.returncode, "The bug still shows on TVM 0.19" in done.stdout) == (0, True)
    cured = relayreduce.check(times_zero.folder, bad="O1 -FuseOps")
    assert not cured.fails and "no longer shows" in cured.report["message"]
    assert contents(times_zero.folder) == before


@pytest.mark.parametrize("side", ["O0 python=./evil", "O0 tvm=0.26", "O0 target=cuda"])
def test_a_stored_side_that_names_a_program_needs_trust(times_zero, tmp_path, side):
    for name in ("reduced.relay", "inputs.npz"):
        (tmp_path / name).write_bytes(times_zero.files[name])
    (tmp_path / "report.json").write_text(json.dumps(times_zero.report | {"good": side}))
    with pytest.raises(relayreduce.InputError, match="Give --good, or --trust"):
        relayreduce.check(tmp_path)


def test_a_folder_that_names_another_one_is_refused(tmp_path):
    (tmp_path / "triage.json").write_text(json.dumps({"groups": [{"folder": "../elsewhere"}]}))
    with pytest.raises(relayreduce.InputError, match="outside itself"):
        relayreduce.check(tmp_path)


@pytest.mark.parametrize("folder", ["1/finished", "2/finished", "2/triaged", "2/kernel", "2/relax"])
def test_the_folders_of_earlier_releases_can_be_checked(folder):
    assert relayreduce.check(CORPORA.parent / f"tests/stored/version-{folder}", jobs=1).fails


@newer_tvm
def test_the_issue_says_at_its_top_that_the_newest_release_is_fixed():
    model = onnx.parser.parse_model(CLIP)
    result = relayreduce.shrink(model, {"x": np.float32([0, 1, 3])}, releases=["0.27"], jobs=1)
    text = result.files["issue.md"].decode()
    assert "no longer has this bug" in text.splitlines()[2]
    assert re.search(r"(?m)^\| 0\.27\S* \| passes \|$", text)
