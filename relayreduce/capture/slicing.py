"""Cuts from a script the lines that its own code needs, and writes its calls as functions from module to module."""

from __future__ import annotations

import ast
import builtins
import copy
import itertools
import symtable
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from relayreduce.capture.messages import Shape, Site
from relayreduce.own_files import CUT_FROM_A_SCRIPT, MAKES_A_CALL
from relayreduce.python_syntax import syntax_tree

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_PROGRAM = {"module": "mod", "function": 'mod["main"]', "model": "model", "relay-model": "model"}
_BINDING = 'mod["main"] = tvm.relay.build_module.bind_params_by_name(mod["main"], params)'
# Decorators with these names register nothing.
_INERT = ("ir_module", "prim_func", "function", "macro", "pytest", "testing", "_pass", "dataclass")


@dataclass(frozen=True)
class OwnStep:
    """Describes a call of a script, or a function of it, that a side is to repeat."""

    name: str
    site: Site
    # The program is this argument. Without one, the site holds the function itself.
    position: int | str | None
    takes: Shape
    gives: Shape | None = None  # The result is of no use if the call has never returned one.
    opt_level: int | None = None

    @property
    def program(self) -> str:
        return _PROGRAM.get(self.takes, "mod")

    def definition(self, call: str, contexts: Sequence[str] = ()) -> str:
        """Returns the function that makes `call` within `contexts`."""
        line = {"module": "mod = ", "function": 'mod["main"] = '}.get(self.gives or "", "") + call
        if self.takes in ("model", "pipeline"):
            line = f"mod = {call}"
        lines = [f"mod, params = {call}", _BINDING] if self.takes == "relay-model" else [line]
        if contexts:
            lines = [f"with {', '.join(contexts)}:", *(f"    {line}" for line in lines)]
        body = [f'"""{MAKES_A_CALL} at line {self.site[0]}."""', *lines, "return mod"]
        parameter = "model" if self.program == "model" else "mod"
        return f"def {self.name}({parameter}):\n" + textwrap.indent("\n".join(body), "    ")


def _path_to(tree: ast.AST, site: Site) -> list[ast.AST]:
    """Returns the nodes from the module down to the outermost one that has this extent."""
    names = ("lineno", "col_offset", "end_lineno", "end_col_offset")
    if [getattr(tree, name, None) for name in names] == list(site) and not isinstance(
        tree, ast.Expr
    ):
        return [tree]
    paths = (_path_to(child, site) for child in ast.iter_child_nodes(tree))
    path = next(filter(None, paths), [])
    return [tree, *path] if path else []


def _statements_before(path: Sequence[ast.AST]) -> Iterator[ast.stmt]:
    """Yields what has run when the path's end is reached. A function may be called after all of the module has."""
    is_in_function = any(isinstance(node, _DEFINITIONS) for node in path[:-1])
    for parent, child in itertools.pairwise(path):
        for _, block in ast.iter_fields(parent):
            if isinstance(child, ast.stmt) and isinstance(block, list) and child in block:
                yield from (
                    block[: block.index(child)] if not isinstance(parent, ast.ClassDef) else ()
                )
                if parent is path[0] and is_in_function:
                    yield from block[block.index(child) + 1 :]
    if isinstance(path[-1], _DEFINITIONS):
        yield path[-1]


def names_of(source: str) -> tuple[set[str], set[str]]:
    """Returns the global names that some code binds, and those that it uses."""
    top = symtable.symtable(source, "script", "exec")
    symbols = top.get_symbols()
    bound = {x.get_name() for x in symbols if x.is_assigned() or x.is_imported()}
    used = {x.get_name() for x in symbols if x.is_referenced()}
    scopes = top.get_children()
    for scope in scopes:
        used |= {x.get_name() for x in scope.get_symbols() if x.is_global()}
        scopes += scope.get_children()
    return bound, used


class _Statement:
    def __init__(self, node: ast.stmt) -> None:
        self.node = node
        self.first_line = min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))
        try:
            self.bound, self.used = names_of(ast.unparse(node))
        except SyntaxError:  # It holds a `return`, say.
            self.bound = set()
            self.used = set()

    @property
    def changed(self) -> set[str]:
        """Returns the names whose objects it may change, as `patterns.append(…)` does."""
        node = self.node
        targets = getattr(node, "targets", [getattr(node, "target", None)])
        roots = [node.value] if isinstance(node, ast.Expr) else targets
        names = set()
        for root in roots:
            while isinstance(root, (ast.Call, ast.Attribute, ast.Subscript)):
                root = root.func if isinstance(root, ast.Call) else root.value
            names.add(getattr(root, "id", ""))
        return names if isinstance(node, (ast.Expr, ast.Assign, ast.AugAssign)) else self.used

    @property
    def may_register(self) -> bool:
        node = self.node
        if isinstance(node, _DEFINITIONS):
            marks = [ast.unparse(mark).partition("(")[0] for mark in node.decorator_list]
            return not all(any(word in mark for word in _INERT) for mark in marks)
        if isinstance(node, ast.Assign):
            is_patch = not all(isinstance(x, (ast.Name, ast.Tuple)) for x in node.targets)
            return is_patch or "register" in ast.unparse(node.value)
        is_idle = isinstance(node, ast.Expr) and self.changed <= {"print", ""}
        return not is_idle and not isinstance(node, (ast.Assert, ast.AnnAssign, ast.Return, ast.If))

    def text(self, lines: Sequence[str]) -> str:
        own = lines[self.first_line - 1 : self.node.end_lineno]
        is_alone = not lines[self.node.lineno - 1][: self.node.col_offset].strip()
        has_more = own[-1].encode()[self.node.end_col_offset :].lstrip().startswith(b";")
        return (
            textwrap.dedent("\n".join(own)) if is_alone and not has_more else ast.unparse(self.node)
        )


