"""TVMScript as a graph, read from the syntax tree alone.

An argument that is no value becomes an attribute: `#<position>`, or its keyword. A `prim_func` is
kept as text. A binding outside a dataflow block has the name `OUTSIDE`.
"""

from __future__ import annotations

import ast
import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relayreduce.formats.relax.vet import dotted
from relayreduce.graph import (
    Graph,
    Kind,
    Node,
    OpaqueType,
    Region,
    Tensor,
    TensorType,
    TupleType,
    Type,
)
from relayreduce.graph.codec import Verbatim

OUTSIDE, KEYWORDS, AS_SHAPE = "outside", "#keywords", ":shape"
_INFIX = {ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.Div: "divide"}
_OWN_ARGUMENTS = (
    "R.shape",
    "R.prim_value",
    "R.str",
    "R.dtype",
    "R.Tensor",
    "R.Tuple",
    "R.Shape",
    "R.Object",
    "R.Prim",
    "R.ExternFunc",
)
Scope = dict[str, int]


class UnsupportedError(Exception):
    def __init__(self, node: ast.AST) -> None:
        super().__init__(ast.unparse(node).splitlines()[0][:120])
        self.line = getattr(node, "lineno", 1)


def literal_of(node: ast.expr) -> Any:
    """Raises ValueError for what is no plain value."""
    if isinstance(node, (ast.List, ast.Tuple)):
        return tuple(map(literal_of, node.elts))
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -literal_of(node.operand)
    if (
        isinstance(node, ast.Call)
        and dotted(node.func) in ("float", "T.int64")
        and len(node.args) == 1
    ):
        return (float if dotted(node.func) == "float" else int)(literal_of(node.args[0]))
    if isinstance(node, ast.Name) and node.id in ("nan", "inf"):  # as TVM prints them
        return float(node.id)
    if isinstance(node, ast.Constant):
        return node.value
    raise ValueError(ast.unparse(node))


def _size(node: ast.expr) -> int | str:
    with contextlib.suppress(ValueError):
        return literal_of(node)  # type: ignore[no-any-return]
    return ast.unparse(node)


def type_from(node: ast.expr) -> Type:
    if isinstance(node, ast.Call) and dotted(node.func) == "R.Tuple":
        return TupleType(tuple(map(type_from, node.args)))
    if isinstance(node, ast.Call) and dotted(node.func) == "R.Tensor":
        given = dict(zip(("shape", "dtype"), node.args, strict=False)) | {
            k.arg: k.value for k in node.keywords
        }
        shape, dtype, rank = (given.get(name) for name in ("shape", "dtype", "ndim"))
        if isinstance(dtype, ast.Constant) and isinstance(shape, (ast.Tuple, ast.List)):
            return TensorType(tuple(map(_size, shape.elts)), str(dtype.value))
        if isinstance(dtype, ast.Constant) and shape is None and isinstance(rank, ast.Constant):
            return TensorType(("?",) * min(literal_of(rank), 32), str(dtype.value))
    return OpaqueType(ast.unparse(node))


def relax_functions(module: ast.ClassDef) -> dict[str, ast.FunctionDef]:
    functions = (item for item in module.body if isinstance(item, ast.FunctionDef))
    return {
        f.name: f
        for f in functions
        if any(ast.unparse(d).startswith("R.function") for d in f.decorator_list)
    }


