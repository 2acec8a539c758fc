import json
import os
import pickle
import re
import socket
import subprocess
import sys
import time

import numpy as np
import pytest
from support import HEADER, ROOT, TIMES_ZERO, WITH_NAN, descendants, wait_until

import relayreduce
from relayreduce.campaign.cases import find_cases
from relayreduce.campaign.luggage import Luggage
from relayreduce.formats.pickles import pickled_inputs
from relayreduce.options import Options

SIDES = {"good": "O0", "bad": "O4"}
FAST_EXP = HEADER + "def @main(%x: Tensor[(2), float32]) { exp(abs(%x)) }"


def add(folder, name, text, **inputs):
    (folder / name).mkdir(parents=True)
    (folder / name / "bug.relay").write_text(text)
    np.savez(folder / name / "inputs.npz", **inputs)


@pytest.fixture
def findings(tmp_path):
    folder = tmp_path / "findings"
    add(folder, "a", TIMES_ZERO, **WITH_NAN)
    add(folder, "b", FAST_EXP, x=np.float32([1, 88.5]))
    add(folder, "c|`x`", TIMES_ZERO.replace("abs", "sin"), **WITH_NAN)
    add(folder, "healthy", FAST_EXP, x=np.float32([1, 2]))
    (folder / "broken.relay").write_text("def @main(")
    return folder


def members(found):
    return [group["cases"] for group in found["groups"]]


def test_cases_are_grouped_by_bug_and_a_second_run_does_only_the_new(findings, tmp_path):
    out = tmp_path / "out"
    found = relayreduce.triage(findings, out, jobs=1, **SIDES)
    assert members(found) == [["a", "c|`x`"], ["b"]]
    assert [[item["case"] for item in found[key]] for key in ("no_failure", "unreadable")] == [
        ["healthy"],
        ["broken.relay"],
    ]
    assert found == json.loads((out / "triage.json").read_text())
    assert (out / "triage.md").read_text().startswith("# Bugs: 2\n\nCases done: 5 of 5, on TVM")

    issue = out / found["groups"][0]["issue"]
    written = issue.stat().st_mtime_ns
    add(findings, "d", FAST_EXP.replace("abs", "negative"), x=np.float32([1, -88.6]))
    again = relayreduce.triage(findings, out, jobs=1, **SIDES)
    assert members(again) == [["a", "c|`x`"], ["b", "d"]]
    assert not any(group["is_new"] for group in again["groups"])
    assert issue.stat().st_mtime_ns == written


def test_a_long_name_is_no_obstacle_and_a_case_that_changes_meanwhile_is_done_again(tmp_path):
    folder, name = tmp_path / "findings", "長" * 40
    add(folder, name, FAST_EXP, x=np.float32([1, 2]))

    def rewrite(_):
        np.savez(folder / name / "inputs.npz", x=np.float32([1, 88.5]), extra=np.ones(9))

    relayreduce.triage(folder, tmp_path / "out", test=rewrite, jobs=1)
    found = relayreduce.triage(folder, tmp_path / "out", test=lambda path: True, jobs=1)
    assert [(group["cases"], group["is_new"]) for group in found["groups"]] == [([name], True)]
    assert (tmp_path / "out" / found["groups"][0]["issue"]).is_file()


def test_a_saved_model_is_one_case(tmp_path):
    for name in ("saved_model.pb", "fingerprint.pb", "inputs.npz"):
        (tmp_path / name).touch()
    (case,) = find_cases(tmp_path, tmp_path / "out").cases
    assert (case.program.name, case.inputs.name) == ("saved_model.pb", "inputs.npz")


