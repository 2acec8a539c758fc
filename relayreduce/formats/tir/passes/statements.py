"""Drops a kernel's statements, hints and unused buffers, and replaces loops and blocks by their bodies."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from relayreduce.formats.tir import syntax
from relayreduce.formats.tir.passes.change import Change, Site, halvings, headline, unused
from relayreduce.formats.tir.syntax import (
    Axis,
    Changes,
    Loop,
    callee,
    deleting,
    items,
    uses,
    within,
)
from relayreduce.formats.tvmscript.vet import dotted
from relayreduce.python_syntax import syntax_tree


def _key(nodes: Sequence[ast.AST]) -> tuple[str, ...]:
    return tuple(map(ast.unparse, nodes))


def drop(site: Site) -> Iterator[Change]:
    kernel = site.kernel
    others = [item for item in kernel.module.body if item is not kernel.function]
    inner = [body for function in (kernel.function, *others) for body in syntax.bodies(function)]
    for body in [others, *inner]:
        effects = [s for s in body if not syntax.is_header(s) or callee(s) == "T.where"]
        yield from (Change(_key(group), deleting(group)) for group in halvings(effects))


def drop_unused(site: Site) -> Iterator[Change]:
    for groups in halvings(unused(site.kernel)):
        nodes = [node for group in groups for node in group]
        yield Change(_key(nodes), deleting(nodes))


def drop_hints(site: Site) -> Iterator[Change]:
    """Drops attributes, `T.reads` and `T.writes`. TVM infers the regions that a block does not declare."""
    hints: list[tuple[str, Changes]] = []
    for body in syntax.bodies(site.kernel.module):
        regions = [s for s in body if callee(s) in ("T.reads", "T.writes")]
        hints += [(headline(regions[0]), deleting(regions))] if regions else []
        others = [s for s in body if callee(s) in syntax.HINTS and s not in regions]
        hints += [(headline(s), {s: []}) for s in others]
    for group in halvings(hints):
        merged = {old: new for _, swaps in group for old, new in swaps.items()}
        yield Change(tuple(key for key, _ in group), merged)


def plain(site: Site) -> Iterator[Change]:
    """Makes loops serial, turns `T.match_buffer` into buffer parameters, and drops optional keywords and dict items."""
    module = site.kernel.module
    for node in within([module], ast.For):
        if callee(node.iter) not in ("range", "T.grid") and isinstance(node.iter, ast.Call):
            bounds = [b for b in node.iter.args if not isinstance(getattr(b, "value", 0), str)]
            serial = ast.Call(syntax.expression("range"), bounds, [])
            yield Change(headline(node), {node.iter: serial})
    swaps: Changes = {}
    for parameter in site.kernel.parameters:
        found, kind = parameter.declaration, parameter.type
        if found and found.source and kind and kind.is_static:
            swaps |= {parameter.argument: found.as_argument(), found.owner: []}
    yield Change("buffers", swaps)
    for call in within(site.kernel.function.body, ast.Call):
        for keyword in (k for k in call.keywords if k.arg not in ("dtype", "data", "shape")):
            yield Change(ast.unparse(keyword), {keyword: []})
    for table in within([module], ast.Dict):
        for key, value in zip(table.keys, table.values, strict=True) if len(table.keys) > 1 else ():
            yield Change(ast.unparse(key or value), {key or value: [], value: []})


def _without_axes(gone: Sequence[Axis], block: ast.With) -> Changes:
    swaps: Changes = {use: axis.value for axis in gone for use in uses(block.body, axis.name)}
    for statement in {axis.statement for axis in gone}:
        left = [a for a in syntax.axes(block) if a.statement is statement and a not in gone]
        kinds = "".join("R" if axis.is_reduction else "S" for axis in left)
        names = ", ".join(axis.name for axis in left)
        values = ", ".join(ast.unparse(axis.value) for axis in left)
        remap = f"{names} = T.axis.remap({kinds!r}, [{values}])"
        swaps[statement] = syntax_tree(remap).body if left else []
    return swaps


def _without_loops(gone: Sequence[Loop], values: Sequence[ast.expr]) -> Changes:
    """Replaces loop variables by `values`, and removes those loops and the block axes bound directly to them."""
    swaps: Changes = {}
    for loop, value in zip(gone, values, strict=True):
        swaps |= dict.fromkeys(uses(loop.statement.body, loop.name), value)
    for statement in {loop.statement for loop in gone}:
        left = [x for x in syntax.loops(statement) if x.statement is statement and x not in gone]
        if not left:
            swaps[statement] = statement.body
        else:
            swaps[statement.target] = ast.Name(", ".join(loop.name for loop in left), ast.Store())
            head = syntax.expression("T.grid" if len(left) > 1 else "range")
            swaps[statement.iter] = ast.Call(head, [loop.stop for loop in left], [])
            if len(left) > 1:
                names: list[ast.expr] = [ast.Name(loop.name, ast.Store()) for loop in left]
                swaps[statement.target] = ast.Tuple(names, ast.Store())
    for block in syntax.blocks({loop.statement for loop in gone}):
        swaps |= _without_axes([axis for axis in syntax.axes(block) if axis.value in swaps], block)
    return swaps


def unloop(site: Site) -> Iterator[Change]:
    """Replaces a loop by its first or its last iteration."""
    loops = list(syntax.loops(site.kernel.module))
    single = [loop for loop in loops if loop.start is None and syntax.number(loop.stop) == 1]
    plans = [("single", single, [ast.Constant(0)] * len(single))] if len(single) > 1 else []
    for loop in loops:
        key = f"{loop.name} {ast.unparse(loop.statement)}"
        plans.append((key, [loop], [loop.start or ast.Constant(0)]))  # type: ignore[list-item]
        if (stop := syntax.number(loop.stop) or 0) > 1:
            plans.append((key, [loop], [ast.Constant(stop - 1)]))
    for key, gone, values in plans:
        for keeps_inner in (True, False) if site.trace.lines else (True,):
            yield Change(key, _without_loops(gone, values), keeps_inner=keeps_inner)


def _as_body(block: ast.With) -> Changes:
    axes = list(syntax.axes(block))
    swaps = _without_axes(axes, block)
    is_first = [ast.Compare(a.value, [ast.Eq()], [ast.Constant(0)]) for a in axes if a.is_reduction]
    body: list[ast.stmt] = []
    for statement in (s for s in block.body if callee(s) not in (*syntax.HINTS, "T.where")):
        if not isinstance(statement, ast.With) or callee(statement) != "T.init":
            body.append(statement)
        elif is_first:
            test = ast.BoolOp(ast.And(), list(is_first)) if len(is_first) > 1 else is_first[0]
            body.append(ast.If(test, statement.body, []))
        else:
            body += statement.body
    for where in (s for s in block.body if callee(s) == "T.where"):
        body = [ast.If(next(within([where], ast.Call)).args[0], body, [])]
    return swaps | {block: body}


def unwrap(site: Site) -> Iterator[Change]:
    module = site.kernel.module
    blocks = syntax.blocks([module])
    if len(blocks) > 1 and not site.trace.lines:
        yield Change("blocks", {k: v for block in blocks for k, v in _as_body(block).items()})
    for body in syntax.bodies(module):
        for at, node in enumerate(body):
            key = ast.unparse(node)
            if isinstance(node, ast.With) and node in blocks:
                yield Change(key, _as_body(node))
            elif isinstance(node, (ast.With, ast.If, ast.While)):
                branches = filter(None, (node.body, getattr(node, "orelse", None)))
                yield from (Change(key, {node: branch}) for branch in branches)
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and not syntax.is_header(node):
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                if node.value and len(items(target)) == 1 and (name := dotted(target)):
                    later = uses(body[at + 1 :], name)
                    yield Change(key, {**dict.fromkeys(later, node.value), node: []})
