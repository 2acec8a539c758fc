"""Cuts a kernel at an intermediate buffer, keeping either the code that computes it or the code that uses it."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from relayreduce.formats.tir import syntax
from relayreduce.formats.tir.kernel import Kernel, Parameter, type_of
from relayreduce.formats.tir.passes.change import Change, Site
from relayreduce.formats.tir.rules import stand_in
from relayreduce.formats.tir.syntax import Changes, Declaration, deleting
from relayreduce.formats.tvmscript.vet import dotted
from relayreduce.graph import Tensor, TensorType


def _needless(statements: Sequence[ast.stmt], wanted: set[str]) -> list[ast.stmt]:
    """Returns the statements whose stores do not contribute to the buffers in `wanted`."""
    needless = []
    for statement in reversed(statements):
        if syntax.stored(statement) and not syntax.stored(statement) & wanted:
            needless.append(statement)
        elif not syntax.is_header(statement):
            wanted = wanted | {name.id for name in syntax.within([statement], ast.Name)}
    return needless


def _as_parameter(kernel: Kernel, declaration: Declaration, is_output: bool) -> Changes:
    """Turns an allocated buffer into a parameter. An output goes last, where `call_tir` passes outputs."""
    new, old = declaration.as_argument(), kernel.function.args
    arguments = [*old.args, new] if is_output else [new, *old.args]
    return {declaration.owner: [], old: ast.arguments([], arguments, None, [], [], None, [])}


def _local(kernel: Kernel) -> Iterator[tuple[Declaration, TensorType]]:
    for declaration in kernel.declarations:
        kind = type_of(declaration)
        is_local = declaration.is_allocation and declaration.owner in kernel.body
        if is_local and kind and kind.is_static:
            yield declaration, kind


def _drawn(kernel: Kernel, declaration: Declaration, kind: TensorType) -> Tensor:
    return stand_in(kernel, Parameter(declaration.name, ast.arg(""), kind, declaration), kind)


def outputs(site: Site) -> Iterator[Change]:
    """Makes each buffer the only output, earliest first, since those kernels are the smallest and cheapest to check."""
    kernel = site.kernel
    backwards = reversed(list(enumerate(kernel.body)))
    first_store = {name: at for at, s in backwards for name in syntax.stored(s)}
    buffers = sorted(_local(kernel), key=lambda pair: first_store.get(pair[0].name, 0))
    for declaration, kind in buffers:
        name = declaration.name
        swaps = _as_parameter(kernel, declaration, True) | deleting(_needless(kernel.body, {name}))
        yield Change(name, swaps, tensors={name: _drawn(kernel, declaration, kind)}, prunes=True)
    for name in (p.name for p in kernel.parameters if p.name in first_store):
        yield Change(name, deleting(_needless(kernel.body, {name})), prunes=True)


def cut(site: Site) -> Iterator[Change]:
    """Turns each buffer into an input with the interpreter's values, latest first, as a late cut removes the most."""
    kernel = site.kernel
    last_store = {name: at for at, s in enumerate(kernel.body) for name in syntax.stored(s)}
    results = {parameter.name for parameter in kernel.parameters}
    buffers = sorted(_local(kernel), key=lambda pair: -last_store.get(pair[0].name, 0))
    for declaration, kind in buffers:
        name = declaration.name
        rest = [s for s in kernel.body if syntax.stored(s) != {name}]
        stores = [s for s in syntax.within(rest, ast.Assign) if syntax.stored(s) == {name}]
        gone = [*(s for s in kernel.body if s not in rest), *stores, *_needless(rest, results)]
        seen = site.allocated.get(name)
        value = _drawn(kernel, declaration, kind) if seen is None else Tensor(seen)
        swaps = _as_parameter(kernel, declaration, False) | deleting(gone)
        yield Change(name, swaps, tensors={name: value}, prunes=True)


def crop(site: Site) -> Iterator[Change]:
    """Keeps one slice of a parameter, where every access has the same number on that axis."""
    kernel = site.kernel
    accesses = list(syntax.within(kernel.function.body, ast.Subscript))
    for declaration in (d for d in kernel.declarations if d.name in site.tensors):
        name, array = declaration.name, site.tensors[declaration.name].array
        indices = [syntax.items(x.slice) for x in accesses if dotted(x.value) == name]
        for axis, size in enumerate(declaration.sizes):
            column = [row[axis] for row in indices if axis < len(row)]
            numbers = {syntax.number(index) for index in column}
            if len(numbers) == 1 and (at := numbers.pop()) and at < array.shape[axis]:
                swaps: Changes = {size: ast.Constant(1)}
                swaps |= {index: ast.Constant(0) for index in column}
                yield Change((name, axis), swaps, tensors={name: Tensor(array.take([at], axis))})
