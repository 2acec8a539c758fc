"""Defines the commands. Heavy modules are imported only once a command runs, which keeps `--help` quick."""

import contextlib
import dataclasses
import gc
import json
import logging
import os
import signal
import sys
import traceback
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

import relayreduce
from relayreduce.cli import options as o
from relayreduce.cli.ending import complain, explained, open_closed_streams, show
from relayreduce.errors import InputError, NoFailureError, SetupError
from relayreduce.options import Listener, Options

INTERRUPTED = 130
app = typer.Typer(
    help="Shrinks a program that Apache TVM gets wrong to the smallest that shows the same bug.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        show(f"relayreduce {relayreduce.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def _api_options(given: dict[str, Any]) -> dict[str, Any]:
    names = {field.name for field in dataclasses.fields(Options)}
    options = {name: value for name, value in given.items() if name in names and value is not None}
    sizes = [dim.partition("=") for dim in options.get("dims", ())]
    if not all(size.isdecimal() for _, _, size in sizes):
        raise InputError("--dim takes NAME=SIZE, such as batch=1")
    for key in ("skip", "releases"):
        options[key] = [word.strip() for words in options.get(key, ()) for word in words.split(",")]
    return options | {"dims": {name: int(size) for name, _, size in sizes}}


def _import_api() -> None:
    """Imports the API without numpy's BLAS threads or garbage collection, which would double the import time."""
    is_set = "OPENBLAS_NUM_THREADS" in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    gc.disable()
    import_module("relayreduce.api")
    gc.freeze()
    gc.enable()
    if not is_set:  # A user's test inherits the environment, so it is restored.
        del os.environ["OPENBLAS_NUM_THREADS"]


def _report_of(error: Exception) -> Any:
    if not isinstance(error, NoFailureError):
        return {"status": "error", "symptom": None, "message": str(error)}
    from relayreduce.job.check import no_failure

    return no_failure(error).report


@contextlib.contextmanager
def _running(given: dict[str, Any], counts_cases: bool = False) -> Iterator[Listener]:
    """Turns every exception, and signals, into a message and an exit code."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.default_int_handler)
    # SIGHUP stays ignored under nohup.
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        _import_api()
        from relayreduce.cli.terminal import Terminal

        terminal = Terminal(given["quiet"], given["verbose"], counts_cases)
        with contextlib.closing(terminal):
            yield terminal
    except KeyboardInterrupt:
        complain("interrupted; what was confirmed is written, and the same command resumes")
        raise typer.Exit(INTERRUPTED) from None
    except Exception as caught:
        error = explained(caught)
        if given["verbose"] and error is not caught:
            complain(traceback.format_exc())
        if given["as_json"]:
            show(json.dumps(_report_of(error)))
        raise error from None


def _inputs(argument: Path | None, option: Path | None) -> Path | None:
    if argument and option:
        raise InputError("give the tensors as the second argument or with --inputs, not both")
    return argument or option


def _print_result(result: "relayreduce.Result", as_json: bool) -> None:
    from relayreduce.report.summary import summary

    show(json.dumps(result.report, indent=1) if as_json else summary(result))


@app.command()
@o.with_options()
def shrink(
    program: o.Program,
    tensors: o.Tensors = None,
    inputs: o.Inputs = None,
    params: o.Params = None,
    output: o.Output = None,
    **given: Any,
) -> None:
    """Shrink a failing program, find the pass at fault, and write a bug report to NAME.reduced/."""
    with _running(given) as listener:
        file = str(program).partition("::")[0]
        stem = "stdin" if str(program) == "-" else Path(os.path.realpath(file)).stem
        folder = output or Path(f"{stem}.reduced")
        inputs = _inputs(tensors, inputs)
        result = relayreduce.shrink(
            program, inputs, params, output=folder, listener=listener, **_api_options(given)
        )
    _print_result(result, given["as_json"])


@app.command()
@o.with_options(without=("skip", "force", "all"))
def check(
    program: o.Program,
    tensors: o.Tensors = None,
    inputs: o.Inputs = None,
    params: o.Params = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="Also find the pass at fault, and the verdict.")
    ] = False,
    **given: Any,
) -> None:
    """Say whether a program fails, or an output folder's bug still shows. Exits 0 on a failure, else 1."""
    with _running(given) as listener:
        inputs = _inputs(tensors, inputs)
        result = relayreduce.check(
            program, inputs, params, explain=explain, listener=listener, **_api_options(given)
        )
    _print_result(result, given["as_json"])
    raise typer.Exit(0 if result.fails else 1)


@app.command()
@o.with_options(without=("pick", "dims", "outputs", "custom_layers"))
def triage(
    folder: Annotated[Path, typer.Argument(help="A fuzzer's findings.", readable=False)],
    scheduler: Annotated[
        str | None, typer.Option(help="Run the cases on this Dask scheduler.", metavar="ADDRESS")
    ] = None,
    output: o.Output = None,
    **given: Any,
) -> None:
    """Shrink a folder of findings and group them by bug, into NAME.triaged/."""
    logging.disable()  # Dask would log tracebacks for errors that relayreduce reports in one line.
    with _running(given, counts_cases=True) as listener:
        written = output or Path(f"{Path(os.path.realpath(folder)).name}.triaged")
        found = relayreduce.triage(
            folder, written, scheduler=scheduler, listener=listener, **_api_options(given)
        )
    from relayreduce.diagnosis.verdict import NO_BUGS
    from relayreduce.report.summary import triage_summary

    show(json.dumps(found, indent=1) if given["as_json"] else triage_summary(found, written))
    has_failures = any(found[key] for key in ("groups", *NO_BUGS))
    raise typer.Exit(0 if has_failures else 3 if found["errors"] else 1)


@app.command()
def passes() -> None:
    """List the search passes: the ways to shrink, which --skip switches off."""
    from relayreduce.formats.registry import every_pass

    for listed in every_pass():
        show(f"{listed.name:11} {listed.summary}")


def main() -> None:
    open_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = app(prog_name="relayreduce", standalone_mode=False)
    except SystemExit as ending:  # Typer exits with 1 if its help meets a broken pipe.
        if not isinstance(ending.__context__, BrokenPipeError):
            raise
        complain(f"cannot write to stdout: {ending.__context__.strerror}")
        code = SetupError.exit_code
    except Exception as caught:
        error = explained(caught)
        complain(str(error))
        code = error.exit_code
    sys.exit(code)
