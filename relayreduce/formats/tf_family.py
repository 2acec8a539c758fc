"""What Keras and TensorFlow share: only workers can read or write them, and Relay imports them."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import Host
from relayreduce.formats.compiler import Compiler
from relayreduce.formats.model import ModelFormat
from relayreduce.formats.relay.compiler import RelayCompiler
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Graph, Kind, Tensor, TensorType, TupleType, Type
from relayreduce.graph.codec import decode_graph, decode_type
from relayreduce.graph.model import digest_of
from relayreduce.oracle.runner import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import gist


class _Importer(RelayCompiler):
    def why_unusable(self, python: str, cause: str) -> str | None:
        if any(
            f"named '{module}'" in cause for module in ("tensorflow", "tf_keras", "h5py", "google")
        ):
            return (
                "Keras and TensorFlow models need the packages of the extra `tensorflow`. Run "
                f"`{python} -m pip install tensorflow-cpu tf-keras`, or give a --python that has them"
            )
        return super().why_unusable(python, cause)


def declared_inputs(graph: Graph) -> list[tuple[str, str, list[int | None], str]]:
    return [
        (
            str(node.id),
            node.name,
            [None if size < 0 else size for size in node.type.known_shape],
            node.type.dtype,
        )
        for node in graph.parameters
        if isinstance(node.type, TensorType)
    ]


def program_key(graph: Graph) -> str:
    tensors = [
        (node.name, node.value and (node.value.type if node.is_parameter else node.value.digest))
        for node in graph.leaves
    ]
    return digest_of(graph.structure, tensors)


class TfFamilyFormat(ModelFormat):
    hands_over_pass_bugs = True

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._importer = _Importer(host, self.backend)
        self._saved = functools.lru_cache(2)(self._save)

    def compiler(self, side: Side | None) -> Compiler:
        return self._importer

    def load(self, source: Source, **arguments: Any) -> Graph:
        data = Tensor(memoryview(source.data))
        reply = self._importer.ask(
            f"{self.backend}.load", data=data, is_trusted=self.host.options.trust, **arguments
        )
        if reply.status != "ok":
            cause = gist(reply.message, reply.log).removeprefix("RefusedError: ")
            raise InputError(f"{source.name}: cannot load it: {cause}")
        graph = decode_graph(reply.result)[0]
        return Edit(
            put=[replace(n, type=n.value.type) for n in graph.leaves if n.value is not None]
        ).apply(graph)

    def inferred(self, graph: Graph, program: Mapping[str, Any]) -> dict[int, Type] | None:
        reply = self._importer.ask(f"{self.backend}.infer", program=program)
        if reply.status != "ok":
            return None
        types = {int(key): decode_type(kind) for key, kind in reply.result.items()}
        types |= {node.id: node.type for node in graph.leaves if node.type is not None}
        if graph[graph.main.result].kind is Kind.TUPLE:
            types[graph.main.result] = TupleType(tuple(types[output] for output in graph.outputs))
        return types

    def run_framework(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        runtime = self._importer.runtime(side)
        return self._run_in(runtime, f"{self.backend}.run_own", graph, side, effort)

    def recording_side(self, good: Side) -> Side:
        return Side(self.framework, python=good.python)

    def _save(self, graph: Graph, suffix: str) -> bytes:
        reply = self._importer.ask(
            f"{self.backend}.save", program=self.program(graph, Side(self.framework)), suffix=suffix
        )
        if reply.status != "ok":
            raise SetupError(f"cannot save the model: {gist(reply.message, reply.log)}")
        return bytes(reply.result.tobytes())

    def file(self, graph: Graph) -> bytes:
        return self._saved(graph, self.suffix)
