"""With no option given, an answer is right, and nothing runs away or leaks."""

import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pytest
from support import (
    COMMAND,
    HEADER,
    TIMES_ZERO,
    WITH_NAN,
    cli,
    is_alive,
    python_with,
    read,
    run_side,
    wait_until,
)

import relayreduce
from relayreduce import InputError
from relayreduce.campaign.cases import find_cases
from relayreduce.oracle.timing import Usage
from relayreduce.privacy import anonymous, without_home
from relayreduce.workers.environments import install_command

KERNEL = """
@I.ir_module
class Module:
    @T.prim_func
    def falcon_gate(secret_in: T.Buffer(({size},), "int32"), secret_out: T.Buffer((16,), "int32")):
        for step in range({size} - 1):
            secret_in[step + 1] = (secret_in[step] + secret_in[step + 1]) % 5
        for lane in range(16):
            secret_out[lane] = T.Cast("int32", T.Cast("int8", lane * 20)) // 3
"""
USUAL_FUSION = "+LegalizeOps +AnnotateTIROpPattern +FoldConstant +FuseOps +FuseTIR"
SIDES = {"good": "O0", "bad": "O3", "jobs": 1}


def test_an_install_runs_no_file_of_the_current_folder_and_is_not_kept_when_it_fails(tmp_path):
    for name in ("virtualenv", "pip", "logging", "tvm"):
        (tmp_path / f"{name}.py").write_text("open(__file__ + '.ran', 'w')")
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    variables = os.environ | {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PIP_NO_INDEX": "1"}
    command = [sys.executable, "-I", *COMMAND[1:], "check", "bug.relay", "--tvm", "0.26"]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, "No matching distribution" in done.stderr) == (3, True)
    assert not list(tmp_path.glob("*.ran")) and not list(tmp_path.glob("cache/*/*/installed"))


def test_the_advice_for_an_interpreter_without_pip_is_uv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)
    python = str(tmp_path / "bin/python")
    assert install_command(python, "onnx") == f"uv pip install --python {python} onnx"


def test_a_daemon_that_a_script_starts_ends_with_a_killed_job_and_sees_its_own_settings(tmp_path):
    (tmp_path / "show.py").write_text(
        "import os, subprocess, time, tvm\n"
        "child = subprocess.Popen(['sleep', '600'], start_new_session=True)\n"
        "told = [child.pid, os.getenv('TVM_NUM_THREADS'), os.getenv('ORT_DISABLE_TELEMETRY')]\n"
        "print(*told, file=open('told', 'w'), flush=True)\n"
        "time.sleep(600)\n"
    )
    variables = os.environ | {"TVM_NUM_THREADS": "3", "ORT_DISABLE_TELEMETRY": "0"}
    job = subprocess.Popen([*COMMAND, "check", "show.py", "--trust"], cwd=tmp_path, env=variables)
    told = tmp_path / "told"
    wait_until(lambda: told.exists() and told.read_text().endswith("\n"))
    job.kill()
    job.wait()
    child, *settings = told.read_text().split()
    assert settings == ["3", "1"]
    wait_until(lambda: not is_alive(int(child)))


def test_the_home_folder_is_in_no_file_to_publish_and_attached_files_are_named(tmp_path):
    home = tmp_path / "alex"
    home.mkdir()
    (home / "sees.py").write_text(
        f"import sys  # see {home}/notes\n"
        "print(sys.argv[1])\n"
        "sys.exit('multiply' not in open(sys.argv[2]).read())\n"
    )
    (home / "bug.relay").write_text(TIMES_ZERO)
    test = f"{sys.executable} sees.py --cache={home}/cache"
    done = cli(
        "shrink", "bug.relay", "--test", test, "-j1", cwd=home, env=os.environ | {"HOME": str(home)}
    )
    issue = (home / "bug.reduced/issue.md").read_text()
    with zipfile.ZipFile(home / "bug.reduced/attachments.zip") as archive:
        assert not any(b"alex" in archive.read(name) for name in archive.namelist())
    assert "alex" not in issue and "my own `test/sees.py`" in issue
    assert "attachments.zip holds your test/sees.py" in done.stderr


def test_the_home_folder_is_known_by_both_its_names(tmp_path, monkeypatch):
    (tmp_path / "link").symlink_to(tmp_path / "al")
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    assert (
        without_home(f"{tmp_path}/link/a:{tmp_path}/al {tmp_path}/alps") == f"~/a:~ {tmp_path}/alps"
    )
    assert anonymous(f"in {tmp_path}/al/x.py and /opt/y/z.cc") == "in x.py and z.cc"
    assert (
        anonymous(f"{tmp_path}/al/My Work (old)/x.cc:3: Check failed: a/b")
        == "x.cc:3: Check failed: a/b"
    )