class _Reader:
    def __init__(
        self, module: ast.ClassDef, constants: Mapping[str, Sequence[Any]], first_line: int
    ) -> None:
        self.nodes: dict[int, Node] = {}
        self.symbols: set[str] = set()
        self.relax_functions = relax_functions(module)
        self._modules, self._constants, self._first_line = {module.name}, constants, first_line
        self._depth, self._is_dataflow = 0, False
        self._preamble: list[str] = []

    def add(self, kind: Kind, source: ast.AST, **fields: Any) -> int:
        place = f"line {self._first_line + getattr(source, 'lineno', 1) - 1}"
        name = fields.pop("name", "" if self._is_dataflow else OUTSIDE)
        self.nodes[len(self.nodes)] = Node(
            len(self.nodes), kind, name=name, depth=self._depth, place=place, **fields
        )
        return len(self.nodes) - 1

    def function(self, tree: ast.FunctionDef, kind: Kind) -> tuple[Region, dict[str, Any]]:
        scope: Scope = {}
        for arg in tree.args.args:
            if arg.annotation is None:
                raise UnsupportedError(arg)
            scope[arg.arg] = self.add(
                kind, arg, name=arg.arg * (kind is Kind.INPUT), type=type_from(arg.annotation)
            )
        params, self._preamble = tuple(scope.values()), []
        last = tree.body[-1]
        if not isinstance(last, ast.Return) or last.value is None:
            raise UnsupportedError(last)
        region = self.region(tree.body[:-1], last.value, scope)
        notes = {
            "decorator": ast.unparse(tree.decorator_list[0]),
            "preamble": tuple(self._preamble),
        }
        return replace(region, params=params), {
            name: Verbatim("note", note) for name, note in notes.items()
        }

    def region(self, statements: Sequence[ast.stmt], result: ast.expr, scope: Scope) -> Region:
        first = len(self.nodes)
        self.statements(statements, scope)
        result_id = self.value(result, scope)
        made = [self.nodes[node_id] for node_id in range(first, len(self.nodes))]
        used = {result_id, *(child for node in made for child in node.children)}
        return Region(
            result_id,
            effects=tuple(node.id for node in made if node.id not in used and node.inputs),
        )

    def statements(self, statements: Sequence[ast.stmt], scope: Scope) -> None:
        for statement in statements:
            if (
                isinstance(statement, ast.With)
                and ast.unparse(statement.items[0]) == "R.dataflow()"
            ):
                self._is_dataflow = True
                self.statements(statement.body, scope)
                self._is_dataflow = False
            elif isinstance(statement, ast.If) and statement.orelse:
                self.conditional(statement, scope)
            elif isinstance(statement, (ast.Assign, ast.AnnAssign)) and statement.value is not None:
                self.bind(_target(statement), statement.value, scope)
            elif isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
                if dotted(statement.value.func) == "R.func_attr":
                    self._preamble.append(ast.unparse(statement))
                elif dotted(statement.value.func) != "R.output":
                    self.value(statement.value, scope)
            elif not (
                isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
            ):
                raise UnsupportedError(statement)

    def bind(self, target: ast.expr, value: ast.expr, scope: Scope) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for inner_target, inner_value in zip(target.elts, value.elts, strict=True):
                self.bind(inner_target, inner_value, scope)
        elif isinstance(target, ast.Tuple):
            whole = self.value(value, scope)
            for index, name in enumerate(target.elts):
                scope[dotted(name)] = self.add(
                    Kind.ITEM, name, inputs=(whole,), attrs={"index": index}
                )
        elif dotted(value) in self._modules:
            self._modules.add(dotted(target))
        elif isinstance(value, ast.Call) and dotted(value.func) == "T.int64" and not value.args:
            self.symbols.add(dotted(target))
        else:
            scope[dotted(target)] = self.value(value, scope)

    def conditional(self, statement: ast.If, scope: Scope) -> None:
        condition, target = self.value(statement.test, scope), _target(statement)
        self._depth += 1
        regions = tuple(
            self.region(branch, target, dict(scope))
            for branch in (statement.body, statement.orelse)
        )
        self._depth -= 1
        scope[dotted(target)] = self.add(
            Kind.OTHER, statement, op="if", inputs=(condition,), regions=regions
        )

    def is_value(self, node: ast.expr, scope: Scope) -> bool:
        if isinstance(node, (ast.Tuple, ast.List)):
            return any(self.is_value(item, scope) for item in node.elts)
        if isinstance(node, ast.Call) and (callee := dotted(node.func)):
            return (callee.startswith("R.") and callee not in _OWN_ARGUMENTS) or callee.split(".")[
                0
            ] in self._modules
        return any(
            isinstance(name, ast.Name) and name.id in (*scope, "metadata")
            for name in ast.walk(node)
        )

    def value(self, node: ast.expr, scope: Scope) -> int:
        if isinstance(node, ast.Name) and node.id in scope:
            return scope[node.id]
        if isinstance(node, (ast.Tuple, ast.List)):
            return self.add(
                Kind.TUPLE, node, inputs=tuple(self.value(item, scope) for item in node.elts)
            )
        if isinstance(node, ast.BinOp) and type(node.op) in _INFIX:
            operands = (self.value(node.left, scope), self.value(node.right, scope))
            return self.add(Kind.OP, node, op=_INFIX[type(node.op)], inputs=operands)
        try:
            if isinstance(node, ast.Subscript):
                if isinstance(node.value, ast.Subscript) and dotted(node.value.value) == "metadata":
                    return self.literal(
                        node, self._constants[literal_of(node.value.slice)][literal_of(node.slice)]
                    )
                return self.add(
                    Kind.ITEM,
                    node,
                    inputs=(self.value(node.value, scope),),
                    attrs={"index": int(literal_of(node.slice))},
                )
            if isinstance(node, ast.Call) and dotted(node.func) == "R.const":
                content, *dtype = (
                    literal_of(arg) for arg in (*node.args, *(k.value for k in node.keywords))
                )
                array = np.array(content, *dtype)
                return self.literal(
                    node, array if dtype else array.astype(array.dtype.name.replace("64", "32"))
                )
        except (ValueError, TypeError, LookupError, OverflowError):
            raise UnsupportedError(node) from None
        if isinstance(node, ast.Call):
            return self.call(node, scope)
        raise UnsupportedError(node)

    def literal(self, source: ast.AST, array: Any) -> int:
        value = Tensor(array)
        if value.array.dtype.kind not in "biuf":
            raise UnsupportedError(source)
        return self.add(Kind.LITERAL, source, name="", value=value, type=value.type)

    def call(self, node: ast.Call, scope: Scope) -> int:
        root, _, name = dotted(node.func).partition(".")
        if root in self._modules and name in self.relax_functions:
            callee = self.add(Kind.FUNCTION, node, op=name)
            return self.add(
                Kind.CALL, node, inputs=(callee, *(self.value(arg, scope) for arg in node.args))
            )
        if root != "R":
            raise UnsupportedError(node)
        arguments = [(f"#{at}", arg) for at, arg in enumerate(node.args)] + [
            (str(k.arg), k.value) for k in node.keywords
        ]
        operands = {
            key: self.value(arg, scope) for key, arg in arguments if self.is_value(arg, scope)
        }
        attrs = dict(self.attribute(key, arg) for key, arg in arguments if key not in operands)
        if keywords := tuple(key for key in operands if not key.startswith("#")):
            attrs[KEYWORDS] = Verbatim("note", keywords)
        return self.add(Kind.OP, node, op=name, inputs=tuple(operands.values()), attrs=attrs)

    def attribute(self, key: str, node: ast.expr) -> tuple[str, Any]:
        with contextlib.suppress(ValueError, TypeError, IndexError):
            if isinstance(node, ast.Call) and dotted(node.func) == "R.shape":
                return key + AS_SHAPE, literal_of(node.args[0])
            return key, literal_of(node)
        for name in (
            name
            for name in ast.walk(node)
            if isinstance(name, ast.Name) and name.id in self._modules
        ):
            name.id = "cls"
        return key, Verbatim("code", ast.unparse(node))


