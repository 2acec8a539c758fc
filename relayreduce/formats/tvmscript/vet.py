"""Rejects any Python that TVMScript does not need, because TVM parses TVMScript by running it.

Workers import this module too, so it must run on Python 3.9.
"""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator

from relayreduce.formats.tvmscript.names import DECORATORS, MODULE_DECORATOR, builds_ir
from relayreduce.python_syntax import syntax_tree

NAMESPACES = ("R", "T", "I")
_FUNCTIONS = ("range", "float", "int", "min", "max", "TypeVar")
_ALIASES = ("tvm", "ir", "tir", "tirx", "Tx", "relax", "Axis")  # TVM's parser has these globals.
_FIELDS = {"shape", "data", "dtype", "elem_offset", "byte_offset", "strides"}
_METHODS = {"astype", "access_ptr", "vload", "vstore", "view", "local", "permute"}
_SYNTAX = (
    *(ast.ClassDef, ast.FunctionDef, ast.arguments, ast.arg, ast.Return, ast.Lambda, ast.Pass),
    *(ast.With, ast.withitem, ast.If, ast.For, ast.While, ast.Break, ast.Continue),
    *(ast.Assert, ast.Expr),
    *(ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Call, ast.keyword, ast.Attribute, ast.Name),
    *(ast.Constant, ast.Tuple, ast.List, ast.Dict, ast.Subscript, ast.Slice, ast.IfExp),
    *(ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare),
    *(ast.expr_context, ast.operator, ast.unaryop, ast.boolop, ast.cmpop),
)
_ARITHMETIC = (ast.Name, ast.Constant, ast.BinOp, ast.UnaryOp, ast.operator, ast.unaryop, ast.Load)
_TAKES_SIZES = ("R.Tensor", "R.DTensor", "R.Shape", "R.Prim", "T.Buffer")
_TAKES_TYPES = ("R.Tuple", "R.Callable", "R.match_cast")
_FORMAT_PATH = re.compile(r"{[^{}:]*[.[]")  # Format fields like `{0.a[b]}` reach Python objects.


def dotted(node: ast.AST) -> str:
    """Returns a chain of names such as `R.nn.relu` as text, or an empty string for any other expression."""
    if isinstance(node, ast.Attribute):
        return f"{base}.{node.attr}" if (base := dotted(node.value)) else ""
    return node.id if isinstance(node, ast.Name) else ""


def _is_global(name: str) -> bool:
    return name in (*_ALIASES, *_FUNCTIONS) or (hasattr(builtins, name) and name != "_")


def _callee(node: ast.AST | None) -> str:
    return dotted(node.func) if isinstance(node, ast.Call) else ""


def _decorators(node: ast.FunctionDef) -> list[str]:
    return [_callee(decorator) or dotted(decorator) for decorator in node.decorator_list]


def _variable_bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        return node.id
    return node.arg if isinstance(node, ast.arg) else None


def rename_shadows(module: ast.ClassDef) -> dict[str, str]:
    """Renames variables that shadow globals, since a variable `eval` would be the builtin wherever it is unbound."""
    renames: dict[str, str] = {}
    for definition in module.body:
        decorators = _decorators(definition) if isinstance(definition, ast.FunctionDef) else []
        names = [node for node in ast.walk(definition) if isinstance(node, (ast.Name, ast.arg))]
        own = {
            name: f"{name}_var"
            for name in filter(None, map(_variable_bound_by, names))
            if _is_global(name) or ("T.prim_func" in decorators and name in ("I", "R"))
        }
        for node in names:
            field = "arg" if isinstance(node, ast.arg) else "id"
            setattr(node, field, own.get(getattr(node, field), getattr(node, field)))
        renames |= own
    return renames


def _is_fine_call(node: ast.Call) -> bool:
    callee, keywords = _callee(node), {keyword.arg for keyword in node.keywords}
    if callee in _FUNCTIONS:
        return keywords <= {"annotations"}  # Loops take an `annotations` keyword.
    # Given a function as an argument, a decorator would parse that function.
    if callee in (*DECORATORS, MODULE_DECORATOR):
        return not node.args and all(
            keyword.arg and isinstance(keyword.value, ast.Constant) for keyword in node.keywords
        )
    # `R.Callable`'s fourth argument, `derive_func`, can name any registered TVM function, which the parser then calls.
    names_function = "derive_func" in keywords or (callee == "R.Callable" and len(node.args) > 3)
    is_plain = isinstance(node.func, (ast.Name, ast.Attribute, ast.Call))
    return is_plain and None not in keywords and not names_function


