"""Reads, types and writes Relax modules."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.base import Format, Given, Program
from relayreduce.formats.relax.reader import read_module
from relayreduce.formats.relax.rules import RelaxRules
from relayreduce.formats.relax.syntax import is_open, shape_value
from relayreduce.formats.relax.tree import UnsupportedError, relax_functions
from relayreduce.formats.relax.writer import Writer
from relayreduce.formats.source import Source
from relayreduce.formats.tvmscript.script import (
    accept,
    entries_of,
    find_script,
    parsing,
    require_unrefused,
    source_lines,
)
from relayreduce.formats.tvmscript.worker import text as tvmscript
from relayreduce.graph import Edit, Graph, Kind, OpaqueType, Tensor, TupleType, Type, Types
from relayreduce.graph.codec import decode_type
from relayreduce.graph.model import digest_of
from relayreduce.graph.tensor import Array
from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import RELAX, Frontend
from relayreduce.runners.messages import Payload
from relayreduce.runners.relax.worker import stock
from relayreduce.workers import request
from relayreduce.workers.host import Host

MARKER = re.compile(r"@(?:[\w.]*\bir_module|R\.function)\b")


class RelaxFormat(Format):
    name, language, frontend = "Relax", "python", Frontend(stock.start, {RELAX: None})

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        script = find_script(source, host, MARKER, cls.frontend)
        first_line = script.passage.first_line
        if not (functions := list(relax_functions(script.module).values())):
            raise InputError(f"{source.name}: the module has no Relax function")
        constants = cls._constants(script.metadata, source.name, host)
        accepted, breaks_parser = accept(script, source.name, host, cls.frontend)
        entry, others = entries_of(functions, source.name, host)
        try:
            graph = read_module(accepted.module, constants, script.symbols, first_line, entry)
        except UnsupportedError as error:
            line = first_line + error.line - 1
            raise InputError(f"{source.name}:{line}: cannot read `{error}`") from None
        except (RecursionError, ValueError, TypeError) as error:
            raise InputError(f"{source.name}: cannot read the module: {error}") from None
        annotations = (node.carried.get("annotation", "") for node in graph.parameters)
        if any(re.match("R.(Callable|DTensor)", annotation) for annotation in annotations):
            host.say(
                f"{entry} takes a function or a distributed tensor, so it is built but not run"
            )
        load = parsing(host, accepted.text, accepted.metadata)
        if not breaks_parser:
            writer = Writer(graph, has_table=True)
            written = parsing(host, writer.module(), writer.table)
            is_same = cls._ask(host, request(tvmscript.is_same, load, written))
            require_unrefused(is_same, source.name)
            if not (is_same.is_ok and is_same.result):
                host.say(
                    f"{source.name}: the module as relayreduce writes it is not quite the one given"
                )
        given = Given(load, {node.name: node.name for node in graph.parameters})
        form = cls(host, ".py", RelaxRules(), given=given, breaks_inference=breaks_parser)
        return Program(form, graph, script.spellings, other_entries=others)

    @classmethod
    def _constants(cls, metadata: str | None, name: str, host: Host) -> dict[str, Any]:
        if metadata is None:
            return {}
        reply = cls._ask(host, request(tvmscript.constants, metadata))
        if not reply.is_ok:
            raise InputError(f"{name}: TVM cannot load its metadata: {reply.cause}")
        return dict(reply.result)

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        """Gives loosely typed parameters the type of the user's tensor, and missing `R.Shape` inputs a valid value."""
        fitted = []
        for node in (node for node in graph.parameters if "annotation" in node.carried):
            annotation = syntax_tree(node.carried["annotation"], mode="eval").body
            if node.name in arrays and is_open(annotation):
                fitted.append(replace(node, type=Tensor(arrays[node.name]).type))
            elif not arrays.keys() & {node.name, "arr_0"}:
                fitted.append(replace(node, value=shape_value(annotation)))
        return Edit(put=fitted).apply(graph)

    def infer(self, graph: Graph) -> Types | None:
        writer = self._writer(graph)
        load = parsing(self.host, writer.module(), writer.table)
        reply = self._ask(self.host, request(tvmscript.infer, load))
        if not reply.is_ok:
            return None
        types: dict[int, Type] = {}
        for node in graph:
            if node.type and node.kind is not Kind.CLOSURE:
                types[node.id] = node.type
            elif (name := writer.names.get(node.id)) in reply.result:
                types[node.id] = decode_type(reply.result[name])
            elif node.kind is Kind.TUPLE:
                types[node.id] = TupleType(tuple(types.get(i, OpaqueType("")) for i in node.inputs))
        return types or {graph.main.result: OpaqueType("")}

    def text(self, graph: Graph) -> str:
        return self._writer(graph, has_table=False).module()

    def _writer(self, graph: Graph, has_table: bool = True) -> Writer:
        return Writer(graph, has_table)

    def written_payload(self, graph: Graph) -> Payload:
        text = (writer := self._writer(graph)).module()
        load, key = parsing(self.host, text, writer.table), digest_of(text, writer.table)
        return Payload(load=load, inputs=graph.tensors(Kind.INPUT), params={}, key=key)

    def script(self, draft: Draft) -> list[str]:
        writer = self._writer(draft.graph)
        return source_lines(draft, writer.module(), writer.table)


FORMAT = RelaxFormat
