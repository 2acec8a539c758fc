"""What the tests share."""

import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from cases import arguments_for, key_of, program_of

from relayreduce.find.tensors import supply
from relayreduce.formats.registry import read_program
from relayreduce.formats.source import Source
from relayreduce.options import Options
from relayreduce.oracle.runs import Effort, Mode
from relayreduce.oracle.sides import Side
from relayreduce.runners.selection import Runners
from relayreduce.workers import Workers
from relayreduce.workers.environments import python_with_tvm
from relayreduce.workers.host import Host

ROOT = Path(__file__).resolve().parent.parent
CORPORA = ROOT / "corpora"

__all__ = ["arguments_for", "key_of", "program_of"]
COMMAND = [sys.executable, "-m", "relayreduce"]
HEADER = '#[version = "0.0.5"]\n'
TIMES_ZERO = (
    HEADER
    + """def @main(%x: Tensor[(3), float32]) {
  %0 = negative(%x);
  %1 = multiply(%0, 0f);
  abs(%1)
}
"""
)
WITH_NAN = {"x": np.float32([1, np.nan, 2])}


def cli(*arguments, **options):
    return subprocess.run(
        [*COMMAND, *map(str, arguments)], capture_output=True, text=True, **options
    )


def python_with(release, torch=None):
    with Workers() as workers:
        return python_with_tvm(release, workers, print, torch)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


# A process may end at any moment, so tests ask about one only through these.
def is_alive(process):
    """It takes a process or its id."""
    with contextlib.suppress(psutil.NoSuchProcess):
        process = psutil.Process(process) if isinstance(process, int) else process
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def descendants(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).children(recursive=True)
    return []


def shrink_case(case, output, **options):
    import relayreduce

    program, _, inputs, _, good, _, bad = arguments_for(case)
    return relayreduce.shrink(
        program, inputs, output=output, good=good, bad=bad, **{"jobs": 1, **options}
    )


def judged(case, output, python=sys.executable):
    """The verdict of a judge that shares no code with the package."""
    judge = "judge.py" if program_of(case).suffix == ".relay" else "judge_model.py"
    done = subprocess.run(
        [python, ROOT / "benchmarks/tools" / judge, case, output], capture_output=True, text=True
    )
    assert done.stdout, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run_script(path, *arguments, python=sys.executable):
    """From another folder, and with relayreduce out of reach."""
    starter = (
        "import runpy, sys; sys.modules['relayreduce'] = None; del sys.argv[0]; "
        "runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return subprocess.run(
        [python, "-c", starter, path, *arguments], capture_output=True, text=True, cwd="/"
    )


def read(workers, data, inputs=None, params=None, path=None, **options):
    """The format, the graph with its tensors, and the notes."""
    notes = []
    source = Source("bug", data.encode() if isinstance(data, str) else data, path)
    program = read_program(source, Host(workers, Options(**options), notes.append))
    return program.form, supply(program, inputs, params, notes.append).graph, notes


def run_side(form, graph, side, mode=Mode.STOCK, **effort):
    runners = Runners(form.host, form, graph)
    return runners.run(graph, runners.complete(Side.parse(side)), Effort(mode, 120, **effort))