def is_size(text: str, allows_any_name: bool = True) -> bool:
    """Returns whether a size string is safe to evaluate. Pure arithmetic calls nothing, so it may use any name."""
    try:
        size = syntax_tree(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        # TVM's Python may be newer and parse more, so pass on only plain words, which TVM will reject.
        return allows_any_name and bool(re.fullmatch(r"[\w ?-]*", text))
    nodes = list(ast.walk(size))
    if allows_any_name and all(isinstance(node, _ARITHMETIC) for node in nodes):
        return not any(dotted(node).startswith("__") for node in nodes)
    return not any(isinstance(n, ast.Lambda) for n in nodes) and not any(_Vet(size).objections())


class _Vet:
    def __init__(self, root: ast.AST) -> None:
        self._root, self._nodes = root, list(ast.walk(root))
        self._parents = {
            child: node for node in self._nodes for child in ast.iter_child_nodes(node)
        }
        body = root.body if isinstance(root, ast.ClassDef) else []
        self._functions = {node.name for node in body if isinstance(node, ast.FunctionDef)}
        self._modules = self._names_of(root) if isinstance(root, ast.ClassDef) else set()

    def _bound_by(self, node: ast.AST) -> list[str]:
        if isinstance(node, ast.FunctionDef):  # The module's own functions are not variables.
            return [] if self._parents[node] is self._root else [node.name]
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            return re.findall(r"\w+", node.value) if self._size_taker(node) else []
        return [name] if (name := _variable_bound_by(node)) else []

    def _names_of(self, module: ast.ClassDef) -> set[ast.AST]:
        """Returns the names that surely refer to the module: its class name, and `cls` after `cls = Module`."""
        aliases = {
            node.targets[0]: node
            for node in self._nodes
            if isinstance(node, ast.Assign) and dotted(node.value) == module.name
        }
        rebound = {name for n in self._nodes if n not in aliases for name in self._bound_by(n)}
        if module.name in rebound:
            return set()
        found = {node for node in self._nodes if dotted(node) == module.name}
        for target, assignment in aliases.items():
            holder, name = self._parents[assignment], dotted(target)
            if isinstance(holder, (ast.FunctionDef, ast.With)) and name and name not in rebound:
                later = holder.body[holder.body.index(assignment) + 1 :]
                found |= {
                    n for statement in later for n in ast.walk(statement) if dotted(n) == name
                }
        return found

    def objections(self) -> Iterator[tuple[ast.AST, str]]:
        for node in self._nodes:
            if (objection := self._objection(node)) is not None:
                yield node, objection

    def _objection(self, node: ast.AST) -> str | None:
        if not isinstance(node, _SYNTAX):
            return f"Python's {type(node).__name__}"
        if isinstance(node, ast.ClassDef):
            if node.bases or node.keywords or node is not self._root:
                return "a class"
        if isinstance(node, ast.FunctionDef) and (
            node.name.startswith("__") or _decorators(node) not in ([name] for name in DECORATORS)
        ):
            return f"the plain Python function {node.name}"
        if isinstance(node, ast.Constant):
            is_fine = not isinstance(node.value, (str, bytes)) or self._is_fine_string(node)
            return None if is_fine else f"the string {node.value!r}"
        if shadows := [name for name in self._bound_by(node) if name in NAMESPACES + _FUNCTIONS]:
            return f"a variable named {shadows[0]}"
        if isinstance(node, ast.Name):
            return None if self._is_fine_name(node) else f"the name {node.id}"
        if isinstance(node, ast.Attribute):
            return None if self._is_fine_attribute(node) else ast.unparse(node)
        if isinstance(node, ast.Call):
            return None if _is_fine_call(node) else f"the call {ast.unparse(node)}"
        return None

    def _receiver(self, node: ast.AST) -> ast.AST | None:
        """Returns the syntax node that consumes `node`, looking through tuples, lists, dicts and keywords."""
        holder = self._parents.get(node)
        while isinstance(holder, (ast.Tuple, ast.List, ast.Dict, ast.keyword)):
            holder = self._parents.get(holder)
        return holder

    def _size_taker(self, node: ast.AST) -> ast.AST | None:
        """Returns the type constructor that has `node` within its sizes, where TVM evaluates strings as code."""
        while (holder := self._parents.get(node)) is not None:
            if isinstance(holder, ast.Call) and _callee(holder) in _TAKES_SIZES:
                is_named = isinstance(node, ast.keyword) and node.arg in ("shape", "values")
                if is_named or node in holder.args[:1] or _callee(holder) == "R.Prim":
                    return holder
            node = holder
        return None

    def _is_fine_name(self, node: ast.Name) -> bool:
        holder = self._parents.get(node)
        if node.id in NAMESPACES:
            return isinstance(holder, ast.Attribute)
        if node.id == "Axis":
            return isinstance(holder, ast.Attribute) and self._is_layout_axis(holder)
        return node.id in _FUNCTIONS or not (node.id.startswith("__") or _is_global(node.id))

    def _is_layout_axis(self, node: ast.Attribute) -> bool:
        """Returns whether `node` is a layout axis, as in `4 @ Axis.laneid`."""
        holder = self._parents.get(node)
        is_product = isinstance(holder, ast.BinOp) and isinstance(holder.op, ast.MatMult)
        return is_product and dotted(node.value) == "Axis"

    def _is_fine_attribute(self, node: ast.Attribute) -> bool:
        name, holder = dotted(node), self._parents.get(node)
        root = name.partition(".")[0]
        if not isinstance(node.ctx, ast.Load) or node.attr.startswith("__"):
            return False
        is_called = isinstance(holder, ast.Call) and holder.func is node
        if name in (*DECORATORS, MODULE_DECORATOR):
            use = holder if holder is not None and is_called else node
            return use in getattr(self._parents.get(use), "decorator_list", ())
        # An alias of `R.Callable` would hide its arguments from the vetting.
        if name == "R.Callable" and not is_called:
            annotations = [getattr(holder, field, None) for field in ("annotation", "returns")]
            return node in annotations or _callee(self._receiver(node)) in _TAKES_TYPES
        if root in NAMESPACES:  # A dotted name is judged only as a whole.
            return isinstance(holder, ast.Attribute) or builds_ir(name)
        is_function = node.attr in self._functions and node.value in self._modules
        # Only a variable may have fields, since a type's fields would give back the strings that built the type.
        is_member = node.attr in _METHODS or (node.attr in _FIELDS and bool(root))
        return is_function or is_member or self._is_layout_axis(node)

    def _is_fine_string(self, node: ast.Constant) -> bool:
        """Allows a string only where it reaches TVM unchanged, since pieces of strings could be joined into code."""
        text, holder = node.value, self._receiver(node)
        if not isinstance(text, str):
            return False
        if (taker := self._size_taker(node)) is not None:
            # The parser replaces a size string by its evaluated code, which an enclosing call could then call.
            is_own = holder is taker and self._size_taker(taker) is None
            if not is_size(text, allows_any_name=is_own):
                return False
        if isinstance(holder, (ast.Expr, ast.Assert)):  # Docstrings and messages are safe.
            return True
        if isinstance(holder, ast.Subscript):
            is_key = node in ast.walk(holder.slice)
            return is_key and dotted(holder.value) in ("metadata", "T.Buffer", "T.Ptr")
        callee = _callee(holder)
        is_method = isinstance(holder, ast.Call) and getattr(holder.func, "attr", "") in _METHODS
        is_taken = callee in ("float", "int", "range", "TypeVar") or builds_ir(callee) or is_method
        return is_taken and not _FORMAT_PATH.search(text)


def is_call(node: ast.AST, *callees: str) -> bool:
    return isinstance(node, ast.Call) and dotted(node.func) in callees


def objections(module: ast.ClassDef) -> Iterator[tuple[int, str]]:
    """Yields the line and a description of each construct in `module` that TVMScript does not need."""
    return ((getattr(node, "lineno", 1), what[:100]) for node, what in _Vet(module).objections())
