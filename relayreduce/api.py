"""The Python API, on which the command line is a thin layer."""

from __future__ import annotations

import atexit
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import Unpack

from relayreduce.errors import InputError, NoFailureError
from relayreduce.formats.source import Source
from relayreduce.job.check import check as run_check
from relayreduce.job.setup import Setup
from relayreduce.job.shrink import shrink as run_shrink
from relayreduce.job.tensors import Tensors
from relayreduce.options import Listener, Options
from relayreduce.report.findings import SCHEMA
from relayreduce.report.result import Result
from relayreduce.workers import Workers

__all__ = ["Listener", "Result", "check", "shrink"]
PathLike = str | os.PathLike[str]


class OptionArguments(TypedDict, total=False):
    """Each is the command line's option of the same name."""

    good: str | None
    bad: str | None
    rtol: float
    atol: float
    target: str
    python: str | None
    tvm: str | None
    jobs: int | None
    seed: int
    timeout: float | None
    max_time: float | None
    repeat: int
    stock: bool
    skip: Sequence[str]
    pick: int | None
    force: bool
    trust: bool
    dims: Mapping[str, int]
    outputs: Sequence[str]
    custom_layers: str | None
    test: str | Callable[[Path], bool | None] | None


def shrink(
    program: object,
    inputs: Tensors | None = None,
    params: Tensors | None = None,
    *,
    output: PathLike | None = None,
    listener: Listener | None = None,
    **options: Unpack[OptionArguments],
) -> Result:
    """Shrinks `program` to the smallest that shows the same bug, and says why it fails.

    `program` is a path, the text or bytes of a file, a `tvm.IRModule` or an `onnx.ModelProto`.
    `inputs` and `params` are paths, or arrays by name. Without `output` nothing is written, and the
    files are in `Result.files`. Raises `NoFailureError` if the program does not fail.
    """
    with _workers() as workers:
        setup = Setup(
            _source(program), inputs, params, Options(**options), workers, listener or Listener()
        )
        return run_shrink(setup, None if output is None else Path(output))


def check(
    program: object,
    inputs: Tensors | None = None,
    params: Tensors | None = None,
    *,
    explain: bool = False,
    listener: Listener | None = None,
    **options: Unpack[OptionArguments],
) -> Result:
    """Says whether `program` fails (`Result.fails`) and how; with `explain`, also why."""
    with _workers() as workers:
        setup = Setup(
            _source(program), inputs, params, Options(**options), workers, listener or Listener()
        )
        try:
            return run_check(setup, explain)
        except NoFailureError as error:
            count = len(setup.supplied.graph.operators)
            report = {
                "schema": SCHEMA,
                "status": "no-failure",
                "symptom": None,
                "message": str(error),
            }
            return Result(report | {"ops_before": count, "ops_after": count})


def _source(program: Any) -> Source:
    if isinstance(program, bytes):
        return Source("the program", program)
    if isinstance(program, str) and (
        "\n" in program or ("{" in program and not os.path.exists(program))
    ):
        return Source("the program", program.encode(errors="replace"))
    if isinstance(program, (str, os.PathLike)):
        return Source.read(Path(program))
    return Source.of_object(program)


_idle_workers: list[tuple[int, Workers]] = []
_idle_lock = threading.Lock()


@contextlib.contextmanager
def _workers() -> Iterator[Workers]:
    """Workers outlive a call, so a fuzzer's loop pays for starting TVM once. Each call has its own."""
    with _idle_lock:
        own = [entry for entry in _idle_workers if entry[0] == os.getpid()]  # not a parent's
        if own:
            _idle_workers.remove(own[0])
    workers = own[0][1] if own else Workers()
    try:
        yield workers
    except (InputError, NoFailureError):
        _release(workers)
        raise
    except BaseException:
        workers.close()
        raise
    _release(workers)


def _release(workers: Workers) -> None:
    workers.cancel()
    workers.forget_tensors()
    with _idle_lock:
        _idle_workers.append((os.getpid(), workers))


@atexit.register
def _close_workers() -> None:
    while _idle_workers:
        pid, workers = _idle_workers.pop()
        if pid == os.getpid():
            workers.close()
