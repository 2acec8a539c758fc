"""Represents a script as its statements, and proposes scripts with fewer."""

from __future__ import annotations

import ast
import copy
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from relayreduce.graph import Edit, Graph
from relayreduce.graph.code import Code
from relayreduce.python_syntax import syntax_tree
from relayreduce.search.passes import Pass
from relayreduce.search.problem import Facts

STATEMENTS = "statements"
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)


@dataclass(frozen=True)
class Statements(Code):
    text: str

    @cached_property
    def tree(self) -> ast.Module:
        return syntax_tree(self.text)

    @cached_property
    def listed(self) -> list[ast.stmt]:
        return [node for node in ast.walk(self.tree) if isinstance(node, ast.stmt)]

    @property
    def statements(self) -> int:
        return sum(not isinstance(node, ast.Pass) for node in self.listed)

    @property
    def terms(self) -> int:
        return sum(not isinstance(node, ast.Pass) for node in ast.walk(self.tree))

    @property
    def cost(self) -> int:
        return len(self.text)

    def without(self, dropped: Collection[ast.stmt], kept_inside: bool = False) -> Statements:
        """With `kept_inside`, the bodies of the dropped statements take their places."""
        places = {(node.lineno, node.col_offset) for node in dropped}
        tree = copy.deepcopy(self.tree)
        for parent in ast.walk(tree):
            for name in ("body", "orelse", "finalbody"):
                if isinstance(block := getattr(parent, name, None), list) and block:
                    kept: list[ast.AST] = []
                    for node in block:
                        is_dropped = (
                            getattr(node, "lineno", 0),
                            getattr(node, "col_offset", 0),
                        ) in places
                        kept += [node] if not is_dropped else node.body if kept_inside else []
                    setattr(parent, name, kept or [ast.Pass()] * (name == "body"))
        return Statements(ast.unparse(tree) + "\n")


def statements_of(graph: Graph) -> Statements:
    code: Statements = graph[graph.main.result].attrs[STATEMENTS]
    return code


def _uses(tree: ast.AST) -> Counter[str]:
    """Counts the names that are read. pytest finds a test by a string, and a fixture by a parameter."""
    uses = Counter[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            uses[node.id] += 1
        elif isinstance(node, ast.arg):
            uses[node.arg] += 1
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and "::" in node.value:
            uses.update(node.value.partition("[")[0].split("::"))
    return uses


def _bound_by(node: ast.stmt) -> set[str]:
    if isinstance(node, (ast.Import, ast.ImportFrom)):
        return {(alias.asname or alias.name).partition(".")[0] for alias in node.names}
    if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
        return {node.name}
    return {
        x.id for x in ast.walk(node) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store)
    }


def _edit(facts: Facts, key: object, code: Statements) -> Edit:
    return Edit(key, [replace(facts.graph[facts.graph.main.result], attrs={STATEMENTS: code})])


def unused_definitions(facts: Facts) -> Iterator[Edit]:
    """Drops the functions, classes and imports that nothing names: all at once, and then each half."""
    code = statements_of(facts.graph)
    uses = _uses(code.tree)
    definitions = (node for node in code.tree.body if isinstance(node, _DEFINITIONS))
    groups = [[node for node in definitions if not any(uses[name] for name in _bound_by(node))]]
    for group in filter(None, groups):
        yield _edit(facts, tuple(map(ast.unparse, group)), code.without(group))
        groups += [group[: len(group) // 2], group[len(group) // 2 :]] if group[1:] else []


def _is_pinned(node: ast.stmt) -> bool:
    """The lines that relayreduce adds end the script once it has passed the failure, or run its test."""
    text = ast.unparse(node)
    return (
        text == "raise SystemExit"
        or text.startswith("def run_test()")
        or text.endswith("    run_test()")
    )


def single_statements(facts: Facts) -> Iterator[Edit]:
    """Drops a statement whose names the rest can do without, or puts a block's body in the block's place."""
    code = statements_of(facts.graph)
    uses = _uses(code.tree)
    pinned = {inner for node in filter(_is_pinned, code.listed) for inner in ast.walk(node)}
    simple = (node for node in code.listed if not hasattr(node, "body"))
    bindings = Counter(name for node in simple for name in _bound_by(node))
    for node in sorted(set(code.listed) - pinned, key=lambda x: (-(x.end_lineno or 0), x.lineno)):
        others = uses - _uses(node)
        is_block = hasattr(node, "body") and not isinstance(node, _DEFINITIONS)
        if is_block or not any(others[name] and bindings[name] <= 1 for name in _bound_by(node)):
            yield _edit(facts, ast.unparse(node), code.without([node]))
        if isinstance(node, (ast.If, ast.With, ast.Try)):
            yield _edit(facts, ("body", ast.unparse(node)), code.without([node], kept_inside=True))


SCRIPT_PASSES = (
    Pass(
        "script-definitions",
        "drop the definitions of a script that nothing names",
        unused_definitions,
        is_structural=True,
    ),
    Pass(
        "script-statements", "drop a statement of a script", single_statements, is_structural=True
    ),
)
