"""Holds a kernel as its TVMScript syntax tree, so that constructs which no pass understands are preserved."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from relayreduce.formats.tir import syntax
from relayreduce.formats.tir.syntax import Declaration, callee, within
from relayreduce.formats.tvmscript.script import parsing, type_variables
from relayreduce.formats.tvmscript.vet import dotted
from relayreduce.graph import TensorType
from relayreduce.graph.code import Code
from relayreduce.graph.names import TELLING
from relayreduce.graph.order import SIMPLEST_DTYPES, attribute_cost
from relayreduce.graph.tensor import dtype_kind
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call

_TERMS_OF_A_STATEMENT = 30  # Statements weigh much, so inlining a variable is usually a gain.
_ODD_DTYPE_COST = 50
_OPERATIONS = {
    ast.FloorDiv: "floordiv",
    ast.Mod: "floormod",
    ast.LShift: "shift",
    ast.RShift: "shift",
}


@dataclass(frozen=True)
class Parameter:
    name: str  # A buffer parameter is named after its buffer, not after its handle.
    argument: ast.arg
    type: TensorType | None  # A bare pointer has no type.
    declaration: Declaration | None = None


def _size(node: ast.expr) -> int | str:
    if (known := syntax.number(node)) is not None:
        return known
    text = str(node.value) if isinstance(node, ast.Constant) else ast.unparse(node)
    return re.sub(r"T\.int\d+\((\d+)\)", r"\1", text)


def _printed(tree: ast.AST) -> str:
    """Returns the source of `tree`, with double quotes where possible, as TVM prints it."""
    text = ast.unparse(tree)
    return text if re.search(r'["\\]', text) else text.replace("'", '"')


def type_of(declaration: Declaration) -> TensorType | None:
    dtype = declaration.dtype_name
    return TensorType(tuple(map(_size, declaration.sizes)), dtype) if dtype_kind(dtype) else None


@dataclass(frozen=True, eq=False, repr=False)
class Kernel(Code):
    module: ast.ClassDef
    entry: str
    symbols: frozenset[str] = frozenset()  # These symbolic sizes may be declared before the module.
    is_as_read: bool = False

    def with_swaps(self, swaps: syntax.Swaps) -> Kernel:
        return replace(self, module=syntax.rewritten(self.module, swaps), is_as_read=False)

    @cached_property
    def text(self) -> str:
        text = _printed(self.module).replace(":\n\n", ":\n", 1)
        return type_variables(sorted(self.symbols & set(re.findall(r"\w+", text)))) + text + "\n"

    @property
    def function_text(self) -> str:
        return _printed(self.function)

    def __repr__(self) -> str:
        return f"{self.entry} of {self.text}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kernel) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def load(self, host: Host) -> Call:
        return parsing(host, self.text)

    @cached_property
    def function(self) -> ast.FunctionDef:
        return next(f for f in within(self.module.body, ast.FunctionDef) if f.name == self.entry)

    @cached_property
    def body(self) -> list[ast.stmt]:
        """Returns the entry function's top-level statements, looking through a root block."""
        effects = [s for s in self.function.body if not syntax.is_header(s)]
        if len(effects) == 1 and syntax.blocks(effects)[:1] == effects:
            return [*(s for s in self.function.body if s not in effects), *effects[0].body]  # type: ignore[attr-defined]
        return self.function.body

    @cached_property
    def declarations(self) -> list[Declaration]:
        return list(syntax.declarations(self.function))

    @property
    def sizes(self) -> list[ast.expr]:
        """Returns the dimensions of all buffers."""
        return [size for declaration in self.declarations for size in declaration.sizes]

    @cached_property
    def parameters(self) -> list[Parameter]:
        return [self._parameter(argument) for argument in self.function.args.args]

    def _parameter(self, argument: ast.arg) -> Parameter:
        for found in self.declarations:
            if found.owner is argument or (found.source and dotted(found.source) == argument.arg):
                return Parameter(found.name, argument, type_of(found), found)
        annotation = argument.annotation or argument
        dtype = (callee(annotation) or dotted(annotation)).removeprefix("T.")
        kind = TensorType((), dtype) if dtype_kind(dtype) else None
        return Parameter(argument.arg, argument, kind)

    @cached_property
    def dtypes(self) -> list[str]:
        words = re.findall(r'(?:T\.|["\'])([a-z]+\d+)', self.text)
        named = [*(d.dtype_name for d in self.declarations), *words]
        return sorted({dtype for dtype in named if dtype_kind(dtype)})

    def with_dtypes(self, dtypes: Mapping[str, str]) -> Kernel:
        swaps: dict[ast.AST, ast.AST] = {}
        for node in within([self.module], ast.expr):
            name = str(node.value) if isinstance(node, ast.Constant) else dotted(node)
            stem, sign, lanes = name.removeprefix("T.").partition("x")
            if stem in dtypes and isinstance(node, (ast.Constant, ast.Attribute)):
                new = dtypes[stem] + sign + lanes
                is_text = isinstance(node, ast.Constant)
                swaps[node] = ast.Constant(new) if is_text else syntax.expression(f"T.{new}")
        for declaration in syntax.declarations(self.module) if "float32" in dtypes else ():
            if declaration.dtype is None and isinstance(call := declaration.call, ast.Call):
                dtype = ast.keyword("dtype", ast.Constant(dtypes["float32"]))
                swaps[call] = ast.Call(call.func, call.args, [*call.keywords, dtype])
        return self.with_swaps(swaps) if swaps else self

    @cached_property
    def operations(self) -> list[str]:
        """Returns the kernel's intrinsics and operators beyond plain arithmetic, which help to tell bugs apart."""
        effects = (s for s in within(self.function.body, ast.stmt) if not syntax.is_header(s))
        assignments = (s for s in effects if isinstance(s, (ast.Assign, ast.AnnAssign)))
        values = [s.value for s in assignments if s.value]
        names = {callee(call).removeprefix("T.") for call in within(values, ast.Call)}
        names |= {_OPERATIONS.get(type(sign), "") for sign in within(values, ast.operator)}
        return sorted(name for name in names if name and not dtype_kind(name))

    @cached_property
    def statements(self) -> int:
        inner = (s for function in self.module.body for s in getattr(function, "body", ()))
        return sum(1 for _ in within(inner, ast.stmt))

    @cached_property
    def terms(self) -> int:
        """Returns a weighted count of syntax nodes. A name counts twice, so that a number is simpler than a name."""
        weights = {ast.Name: 2, ast.arg: 2, ast.keyword: 1}
        nodes = list(ast.walk(self.module))
        statements = sum(isinstance(node, ast.stmt) for node in nodes)
        extra_loops = sum(len(syntax.items(n.target)) - 1 for n in nodes if isinstance(n, ast.For))
        parts = sum(weights.get(type(node), isinstance(node, ast.expr)) for node in nodes)
        return _TERMS_OF_A_STATEMENT * (statements + extra_loops) + parts

    @cached_property
    def cost(self) -> int:
        values = (node.value for node in within([self.module], ast.Constant))
        odd = sum(dtype not in SIMPLEST_DTYPES for dtype in self.dtypes)
        numbers = sum(attribute_cost(x) for x in values if isinstance(x, (int, float)))
        return _ODD_DTYPE_COST * odd + numbers

    @cached_property
    def telling_names(self) -> list[str]:
        """Returns the names of functions, variables and blocks that may reveal what the kernel is for."""
        names = [f.name for f in within(self.module.body, ast.FunctionDef)]
        names += [argument.arg for argument in within(self.module.body, ast.arg)]
        names += [n.id for n in within(self.module.body, ast.Name) if isinstance(n.ctx, ast.Store)]
        names += [str(label.value) for label in syntax.block_names(self.module)]
        names += sorted(self.symbols & set(re.findall(r"\w+", _printed(self.module))))
        return [name for name in dict.fromkeys(names) if TELLING.search(name)]
