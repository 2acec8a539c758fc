"""Represents a schedule as a trace: steps that are applied to a kernel in order, each a line of Python."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

from relayreduce.graph import Graph
from relayreduce.graph.code import Code
from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.messages import Refusal, Step

_TERMS_OF_A_STEP = 20
_QUERIES = ("get_", "sample_", "work_on")  # These schedule methods do not change the kernel.
_FEWEST_LOOPS = {"reorder": 2, "merge": 2, "fuse": 2}  # Variadic primitives need this many loops.


def calls_in(tree: ast.AST) -> Iterator[tuple[str, ast.Call]]:
    """Yields the name and the call of each `sch` method in `tree`, the outermost first."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            if isinstance(node.func.value, ast.Name) and node.func.value.id == "sch":
                yield node.func.attr, node


def primitive_of(step: ast.AST) -> str:
    return next((name for name, _ in calls_in(step) if not name.startswith(_QUERIES)), "")


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {n.id for n in ast.walk(tree) if isinstance(n, ast.Name) and isinstance(n.ctx, context)}


def results_of(step: ast.stmt) -> list[ast.expr]:
    """Returns the variables that a step unpacks its result into. Changing the returned list changes the step."""
    return getattr(step.targets[0], "elts", []) if isinstance(step, ast.Assign) else []


@dataclass(frozen=True)
class Trace(Code):
    lines: tuple[str, ...] = ()

    @staticmethod
    def of(steps: Collection[ast.stmt]) -> Trace:
        texts = (ast.unparse(ast.fix_missing_locations(step)) for step in steps)
        return Trace(tuple(text if '"' in text else text.replace("'", '"') for text in texts))

    def parsed(self) -> list[ast.stmt]:
        """Returns a fresh syntax tree for each step, which the caller may change."""
        return [syntax_tree(line).body[0] for line in self.lines]

    @cached_property
    def steps(self) -> list[Step]:
        pairs = zip(self.lines, self.parsed(), strict=True)
        return [Step(code=line, primitive=primitive_of(step)) for line, step in pairs]

    @property
    def primitives(self) -> list[str]:
        return [step["primitive"] for step in self.steps if step["primitive"]]

    @property
    def statements(self) -> int:
        return len(self.lines)

    @cached_property
    def terms(self) -> int:
        nodes = (node for step in self.parsed() for node in ast.walk(step))
        parts = sum(isinstance(node, (ast.expr, ast.keyword)) for node in nodes)
        return _TERMS_OF_A_STEP * len(self.lines) + parts

    @cached_property
    def cost(self) -> int:
        nodes = (node for step in self.parsed() for node in ast.walk(step))
        values = (node.value for node in nodes if isinstance(node, ast.Constant))
        return sum(abs(value) for value in values if isinstance(value, int))

    def without(self, positions: Collection[int]) -> Trace:
        return self.edited([s for at, s in enumerate(self.parsed()) if at not in positions])

    def edited(self, steps: list[ast.stmt]) -> Trace:
        """Returns a trace of `steps`, without steps that need a removed variable and without unused queries."""
        gone, kept = {name for step in self.parsed() for name in _names(step, ast.Store)}, []
        for step in steps:
            for name, call in calls_in(step):
                left = [arg for arg in call.args if not _names(arg, ast.Load) & gone]
                if len(left) >= _FEWEST_LOOPS.get(name, len(call.args)):
                    call.args = left
            if not _names(step, ast.Load) & gone:
                kept.append(step)
                gone -= _names(step, ast.Store)
        needed: set[str] = set()
        for step in reversed(list(kept)):
            if primitive_of(step) or isinstance(step, ast.Expr) or _names(step, ast.Store) & needed:
                needed |= _names(step, ast.Load)
            else:
                kept.remove(step)
        return Trace.of(kept)

    def mended(
        self, refusal_of: Callable[[Trace], Refusal | None], keeps_inner: bool = True
    ) -> Trace:
        """Returns the trace without the steps that TVM refuses after an edit of the kernel or of earlier steps.

        If a block has fewer loops than a step unpacks, unused variables are dropped first. Then the outer
        variables are dropped if `keeps_inner` is set, and otherwise the inner ones.
        """
        trace = self
        while trace.lines and (refusal := refusal_of(trace)) is not None:
            steps, at, count = trace.parsed(), refusal["position"], refusal["results"]
            results = results_of(steps[at])
            if count is None or not 0 < count != len(results):
                trace = trace.without([at])
                continue
            used = {name for step in steps[at + 1 :] for name in _names(step, ast.Load)}
            order = results if keeps_inner else results[::-1]
            for result in sorted(order, key=lambda r: ast.unparse(r) in used)[:-count]:
                results.remove(result)
            spare: list[ast.expr] = [ast.Name("_", ast.Store())] * (count - len(results))
            results[:] = spare + results if keeps_inner else results + spare
            trace = trace.edited(steps)
        return trace


def trace_of(graph: Graph) -> Trace:
    return next((code for code in graph.code if isinstance(code, Trace)), Trace())
