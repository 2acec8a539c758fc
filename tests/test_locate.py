"""The layer at fault and its suspects, on real bugs and on TVMs with one wrong token."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import (
    CORPORA,
    HEADER,
    ROOT,
    TIMES_ZERO,
    WITH_NAN,
    python_with,
    run_script,
    shrink_case,
)
from tools.seed_faults import broken_python

import relayreduce
from relayreduce.report.summary import summary

FAULTS = json.loads((CORPORA / "same-bug/faults.json").read_text())
PADDED = {
    "conv": "nn.conv1d(%x, %w, padding=[1, 1])",
    "transposed": "nn.conv1d_transpose(%x, %w, channels=2, kernel_size=[3])",
}


def model(body):
    text = f"""<ir_version: 8, opset_import: ["": 17]>
        g (float[1,2,5] x, float[2,2,3] w) => (float[1,2,5] y) {{ a = Neg(x) {body} }}"""
    return onnx.parser.parse_model(text)


def holds(suspect, fault):
    first, last = suspect["lines"]
    return f"tvm/{suspect['file']}" == fault["file"] and first <= fault["line"] <= last


@pytest.fixture(scope="module")
def with_wrong_pad(tmp_path_factory):
    return str(broken_python(FAULTS["0.19-operator-pad"], tmp_path_factory.mktemp("tvm")))


def test_a_wrong_converter_is_named(tmp_path):
    fault = FAULTS["0.19-importer-selu"]
    python = str(broken_python(fault, tmp_path / "tvm"))
    result = relayreduce.shrink(model("y = Selu(a)"), python=python, jobs=1)
    report, issue = result.report, result.files["issue.md"].decode()
    assert (report["layer"], report["verdict"]) == ("import", "importer")
    assert holds(report["suspects"][0], fault) and "ir/repro.py" not in result.files
    assert issue.partition("\n")[0].endswith("in the importer")
    assert "1. `relay/frontend/onnx.py:" in issue and "The imported module" in issue
    assert "suspects   relay/frontend/onnx.py:" in summary(result)


def test_an_explanation_names_the_wrong_operator_alone(with_wrong_pad):
    program = model("y = Conv<pads=[1,1]>(a, w)")
    result = relayreduce.check(program, python=with_wrong_pad, explain=True, jobs=1)
    assert "Neg" not in result.report["headline"] and "\norigin     Conv" in summary(result)


def test_a_wrong_kernel_under_a_right_import_is_shrunk_again_without_onnx(with_wrong_pad, tmp_path):
    program = model("y = Conv<pads=[1,1]>(a, w)")
    report = relayreduce.shrink(program, python=with_wrong_pad, output=tmp_path, jobs=1).report
    assert (report["layer"], report["verdict"]) == ("operator", "miscompile")
    assert report["location"].startswith("The import is right. The kernel of nn.conv1d is wrong")
    assert holds(report["suspects"][0], FAULTS["0.19-operator-pad"])
    issue, script = (tmp_path / "issue.md").read_text(), tmp_path / "ir/repro.py"
    assert "The kernel (of the smallest" in issue and "The imported module" not in issue
    assert "onnx" not in script.read_text()
    assert (
        run_script(script, python=with_wrong_pad).returncode and not run_script(script).returncode
    )


@pytest.mark.slow
def test_one_wrong_function_is_one_bug_whichever_operator_meets_it(with_wrong_pad, tmp_path):
    (findings := tmp_path / "findings").mkdir()
    for name, call in PADDED.items():
        inputs = "%x: Tensor[(1, 2, 5), float32], %w: Tensor[(2, 2, 3), float32]"
        (findings / f"{name}.relay").write_text(f"{HEADER}def @main({inputs}) {{ {call} }}")
    (group,) = relayreduce.triage(findings, tmp_path / "out", python=with_wrong_pad, jobs=1)[
        "groups"
    ]
    assert (group["count"], group["suspect"]) == (2, "topi/nn/pad.py:pad")


def test_a_pass_that_only_hides_the_bug_is_no_culprit():
    result = relayreduce.shrink(TIMES_ZERO, WITH_NAN, good="O0", bad="O1", jobs=1)
    report, title = result.report, result.files["issue.md"].decode().partition("\n")[0]
    assert (report["layer"], report["culprit_passes"]) == ("lowering", ["tir.Simplify"])
    assert report["hiding_passes"] == report["cures"][0]["passes"] == ["FuseOps"]
    assert report["suspects"][0]["file"] == "src/tir/transforms/simplify.cc"
    assert "tir.Simplify" in title and "FuseOps" not in title


@pytest.mark.parametrize(
    ("case", "layer", "file"),
    [
        ("cse-close-attrs", "pass", "src/relay/transforms/eliminate_common_subexpr.cc"),
        ("fuse-dense-rank", "schedule", "topi/x86/dense.py"),
        ("graph-nested-tuple", "runtime", "src/relay/backend/graph_executor_codegen.cc"),
    ],
)
def test_each_layer_has_its_suspects(case, layer, file):
    report = shrink_case(CORPORA / "cores" / case, None).report
    assert (report["layer"], report["suspects"][0]["file"]) == (layer, file)


def test_a_check_that_only_rejects_a_kernel_is_not_blamed():
    report = shrink_case(CORPORA / "cores/fuse-trilu-free-var", None).report
    assert report["layer"] is None and "could not be told" in report["location"]
    assert report["suspects"][0]["function"] == "trilu"


def test_an_import_that_is_undefined_is_the_importers_fault():
    program = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["": 17]>
        g (float[2] x, int64[1,1] at, float[1] new) => (float[2] y) { y = ScatterND(x, at, new) }""")
    inputs = {"x": np.float32([1, 2]), "at": np.int64([[-1]]), "new": np.float32([5])}
    report = relayreduce.check(program, inputs, explain=True, jobs=1).report
    assert report["layer"] == "import" and "ScatterND" in report["suspects"][0]["function"]


