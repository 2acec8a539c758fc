"""Defines the parts of `repro.py` that formats and runners write. `report/script.py` puts them together."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from relayreduce.graph import Graph, TensorType, TupleType, Type
from relayreduce.graph.tensor import Array
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import NOT_WELL_FORMED
from relayreduce.runners.messages import API, PassOptions, is_own_step
from relayreduce.runners.python_text import array_literal, is_uniform, literal
from relayreduce.workers.remote.messages import Environment

TENSOR_FILE = "tensors.npz"
MOST_INLINE_ELEMENTS = 256
_FLATTEN = """\
def flatten(value):
    if hasattr(value, "numpy"):
        return [value.numpy()]
    if isinstance(value, (int, float)) or "Shape" in type(value).__name__:
        return [np.array(value)]
    return [array for item in getattr(value, "fields", value) or () for array in flatten(item)]"""


@dataclass(frozen=True)
class SideCode:
    """Holds the lines that take `mod` to a result on one side. They run in the order of these fields."""

    scheduling: Sequence[str] = ()
    passes: Sequence[str] = ()
    building: Sequence[str] = ()
    executor: tuple[str, str] | None = None  # The pair is a variable and the expression for it.
    running: Sequence[str] = ()
    result: str = ""
    options: PassOptions = field(default_factory=PassOptions)
    level_of_passes: int | None = None  # The passes may need another opt_level than the build.


@dataclass
class Draft:
    """Tells what a script must do, and collects what its lines need beside them.

    The lines may use `inputs`, a dict of the run-time tensors, and any module that `report/script.py` knows.
    """

    graph: Graph
    result_type: Type | None
    inputs: dict[str, Array]
    file_name: str  # The program's own file has this name.
    ir: str
    side: Side
    environment: Environment
    is_general: bool  # A general script is longer, and assumes less about what TVM returns.
    runs: bool  # A script for a compile error only builds.
    compares: bool
    output: int | None  # A script compares this output, or else the number of outputs.
    checks_form: bool = False  # The script asserts that the module is well formed.
    definitions: list[str] = field(default_factory=list)
    attachments: dict[str, bytes | None] = field(default_factory=dict)
    large: dict[str, Array] = field(default_factory=dict)
    inlined: set[str] = field(default_factory=set)  # The script holds these files of the user's.

    def tvm_has(self, name: str) -> bool:
        """Tells whether `tvm.NAME` exists. The version of a source build does not tell that reliably."""
        return name in self.environment.get(API, "").split()

    @property
    def to_tvm(self) -> str:
        return "tvm.nd.array" if self.tvm_has("nd") else "tvm.runtime.tensor"

    def define(self, text: str) -> None:
        if text not in self.definitions:
            self.definitions.append(text)

    def attach(self, name: str, content: bytes | None = None) -> str:
        """Returns the expression for a file's path. A file without `content` is one of the output folder."""
        self.attachments[name] = content
        return f"HERE / {literal(name)}"

    def importer_options(self, **usual: object) -> str:
        options = usual | dict(self.side.importer_options)
        return "".join(f", {name}={literal(value)}" for name, value in options.items())

    def own_step(self, step: str) -> str:
        """Returns the expression for `FILE.py:NAME`."""
        file, _, name = step.partition(":")
        module = f"importlib.import_module({literal(file.removesuffix('.py'))})"
        return name if file in self.inlined else f"{module}.{name}"

    def listed_pass(self, package: str, name: str, arguments: Sequence[object]) -> str:
        given = f"({', '.join(map(literal, arguments))})"
        if not is_own_step(name):
            return f"{package}.transform.{name}{given}"
        step = self.own_step(name)
        if self.is_general and not arguments:
            return f"({step}() if isinstance({step}, type) else {step})"
        return step + given * bool(arguments)

    def unbuilt(self, code: SideCode, is_well_formed: str) -> SideCode:
        """Returns a side that ends after its passes, with TVM's check if that is what fails."""
        check = [f"assert {is_well_formed}, {literal(NOT_WELL_FORMED)}"] * self.checks_form
        return replace(code, building=check)

    def tensor(self, name: str, array: Array) -> str:
        if array.size <= MOST_INLINE_ELEMENTS or is_uniform(array):
            return array_literal(array)
        while self.large.setdefault(name, array) is not array:
            name += "_"
        view = f".view(ml_dtypes.{array.dtype})" if array.dtype.isbuiltin == 2 else ""
        return f"np.load(HERE / {literal(TENSOR_FILE)})[{literal(name)}]{view}"

    def picked(self, call: str) -> str:
        """Returns the expression for the compared output of `call`, as an array."""
        if not self.compares:
            return call
        paths = list(_paths(self.result_type))
        is_simple = None not in paths and not self.is_general
        if is_simple and self.output is not None and self.output < len(paths):
            return f"{call}{paths[self.output]}.numpy()"
        self.define(_FLATTEN)
        if self.output is None:
            return f"np.array(len(flatten({call})))"
        return f"flatten({call})[{self.output}]"


def _paths(kind: Type | None, path: str = "") -> Iterator[str | None]:
    """Yields the subscripts that lead to each tensor of a value, and None for anything that is no tensor."""
    if isinstance(kind, TupleType):
        for at, inner in enumerate(kind.fields):
            yield from _paths(inner, f"{path}[{at}]")
    else:
        yield path if isinstance(kind, TensorType) else None
