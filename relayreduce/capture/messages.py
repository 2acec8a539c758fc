"""Defines the events that a worker records while it runs a script. Programs and arrays are saved as files."""

from __future__ import annotations

from typing import Literal, TypedDict

from relayreduce.workers.remote.messages import Error

EVENTS = "events.jsonl"
Stored = str  # A stored program or array is identified by its file name, a digest of its content.
Stage = Literal["import", "pass", "build", "run"]
Site = tuple[int, int, int, int]  # A call starts and ends at these lines and columns of the script.
Shape = Literal["module", "function", "model", "relay-model", "pipeline"]


class Form(TypedDict):
    """Holds a snapshot of a script's program, and the steps that the script has applied to it since."""

    program: Stored
    words: list[str]  # The steps are spelled as the words of a side, such as +FoldConstant.
    params: dict[str, Stored]  # The params are bound as constants.
    left_out: list[str]  # `left_out` lists the steps that a side's description cannot express.
    is_model: bool  # A model has not yet been imported into TVM.
    has_reference: bool  # The reference is a model's own runtime, or the TIR interpreter.
    schedule: str  # A kernel's schedule is the trace as TVM prints it.
    is_channels_first: bool  # The script's tensors are channels-first, but the model's are not.
    outputs: list[str]  # Only a TensorFlow graph has its output tensors named here.
    # A torch model takes the first so many of the inputs of a run, whatever their names.
    arity: int
    remark: str  # The remark names a likely mistake in the script, in case the replay passes.


class Attempt(TypedDict):
    """Describes a call into TVM that may fail: an import, a pass, a build or a run."""

    name: str
    line: int
    stage: Stage
    forms: list[Form]  # The earliest snapshot of the program comes first.
    words: list[str]  # The build's settings are spelled as the words of a side.
    device: str  # The device is the target's kind, or empty for a CPU.
    inputs: dict[str, Stored]
    entry: str  # The entry is the function that a run calls, if the script names one.


class ScriptCall(TypedDict):
    """Describes a call of the script, and the argument that a side can replace by a smaller program."""

    step: str  # A side names the call as `FILE.py:NAME`.
    callee: str
    site: Site
    position: int | str
    turn: int  # The call has been made this many times.
    takes: Shape  # A pipeline is not replaced, but applied to the program.
    forms: list[Form]
    words: list[str]  # These words choose the program's compiler.
    lines: list[int]  # These lines of the script were running.
    opt_level: int


class Comparison(TypedDict):
    actual: Stored
    desired: Stored
    rtol: float
    atol: float
    line: int
    holds: bool


class Reference(TypedDict):
    """Records a run of a model in its own runtime, such as onnxruntime."""

    inputs: dict[str, Stored]
    outputs: list[Stored]


class Complaint(TypedDict):
    """Records the exception that ended the script or one of its tests."""

    error: Error
    line: int
    lines: list[int]  # The traceback goes through these lines of the script.
    is_assertion: bool
    is_in_tvm: bool  # The traceback goes through TVM.
    is_called_back: bool  # TVM has called the script's failing function.
    test: str


class Event(TypedDict, total=False):
    """Holds exactly one of these keys. An `outputs` or `error` event ends the attempt that began last."""

    began: Attempt
    outputs: list[Stored]
    error: Error
    called: ScriptCall
    returned: str  # The call of this step has ended without an exception.
    gave: tuple[str, Shape, bool]  # A step made a new program, and ran the user's own code or not.
    ran_own_code: bool  # TVM has called a function of the user's.
    compared: Comparison
    reference: Reference
    complaint: Complaint
    test: Literal["began", "passed"]
    read: str  # The script has imported or opened the file at this path.
    unseen: str  # The text says why an observer could not record a call.
