"""`--max-time` ends whatever is running, and what was confirmed stays."""

import sys

import pytest
from support import TIMES_ZERO, WITH_NAN

import relayreduce
from relayreduce.errors import UnfinishedError
from relayreduce.oracle.timing import Deadline, OutOfTime
from relayreduce.runners.relay.worker import startup
from relayreduce.workers import Runtime, Workers
from relayreduce.workers.commands import run_command

ENDLESS = "import time\ntime.sleep(100000)\n"


def test_the_users_code_that_never_loads_is_ended(tmp_path):
    (own := tmp_path / "mine.py").write_text(ENDLESS)
    with pytest.raises(UnfinishedError, match="--max-time"):
        relayreduce.check(TIMES_ZERO, WITH_NAN, imports=[own], max_time=3, jobs=1)


def test_a_tvm_that_never_starts_is_ended(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(ENDLESS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with Workers() as workers, pytest.raises(OutOfTime):
        workers.deadline = Deadline(0.3)
        workers.greeting(Runtime(startup.start))


def test_a_command_that_never_ends_is_ended(tmp_path):
    with Workers() as workers, pytest.raises(OutOfTime):
        workers.deadline = Deadline(0.3)
        run_command(workers, [sys.executable, "-c", ENDLESS], tmp_path, None)


@pytest.mark.parametrize(("limit", "most"), [(7, 12), (200, 220)])
def test_the_grace_is_granted_once_and_stays_within_the_promise(limit, most):
    deadline = Deadline(limit)
    for _ in range(3):
        deadline.grant_grace()
    assert limit < deadline.seconds_left() + deadline.elapsed < most
