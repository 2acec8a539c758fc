"""Calls the reference's meaning of a Relax operator, with the arguments that the program's text gives it."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayreduce.formats.relax.reader import AS_SHAPE, CODE, KEYWORDS
from relayreduce.formats.relax.syntax import type_from
from relayreduce.formats.tvmscript.vet import dotted
from relayreduce.graph import Node, TensorType
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.operations import FailedAssertionError, UncheckedError
from relayreduce.python_syntax import syntax_tree
from relayreduce.reference.evaluator import Scope, name_sizes
from relayreduce.reference.table import RELAX

_SIGNS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_WRAPPERS = re.compile(r"R\.(prim_value|shape|str|dtype)|T\.u?int\d+")


def _computed(code: ast.expr, names: Scope) -> Any:
    """Computes the sizes, numbers and strings that TVMScript spells as code."""
    match code:
        case ast.Constant(value):
            return value
        case ast.Name(name):
            return names[name]
        case ast.Tuple(items) | ast.List(items):
            return tuple(_computed(item, names) for item in items)
        case ast.UnaryOp(ast.USub(), operand):
            return -_computed(operand, names)
        case ast.BinOp(left, sign, right):
            return _SIGNS[type(sign)](_computed(left, names), _computed(right, names))
        case ast.Call(callee, [only], []) if _WRAPPERS.fullmatch(dotted(callee)):
            return _computed(only, names)
        case ast.Call(callee, [only], []) if re.fullmatch(r"(T\.)?float\d*", dotted(callee)):
            return float(_computed(only, names))
        case ast.Call(callee, items, []) if dotted(callee) in ("T.min", "T.max"):
            return (min if dotted(callee) == "T.min" else max)(_computed(x, names) for x in items)
    raise UncheckedError(f"with {ast.unparse(code)[:40]}")


def _code(text: Verbatim) -> ast.expr:
    return syntax_tree(str(text.content), mode="eval").body


def evaluate(node: Node, operands: Sequence[Any], scope: Scope) -> Any:
    attrs = {name.removesuffix(AS_SHAPE): value for name, value in node.attrs.items()}
    if CODE in attrs:
        slots: dict[int | str, Any] = {f"__{at}__": x for at, x in enumerate(operands)}
        return _computed(_code(attrs[CODE]), scope.new_child(slots))
    if node.op == "assert_op" and operands and "#0" not in attrs:
        if not operands[0]:
            raise FailedAssertionError
        return ()
    if node.op == "match_cast" and isinstance(kind := type_from(_code(attrs["#1"])), TensorType):
        name_sizes(kind, operands[0], scope)
        return operands[0]
    if node.op not in RELAX and node.op not in ("shape", "prim_value"):
        raise UncheckedError
    keywords = attrs.pop(KEYWORDS).content if KEYWORDS in attrs else ()
    named = {
        k: _computed(_code(x), scope) if isinstance(x, Verbatim) else x for k, x in attrs.items()
    }
    named = {k: None if k.endswith("dtype") and x in ("void", "") else x for k, x in named.items()}
    given = list(operands[: len(operands) - len(keywords)])
    for position in sorted(int(key[1:]) for key in named if key[0] == "#"):
        given.insert(position, named.pop(f"#{position}"))
    named |= dict(zip(keywords, operands[len(operands) - len(keywords) :], strict=True))
    return RELAX.get(node.op, np.array)(*given, **named)
