"""Rewrites TVMScript that TVM prints but cannot parse, and names that newer releases of TVM have changed."""

from __future__ import annotations

import ast
import copy

from relayreduce.formats.tvmscript.vet import dotted, is_call

# These tables map the names of TVM 0.19 to the names of TVM 0.27.
_FUNCTIONS = {
    "T.block": "sblock",
    "T.block_attr": "sblock_attr",
    "T.alloc_buffer": "sblock_alloc_buffer",
    "R.func_ret_struct_info": "func_ret_type",
}
_KEYWORDS = {"out_sinfo": "out_ty", "sinfo_args": "ty_args", "struct_info": "ty", "sinfo": "ty"}
_TYPES = ("R.Tensor", "R.DTensor", "R.Shape", "R.Prim", "R.Tuple", "R.Callable")


class _NonFinite(ast.NodeTransformer):
    def __init__(self, bound: set[str]) -> None:
        self._names = {"nan", "inf"} - bound

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if node.id not in self._names:
            return node
        call = ast.Call(ast.Name("float", ast.Load()), [ast.Constant(node.id)], [])
        return ast.fix_missing_locations(ast.copy_location(call, node))

    def visit_Call(self, node: ast.Call) -> ast.AST:
        first = node.args[0] if is_call(node, "R.const") and node.args else None
        if isinstance(first, ast.Constant) and first.value in ("nan", "inf", "-inf"):
            call = ast.Call(ast.Name("float", ast.Load()), [first], [])
            node.args[0] = ast.copy_location(call, first)
        return ast.fix_missing_locations(self.generic_visit(node))


def spell_non_finite(module: ast.ClassDef) -> None:
    names = [node for node in ast.walk(module) if isinstance(node, ast.Name)]
    bound = {name.id for name in names if isinstance(name.ctx, ast.Store)}
    bound |= {node.arg for node in ast.walk(module) if isinstance(node, ast.arg)}
    _NonFinite(bound).visit(module)


class _Quoter(ast.NodeTransformer):
    def __init__(self, symbols: set[str]) -> None:
        self._symbols = symbols

    def _quoted(self, size: ast.expr) -> ast.expr:
        if isinstance(size, (ast.Name, ast.Tuple, ast.List)) or is_call(size, *_TYPES):
            self.visit(size)
            return size
        if not any(dotted(node) in self._symbols for node in ast.walk(size)):
            return size
        return ast.copy_location(ast.Constant(ast.unparse(size)), size)

    def visit_Tuple(self, node: ast.Tuple | ast.List) -> ast.AST:
        node.elts = [self._quoted(size) for size in node.elts]
        return node

    visit_List = visit_Tuple


def quote_sizes(module: ast.ClassDef, symbols: set[str]) -> None:
    """Quotes sizes such as `n * 2` in signatures, since Python cannot compute with a `TypeVar`."""
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef)]
    for function in functions if symbols else ():
        for part in filter(None, [function.args, function.returns]):
            _Quoter(symbols).visit(part)


def _scheduled(decorator: ast.expr) -> ast.expr:
    """Adds `s_tir=True` to a `T.prim_func` decorator, since every kernel of an older TVM can be scheduled."""
    call = decorator if isinstance(decorator, ast.Call) else ast.Call(decorator, [], [])
    if not is_call(call, "T.prim_func") or any(k.arg == "s_tir" for k in call.keywords):
        return decorator
    call.keywords.append(ast.keyword("s_tir", ast.Constant(True)))
    return ast.fix_missing_locations(ast.copy_location(call, decorator))


def in_todays_spelling(module: ast.ClassDef) -> ast.ClassDef:
    module = copy.deepcopy(module)
    for node in ast.walk(module):
        if isinstance(node, ast.Attribute):
            node.attr = _FUNCTIONS.get(dotted(node), node.attr)
        elif isinstance(node, ast.keyword) and node.arg:
            node.arg = _KEYWORDS.get(node.arg, node.arg)
        elif isinstance(node, ast.FunctionDef):
            node.decorator_list = [_scheduled(decorator) for decorator in node.decorator_list]
        elif isinstance(node, ast.Dict):
            for key in node.keys:
                if isinstance(key, ast.Constant) and str(key.value).startswith("tir."):
                    key.value = str(key.value).replace("tir.", "tirx.", 1)
    return module
