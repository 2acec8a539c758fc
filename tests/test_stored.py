"""Folders that earlier format versions wrote open whole."""

import json
import os
import shutil

import pytest
from support import CORPORA, ROOT, cli

# The command that wrote each folder.
EVERY_VERSION = {
    "finished": "findings/nan.relay --inputs findings/nan.npz",
    "interrupted": "core.relay --inputs inputs.npz --good O0 --bad O3",
}
JOBS = {
    **{(version, name): job for version in (1, 2) for name, job in EVERY_VERSION.items()},
    (1, "error"): "findings/error.relay --inputs findings/error.npz --good O0 --bad O1",
    (1, "model"): "nan.onnx --inputs findings/nan.npz --good onnxruntime --bad O3",
    (2, "relax"): "relax.py --bad +ExpandMatmulOfSum",
    (2, "kernel"): "kernel.py",
    (2, "script"): "report.py --trust",
}


@pytest.fixture
def stored(tmp_path, version):
    shutil.copytree(ROOT / f"tests/stored/version-{version}", tmp_path, dirs_exist_ok=True)
    shutil.copytree(CORPORA / "cores/cse-close-attrs", tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "findings").iterdir():  # Version 1 knew a case by its size and time.
        os.utime(path, ns=(10**18, 10**18))
    return tmp_path


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and path.name[0] != ".")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.mark.parametrize(("version", "name"), JOBS)
@pytest.mark.slow
def test_the_same_command_takes_a_stored_folder_up_and_keeps_its_result(stored, version, name):
    folder = stored / name
    before = files_in(folder)
    (folder / "notes.txt").write_text("mine")
    done = cli("shrink", *JOBS[version, name].split(), "-j1", "-o", name, cwd=stored)
    assert done.returncode == 0, done.stderr
    assert files_in(folder / "earlier") == before
    assert (folder / "notes.txt").read_text() == "mine" and not list(folder.rglob("*.bak"))
    old, new = (json.loads(files["report.json"]) for files in (before, files_in(folder)))
    assert new["status"] == "reduced" and new["ops_after"] <= old["ops_after"]
    assert old.keys() <= new.keys()
    assert all(old[key].keys() <= new[key].keys() for key in ("symptom", "kinship", "environment"))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_folder_of_another_job_is_refused_untouched(stored):
    name = "error" if (stored / "error").exists() else "relax"
    before = files_in(stored / name)
    done = cli("shrink", *EVERY_VERSION["finished"].split(), "-j1", "-o", name, cwd=stored)
    assert (done.returncode, "another job" in done.stderr) == (2, True)
    assert files_in(stored / name) == before


@pytest.mark.parametrize(("version", "name"), [(3, "finished"), (3, "model")])
def test_a_folder_without_a_location_is_checked_and_then_located(stored, name):
    assert cli("check", name, "-j1", cwd=stored).returncode == 0
    job = JOBS[1, name].split()
    assert cli("shrink", *job, "-j1", "-o", name, cwd=stored).returncode == 0
    assert json.loads((stored / name / "report.json").read_text())["suspects"]
    assert not list((stored / name).rglob("*.bak"))


RELEASED = "3-f207990"
RELEASED_JOBS = {
    "finished": EVERY_VERSION["finished"],
    "model": JOBS[1, "model"],
    "every": "several.relay --inputs several.npz --all",
}


@pytest.mark.parametrize("version", [RELEASED])
@pytest.mark.parametrize(
    ("name", "bugs"), [("finished", 1), ("model", 1), ("model/ir", 1), ("every", 2), ("triaged", 2)]
)
def test_every_bug_of_a_released_folder_is_tried_again(stored, name, bugs):
    before = files_in(stored / name)
    report = json.loads(cli("check", name, "-j1", "--json", cwd=stored).stdout)
    assert [bug["on"]["outcome"] for bug in report["bugs"]] == ["fails"] * bugs
    assert files_in(stored / name) == before


@pytest.mark.parametrize("version", [RELEASED])
@pytest.mark.parametrize("name", RELEASED_JOBS)
@pytest.mark.slow
def test_the_same_command_takes_a_released_folder_up_whole(stored, name):
    before = files_in(stored / name)
    done = cli("shrink", *RELEASED_JOBS[name].split(), "-j1", "-o", name, cwd=stored)
    assert done.returncode == 0, done.stderr
    after = files_in(stored / name)
    old, new = (json.loads(files["report.json"]) for files in (before, after))
    assert before.keys() <= after.keys() and not list((stored / name).rglob("*.bak"))
    assert old.keys() <= new.keys() and (old["schema"], new["schema"]) == (1, 2)
    assert len(new.get("bugs", ())) == len(old.get("bugs", ()))


@pytest.mark.parametrize("version", [1, 2, 3, RELEASED])
@pytest.mark.slow
def test_a_stored_triage_groups_new_cases_with_the_old(stored):
    old = json.loads((stored / "triaged/triage.json").read_text())
    for suffix in (".relay", ".npz"):
        shutil.copy(stored / f"findings/error{suffix}", stored / f"findings/twin{suffix}")
    command = "triage findings -j1 --good O0 --bad O3 -o triaged --json"
    new = json.loads(cli(*command.split(), cwd=stored).stdout)
    assert [(group["cases"], group["is_new"]) for group in new["groups"]] == [
        (["error.relay", "twin.relay"], False),
        (["nan.relay"], False),
    ]
    assert [item["case"] for item in new["no_failure"]] == ["healthy.relay"]
    assert old.keys() <= new.keys() and old["groups"][0].keys() <= new["groups"][0].keys()
    assert not list((stored / "triaged").rglob("*.bak"))
