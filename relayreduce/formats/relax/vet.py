"""TVM parses TVMScript by running it as Python, so only what TVMScript needs is let through."""

from __future__ import annotations

import ast
import builtins
import re

from relayreduce.errors import InputError

NAMESPACES = ("R", "T", "I")
_FUNCTIONS = ("range", "float", "int", "min", "max")
_INNER_NAMESPACES = {"nn", "image", "vision", "grad", "ccl", "memory", "vm", "builtin", "axis"}
_FIELDS = {"shape", "data", "dtype", "elem_offset", "strides", "astype", "access_ptr"}
# These run foreign code once the module is built and run.
_FOREIGN = re.compile(
    r"packed|extern|py_?func|llvm|call_builtin|call_intrin|import|macro|inline|pragma|emit|rewriter",
    re.I,
)
_SYNTAX = (
    *(ast.ClassDef, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Lambda, ast.Pass),
    *(ast.With, ast.withitem, ast.If, ast.For, ast.While, ast.Assert, ast.Expr),
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Call, ast.keyword, ast.Attribute, ast.Name),
    *(ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Subscript, ast.Slice, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
# TVM evaluates a string that stands for a size.
_HARMLESS_STRING = re.compile(r"[\w\s+*/%<>=,:|-]*|[\w.-]*")


def dotted(node: ast.AST) -> str:
    """`R.nn.relu` for that expression; empty for any that is not a chain of names."""
    if isinstance(node, ast.Attribute):
        return f"{base}.{node.attr}" if (base := dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def rename_shadows(tree: ast.AST) -> dict[str, str]:
    """A variable named `eval` would be Python's own wherever it is not yet bound."""
    names = [node for node in ast.walk(tree) if isinstance(node, (ast.Name, ast.arg))]
    bound = {
        n.arg if isinstance(n, ast.arg) else n.id
        for n in names
        if not isinstance(getattr(n, "ctx", None), ast.Load)
    }
    renames = {name: f"{name}_var" for name in bound if hasattr(builtins, name) and name != "_"}
    for node in names:
        field = "arg" if isinstance(node, ast.arg) else "id"
        setattr(node, field, renames.get(getattr(node, field), getattr(node, field)))
    return renames


def _objection(node: ast.AST, functions: set[str], bound: set[str]) -> str | None:
    if not isinstance(node, _SYNTAX):
        return f"Python's {type(node).__name__}"
    if isinstance(node, ast.ClassDef) and (node.bases or node.keywords):
        return "a base class"
    if isinstance(node, ast.FunctionDef) and (
        node.name.startswith("__") or not node.decorator_list
    ):
        return f"the plain Python function {node.name}"
    if isinstance(node, ast.Name):
        if node.id in NAMESPACES + _FUNCTIONS:
            return None if isinstance(node.ctx, ast.Load) else f"a variable named {node.id}"
        is_foreign = node.id.startswith("__") or node.id == "tvm" or hasattr(builtins, node.id)
        return f"the name {node.id}" if is_foreign and node.id != "_" else None
    if isinstance(node, ast.Attribute):
        root, *path = dotted(node).split(".")
        if root in NAMESPACES:
            is_fine = (
                set(path[:-1]) <= _INNER_NAMESPACES
                and not node.attr.startswith("_")
                and not _FOREIGN.search(node.attr)
            )
        else:
            is_fine = node.attr in _FIELDS or (
                node.attr in functions and len(path) == 1 and root in bound
            )
        return None if is_fine and isinstance(node.ctx, ast.Load) else ast.unparse(node)
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        is_fine = bool(_HARMLESS_STRING.fullmatch(node.value)) and not re.search(
            "__|import_(c|llvm)", node.value
        )
        return None if is_fine else f"the string {node.value!r}"
    callees = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
    for callee in callees:
        if not isinstance(callee, (ast.Attribute, ast.Call)) and dotted(callee) not in _FUNCTIONS:
            return f"a call of {ast.unparse(callee)}"
    return None


def vet(module: ast.ClassDef, name: str, first_line: int) -> None:
    functions = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
    assignments = [node for node in ast.walk(module) if isinstance(node, ast.Assign)]
    aliases = {dotted(node.targets[0]) for node in assignments if dotted(node.value) == module.name}
    others = {
        n.id
        for a in assignments
        if dotted(a.value) != module.name
        for t in a.targets
        for n in ast.walk(t)
        if isinstance(n, ast.Name)
    }
    for node in ast.walk(module):
        if (objection := _objection(node, functions, {module.name, *aliases} - others)) is not None:
            raise InputError(
                f"{name}:{first_line + getattr(node, 'lineno', 1) - 1}: {objection[:100]} is more than "
                "TVMScript needs, and TVM would run it as code. Give --trust if you trust the file"
            )
