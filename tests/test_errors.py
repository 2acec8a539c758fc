"""Whatever goes wrong gets one line, and never the exit code of "no failure"."""

import os
import resource
import signal
import subprocess
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from support import (
    COMMAND,
    HEADER,
    TIMES_ZERO,
    WITH_NAN,
    cli,
    descendants,
    is_alive,
    read,
    wait_until,
)

import relayreduce
from relayreduce.limits import MAX_FILE_BYTES, MAX_NESTING, MAX_OPERATORS
from relayreduce.workers import Reply
from relayreduce.workers.host import Host


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))


def assert_one_line(done, code, words):
    assert (done.returncode, done.stderr.count("\n")) == (code, 1), done.stderr
    assert words in done.stderr


@pytest.mark.parametrize(
    ("command", "code", "words"),
    [
        ("shrink loop", 2, "symbolic links"),
        ("triage loop", 2, "not a folder"),
        ("triage . -o loop", 2, "loop"),
        ("check pipe", 2, "nothing writes to it"),
        ("check large", 3, "out of memory"),
        ("check bug.relay --nonsense", 2, "--nonsense"),
        ("check bug.relay -j x", 2, "--jobs"),
        ("triage . -o ../out --test ./missing.sh", 2, "no such command"),
    ],
)
def test_bad_input_and_usage(tmp_path, command, code, words):
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", MAX_FILE_BYTES)
    os.mkfifo(tmp_path / "pipe")
    assert_one_line(cli(*command.split(), cwd=tmp_path, preexec_fn=cap), code, words)


def test_stdout_that_nobody_reads():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "passes"], stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert_one_line(done, 3, "cannot write to stdout")


def write_oversized(path):
    steps = range(MAX_OPERATORS + 1)
    if path.name == "long.relay":
        body = "".join(f"  %{n + 1} = abs(%{n});\n" for n in steps)
        path.write_text(f"{HEADER}def @main(%0: float32) {{\n{body}  %{len(steps)}\n}}")
    elif path.name == "long.py":
        body = "    x = R.abs(x)\n" * len(steps)
        path.write_text(f"@R.function\ndef main(x: R.Tensor):\n{body}    return x")
    elif path.name == "long.onnx":
        model = onnx.ModelProto(ir_version=8)
        for n in steps:
            model.graph.node.add(op_type="Abs", input=[str(n)], output=[str(n + 1)])
        onnx.save(model, path)
    elif path.name == "deep.relay":
        calls = "abs(" * MAX_NESTING + "%x" + ")" * MAX_NESTING
        path.write_text(f"{HEADER}def @main(%x: float32) {{ {calls} }}")
    elif path.name == "wide.relay":
        path.write_text(f"{HEADER}def @main(%x: Tensor[(65536, 65536), float32]) {{ abs(%x) }}")
    else:
        path.touch()
        os.truncate(path, MAX_FILE_BYTES + 1)


@pytest.mark.parametrize(
    "name", ["long.relay", "long.py", "long.onnx", "deep.relay", "wide.relay", "large.relay"]
)
def test_a_limit_refuses_under_a_memory_cap(tmp_path, name):
    write_oversized(tmp_path / name)
    assert_one_line(cli("check", tmp_path / name, "-q", preexec_fn=cap), 2, "over the limit")


def test_a_test_that_rejects_the_original_is_quoted():
    result = relayreduce.check(TIMES_ZERO, WITH_NAN, test="sh -c 'echo no device; exit 1'")
    assert not result.fails
    assert "code 1" in result.report["message"]
    assert result.report["message"].endswith("\n    no device")
    with pytest.raises(relayreduce.UnfinishedError, match="ran out of time"):
        relayreduce.check(TIMES_ZERO, WITH_NAN, test="sh -c 'sleep 600'", timeout=0.1)


def test_a_test_ends_when_the_terminal_closes(tmp_path):
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    np.savez(tmp_path / "in.npz", **WITH_NAN)
    test = f"sh -c 'touch {tmp_path}/started; sleep 600'"
    command = [*COMMAND, "shrink", "bug.relay", "--inputs", "in.npz", "-j2", "-q", "--test", test]
    job = subprocess.Popen(
        command, cwd=tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)
    )
    wait_until((tmp_path / "started").exists)
    children = descendants(job.pid)
    job.send_signal(signal.SIGHUP)
    assert job.wait() == 130
    wait_until(lambda: not any(map(is_alive, children)))


def test_a_program_is_not_written_without_its_constants(workers):
    text = HEADER + "def @main(%x: Tensor[(2), float32]) { multiply(%x, nanf) }"
    form, graph, _ = read(workers, text)
    assert b"#[metadata]" in form.file(graph)
    crashing = SimpleNamespace(
        greeting=workers.greeting, call=lambda *_: Reply("crash", None, message="SIGSEGV")
    )
    with pytest.raises(relayreduce.SetupError, match="cannot save the program's constants"):
        replace(form, host=Host(crashing, form.host.options, print)).file(graph)
