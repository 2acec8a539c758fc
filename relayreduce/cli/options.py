"""Declares the options that the commands share."""

import inspect
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from relayreduce.options import Options

_SIDES, _SEARCH, _MODELS, _OUTPUT = "What to compare", "Search", "Scripts and models", "Output"

Program = Annotated[
    Path,
    Argument(
        help="Relay, TVMScript, an ONNX, PyTorch, Keras or TensorFlow model, or with --trust a "
        "script; - reads stdin. `check` also takes an output folder.",
        readable=False,
    ),
]
Tensors = Annotated[Path | None, Argument(help="The same as --inputs.", readable=False)]
Inputs = Annotated[
    Path | None, Option(help="Run-time tensors: .npz, .npy or .params.", readable=False)
]
Params = Annotated[Path | None, Option(help="Tensors to bind as constants.", readable=False)]
Output = Annotated[
    Path | None,
    Option(
        "--output",
        "-o",
        help="The folder to write.",
        metavar="DIR",
        readable=False,
        rich_help_panel=_OUTPUT,
    ),
]


def _option(
    panel: str | None, kind: Any, text: str, *flags: str, metavar: str | None = None
) -> Any:
    """Returns the annotation of an option, which `--help` explains with `text` under `panel`."""
    return Annotated[kind, Option(*flags, help=text, metavar=metavar, rich_help_panel=panel)]


# Each key names a field of `Options`, which has the default. The last three keys only affect terminal output.
_SHARED: dict[str, Any] = {
    "pick": _option(None, int | None, "Which program to take from a file that holds several."),
    "entry": _option(
        None,
        str | None,
        "The function to run; by default each public one is tried.",
        metavar="NAME",
    ),
    "schedule": _option(
        None, str | None, "For a TIR kernel: a trace as TVM prints it.", metavar="FILE"
    ),
    "good": _option(
        _SIDES,
        str | None,
        'The side (a way to build and run) to compare against, e.g. "O0".',
        metavar="SIDE",
    ),
    "bad": _option(
        _SIDES, str | None, 'The side that fails, e.g. "O4 vm -FastMath".', metavar="SIDE"
    ),
    "rtol": _option(_SIDES, float | None, "Relative tolerance; by default by each output's dtype."),
    "atol": _option(
        _SIDES,
        float | None,
        "Absolute tolerance; by default by the size of each output's values. "
        "With neither, integers must be equal.",
    ),
    "target": _option(_SIDES, str, "A CPU target, or a GPU to build for."),
    "python": _option(
        _SIDES, str | None, "An interpreter that has the TVM to use.", metavar="PATH"
    ),
    "tvm": _option(
        _SIDES,
        str | None,
        "A TVM release to install and use, e.g. 0.27 or latest.",
        metavar="RELEASE",
    ),
    "imports": _option(
        _SIDES,
        list[str] | None,
        "A Python file of yours to run in each worker first, so that what it registers holds.",
        "--import",
        metavar="FILE",
    ),
    "releases": _option(
        _SIDES, list[str] | None, "Also try these releases, e.g. 0.25,latest.", metavar="LIST"
    ),
    "test": _option(
        _SIDES,
        str | None,
        "Your own test, in place of the sides. It exits 0 if the bug shows.",
        metavar="COMMAND",
    ),
    "all": _option(_SEARCH, bool, "Go on until every bug of the program is found.", "--all"),
    "jobs": _option(_SEARCH, int | None, "Checks at a time; all cores by default.", "--jobs", "-j"),
    "seed": _option(_SEARCH, int, "For tensors that are drawn."),
    "timeout": _option(
        _SEARCH, float | None, "Seconds for one check; by default scaled from the first."
    ),
    "max_time": _option(_SEARCH, float | None, "Seconds for the job; in triage, for each case."),
    "repeat": _option(
        _SEARCH, int, "How often to look for a failure that shows in some runs only."
    ),
    "stock": _option(
        _SEARCH, bool, "Make every check a whole TVM build, with no shortcut.", "--stock"
    ),
    "skip": _option(
        _SEARCH, list[str] | None, "Switch off a search pass; `passes` lists them.", metavar="PASS"
    ),
    "trust": _option(
        _MODELS, bool, "Run a reporter's script, or a file that runs code when loaded.", "--trust"
    ),
    "dims": _option(
        _MODELS, list[str] | None, "The size of a symbolic dimension.", "--dim", metavar="NAME=SIZE"
    ),
    "outputs": _option(
        _MODELS,
        list[str] | None,
        "An output of a TensorFlow graph.",
        "--output-tensor",
        metavar="NAME",
    ),
    "custom_layers": _option(
        _MODELS,
        str | None,
        "A Python file with custom Keras layers; needs --trust.",
        metavar="FILE",
    ),
    "force": _option(_OUTPUT, bool, "Write to a folder that holds something else.", "--force"),
    "as_json": _option(_OUTPUT, bool, "Print the report as JSON.", "--json"),
    "quiet": _option(_OUTPUT, bool, "No progress and no notes.", "--quiet", "-q"),
    "verbose": _option(_OUTPUT, bool, "Tell of each step.", "--verbose", "-v"),
}
Command = Callable[..., None]


def with_options(without: Collection[str] = ()) -> Callable[[Command], Command]:
    """Gives a command the shared options that it does not declare itself, in its `**given`."""

    def extended(command: Command) -> Command:
        signature, defaults = inspect.signature(command), Options()
        *parameters, _ = signature.parameters.values()
        for name, annotation in _SHARED.items():
            if name not in (*signature.parameters, *without):
                default, kind = getattr(defaults, name, False), inspect.Parameter.KEYWORD_ONLY
                default = None if default in ((), {}) else default
                added = inspect.Parameter(name, kind, default=default, annotation=annotation)
                parameters.append(added)
        vars(command)["__signature__"] = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return extended
