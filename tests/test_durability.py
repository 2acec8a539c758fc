"""No kill, full disk or second run loses work."""

import contextlib
import errno
import json
import os
import signal
import subprocess
import time

import psutil
import pytest
from support import (
    COMMAND,
    CORPORA,
    TIMES_ZERO,
    WITH_NAN,
    arguments_for,
    descendants,
    is_alive,
    judged,
    shrink_case,
    wait_until,
)

import relayreduce
from relayreduce.folder.folder import OutputFolder

CASE = CORPORA / "cores/cse-close-attrs"


def test_a_job_that_is_stopped_again_and_again_ends_at_the_same_text(tmp_path):
    expected, out = shrink_case(CASE, None).files["reduced.relay"], tmp_path / "déjà vu; $(x)"

    def verdicts():
        with contextlib.suppress(OSError):
            return sum(path.read_bytes().count(b"\n") for path in out.glob(".journal-*"))
        return 0

    def start():
        before = verdicts()
        job = subprocess.Popen([*COMMAND, "shrink", *arguments_for(CASE), "-o", out, "-q", "-j1"])
        wait_until(lambda: verdicts() > before + 2 or job.poll() is not None)
        return job, descendants(job.pid)

    judged_texts = set()
    for stop, code in ((signal.SIGKILL, -9), (signal.SIGTERM, 130), (signal.SIGINT, 130)):
        job, workers = start()
        job.send_signal(stop)
        assert job.wait() == code
        wait_until(lambda workers=workers: not any(map(is_alive, workers)))
        if (text := (out / "reduced.relay").read_bytes()) not in judged_texts:
            assert judged(CASE, out)["problem"] is None
            judged_texts.add(text)

    job, workers = start()
    for worker in workers:
        with contextlib.suppress(psutil.NoSuchProcess):
            if worker.ppid() != job.pid:
                worker.kill()
    assert job.wait() == 0
    assert (out / "reduced.relay").read_bytes() == expected


def test_when_time_runs_out_the_best_so_far_is_written(tmp_path):
    calls = []

    def slow_test(path):
        calls.append(path)
        time.sleep(8 * (len(calls) == 8))
        return "multiply" in path.read_text()

    relayreduce.check(TIMES_ZERO, WITH_NAN)  # starts TVM, which is not to count
    relayreduce.shrink(
        TIMES_ZERO, WITH_NAN, test=slow_test, max_time=8, jobs=1, output=tmp_path / "out"
    )
    assert json.loads((tmp_path / "out/report.json").read_text())["status"] == "out-of-time"
    assert "multiply" in (tmp_path / "out/reduced.relay").read_text()


def publish(path, job, force=False, inputs=()):
    folder = OutputFolder(path, job)
    with folder.claimed(force, inputs):
        folder.publish({"report.json": json.dumps({"job": job}).encode()})


def test_another_job_or_foreign_files_need_force_and_the_files_survive_it(tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "notes.txt").write_text("mine")
    with pytest.raises(relayreduce.InputError, match="other files"):
        publish(out, "a")
    publish(out, "a", force=True)
    with pytest.raises(relayreduce.InputError, match="another job"):
        publish(out, "b")
    with pytest.raises(relayreduce.InputError, match="replace the input"):
        publish(out, "a", force=True, inputs=[out / "inputs.npz"])
    assert (out / "notes.txt").read_text() == "mine"
    assert os.listdir(tmp_path) == ["out"]


def texts_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    names = {path.relative_to(folder).as_posix(): path for path in files}
    return {name: path.read_text() for name, path in names.items() if not name.startswith(".")}


def test_only_what_was_written_is_removed_and_the_folder_stays_itself(tmp_path):
    folder = OutputFolder(tmp_path, "a")
    tmp_path.chmod(0o700)
    identity = tmp_path.stat()
    folder.publish({"issue.md": b"1", "reduced.relay": b"1", "ir/a": b"1", "others/1/b": b"1"})
    mine = dict.fromkeys(["reduced.relay.bak", "ir/mine", "issue.md", "repro.py"], "mine")
    for name, text in mine.items():
        (tmp_path / name).write_text(text)
    moved = folder.publish({"issue.md": b"2", "repro.py": b"2"})
    assert moved == ["issue.md.bak", "repro.py.bak"]
    kept = dict.fromkeys(["reduced.relay.bak", "ir/mine", *moved], "mine")
    assert texts_in(tmp_path) == {"issue.md": "2", "repro.py": "2", **kept}
    assert not (tmp_path / "others").exists()
    assert (tmp_path.stat().st_ino, tmp_path.stat().st_mode) == (identity.st_ino, identity.st_mode)


def test_two_runs_cannot_share_a_folder(tmp_path):
    with (
        OutputFolder(tmp_path / "out", "a").claimed(False, ()),
        pytest.raises(relayreduce.InputError, match="another run"),
    ):
        publish(tmp_path / "out", "a")


def test_a_full_disk_leaves_the_last_result_whole(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    publish(tmp_path / "out", "a")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(relayreduce.SetupError, match="No space left"):
        publish(tmp_path / "out", "b", force=True)
    assert OutputFolder(tmp_path / "out", "a").holds_this_job()
