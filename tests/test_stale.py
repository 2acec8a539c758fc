"""A verdict is reused only while all that it depends on is unchanged."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support import TIMES_ZERO, WITH_NAN, cli, python_with

import relayreduce
from relayreduce.campaign.case_files import CaseFiles
from relayreduce.campaign.stamps import Stamps, installed
from relayreduce.options import Options

SIDES = {"good": "O0", "bad": "O3", "jobs": 1}


@pytest.fixture
def findings(tmp_path):
    folder = tmp_path / "findings"
    (folder / "stuck").mkdir(parents=True)
    os.mkfifo(folder / "stuck/code.txt")
    (folder / "bug.relay").write_text(TIMES_ZERO)
    np.savez(folder / "bug.npz", **WITH_NAN)
    return folder


def test_a_stamp_follows_the_case_its_weights_and_the_test(tmp_path):
    for name in ("target", "weights", "test.py", "helper.py"):
        (tmp_path / name).write_bytes(b"1\n\x08location\x12\x07weights")
    (tmp_path / "m.onnx").symlink_to("target")

    def stamp(test=f"sh {tmp_path}/test.py", **options):
        return Stamps(Options(test=test, **options)).of(CaseFiles("m", tmp_path / "m.onnx"))

    assert stamp() == stamp(jobs=3, max_time=1)
    seen = {stamp(), stamp(seed=1)}
    seen |= {stamp(test=bool), stamp(test=bool)}
    for path in (tmp_path / name for name in ("target", "weights", "test.py", "helper.py")):
        before = path.stat()
        path.write_bytes(b"2" + path.read_bytes()[1:])
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        seen.add(stamp())
    assert len(seen) == 8


def test_triage_tries_again_what_ran_out_of_time_and_loses_nothing(findings, tmp_path):
    out = tmp_path / "out"
    found = relayreduce.triage(findings, out, max_time=1e-6, **SIDES)
    assert (found["no_failure"], len(found["errors"]), found["cases"]) == ([], 1, 1)
    (out / "triage.md").write_text("mine")
    (group,) = relayreduce.triage(findings, out, **SIDES)["groups"]
    assert (out / "triage.md.bak").read_text() == "mine"
    (again,) = relayreduce.triage(findings, out, max_time=1e-6, **SIDES)["groups"]
    assert again == group | {"is_new": False}
    with pytest.raises(relayreduce.InputError, match="no pass FuseOp"):
        relayreduce.triage(findings, tmp_path / "other", bad="O3 -FuseOp", jobs=1)


@pytest.fixture
def checkout(tmp_path):
    """A tree of links to the wheel stands in for a clone whose files can be edited."""
    site = next(path for path in sys.path if os.path.isdir(f"{path}/tvm"))
    (tmp_path / "own/tvm").mkdir(parents=True)
    for name in os.listdir(site):
        if name != "tvm":
            (tmp_path / "own" / name).symlink_to(f"{site}/{name}")
    for name in os.listdir(f"{site}/tvm"):
        (tmp_path / "own/tvm" / name).symlink_to(f"{site}/tvm/{name}")
    return tmp_path / "own"


def test_no_journal_is_replayed_once_tvms_python_is_edited(checkout, findings):
    def resumed_after(edit):
        (checkout / "tvm/fix.py").write_text(edit)
        command = "shrink bug.relay -j1 -o out --json"
        done = cli(*command.split(), cwd=findings, env=os.environ | {"PYTHONPATH": str(checkout)})
        assert json.loads(done.stdout)["status"] == "reduced"
        return "resuming from" in done.stderr

    assert [resumed_after(edit) for edit in ("1", "1", "2")] == [False, True, False]


def test_workers_that_outlive_a_call_are_replaced_once_tvm_changes(checkout, monkeypatch):
    def build_after(edit):
        if edit:
            (checkout / "tvm/fix.py").write_text(edit)
        report = relayreduce.check(TIMES_ZERO, WITH_NAN, **SIDES).report
        return report["environment"]["tvm_python_build"]

    wheel = build_after("")
    monkeypatch.setenv("PYTHONPATH", str(checkout))
    assert len({wheel, build_after("1"), build_after("2")}) == 3


@pytest.mark.newer_tvm
def test_a_tvm_in_a_source_tree_is_known_by_the_libraries_that_it_loaded(tmp_path):
    python = python_with("0.27")
    (wheel,) = Path(python).parents[1].glob("lib/*/site-packages/tvm")
    shutil.copytree(wheel / "lib", tmp_path / "build/lib")
    shutil.copytree(wheel, tmp_path / "python/tvm", ignore=shutil.ignore_patterns("lib", "src"))
    wrapper = tmp_path / "own-python"
    wrapper.write_text(f'#!/bin/sh\nPYTHONPATH={tmp_path}/python exec {python} "$@"\n')
    wrapper.chmod(0o755)

    def facts():
        return installed(Options(python=str(wrapper)))[0]

    before = facts()
    with (tmp_path / "build/lib/libtvm_runtime.so").open("ab") as library:
        library.write(b"rebuilt")
    assert before["tvm_folder"] == str(tmp_path / "python/tvm")
    assert before["llvm"] and before["tvm_commit"]
    assert facts()["tvm_build"] != before["tvm_build"]


def test_triage_runs_a_script_again_once_a_file_that_it_reads_has_changed(tmp_path):
    for name, text in {
        "lib/settings/__init__.py": "from settings.factor import FACTOR",
        "lib/settings/factor.py": "FACTOR = 1",
        "cases/one/show.py": f"import sys, tvm\nsys.path.append('{tmp_path}/lib')\nimport settings",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def is_reused():
        return "done before" in cli("triage", "cases", "--trust", "-j1", cwd=tmp_path).stderr

    assert [is_reused(), is_reused()] == [False, True]
    (tmp_path / "lib/settings/factor.py").write_text("FACTOR = 2")
    assert not is_reused()


def test_triage_notices_another_build_of_torch(tmp_path, monkeypatch):
    (tmp_path / "torch").mkdir()
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))

    def build_after(edit):
        (tmp_path / "torch/__init__.py").write_text("raise ImportError")
        (tmp_path / "torch/libtorch.so").write_text(edit)
        return installed(Options())[0]["torch_build"]

    assert build_after("1") != build_after("2")
