"""Finds the parts of a kernel in its syntax tree, and rewrites the tree. Rewriting always makes a copy."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from relayreduce.formats.tvmscript.vet import dotted
from relayreduce.python_syntax import syntax_tree

Tree = TypeVar("Tree", bound=ast.AST)
Swaps = Mapping[ast.AST, ast.AST | Sequence[ast.AST]]
"""`Swaps` maps a syntax node to its replacement. A list is spliced in, so an empty list deletes the node."""
Changes = dict[ast.AST, ast.AST | Sequence[ast.AST]]  # `Changes` is the mutable form of `Swaps`.

BLOCKS = ("T.block", "T.sblock")
HINTS = ("T.reads", "T.writes", "T.func_attr", "T.block_attr", "T.sblock_attr")
_LOOPS = ("range", "T.serial", "T.parallel", "T.vectorized", "T.unroll", "T.thread_binding")
_ALLOCATIONS = ("T.alloc_buffer", "T.sblock_alloc_buffer", "T.alloc_local", "T.allocate")
_DECLARATIONS = (*_ALLOCATIONS, "T.Buffer", "T.decl_buffer", "T.match_buffer")
_INTEGER = re.compile(r"T\.u?int\d+")
_FOLDS: dict[type[ast.operator], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}


def callee(node: ast.AST | None) -> str:
    """Returns the name of the function that an expression or statement calls. `T.Buffer[...]` counts as a call."""
    if isinstance(node, ast.With):
        return callee(node.items[0].context_expr)
    if isinstance(node, (ast.Expr, ast.Assign)):
        return callee(node.value)
    if isinstance(node, ast.Subscript) and dotted(node.value) == "T.Buffer":
        return "T.Buffer"
    return dotted(node.func) if isinstance(node, ast.Call) else ""


def expression(text: str) -> ast.expr:
    return syntax_tree(text, mode="eval").body


def items(node: ast.expr) -> list[ast.expr]:
    return node.elts if isinstance(node, (ast.Tuple, ast.List)) else [node]


def literal(node: ast.AST | None) -> ast.Constant | None:
    """Returns the integer constant in an expression like `4` or `T.int64(4)`, or else None."""
    if isinstance(node, ast.Call) and _INTEGER.fullmatch(callee(node)) and len(node.args) == 1:
        node = node.args[0]
    return node if isinstance(node, ast.Constant) and type(node.value) is int else None


def number(node: ast.AST | None) -> int | None:
    if isinstance(node, ast.BinOp) and type(node.op) in _FOLDS:
        left, right = number(node.left), number(node.right)
        with contextlib.suppress(ZeroDivisionError):
            return None if left is None or right is None else _FOLDS[type(node.op)](left, right)
    found: Any = literal(node)
    return None if found is None else int(found.value)


def within(trees: Iterable[ast.AST], kind: type[Tree]) -> Iterator[Tree]:
    """Yields the syntax nodes of the class `kind` in source order, each before its children."""
    stack = list(trees)[::-1]
    while stack:
        if isinstance(node := stack.pop(), kind):
            yield node
        stack += list(ast.iter_child_nodes(node))[::-1]


def uses(trees: Iterable[ast.AST], name: str) -> list[ast.Name]:
    return [n for n in within(trees, ast.Name) if n.id == name and isinstance(n.ctx, ast.Load)]


def bodies(tree: ast.AST) -> Iterator[list[ast.stmt]]:
    for node in within([tree], ast.stmt):
        yield from filter(None, (getattr(node, name, None) for name in ("body", "orelse")))


def stored(tree: ast.AST) -> set[str]:
    targets = within([tree], ast.Subscript)
    return {dotted(node.value) for node in targets if isinstance(node.ctx, ast.Store)}


@dataclass(frozen=True)
class Declaration:
    """A declaration introduces a buffer, as a parameter's annotation or in an assignment."""

    name: str
    owner: ast.arg | ast.Assign
    call: ast.expr
    shape: ast.expr
    dtype: ast.expr | None  # A buffer with no dtype is float32.
    source: ast.expr | None  # The source is the handle or region given to `T.match_buffer`.

    @property
    def sizes(self) -> list[ast.expr]:
        return items(self.shape)

    @property
    def is_allocation(self) -> bool:
        return callee(self.call) in _ALLOCATIONS

    @property
    def dtype_name(self) -> str:
        if isinstance(self.dtype, ast.Constant):
            return str(self.dtype.value)
        return "float32" if self.dtype is None else dotted(self.dtype).removeprefix("T.")

    def as_argument(self) -> ast.arg:
        annotation = f"T.Buffer({ast.unparse(self.shape)}, {self.dtype_name!r})"
        return ast.arg(self.name, expression(annotation))


def declarations(tree: ast.AST) -> Iterator[Declaration]:
    for node in within([tree], ast.AST):
        if isinstance(node, ast.arg) and node.annotation is not None:
            name, call = node.arg, node.annotation
        elif isinstance(node, ast.Assign):
            name, call = dotted(node.targets[0]), node.value
        else:
            continue
        if name and callee(call) in _DECLARATIONS:
            roles = (["source"] if callee(call) == "T.match_buffer" else []) + ["shape", "dtype"]
            values = (
                items(call.slice) if isinstance(call, ast.Subscript) else getattr(call, "args", ())
            )
            given = dict(zip(roles, values, strict=False))
            given |= {keyword.arg: keyword.value for keyword in getattr(call, "keywords", ())}
            if "shape" in given:
                dtype, source = given.get("dtype"), given.get("source")
                yield Declaration(name, node, call, given["shape"], dtype, source)


