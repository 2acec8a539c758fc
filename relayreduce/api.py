"""Defines the Python API, on which the command line is a thin layer."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypedDict

from typing_extensions import Unpack

from relayreduce.campaign import archives
from relayreduce.campaign.run import Triage
from relayreduce.capture.entry import failure_in
from relayreduce.capture.functions import with_function_sides
from relayreduce.capture.script import Script
from relayreduce.errors import InputError, NoFailureError
from relayreduce.find.case import Case
from relayreduce.find.session import open_session
from relayreduce.find.tensors import Tensors
from relayreduce.formats.source import Source
from relayreduce.job import recheck
from relayreduce.job.check import check as run_check
from relayreduce.job.check import no_failure
from relayreduce.job.destination import claimed
from relayreduce.job.every_bug import shrink_bugs
from relayreduce.job.shrink import chosen_passes
from relayreduce.options import Listener, Options
from relayreduce.report.result import Result
from relayreduce.workers.environments import exact_release

__all__ = ["Listener", "Result", "check", "shrink", "triage"]
PathLike = str | os.PathLike[str]


class OptionArguments(TypedDict, total=False):
    """Each keyword argument means the same as the command-line option of that name."""

    good: str | Callable[[Any], Any] | None
    bad: str | Callable[[Any], Any] | None
    rtol: float | None
    atol: float | None
    target: str
    python: str | None
    tvm: str | None
    imports: Sequence[str | Path]
    releases: Sequence[str]
    jobs: int | None
    seed: int
    timeout: float | None
    max_time: float | None
    repeat: int
    stock: bool
    skip: Sequence[str]
    pick: int | None
    entry: str | None
    force: bool
    trust: bool
    all: bool
    dims: Mapping[str, int]
    outputs: Sequence[str]
    custom_layers: str | None
    schedule: str | Path | None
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
    With `trust=True` it may be a script, which is run once and supplies all that is not given.
    `inputs` and `params` are paths, or arrays by name. Without `output` nothing is written, and the
    files are in `Result.files`. Raises `NoFailureError` if the program does not fail.
    """
    folder = None if output is None else Path(output)
    # An unknown pass name is refused before any work starts.
    chosen_passes(options.get("skip", ()))
    with (
        _chosen(options) as chosen,
        _case(program, inputs, params, chosen) as case,
        open_session(chosen, listener or Listener()) as session,
        claimed(folder, case, chosen, session.journal) as destination,
    ):
        for release in chosen.releases:  # A wrong name is refused before any work starts.
            exact_release(release, session.workers)
        return shrink_bugs(failure_in(case, chosen, session, folder), destination)[1]


def check(
    program: object,
    inputs: Tensors | None = None,
    params: Tensors | None = None,
    *,
    explain: bool = False,
    listener: Listener | None = None,
    **options: Unpack[OptionArguments],
) -> Result:
    """Says whether `program` fails (`Result.fails`) and how; with `explain`, also why.

    `program` may also be an output folder of `shrink` or `triage`, whose bugs are then tried again.
    """
    if isinstance(program, (str, os.PathLike)) and recheck.is_output_folder(program):
        with _chosen(options) as chosen, open_session(chosen, listener or Listener()) as session:
            return Result(recheck.check_folder(Path(program), chosen, session))
    with (
        _chosen(options) as chosen,
        _case(program, inputs, params, chosen) as case,
        open_session(chosen, listener or Listener()) as session,
    ):
        # In a fuzzer's loop, a clean program is most often followed by another.
        looping = replace(session, expects_no_failure=session.workers.last_was_clean)
        try:
            result = run_check(failure_in(case, chosen, looping), explain)
        except NoFailureError as error:
            result = no_failure(error)
        session.workers.last_was_clean = not result.fails
        find = functools.partial(failure_in, case, session=session)
        tried = recheck.on_releases(find, chosen, result.content.symptom, session)
        result.content.releases = [each.release for each in tried]
        return result


def triage(
    folder: PathLike,
    output: PathLike | None = None,
    *,
    scheduler: str | None = None,
    listener: Listener | None = None,
    **options: Unpack[OptionArguments],
) -> dict[str, Any]:
    """Shrinks the findings in `folder` and groups them by bug. Returns the content of triage.json.

    `output` is `<folder>.triaged` by default, and a second run into it does only the new cases.
    `scheduler` is the address of a Dask scheduler. Limits such as `max_time` are for each case.
    """
    written = Path(output or f"{Path(os.path.realpath(folder)).name}.triaged")
    with with_function_sides(options) as plain:
        return Triage(Path(folder), written, plain, listener or Listener()).run(scheduler)


@contextlib.contextmanager
def _chosen(options: OptionArguments) -> Iterator[Options]:
    with with_function_sides(options) as plain:
        yield Options(**plain)


@contextlib.contextmanager
def _case(
    program: object, inputs: Tensors | None, params: Tensors | None, options: Options
) -> Iterator[Case]:
    with contextlib.ExitStack() as stack:
        with_tensors: Callable[[Case], Case] = Case.with_tensors_beside
        if archives.is_attachment(source := _source(program)) and source.path is not None:
            archive = stack.enter_context(archives.unpacked(source.path, options.trust))
            source = archive.source
            with_tensors = archive.with_tensors
        case = Case.of(source, inputs, params, options)
        is_run = options.trust and options.pick is None and Script.of(case.source) is not None
        if source.test and not is_run:
            raise InputError(
                f"{source.name}: only a script that is run with --trust has tests to choose from"
            )
        yield case if is_run else with_tensors(case)  # A script brings its own tensors.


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
