"""The options that the commands share, each declared once."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_SIDES, _SEARCH, _MODELS, _OUTPUT = "What to compare", "Search", "Models", "Output"

Program = Annotated[
    Path,
    Argument(help="Relay, TVMScript, ONNX, Keras or TensorFlow; - reads stdin.", readable=False),
]
Inputs = Annotated[
    Path | None, Option(help="Run-time tensors: .npz, .npy or .params.", readable=False)
]
Params = Annotated[Path | None, Option(help="Tensors to bind as constants.", readable=False)]
Pick = Annotated[int | None, Option(help="Which program to take from a file that holds several.")]

Good = Annotated[
    str | None,
    Option(help='The side to compare against, e.g. "O0".', metavar="SIDE", rich_help_panel=_SIDES),
]
Bad = Annotated[
    str | None,
    Option(
        help='The side that fails, e.g. "O4 vm -FastMath".', metavar="SIDE", rich_help_panel=_SIDES
    ),
]
Rtol = Annotated[float, Option(help="Relative tolerance.", rich_help_panel=_SIDES)]
Atol = Annotated[float, Option(help="Absolute tolerance.", rich_help_panel=_SIDES)]
FuzzersTolerance = Annotated[
    float | None, Option(help="By default the fuzzer's own, or else 0.001.", rich_help_panel=_SIDES)
]
Target = Annotated[str, Option(help="A CPU target.", rich_help_panel=_SIDES)]
Python = Annotated[
    str | None,
    Option(help="An interpreter that has the TVM to use.", metavar="PATH", rich_help_panel=_SIDES),
]
Tvm = Annotated[
    str | None,
    Option(
        help="A TVM release to install and use, e.g. 0.27.",
        metavar="RELEASE",
        rich_help_panel=_SIDES,
    ),
]
Test = Annotated[
    str | None,
    Option(
        help="Replaces the sides. Exit 0: the bug shows; 125: undecided.",
        metavar="COMMAND",
        rich_help_panel=_SIDES,
    ),
]

Jobs = Annotated[
    int | None,
    Option("--jobs", "-j", help="Checks at a time; all cores by default.", rich_help_panel=_SEARCH),
]
Seed = Annotated[int, Option(help="For tensors that are drawn.", rich_help_panel=_SEARCH)]
Timeout = Annotated[
    float | None,
    Option(
        help="Seconds for one check; by default scaled from the first.", rich_help_panel=_SEARCH
    ),
]
MaxTime = Annotated[
    float | None,
    Option(help="Seconds for the job; in triage, for each case.", rich_help_panel=_SEARCH),
]
Repeat = Annotated[
    int,
    Option(
        help="How often to look for a failure that shows in some runs only.",
        rich_help_panel=_SEARCH,
    ),
]
Stock = Annotated[
    bool,
    Option(
        "--stock", help="Check every candidate with whole stock builds.", rich_help_panel=_SEARCH
    ),
]
Skip = Annotated[
    list[str] | None,
    Option(help="Switch off a pass that `passes` lists.", metavar="PASS", rich_help_panel=_SEARCH),
]

Trust = Annotated[
    bool,
    Option(
        "--trust",
        help="Allow a file that runs code of its own when loaded.",
        rich_help_panel=_MODELS,
    ),
]
Dims = Annotated[
    list[str] | None,
    Option(
        "--dim",
        help="The size of a symbolic dimension.",
        metavar="NAME=SIZE",
        rich_help_panel=_MODELS,
    ),
]
Outputs = Annotated[
    list[str] | None,
    Option(
        "--output-tensor",
        help="An output of a TensorFlow graph.",
        metavar="NAME",
        rich_help_panel=_MODELS,
    ),
]
CustomLayers = Annotated[
    str | None,
    Option(
        help="A Python file with custom Keras layers; needs --trust.",
        metavar="FILE",
        rich_help_panel=_MODELS,
    ),
]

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
Force = Annotated[
    bool,
    Option("--force", help="Write to a folder that holds something else.", rich_help_panel=_OUTPUT),
]
Json = Annotated[bool, Option("--json", help="Print the report as JSON.", rich_help_panel=_OUTPUT)]
Quiet = Annotated[
    bool, Option("--quiet", "-q", help="No progress and no notes.", rich_help_panel=_OUTPUT)
]
Verbose = Annotated[
    bool, Option("--verbose", "-v", help="Tell of each step.", rich_help_panel=_OUTPUT)
]