def _target(statement: ast.stmt) -> ast.expr:
    """What a binding, or the last one of a conditional, binds."""
    if isinstance(statement, ast.If):
        return _target(statement.body[-1])
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        raise UnsupportedError(statement)
    return statement.targets[0] if isinstance(statement, ast.Assign) else statement.target


def read_module(
    module: ast.ClassDef,
    entry: str,
    constants: Mapping[str, Sequence[Any]],
    symbols: set[str],
    first_line: int,
) -> Graph:
    reader = _Reader(module, constants, first_line)
    main, notes = reader.function(reader.relax_functions[entry], Kind.INPUT)
    functions = {}
    for name, tree in reader.relax_functions.items():
        if name != entry:
            region, attrs = reader.function(tree, Kind.PARAM)
            returns = tree.returns and type_from(tree.returns)
            functions[name] = reader.add(
                Kind.CLOSURE, tree, regions=(region,), attrs=attrs, type=returns
            )
    used = {main.result, *(child for node in reader.nodes.values() for child in node.children)}
    spare = [param for param in main.params if param not in used]
    spare += [reader.add(Kind.FUNCTION, module, op=name) for name in functions]
    rest = [item for item in module.body if item not in reader.relax_functions.values()]
    extras = {
        **notes,
        "symbols": tuple(sorted(symbols | reader.symbols)),
        "kept whole": tuple((getattr(item, "name", ""), ast.unparse(item)) for item in rest),
    }
    names = {node.id for item in rest for node in ast.walk(item) if isinstance(node, ast.Name)}
    if symbols & names:
        extras["global symbols"] = tuple(sorted(symbols & names))
    return Graph.of(
        reader.nodes, Region(main.result, effects=(*main.effects, *spare)), functions, extras
    )
