"""Adds editable kernels to the Relax format, whose own reader and writer keep kernels as text."""

from __future__ import annotations

import ast
import itertools
import re
from collections.abc import Sequence
from dataclasses import replace

from relayreduce.formats.base import Program
from relayreduce.formats.relax.format import RelaxFormat
from relayreduce.formats.relax.writer import Writer
from relayreduce.formats.relax_kernels.calls import CALLEE, CallRules, KernelCall, calls_of
from relayreduce.formats.source import Source
from relayreduce.formats.tir import passes
from relayreduce.formats.tir.kernel import Kernel
from relayreduce.formats.tir.rules import KERNEL
from relayreduce.graph import Edit, Graph, Node, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.tir.interpretation import KernelInterpreter
from relayreduce.search.passes import Pass
from relayreduce.workers.host import Host

_TEXTS = "kept whole"


def with_kernels(graph: Graph, types: Types) -> Graph:
    """Attaches a parsed `Kernel` to each `call_tir` that passes only matching tensors. Other calls are left alone."""
    symbols, kernels = frozenset(graph.extras.get("global symbols", ())), {}
    for name, text in graph.extras[_TEXTS]:
        if name and text.startswith("@T.prim_func"):
            module = syntax_tree("@I.ir_module\nclass Module: pass").body[0]
            assert isinstance(module, ast.ClassDef)
            module.body = syntax_tree(text).body
            kernels[f"cls.{name}"] = Kernel(module, name, symbols, is_as_read=True)
    holders = []
    for node in graph.operators:
        if (kernel := kernels.get(getattr(node.attrs.get(CALLEE), "content", ""))) is not None:
            holder = replace(node, attrs={**node.attrs, KERNEL: kernel})
            if (call := KernelCall.of(graph, holder)) and call.fits(types):
                holders.append(holder)
    return Edit(put=holders).apply(graph)


def as_text(graph: Graph) -> Graph:
    """Turns kernels back into text for the Relax writer. Each variant of a kernel gets a name of its own."""
    texts = list(graph.extras.get(_TEXTS, ()))
    unedited = [n.attrs for n in graph if KERNEL not in n.attrs or n.attrs[KERNEL].is_as_read]
    taken = set(re.findall(r"(?:cls|Module)\.(\w+)", repr([unedited, texts])))
    names: dict[Kernel, str] = {}
    nodes: list[Node] = []
    for node in (node for node in graph if KERNEL in node.attrs):
        attrs = dict(node.attrs)
        if not (kernel := attrs.pop(KERNEL)).is_as_read:
            if kernel not in names:
                spare = (f"{kernel.entry}_{n}" for n in itertools.count(1))
                unused = (name for name in spare if name not in (*dict(texts), *graph.functions))
                name = names[kernel] = next(unused) if kernel.entry in taken else kernel.entry
                taken.add(name)
                text = kernel.function_text.replace(f"def {kernel.entry}(", f"def {name}(", 1)
                texts = [(n, text if n == name else old) for n, old in texts]
                texts += [] if name in dict(texts) else [(name, text)]
            attrs[CALLEE] = Verbatim("code", f"cls.{names[kernel]}")
        nodes.append(replace(node, attrs=attrs))
    return replace(Edit(put=nodes).apply(graph), extras={**graph.extras, _TEXTS: tuple(texts)})


class RelaxWithKernels(RelaxFormat):
    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        program = super().read(source, host)
        form = replace(program.form, rules=CallRules(KernelInterpreter(host, cls.frontend.start)))
        graph = with_kernels(program.graph, form.infer(program.graph) or {})
        return replace(program, form=form, graph=graph)

    @property
    def passes(self) -> Sequence[Pass]:
        return passes.UNDER_RELAX

    def infer(self, graph: Graph) -> Types | None:
        types = super().infer(graph)
        return types if types and all(call.fits(types) for call in calls_of(graph)) else None

    def _writer(self, graph: Graph, has_table: bool = True) -> Writer:
        return Writer(as_text(graph), has_table)


FORMAT = RelaxWithKernels
