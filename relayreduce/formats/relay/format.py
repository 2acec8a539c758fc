"""The Relay format."""

from __future__ import annotations

import functools
import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats import pasted
from relayreduce.formats.base import Host, Pair, Script, refuse_words
from relayreduce.formats.compiled import CompiledFormat
from relayreduce.formats.compiler import Compiler, Program
from relayreduce.formats.python_text import string_literal
from relayreduce.formats.relay import extract, repair
from relayreduce.formats.relay.compiler import (
    BUILD_FUNCTION,
    PLUMBING,
    REWRITES_AT_LEVEL_0,
    RelayCompiler,
)
from relayreduce.formats.relay.printer import HEADER, print_module
from relayreduce.formats.relay.rules import RelayRules
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Graph, Kind, Node, TupleType, Type, Types
from relayreduce.graph.codec import decode_graph
from relayreduce.graph.model import digest_of
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.runner import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import diagnostics, gist
from relayreduce.workers import Reply

_BUILD = """

def build(**side):
    module = relay.parse(PROGRAM)
    if PARAMS:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], PARAMS)
    return compile_module(module, INPUTS, **side)
"""
_SPAN_SLACK = 5  # columns that a name may reach past the start of its span
_LONGEST_INLINE_TEXT = 20_000


class RelayFormat(CompiledFormat):
    name, suffix, backend, trail_function = "Relay", ".relay", "relay_backend", "relay_trail.trail"
    plumbing = PLUMBING
    rules: RelayRules

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.rules, self._compiler = RelayRules(), RelayCompiler(host, self.backend)

    def compiler(self, side: Side | None) -> Compiler:
        return self._compiler

    def read(self, source: Source) -> Graph:
        whole = pasted.decode(source.data)
        if _is_saved_module(whole.text):
            reply = self._compiler.ask("relay_export.load_saved", saved=whole.text)
            if reply.status != "ok":
                raise InputError(
                    f"{source.name}: TVM cannot load it: {gist(reply.message, reply.log)}"
                )
            return self._adopt(reply.result)
        programs = [
            p for text in pasted.passages(whole, extract.MARKER) for p in extract.programs_in(text)
        ]
        if not programs:
            raise InputError(
                f"{source.name}: found no program in it: no `def @main`, `fn` or `free_var`"
            )
        program = pasted.pick(programs, self.host.options.pick, source.name, self.host.say)
        errors = []
        for reading in repair.readings(program, source.name):
            try:
                return self._load(reading(), source.name)
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _load(self, repaired: repair.Repaired, name: str) -> Graph:
        passage = repaired.passage
        metadata = {repair.REBUILT: repaired.constants} if repaired.constants else {}
        reply = self._compiler.ask(
            "relay_export.load", program={"text": passage.text, "metadata": metadata}
        )
        if reply.status != "ok":
            raise InputError(_parse_error(reply, name, passage))
        if passage.repairs:
            self.host.say(f"repaired {name}: {'; '.join(passage.repairs)}")
        self.spellings = repaired.spellings
        _add_places(reply.result["nodes"], passage)
        graph = self._adopt(reply.result)
        lost = [
            n for n in graph.leaves if repaired.lost_constants and n.value and n.value.array.ndim
        ]
        return Edit(put=[replace(node, value=None) for node in lost]).apply(graph)

    def _adopt(self, exported: Mapping[str, Any]) -> Graph:
        """The graph of a module that a worker has described."""
        self.rules.defaults.update(exported["defaults"])
        graph, _ = decode_graph(exported)
        typed = [
            replace(node, type=node.value.type) for node in graph.leaves if node.value is not None
        ]
        graph = _with_tensor_parameters(Edit(put=typed).apply(graph))
        taken: set[str] = set()
        renamed = []
        for node in graph.parameters:
            name = re.sub(r"[^A-Za-z0-9_]", "_", node.name)
            name = stem = name if name[:1].isalpha() else f"v{name}"
            while name in taken:
                name = f"{stem}_{len(taken)}" if name == stem else f"{name}_"
            taken.add(name)
            self.spellings.setdefault(name, node.name)
            renamed.append(replace(node, name=name))
        return Edit(put=renamed).apply(graph)

    def program(self, graph: Graph, side: Side) -> Program:
        printed, params = print_module(graph), graph.tensors(Kind.CONSTANT)
        return {
            "text": printed.text,
            "metadata": printed.metadata,
            "params": params,
            "inputs": graph.tensors(Kind.INPUT),
            "key": digest_of(printed.text, printed.metadata, params),
        }

    def infer(self, graph: Graph) -> Types | None:
        printed = print_module(graph)
        program = {"text": printed.text, "metadata": printed.metadata}
        reply = self._compiler.ask("relay_export.load", program=program, types_only=True)
        return _matched_types(graph, *decode_graph(reply.result)) if reply.status == "ok" else None

    def _needs_vm(self, graph: Graph) -> bool:
        declared = (tensor for node in graph.parameters for tensor in tensors_in(node.type))
        is_plain = all(
            n.kind is Kind.ALIAS or not (n.regions or n.kind in (Kind.CALL, Kind.OTHER))
            for n in graph
        )
        if not is_plain or not all(tensor.is_static for tensor in declared):
            return True
        return not all(t.is_static for kind in self.types(graph).values() for t in tensors_in(kind))

    def complete(self, side: Side, graph: Graph) -> Side:
        refuse_words(side, "a Relay program", importer_layout=side.layout)
        return self._compiler.complete(side, side.executor is None and self._needs_vm(graph))

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        fast = "relay_fast.run" if graph.is_dataflow else ""
        return self._compiler.run(
            (fast, "relay_backend.run"), self.program(graph, side), side, effort
        )

    def recording_side(self, good: Side) -> Side:
        """Each rewrite infers the types anew, which takes quadratic time with every value an output."""
        if good.level:
            return good
        return functools.reduce(Side.disabling, REWRITES_AT_LEVEL_0, good)

    def text(self, graph: Graph) -> str:
        return print_module(graph).text

    def file(self, graph: Graph) -> bytes:
        printed = print_module(graph)
        if not printed.metadata:
            return printed.text.encode()
        reply = self._compiler.ask(
            "relay_backend.metadata_section", program={"metadata": printed.metadata}
        )
        return f"{printed.text}\n#[metadata]\n{reply.result}\n".encode()

    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script:
        text = self.file(graph).decode()
        attachments = (file_name,) if len(text) > _LONGEST_INLINE_TEXT else ()
        program = f"(HERE / {file_name!r}).read_text()" if attachments else string_literal(text)
        body = f"PROGRAM = {program}\n\n{BUILD_FUNCTION}{_BUILD}"
        return Script(self._compiler.imports, body, self._compiler.script_arguments, attachments)


