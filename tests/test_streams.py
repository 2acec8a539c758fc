"""A closed stream or a broken pipe changes no answer, and never ends as "no failure"."""

import os
import subprocess

import numpy as np
import pytest
from support import COMMAND, TIMES_ZERO, WITH_NAN


def with_redirection(redirection, *arguments):
    command = ["sh", "-c", f'exec "$@" {redirection}', "sh", *COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def into_broken_pipe(stream, *arguments):
    reader, writer = os.pipe()
    os.close(reader)
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, stream: writer}
    with os.fdopen(writer):
        return subprocess.run([*COMMAND, *map(str, arguments)], text=True, **streams)


@pytest.fixture
def checking(tmp_path):
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    np.savez(tmp_path / "bug.npz", **WITH_NAN)
    return ["check", tmp_path / "bug.relay", "--good", "O0", "--bad", "O3", "-j1"]


def test_a_job_without_any_stream_finds_its_failure(checking):
    assert with_redirection("<&- >&- 2>&-", *checking).returncode == 0


@pytest.mark.slow
def test_the_answer_is_printed_without_a_stderr(checking):
    for done in (with_redirection("2>&-", *checking), into_broken_pipe("stderr", *checking)):
        assert done.returncode == 0
        assert "mismatch" in done.stdout
        assert "took the tensors" not in done.stdout


def test_a_closed_stdin_holds_no_program():
    done = with_redirection("<&-", "check", "-")
    assert (done.returncode, "AttributeError" in done.stderr) == (2, False)


@pytest.mark.parametrize("argument", ["--help", "--version"])
def test_a_broken_stdout_is_the_machines_fault(argument):
    done = into_broken_pipe("stdout", argument)
    assert done.returncode == 3
    assert "Broken pipe" in done.stderr
    assert "Exception" not in done.stderr