def test_a_home_folder_that_takes_no_files_stops_nothing(tmp_path):
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    np.savez(tmp_path / "bug.npz", **WITH_NAN)
    variables = {k: v for k, v in os.environ.items() if k != "XDG_CACHE_HOME"} | {
        "HOME": "/dev/null"
    }
    done = cli("check", "bug.relay", "-j1", cwd=tmp_path, env=variables)
    assert (done.returncode, "took the tensors in bug.npz" in done.stderr) == (0, True)


def test_tensors_beside_a_program_that_do_not_fit_it_are_named_and_left(tmp_path):
    (tmp_path / "a.relay").write_text(TIMES_ZERO)
    np.savez(tmp_path / "inputs.npz", x=np.ones(7))
    assert "has shape [7]" in cli("check", "a.relay", "-j1", cwd=tmp_path).stderr
    (tmp_path / "b.relay").write_text(TIMES_ZERO)
    assert (
        "left aside the tensors in inputs.npz"
        in cli("check", "a.relay", "-j1", cwd=tmp_path).stderr
    )


def test_a_kernel_too_large_for_the_interpreter_is_checked_smaller_and_loses_its_names():
    result = relayreduce.shrink(KERNEL.format(size=3_000_000), jobs=1)
    assert (result.kind, result.report["good"]) == ("mismatch", "interpreter")
    issue = result.files["issue.md"].decode()
    assert [word for word in ("falcon", "secret", "lane") if word in issue] == []


def test_shapes_with_one_structural_hash_get_kernels_of_their_own():
    x, y = np.ones((4, 7, 3), "float32"), np.ones((21, 21, 3), "float32")
    text = "def @main(%x: Tensor[(4, 7, 3), float32], %y: Tensor[(21, 21, 3), float32]) { (abs(%x), abs(%y)) }"
    details = []

    class Hearing(relayreduce.Listener):
        detail = staticmethod(details.append)

    assert not relayreduce.check(text, {"x": x, "y": y}, {}, listener=Hearing(), **SIDES).fails
    assert details and all(detail.endswith("agree") for detail in details)


def test_a_wrong_result_in_small_values_is_found_and_the_report_has_its_tolerance():
    text = HEADER + "def @main(%x: Tensor[(2), float32]) { multiply(exp(%x), 1e-6f) }"
    sides = {"good": "O0", "bad": "O4", "jobs": 1}
    result = relayreduce.check(text, {"x": np.float32([0, 1])}, **sides)
    assert not result.fails and result.report["atol"] < 1e-8
    clips = "(clip(%x, a_min=0f, a_max=1e-12f), clip(%x, a_min=0f, a_max=9e-12f))"
    result = relayreduce.shrink(
        f"def @main(%x: float32) {{ {clips} }}", {"x": np.float32(1)}, **SIDES
    )
    assert result.culprit_passes == ["EliminateCommonSubexpr"] and result.report["atol"] < 1e-12


def test_the_first_check_runs_the_users_own_bytes():
    import tvm
    from tvm import relay

    x = relay.var("in.put", shape=[3])
    body = relay.strided_slice(x, [2], [-(2**63)], [-1])
    assert not relayreduce.check(tvm.IRModule.from_expr(body), **SIDES).fails


def test_no_failure_names_the_tvm_and_the_sides(tmp_path):
    (tmp_path / "bug.relay").write_text(HEADER + "def @main(%x: float32) { abs(%x) }")
    done = cli("shrink", "bug.relay", "--good", "O0", "--bad", "O1", "--json", cwd=tmp_path)
    report = json.loads(done.stdout)
    assert report["compared"] == [{"good": "O0 graph", "bad": "O1 graph"}]
    assert f"on TVM {report['environment']['tvm']} in " in done.stderr


def test_a_good_side_that_is_the_jobs_own_tvm_is_refused(tmp_path):
    wrapper = tmp_path / "python"
    wrapper.write_text(f'#!/bin/sh\nexec {sys.executable} "$@"\n')
    wrapper.chmod(0o755)
    with pytest.raises(InputError, match="is the TVM that the job runs on"):
        relayreduce.check(TIMES_ZERO, good=f"python={wrapper}")


@pytest.mark.newer_tvm
def test_a_side_that_names_a_tvm_is_compared_with_the_jobs_own():
    python, text = (
        python_with("0.27"),
        "@R.function\ndef main(x: R.Tensor((2,), 'float32')):\n  return R.abs(x)",
    )
    report = relayreduce.check(text, good=f"python={python}", jobs=1).report
    assert all("python=" not in pair["bad"] for pair in report["compared"])
    assert report["environment"]["tvm"] != report["environment"]["good side's tvm"]


RELAY_FUNCTIONS = """def @main(%x: Tensor[(3), float32]) { abs(%x) }
def @other(%x: Tensor[(3), float32]) { abs(multiply(negative(%x), 0f)) }"""
RELAX_FUNCTIONS = """
@I.ir_module
class Module:
    @R.function
    def a(x: R.Tensor((2,), "float32")):
        return R.abs(x)

    @R.function
    def other(x: R.Tensor((3,), "float32"), w: R.Tensor((3, 3), "float32")):
        with R.dataflow():
            y = R.matmul(x, w)
            R.output(y)
        return y
"""
KERNELS = (
    KERNEL.format(size=4).replace("falcon_gate", "other")
    + """
    @T.prim_func
    def main(A: T.Buffer((1,), "int32")):
        A[0] = 1
"""
)


