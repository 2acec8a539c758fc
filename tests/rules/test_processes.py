"""Checks and commands end with the job, and stay within its cores and memory."""

import subprocess
import sys
import threading
import time

import psutil
import pytest
from support import is_alive, wait_until

from relayreduce import InputError
from relayreduce.formats.onnx.worker import own_runtime
from relayreduce.oracle.symptom import OUT_OF_REACH
from relayreduce.oracle.threads import Threads
from relayreduce.runners.base import failure_of
from relayreduce.workers import Reply, Runtime, Workers, memory, request
from relayreduce.workers.commands import run_command
from relayreduce.workers.environments import requirements
from relayreduce.workers.pool import Cancelled
from relayreduce.workers.remote import scripts


def child_of(folder):
    path = folder / "pid"
    wait_until(lambda: path.exists() and path.read_text().endswith("\n"))
    return int(path.read_text())


def assert_ends(pid):
    wait_until(lambda: not is_alive(pid))


@pytest.mark.parametrize(("last", "code"), [("exit 4", 4), ("wait", None)])
def test_a_child_in_a_group_of_its_own_ends_with_the_command(workers, tmp_path, last, code):
    command = ["bash", "-c", f"set -m; sleep 600 & echo $! > pid; echo said; {last}"]
    ending = run_command(workers, command, tmp_path, 60 if code else 1)
    assert (ending.code, ending.output) == (code, "said\n")
    assert_ends(child_of(tmp_path))


def test_a_command_ends_when_the_job_is_killed(tmp_path):
    code = """from relayreduce.workers import Workers, commands
commands.run_command(Workers(), ["sh", "-c", "sleep 600 & echo $! > pid; wait"], ".", 600)"""
    job = subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path)
    child = child_of(tmp_path)
    wait_until(lambda: len(psutil.Process(job.pid).children()) == 2)
    job.kill()
    job.wait()
    assert_ends(child)


def test_checks_that_ran_ahead_are_ended_and_have_no_result(tmp_path):
    threads, command = Threads(1), ["sh", "-c", "sleep 600 & echo $! > pid; wait"]
    with Workers() as workers:
        futures = [
            threads.submit(lambda: run_command(workers, command, tmp_path, 600)) for _ in range(2)
        ]
        child = child_of(tmp_path)
        threads.end_checks(workers.cancel)
    assert isinstance(futures[0].exception(0), Cancelled)
    assert futures[1].cancelled()
    assert_ends(child)


def test_checks_that_ran_ahead_count_against_the_limit():
    threads, used = Threads(2), set()

    def check(_=None):
        used.add(threading.current_thread())
        time.sleep(0.01)

    threads.submit(check)
    threads.map(check, range(6))
    assert len(used) <= 2


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/gone", "memory/memory.limit_in_bytes")],
)
def test_memory_is_that_of_the_tightest_cgroup(tmp_path, line, file):
    groups = "sys/fs/cgroup"
    files = {"proc/self/cgroup": line, f"{groups}/{file}": "4096", f"{groups}/memory.max": "max"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert memory.available_bytes(tmp_path) == 4096


def test_a_worker_that_the_kernel_kills_is_no_crash_of_tvm():
    assert failure_of(Reply("crash", None, message="SIGKILL")).signature == OUT_OF_REACH
    assert failure_of(Reply("crash", None, message="SIGSEGV")).kind == "crash"


def test_each_release_gets_the_ffi_that_it_works_with():
    assert "apache-tvm-ffi==0.1.12" in requirements("0.25.0.post1")
    assert "apache-tvm-ffi==0.1.13.post3" in requirements("0.26")
    with pytest.raises(InputError, match=r"no wheel. Take one of 0.19, 0.25"):
        requirements("0.22")


def test_a_worker_ends_whose_memory_its_own_limit_does_not_count(tmp_path, monkeypatch):
    """Linux leaves shared memory out of RLIMIT_DATA, as macOS does with all that is mapped."""
    (tmp_path / "grow.py").write_text(
        "import mmap, time\n"
        "block = mmap.mmap(-1, 400 << 20)\n"
        "block[::4096] = bytes(len(block) // 4096)\n"
        "time.sleep(600)\n"
    )
    monkeypatch.setattr(memory, "available_bytes", lambda: 600 << 20)
    with Workers() as workers:
        growing = request(scripts.run, str(tmp_path / "grow.py"), [])
        assert workers.call(Runtime(own_runtime.start), growing, 60).is_out_of_memory