@dataclass(frozen=True)
class Loop:
    """Describes the loop over one variable. A `T.grid` gives one `Loop` for each of its variables."""

    statement: ast.For
    name: str
    start: ast.expr | None
    stop: ast.expr


def loops(tree: ast.AST) -> Iterator[Loop]:
    for node in within([tree], ast.For):
        names, bounds = list(map(dotted, items(node.target))), getattr(node.iter, "args", [])
        if callee(node.iter) == "T.grid" and len(names) == len(bounds):
            for name, stop in zip(names, bounds, strict=True):
                yield Loop(node, name, None, stop)
        elif callee(node.iter) in _LOOPS and bounds:
            has_start = len(bounds) > 1 and not isinstance(getattr(bounds[1], "value", 0), str)
            yield Loop(node, names[0], bounds[0] if has_start else None, bounds[has_start])


@dataclass(frozen=True)
class Axis:
    statement: ast.Assign
    name: str
    is_reduction: bool
    extent: ast.expr | None  # `T.axis.remap` gives no extent, since it takes the loop's.
    value: ast.expr


def axes(block: ast.With) -> Iterator[Axis]:
    for node in block.body:
        kind = callee(node).removeprefix("T.axis.") if callee(node).startswith("T.axis.") else ""
        if kind and isinstance(node, ast.Assign) and len(getattr(node.value, "args", ())) > 1:
            first, second = node.value.args[:2]  # type: ignore[attr-defined]
            names = map(dotted, items(node.targets[0]))
            if kind == "remap":
                letters = getattr(first, "value", "")
                for name, letter, value in zip(names, letters, items(second), strict=False):
                    yield Axis(node, name, letter == "R", None, value)
            else:
                yield Axis(node, next(names), kind in ("R", "reduce"), first, second)


def blocks(trees: Iterable[ast.AST]) -> list[ast.With]:
    return [node for node in within(trees, ast.With) if callee(node) in BLOCKS]


def block_names(tree: ast.AST) -> list[ast.Constant]:
    calls = (block.items[0].context_expr for block in blocks([tree]))
    return [name for name in within(calls, ast.Constant) if isinstance(name.value, str)]


def is_header(statement: ast.stmt) -> bool:
    """Returns whether a statement only declares something, such as a buffer, an axis or a hint."""
    if isinstance(statement, ast.Assign) and not isinstance(statement.targets[0], ast.Subscript):
        values = items(statement.value)
        is_symbol = all(isinstance(v, ast.Call) and not v.args for v in values)
        return is_symbol or callee(statement).startswith(("T.axis.", "T.var", *_DECLARATIONS))
    return callee(statement) in (*HINTS, "T.where")


def deleting(nodes: Iterable[ast.AST]) -> Changes:
    return {node: [] for node in nodes}


def _folded(node: ast.BinOp) -> ast.expr:
    left, right, value = number(node.left), number(node.right), number(node)
    if value is not None and value >= 0:
        return ast.Constant(value)
    if right == 0 and isinstance(node.op, (ast.Add, ast.Sub)):
        return node.left
    return node.right if left == 0 and isinstance(node.op, ast.Add) else node


def _dropped_if_empty(node: ast.AST) -> list[ast.AST]:
    """Drops a loop, block or branch whose body has no effect left, and gives an empty function `T.evaluate(0)`."""
    if isinstance(node, ast.FunctionDef) and all(map(is_header, node.body)):
        node.body.append(ast.Expr(expression("T.evaluate(0)")))
    elif isinstance(node, ast.If) and node.orelse and not node.body:
        return [ast.If(ast.UnaryOp(ast.Not(), node.test), node.orelse, [])]
    elif isinstance(node, (ast.For, ast.While, ast.With, ast.If)):
        return [] if all(map(is_header, node.body)) else [node]
    return [node]


def _rewritten(node: ast.AST, swaps: Swaps) -> list[ast.AST]:
    if node in swaps:
        new = swaps[node]
        parts = [new] if isinstance(new, ast.AST) else new
        return [x for part in parts for x in _rewritten(part, swaps)]
    fields = {}
    for name, held in ast.iter_fields(node):
        if isinstance(held, list):
            held = [x for part in held for x in (_rewritten(part, swaps) if part else [part])]
        elif isinstance(held, ast.AST):
            held = next(iter(_rewritten(held, swaps)), None)
        fields[name] = held
    copy = type(node)(**fields)
    if isinstance(copy, ast.BinOp) and isinstance(node, ast.BinOp):
        pairs = (node.left, copy.left), (node.right, copy.right)
        if any(number(old) is None and number(new) is not None for old, new in pairs):
            return [_folded(copy)]
    return _dropped_if_empty(copy)


def rewritten(tree: Tree, swaps: Swaps) -> Tree:
    """Returns a copy of `tree` with `swaps` applied. Swaps recurse, so no replacement may contain its own key."""
    (result,) = _rewritten(tree, swaps)
    assert isinstance(result, type(tree))
    return ast.fix_missing_locations(result)


def free_names(tree: ast.AST) -> set[str]:
    names = list(within([tree], ast.Name))
    bound = {node.arg for node in within([tree], ast.arg)}
    bound |= {node.id for node in names if isinstance(node.ctx, ast.Store)}
    return {node.id for node in names} - bound