def _is_saved_module(text: str) -> bool:
    if not re.match(r'\s*\{\s*"(root|nodes|attrs|b64ndarrays)"', text):
        return False
    try:
        return "nodes" in json.loads(text)
    except (ValueError, RecursionError):
        return False


def _parse_error(reply: Reply, name: str, passage: pasted.Passage) -> str:
    if reply.status != "error":
        return f"{name}: TVM's parser cannot read it ({reply.message})"
    printed = diagnostics(reply.log) if "diagnostics were emitted" in reply.message else []
    cause = " ".join(printed[:2]) or gist(reply.message, reply.log)
    place = re.search(r"from_string:(\d+):", reply.log)
    if place is None:
        return f"{name}: {cause[:400]}"
    line = " ".join(passage.text.split("\n")[int(place[1]) - 1 :][:1]).removeprefix(HEADER).strip()
    return f"{name}:{passage.first_line + int(place[1]) - 1}: {cause[:400]}\n    {line[:160]}"


def _add_places(nodes: list[dict[str, Any]], passage: pasted.Passage) -> None:
    """The parser leaves on a bound value the span of its last use, near the name of its binding."""
    lines = passage.text.partition("#[metadata]")[0].split("\n")
    bindings = {
        name: (at, callee)
        for at, line in enumerate(lines)
        for name, callee in re.findall(r"(%\d+)\s*=\s*([\w.]*)", line)
    }
    for node in nodes:
        at, column = node.get("span", (0, 0))
        if 0 < at <= len(lines):
            uses = re.finditer(r"%\d+\b(?!\s*=)", lines[at - 1][: column + _SPAN_SLACK])
            names = [
                use[0]
                for use in uses
                if use[0] in bindings and bindings[use[0]][1] == node.get("op", "")
            ]
            if names:
                node["place"] = f"{names[-1]}, line {passage.first_line + bindings[names[-1]][0]}"
            elif (
                node["kind"] == "op"
            ):  # a result or an inner call, whose span starts with its block
                call = re.compile(rf"(?<![\w.])(?<!= ){re.escape(node['op'])}\(")
                found = next(
                    (i for i in range(at - 1, len(lines)) if call.search(lines[i])), at - 1
                )
                node["place"] = f"line {passage.first_line + found}"


def _with_tensor_parameters(graph: Graph) -> Graph:
    """A tuple among main's parameters becomes one parameter for each field, as npz holds no tuples."""
    while tuples := [node for node in graph.parameters if isinstance(node.type, TupleType)]:
        whole = tuples[0]
        assert isinstance(whole.type, TupleType)
        fields = [
            Node(graph.next_id + at, Kind.INPUT, name=f"{whole.name}_{at}", type=kind)
            for at, kind in enumerate(whole.type.fields)
        ]
        gathered = Node(whole.id, Kind.TUPLE, inputs=tuple(field.id for field in fields))
        graph = Edit(put=[*fields, gathered]).apply(graph)
    return graph


def _matched_types(ours: Graph, theirs: Graph, types: Types) -> dict[int, Type]:
    """`theirs` was parsed from the text of `ours`, so walking both in step pairs their nodes."""
    matched: dict[int, Type] = {}
    by_name = {node.name: node.id for node in theirs.parameters}
    stack = [(node.id, by_name[node.name]) for node in ours.parameters if node.name in by_name]
    stack += [
        (i, theirs.functions[name])
        for name, i in ours.functions.items()
        if name in theirs.functions
    ]
    stack.append((ours.main.result, theirs.main.result))
    stack += zip(ours.main.effects, theirs.main.effects, strict=False)
    seen: set[int] = set()
    while stack:
        mine, other = stack.pop()
        is_alike = ours[mine].op == theirs[other].op and len(ours[mine].inputs) == len(
            theirs[other].inputs
        )
        if mine not in seen and is_alike:
            seen.add(mine)
            if other in types:
                matched[mine] = types[other]
            stack += zip(ours[mine].inputs, theirs[other].inputs, strict=True)
            for region, twin in zip(ours[mine].regions, theirs[other].regions, strict=False):
                stack += zip(region.members[::-1], twin.members[::-1], strict=False)
    return matched
