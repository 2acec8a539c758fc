"""TVM parses TVMScript by running it as Python, so only what TVMScript needs is let through."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator

from relayreduce.errors import InputError

NAMESPACES = ("R", "T", "I")
_FUNCTIONS = ("range", "float", "int", "min", "max")
_ALIASES = ("tvm", "ir", "tir", "tirx", "Tx", "relax", "Axis", "TypeVar")  # the parser's globals
_INNER_NAMESPACES = {"nn", "image", "vision", "grad", "ccl", "memory", "vm", "builtin", "axis"}
_FIELDS = {"shape", "data", "dtype", "elem_offset", "strides", "astype", "access_ptr"}
# These run foreign code once the module is built and run.
_FOREIGN = re.compile(
    r"packed|extern|py_?func|llvm|call_builtin|call_intrin|import|macro|inline|pragma|emit|rewriter|meta_",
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
# TVM evaluates a string that stands for a size. Without any of these, it can call nothing.
_BRACKETS = re.compile(r"""[()\[\]{}'"]""")


def dotted(node: ast.AST) -> str:
    """`R.nn.relu` for that expression; empty for any that is not a chain of names."""
    if isinstance(node, ast.Attribute):
        return f"{base}.{node.attr}" if (base := dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def _is_global(name: str) -> bool:
    return name in _ALIASES or (hasattr(builtins, name) and name != "_")


def rename_shadows(tree: ast.AST) -> dict[str, str]:
    """A variable named `eval` would be Python's own wherever it is not yet bound."""
    names = [node for node in ast.walk(tree) if isinstance(node, (ast.Name, ast.arg))]
    bound = {
        n.arg if isinstance(n, ast.arg) else n.id
        for n in names
        if not isinstance(getattr(n, "ctx", None), ast.Load)
    }
    renames = {name: f"{name}_var" for name in bound if _is_global(name)}
    for node in names:
        field = "arg" if isinstance(node, ast.arg) else "id"
        setattr(node, field, renames.get(getattr(node, field), getattr(node, field)))
    return renames


def _name_of_binding(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


class _Vet:
    def __init__(self, module: ast.ClassDef) -> None:
        self._functions = {node.name for node in module.body if isinstance(node, ast.FunctionDef)}
        aliases = [
            target
            for node in ast.walk(module)
            if isinstance(node, ast.Assign) and dotted(node.value) == module.name
            for target in node.targets
        ]
        rebound = {_name_of_binding(node) for node in ast.walk(module) if node not in aliases}
        self._modules = {module.name, *map(dotted, aliases)} - rebound
        self._parents: dict[ast.AST, ast.AST] = {}

    def objections(self, tree: ast.AST) -> Iterator[tuple[ast.AST, str]]:
        for node in ast.walk(tree):  # parents first
            self._parents.update(dict.fromkeys(ast.iter_child_nodes(node), node))
            if (objection := self._objection(node, tree)) is not None:
                yield node, objection

    def _objection(self, node: ast.AST, root: ast.AST) -> str | None:
        if not isinstance(node, _SYNTAX):
            return f"Python's {type(node).__name__}"
        if isinstance(node, ast.ClassDef) and (node.bases or node.keywords or node is not root):
            return "a class"
        if isinstance(node, ast.FunctionDef) and (
            node.name.startswith("__") or node.name in NAMESPACES or not node.decorator_list
        ):
            return f"the plain Python function {node.name}"
        if _name_of_binding(node) in NAMESPACES + _FUNCTIONS:
            return f"a variable named {_name_of_binding(node)}"
        if isinstance(node, ast.Name):
            return None if self._is_fine_name(node) else f"the name {node.id}"
        if isinstance(node, ast.Attribute):
            return None if self._is_fine_attribute(node) else ast.unparse(node)
        if isinstance(node, ast.Constant) and isinstance(node.value, (str, bytes)):
            return None if self._is_fine_string(node) else f"the string {node.value!r}"
        if isinstance(node, ast.Call) and dotted(node.func) in _FUNCTIONS:
            return f"a call of {ast.unparse(node)}" if node.keywords else None
        callees = [node.func] if isinstance(node, ast.Call) else getattr(node, "decorator_list", [])
        for callee in callees:
            if not isinstance(callee, (ast.Attribute, ast.Call)):
                return f"a call of {ast.unparse(callee)}"
        return None

    def _is_fine_name(self, node: ast.Name) -> bool:
        if node.id in NAMESPACES:
            return isinstance(self._parents.get(node), ast.Attribute)
        return node.id in _FUNCTIONS or not (node.id.startswith("__") or _is_global(node.id))

    def _is_fine_attribute(self, node: ast.Attribute) -> bool:
        root, *path = dotted(node).split(".")
        if not isinstance(node.ctx, ast.Load) or (node.attr.startswith("__")):
            return False
        if root in NAMESPACES:
            is_public = not node.attr.startswith("_") and not _FOREIGN.search(node.attr)
            return is_public and set(path[:-1]) <= _INNER_NAMESPACES
        is_function = node.attr in self._functions and len(path) == 1 and root in self._modules
        return is_function or node.attr in _FIELDS

    def _is_fine_string(self, node: ast.Constant) -> bool:
        """It must go to TVM as it is written, or pieces could be joined into code."""
        text, holder = str(node.value), self._parents.get(node)
        if isinstance(holder, (ast.Expr, ast.Assert)):  # a docstring or a message
            return True
        if isinstance(holder, ast.Subscript):
            return holder.slice is node and dotted(holder.value) == "metadata"
        while isinstance(holder, (ast.Tuple, ast.List, ast.Dict, ast.keyword)):
            holder = self._parents.get(holder)
        callee = dotted(holder.func) if isinstance(holder, ast.Call) else ""
        is_taken = callee in ("float", "int") or callee.rpartition(".")[0]
        if not is_taken or re.search("__|import_(c|llvm)", text):
            return False
        if not _BRACKETS.search(text):
            return True
        try:
            return not any(self.objections(ast.parse(text.strip(), mode="eval").body))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return False


def vet(module: ast.ClassDef, name: str, first_line: int) -> None:
    for node, objection in _Vet(module).objections(module):
        raise InputError(
            f"{name}:{first_line + getattr(node, 'lineno', 1) - 1}: {objection[:100]} is more than "
            "TVMScript needs, and TVM would run it as code. Give --trust if you trust the file"
        )
