"""Sides, and the `repro.py` that each kind of failure gets, run in a new interpreter."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import CORPORA, TIMES_ZERO, WITH_NAN, python_with, read, run_script

import relayreduce
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.selection import Runners

newer_tvm, tensorflow = pytest.mark.newer_tvm, pytest.mark.tensorflow
TIMES_ZERO_MODEL = onnx.parser.parse_model(
    """<ir_version: 8, opset_import: ["": 13]>
    main (float[3] x) => (float[3] y) <float zero = {0}> { y = Mul(x, zero) }"""
)


def test_a_side_keeps_the_default_target_where_the_job_has_another():
    options = {"good": "O0 target=llvm", "bad": "O1 target=llvm", "target": "llvm -mcpu=generic"}
    result = relayreduce.shrink(TIMES_ZERO_MODEL, WITH_NAN, jobs=1, **options)
    assert result.report["bad"] == "O1 graph target=llvm"
    assert b'"bad": "O1 graph target=llvm"' in result.files["ir/report.json"]
    assert b"mcpu" not in result.files["ir/repro.py"]


def test_a_layout_is_refused_where_no_importer_takes_one():
    with pytest.raises(relayreduce.InputError, match="ONNX takes no layout"):
        relayreduce.check(TIMES_ZERO_MODEL, WITH_NAN, bad="O1 layout=NHWC")


def test_passes_beside_fusion_keep_their_order():
    bad = "O3 -FoldConstant -FuseOps -FastMath -AlterOpLayout"
    message = relayreduce.check(TIMES_ZERO, {"x": np.ones(3)}, {}, good="O0", bad=bad).report[
        "message"
    ]
    assert "-FoldConstant -FastMath -AlterOpLayout relay.FuseOps.max_depth=1" in message


@newer_tvm
def test_the_script_of_a_regression_holds_the_good_tvms_values(tmp_path):
    result = relayreduce.shrink(
        TIMES_ZERO_MODEL, WITH_NAN, good="O0", bad="tvm=0.27", output=tmp_path, jobs=1
    )
    assert b"# From TVM 0.19" in result.files["repro.py"]
    assert result.files["issue.md"].startswith(b"# [Bug] [ONNX] Regression: Mul")
    done = run_script(tmp_path / "repro.py", python=python_with("0.27"))
    assert "ACTUAL: array(0." in done.stderr


def test_the_script_of_a_hang_ends_itself(tmp_path):
    endless = "def @f(%i: int32) -> int32 { if (less(%i, 1)) { @f(%i) } else { %i } }\ndef @main(%i: int32) { @f(%i) }"
    sides = {"good": "O1 vm", "bad": "O1 vm", "timeout": 2, "max_time": 20}
    relayreduce.check(TIMES_ZERO, WITH_NAN)  # starts TVM, which is not to count
    relayreduce.shrink(endless, {"i": 0}, {}, output=tmp_path, jobs=1, **sides)
    assert "Timeout (0:00:02)!" in run_script(tmp_path / "repro.py").stderr


def test_the_script_of_a_crash_is_run_to_its_interpreters_end(workers, tmp_path):
    (tmp_path / "repro.py").write_text("import atexit, os\natexit.register(os.abort)")
    form, graph, _ = read(workers, TIMES_ZERO, WITH_NAN)
    runner, command = Runners(form.host, form, graph).of(Side()), [str(tmp_path / "repro.py")]
    assert runner.run_script(Side(), command, 60, Symptom("crash", "run")).kind == "crash"


def test_the_script_of_garbage_compares_runs(tmp_path):
    case = CORPORA / "cores/fuse-cast-garbage"
    relayreduce.shrink(case / "core.relay", case / "inputs.npz", output=tmp_path, jobs=1)
    assert "AssertionError" in run_script(tmp_path / "repro.py").stderr
    assert run_script(tmp_path / "repro.py", "--workaround").returncode == 0


def test_the_script_of_a_users_test_calls_it(tmp_path):
    relayreduce.shrink(TIMES_ZERO, WITH_NAN, test="grep -q multiply", output=tmp_path, jobs=1)
    assert "the test sees the bug" in run_script(tmp_path / "repro.py").stderr
    (tmp_path / "reduced.relay").write_text("fixed")
    assert run_script(tmp_path / "repro.py").returncode == 0


@tensorflow
def test_a_users_test_gets_a_model_under_its_own_suffix(tmp_path):
    code = "import tf_keras as k; k.Sequential([k.Input([1]), k.layers.ReLU()]).save('m.keras')"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    result = relayreduce.shrink(
        tmp_path / "m.keras", test=lambda path: path.suffix == ".keras", jobs=1
    )
    assert result.files["reduced.keras"].startswith(b"PK")


@tensorflow
def test_triage_links_to_the_issue_of_an_imported_model(tmp_path):
    code = "import tf_keras as k; k.Sequential([k.Input([64], 1), k.layers.Activation('tanh')]).save('m.h5')"
    code += "; import numpy; numpy.savez('m.npz', numpy.linspace([-3], [3], 64).T)"
    (tmp_path / "cases").mkdir()
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path / "cases", check=True)
    found = relayreduce.triage(
        tmp_path / "cases", tmp_path / "out", good="O0", bad="O4", rtol=0, atol=0
    )
    (group,) = found["groups"] + found["rounding"]
    assert group["issue"] == "cases/m.h5/issue.md"
    assert (tmp_path / "out" / group["issue"]).is_file()