def _function_for(step: OwnStep, path: Sequence[ast.AST]) -> str:
    node = copy.deepcopy(path[-1])
    program = syntax_tree(step.program, mode="eval").body
    contexts = [ast.unparse(x) for each in path if isinstance(each, ast.With) for x in each.items]
    contexts = [context for context in contexts if "pytest" not in context]
    if step.opt_level is not None and not any("PassContext" in x for x in contexts):
        contexts.append(f"tvm.transform.PassContext(opt_level={step.opt_level})")
    if step.position is None or not isinstance(node, ast.Call):
        return step.definition(f"{getattr(node, 'name', None) or f'({ast.unparse(node)})'}(mod)")
    keyword = next((x for x in node.keywords if x.arg == step.position), None)
    if step.takes == "pipeline":
        given = keyword.value if keyword else node.args[int(step.position)]
        return step.definition(
            f"{ast.unparse(given)}(mod)", [*contexts, 'tvm.target.Target("llvm")']
        )
    if keyword:
        keyword.value = program
    else:
        node.args[int(step.position)] = program
    return step.definition(ast.unparse(node), contexts)


def _needed(
    statements: Sequence[_Statement],
    names: set[str],
    idle: Collection[_Statement],
    with_effects: bool,
) -> tuple[list[_Statement], set[str]]:
    """Returns the statements that make `names`, and the names that none of them makes."""
    imported = {name for x in statements if isinstance(x.node, _IMPORTS) for name in x.bound}
    used_anywhere = {name for x in statements for name in x.used}

    def is_needed(statement: _Statement) -> bool:
        if statement.bound & names:
            return True
        if statement not in idle or (isinstance(statement.node, _DEFINITIONS) and not with_effects):
            return False
        if isinstance(statement.node, _IMPORTS):
            is_tvms = "tvm" in ast.unparse(statement.node) or "numpy" in ast.unparse(statement.node)
            return "__future__" in ast.unparse(statement.node) or (
                with_effects and not (is_tvms and statement.bound & used_anywhere)
            )
        is_definition = isinstance(statement.node, _DEFINITIONS)
        changes = not is_definition and bool(statement.changed & names - imported)
        return changes or (with_effects and statement.may_register)

    kept: list[_Statement] = []
    while more := [x for x in statements if x not in kept and is_needed(x)]:
        kept += more
        names = names.union(*(statement.used for statement in more))
    known = {*dir(builtins), "__file__"}.union(*(statement.bound for statement in kept))
    return sorted(kept, key=lambda statement: statement.first_line), names - known


def _idle(statements: Sequence[_Statement], busy_lines: Collection[int]) -> list[_Statement]:
    """Returns the statements that neither work on a program nor use the results of such work."""
    results: set[str] = set()
    idle = []
    for statement in statements:
        node = statement.node
        lines = range(node.lineno, (node.end_lineno or 0) + 1)
        is_busy = any(line in busy_lines for line in lines) or statement.used & results
        if is_busy and not isinstance(node, _DEFINITIONS):
            results |= statement.bound
        else:
            idle.append(statement)
    return idle


def sliced(
    text: str,
    steps: Sequence[OwnStep],
    until: Site,
    busy_lines: Collection[int],
    with_effects: bool,
) -> str | None:
    """Returns a module that defines the steps, or None if they need a name that only a run of the script gives.

    With `with_effects`, it also registers what the script does before the call at `until`. Each line keeps its number.
    """
    tree = syntax_tree(text)
    paths = [_path_to(tree, site) for site in (*(step.site for step in steps), until)]
    functions = list(map(_function_for, steps, paths))
    nodes = dict.fromkeys(node for path in paths for node in _statements_before(path))
    statements = sorted(map(_Statement, nodes), key=lambda statement: statement.first_line)
    wanted = names_of("\n".join(functions))[1]
    kept, missing = _needed(statements, wanted, _idle(statements, busy_lines), with_effects)
    has_star = any(
        "import *" in ast.unparse(x.node) for x in statements if isinstance(x.node, _IMPORTS)
    )
    if missing - {"tvm"} or has_star:
        return None
    source = text.split("\n")
    lines = list[str]()
    for statement in kept:
        lines += [""] * (statement.first_line - 1 - len(lines))
        lines += statement.text(source).split("\n")
    lines += ["import tvm"] * ("tvm" in missing)
    return "\n\n\n".join(["\n".join(lines), *functions]) + "\n\n\n" + CUT_FROM_A_SCRIPT