@pytest.mark.parametrize(
    ("text", "inputs", "sound"), [(RELAY_FUNCTIONS, WITH_NAN, "main"), (KERNELS, None, "main")]
)
def test_every_public_function_is_tried_unless_one_is_named(text, inputs, sound):
    result = relayreduce.check(text, inputs, jobs=1)
    assert (result.kind, result.report["entry"]) == ("mismatch", "other")
    assert not relayreduce.check(text, inputs, entry=sound, jobs=1).fails
    with pytest.raises(InputError, match="--entry third, but it has only"):
        relayreduce.check(text, inputs, entry="third")


def test_a_relay_module_without_main_runs_the_functions_that_nothing_calls():
    text = RELAY_FUNCTIONS.replace("@main", "@first").replace("abs(%x)", "@inner(%x)")
    text += "\ndef @inner(%y: Tensor[(3), float32]) -> Tensor[(3), float32] { %y }"
    result = relayreduce.check(text, WITH_NAN, jobs=1)
    assert result.report["entry"] == "other"
    assert "the module has no @main, so @first is run in its place" in result.report["notes"]
    assert not relayreduce.check(text, entry="inner", good="O1", bad="O2").fails


@pytest.mark.parametrize(
    ("text", "pairs"),
    [
        (
            "def @main(%x: float32) { abs(%x) }",
            [("O0 graph", f"O{level} graph") for level in (3, 4, 2, 1)]
            + [
                ("O0 graph -SimplifyExpr -SimplifyExprPostAlterOp", "O0 graph"),
                ("reference", "O0 graph"),
            ],
        ),
        (
            "@R.function\ndef main(x: R.Tensor((2,), 'float32')):\n  return R.abs(x)",
            [
                ("pipeline=default", f"{USUAL_FUSION} pipeline=default"),
                ("-StaticPlanBlockMemory pipeline=default", "pipeline=default"),
                ("reference", "pipeline=default"),
            ],
        ),
        (
            "@T.prim_func\ndef main(A: T.Buffer((1,), 'int32')):\n  A[0] = 1",
            [("interpreter", "pipeline=default")],
        ),
    ],
    ids=["Relay", "Relax", "TIR"],
)
def test_the_default_sides_are_those_of_the_manual(text, pairs):
    compared = relayreduce.check(text, jobs=1).report["compared"]
    assert [(pair["good"], pair["bad"]) for pair in compared] == pairs


def test_the_function_that_takes_the_users_tensors_is_tried_first():
    message = relayreduce.check(RELAX_FUNCTIONS, WITH_NAN, jobs=1).report["message"]
    assert "in the functions other, a" in message


def test_triage_lists_every_file_that_it_leaves_out(tmp_path):
    root = tmp_path / "findings"
    files = {
        "a.Relay": TIMES_ZERO,
        "a.NPZ": "",
        "saved.json": '{"root": 1}',
        "no-suffix": TIMES_ZERO,
        "lone.npz": "",
        "picture.png": "",
        "one/bug.relay": TIMES_ZERO,
        "one/log.txt": TIMES_ZERO,
        ".git/config": "",
    }
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "one/loop").symlink_to(root)
    listing = find_cases(root, tmp_path / "out")
    assert {case.name: bool(case.inputs) for case in listing.cases} == {
        "a.Relay": True,
        "saved.json": False,
        "no-suffix": False,
        "one": False,
    }
    assert sorted(listing.left_out) == [
        ".git/",
        "lone.npz",
        "one/log.txt",
        "one/loop/",
        "picture.png",
    ]


def test_a_candidate_that_never_ends_is_stopped_long_before_the_timeout(workers):
    loop = """def @main(%x: int32) {
      let %f = fn (%i: int32) -> int32 { if (equal(%i, 0)) { %i } else { add(%f(subtract(%i, 2)), 1) } };
      %f(%x)
    }"""
    form, graph, _ = read(workers, loop, {"x": np.int32(1)})
    for most, word in ((Usage(0.2, 1 << 40), "longer"), (Usage(100, 1 << 27), "memory")):
        failure = run_side(form, graph, "O1 vm", most=most).failure
        assert failure.is_no_finding and word in failure.message


def test_a_long_sum_is_read_and_a_huge_kernel_is_refused():
    head = '@T.prim_func\ndef main(A: T.Buffer((1,), "int32")):\n'
    assert not relayreduce.check(f"{head}    A[0] = {' + '.join(['A[0]'] * 700)}").fails
    with pytest.raises(InputError, match="depth of an expression"):
        relayreduce.check(f"{head}    A[0] = {' + '.join(['A[0]'] * 1500)}")
    with pytest.raises(InputError, match="number of statements"):
        relayreduce.check(head + "    A[0] = 1\n" * 100_001)