@pytest.mark.slow
def test_a_wrong_legalisation_is_found_and_named_though_level_0_lacks_the_layout(tmp_path):
    fault = {
        "release": "0.19",
        "file": "tvm/topi/nn/conv2d_transpose.py",
        "line": 319,
        "column": 49,
    }
    python = str(broken_python(fault | {"old": "1, 2", "new": "2, 1"}, tmp_path))
    text = f"""{HEADER}def @main(%x: Tensor[(1, 3, 3, 2), float32], %w: Tensor[(2, 2, 2, 2), float32]) {{
        nn.conv2d_transpose(%x, %w, channels=2, kernel_size=[2, 2], data_layout="NHWC", kernel_layout="HWIO") }}"""
    report = relayreduce.check(text, python=python, explain=True, jobs=1).report
    assert (report["layer"], report["suspects"][0]["function"]) == (
        "pass",
        "conv2d_transpose_legalize",
    )


def test_the_function_that_registers_an_operators_compute_is_a_suspect(tmp_path):
    fault = {"release": "0.19", "file": "tvm/relay/op/nn/_nn.py", "line": 761, "column": 4}
    fault |= {"old": "pad_before, pad_after", "new": "pad_after, pad_before"}
    text = "def @main(%x: Tensor[(3), float32]) { nn.mirror_pad(%x, pad_width=[[1, 0]]) }"
    python = str(broken_python(fault, tmp_path))
    suspects = relayreduce.check(text, python=python, explain=True, jobs=1).report["suspects"]
    assert any(holds(suspect, fault) for suspect in suspects[:3])


@pytest.mark.newer_tvm
def test_the_functions_that_importers_give_to_te_have_a_meaning_but_for_these():
    """With one of the others, the import is neither blamed nor cleared."""
    asking = [python_with("0.27"), "-c", "import tvm; print(tvm.__path__[0])"]
    frontend = Path(subprocess.check_output(asking, text=True).strip(), "relax/frontend")
    texts = [
        path.read_text() for name in ("onnx", "torch") for path in (frontend / name).glob("*.py")
    ]
    given = set(re.findall(r"(?:emit|call)_te\(\s*(?:\w+\.)*(\w+)", "".join(texts)))
    table = (ROOT / "relayreduce/descent/worker/relax.py").read_text().partition("MEANINGS")[2]
    lacking = {name for name in given if f'"{name}":' not in table}
    assert lacking == {"dyn_tile", "resize1d", "resize1d_dyn", "resize2d_dyn", "resize3d_dyn"}


def test_a_program_that_only_a_stock_build_runs_is_no_fault_of_a_worker():
    text = """#[version = "0.0.5"]
    type Either { Left(int32), Right(int32), }
    def @main(%x: int32) { let %e = Left(%x); match? (%e) { Right(%v) => %v, } }"""
    result = relayreduce.check(text, {"x": np.int32(1)}, explain=True, jobs=1)
    assert result.fails and "gave no answer" not in summary(result)


@pytest.mark.parametrize(
    ("core", "function"),
    [("scale-through-relu", "AddSubBackward"), ("layout-squeeze", "SqueezeInferCorrectLayout")],
)
def test_the_rule_without_which_the_bug_goes_is_the_first_suspect(core, function):
    case = CORPORA / "cores" / core
    report = relayreduce.check(case / "core.relay", explain=True, jobs=1).report
    first = report["suspects"][0]
    assert first["function"].startswith(function) and first["is_tried"]
    assert not report["suspects"][-1]["is_tried"]
    assert relayreduce.check(case / "core.relay", jobs=1).fails  # The rule is back in the workers.
