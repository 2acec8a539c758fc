"""No answer clears a program, or calls a bug fixed, unless that was seen."""

import json
import shutil
import sys

import numpy as np
import pytest
from support import HEADER, TIMES_ZERO, WITH_NAN, cli

import relayreduce

# The sum rounds, and the two clips are wrongly merged, which makes the smaller error.
TWO_OUTPUTS = (
    HEADER
    + """def @main(%x: Tensor[(2), float32], %z: Tensor[(2), float32]) {
  %0 = add(add(%x, 1e20f), -1e20f);
  %1 = divide(clip(%z, a_min=1e-11f, a_max=1f), clip(%z, a_min=1.1e-11f, a_max=1f));
  (%0, %1)
}"""
)
SLOW = (
    HEADER
    + """def @spin(%n: int32) -> int32 {
  if (less(%n, 2)) { %n } else { add(@spin(divide(%n, 2)), @spin(right_shift(%n, 1))) }
}
def @main(%n: int32) { @spin(%n) }"""
)
SIN = HEADER + "def @main(%x: Tensor[(2), float32]) { abs(sin(%x)) }"


@pytest.mark.parametrize(
    "sides", [{}, {"good": "O0 -SimplifyExpr -SimplifyExprPostAlterOp", "bad": "O3"}]
)
def test_rounding_in_one_output_hides_no_miscompile_in_another(sides):
    inputs = {"x": np.float32([500, 700]), "z": np.float32([0, 1])}
    result = relayreduce.shrink(TWO_OUTPUTS, inputs, {}, jobs=1, **sides)
    assert (result.verdict, result.culprit_passes) == ("miscompile", ["EliminateCommonSubexpr"])


@pytest.mark.parametrize(
    ("code", "exit_code"),
    [
        ("raise SystemExit(1)", 1),
        ("assert False", 1),
        ("raise SystemExit(125)", 2),
        ("import no_such_module", 2),
    ],
)
def test_only_a_test_that_answers_can_call_a_bug_fixed(tmp_path, code, exit_code):
    relayreduce.shrink(SIN, test=lambda path: "sin" in path.read_text(), output=tmp_path, jobs=1)
    done = cli("check", tmp_path, "-j1", "--test", f"{sys.executable} -c '{code}'")
    assert done.returncode == exit_code, done.stderr


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("found")
    relayreduce.shrink(TIMES_ZERO, WITH_NAN, {}, good="O0", bad="O3", output=folder, jobs=1)
    return folder


def edited(found, folder, **changes):
    shutil.copytree(found, folder, dirs_exist_ok=True)
    report = json.loads((folder / "report.json").read_text())
    (folder / "report.json").write_text(json.dumps(report | changes))
    return folder


def test_passing_on_an_earlier_tvm_is_no_fix(found, tmp_path):
    assert not relayreduce.check(edited(found, tmp_path, bad="O0 debug"), jobs=1).fails
    later = edited(found, tmp_path, bad="O0 debug", environment={"tvm": "0.26.1"})
    with pytest.raises(relayreduce.InputError, match=r"cannot tell(.|\n)*--tvm 0\.26"):
        relayreduce.check(later, jobs=1)


def test_a_timeout_is_tried_again_with_its_own_limit(found, tmp_path):
    symptom = {
        "kind": "timeout",
        "signature": "run",
        "message": "no answer within 2 s while running",
    }
    folder = edited(found, tmp_path, symptom=symptom, good="O1 vm", bad="O1 vm")
    (folder / "reduced.relay").write_text(SLOW)
    np.savez(folder / "inputs.npz", n=np.int32(10**7))
    assert relayreduce.check(folder, jobs=1).fails


def test_a_triage_asks_a_test_again_where_it_saw_nothing(tmp_path):
    (tmp_path / "cases").mkdir()
    (tmp_path / "cases/a.relay").write_text(SIN)
    (tmp_path / "test.py").write_text(
        f"import sys\nsys.exit(open(r'{tmp_path}/word').read() not in open(sys.argv[1]).read())"
    )
    options = {"test": f"{sys.executable} {tmp_path / 'test.py'}", "jobs": 1}
    for word, bugs in (("cos(", 0), ("sin(", 1)):
        (tmp_path / "word").write_text(word)
        assert (
            len(relayreduce.triage(tmp_path / "cases", tmp_path / "out", **options)["groups"])
            == bugs
        )