def test_a_cluster_that_loses_a_worker_finds_the_same_groups(findings, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"

    def dask(*arguments):
        command = [
            sys.executable,
            "-m",
            "dask",
            *arguments,
            "--host",
            "127.0.0.1",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        return subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.DEVNULL)

    processes = [dask("scheduler", "--port", str(port))]
    processes += [dask("worker", address, "--nthreads", "1", "--no-nanny") for _ in range(2)]

    class Killer(relayreduce.Listener):
        def case_done(self, done, total, bugs):
            busy = [p for p in processes[1:] if p.poll() is None and descendants(p.pid)]
            if busy and all(p.poll() is None for p in processes):
                time.sleep(0.2)
                busy[-1].kill()
                busy[-1].wait()

    try:
        found = relayreduce.triage(
            findings, tmp_path / "out", scheduler=address, listener=Killer(), **SIDES
        )
        assert sum(process.poll() is not None for process in processes) == 1
    finally:
        for process in processes:
            process.kill()
            process.wait()
    assert members(found) == [["a", "c|`x`"], ["b"]]


def test_a_lost_scheduler_ends_the_run(findings, tmp_path):
    listed = tmp_path / "scheduler.json"
    options = "--host 127.0.0.1 --port 0 --no-dashboard --dashboard-address 127.0.0.1:0"
    command = [sys.executable, "-m", "dask", "scheduler", *options.split()]
    scheduler = subprocess.Popen([*command, "--scheduler-file", listed], stderr=subprocess.DEVNULL)

    class Killer(relayreduce.Listener):
        def note(self, text):
            assert "waiting for a worker" in text
            scheduler.kill()

    try:
        wait_until(lambda: listed.exists() and listed.read_text().endswith("}"))
        address = json.loads(listed.read_text())["address"]
        with pytest.raises(relayreduce.SetupError, match="lost the Dask scheduler"):
            relayreduce.triage(findings, tmp_path / "out", scheduler=address, listener=Killer())
    finally:
        scheduler.kill()
        scheduler.wait()


def test_fuzzers_folders_bring_their_settings(tmp_path):
    gencog, nnsmith = (
        tmp_path / "run/7",
        tmp_path / "bug-Symptom.INCONSISTENCY-Stage.VERIFICATION-0",
    )
    for folder, names in (
        (gencog, ["code.txt", "COMPUTE"]),
        (nnsmith, ["model.onnx", "meta.json"]),
    ):
        folder.mkdir(parents=True)
        for name in names:
            (folder / name).touch()
    (gencog / "error.txt").write_text("opt_level=2\n")
    (nnsmith / "oracle.pkl").write_bytes(
        pickle.dumps({"input": {"v": np.float32([[1, 2]]).T}, "output": None})
    )
    second, first = find_cases(tmp_path, tmp_path / "out").cases
    assert (first.name, first.settings["bad"], first.settings["atol"]) == (
        "run/7",
        "O2 -AlterOpLayout -CombineParallelDense",
        1e-2,
    )
    assert (second.settings["rtol"], second.load().inputs["v"].tolist()) == (1e-2, [[1], [2]])


def test_a_pickle_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(relayreduce.InputError, match="mkdir"):
        pickled_inputs(pickle.dumps({"input": {"x": Payload()}}), "oracle.pkl")
    assert not (tmp_path / "made").exists()


def test_the_examples_in_the_docs_run(tmp_path):
    examples = re.findall("(?s)```python\n(.*?)```", (ROOT / "docs/api.md").read_text())
    done = subprocess.run(
        [sys.executable, "-c", "\n".join(examples)], cwd=tmp_path, capture_output=True, text=True
    )
    assert (len(examples), done.returncode, done.stdout, done.stderr) == (4, 0, "", "")


def test_a_scripts_files_and_a_test_reach_a_machine_that_lacks_them(tmp_path):
    files = {
        "findings/bug.py": "import tvm, helper\ntvm.build(helper.KERNEL)",
        "findings/helper.py": "open('data/weights.txt')",
        "findings/data/weights.txt": "1",
        "findings/unrelated.txt": "",
        "tests/sees.sh": "#!/bin/sh\n",
    }
    for name, text in files.items():
        (tmp_path / "here" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "here" / name).write_text(text)
    (test := tmp_path / "here/tests/sees.sh").chmod(0o755)
    (case,) = find_cases(tmp_path / "here/findings", tmp_path / "out", is_trusted=True).cases
    luggage = Luggage.of(case, Options(test=f"{test} -v"))
    with luggage.unpacked(case.program) as (program, options, _):
        assert (program, options["test"]) == (case.program, f"{test} -v")
    (tmp_path / "here").rename(tmp_path / "gone")
    with luggage.unpacked(case.program) as (program, options, _):
        arrived = {path.name for path in program.parent.rglob("*.*")}
        assert arrived == {"bug.py", "helper.py", "weights.txt"}
        assert subprocess.run(options["test"].split()).returncode == 0


def test_nnsmiths_target_and_stage_are_kept(tmp_path):
    (folder := tmp_path / "bug-Symptom.EXCEPTION-Stage.VERIFICATION-0").mkdir()
    (folder / "model.onnx").touch()
    (folder / "err.log").write_text("tvm (cuda opt: True) != torch[cpu] eager")
    (case,) = find_cases(tmp_path, tmp_path / "out").cases
    assert case.read_log().kind == "mismatch" and "the target cuda" in str(case.read_log())
