"""Holds the code shared by Keras and TensorFlow, whose models only workers can read or write and Relay imports."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from relayreduce.cache import Cache
from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import Format, Given, Program
from relayreduce.formats.source import Source
from relayreduce.formats.tensorflow.messages import Recipe
from relayreduce.graph import Edit, Graph, Kind, TensorType, TupleType, Type
from relayreduce.graph.codec import decode_graph, decode_type
from relayreduce.graph.model import digest_of
from relayreduce.graph.plain import PlainGraph
from relayreduce.runners.messages import Payload
from relayreduce.workers import Request, request
from relayreduce.workers.host import Host


def declared_inputs(graph: Graph) -> list[tuple[str, str, list[int | None], str]]:
    declared = []
    for node in graph.parameters:
        if isinstance(node.type, TensorType):
            shape = [None if size < 0 else size for size in node.type.known_shape]
            declared.append((str(node.id), node.name, shape, node.type.dtype))
    return declared


@dataclass(frozen=True, eq=False)
class RecipeFormat(Format):
    _files: Cache[bytes] = field(default_factory=lambda: Cache(2))

    @abstractmethod
    def _recipe(self, graph: Graph) -> Recipe: ...

    @classmethod
    def _load(cls, source: Source, host: Host, load: Request[PlainGraph]) -> Graph:
        reply = cls._ask(host, load)
        if not reply.is_ok:
            raise InputError(f"{source.name}: cannot load it: {reply.cause}")
        graph = decode_graph(reply.result)[0]
        typed = [replace(n, type=n.value.type) for n in graph.leaves if n.value is not None]
        return Edit(put=typed).apply(graph)

    def _with_given(self, graph: Graph, own_model: Request[Any]) -> Program:
        """The first check runs the user's own model, since the graph flattens nested models and renames nodes."""
        names = {node.name: node.name for node in graph.parameters}
        return Program(replace(self, given=Given(own_model.call, names)), graph)

    def _inferred(self, graph: Graph, infer: Request[dict[str, Any]]) -> dict[int, Type] | None:
        reply = self._ask(self.host, infer)
        if not reply.is_ok:
            return None
        types = {int(key): decode_type(kind) for key, kind in reply.result.items()}
        types |= {node.id: node.type for node in graph.leaves if node.type is not None}
        if graph[graph.main.result].kind is Kind.TUPLE:
            types[graph.main.result] = TupleType(tuple(types[output] for output in graph.outputs))
        return types

    def _saved(self, graph: Graph, save: Callable[[Recipe, str], Any], suffix: str) -> bytes:
        def saved() -> bytes:
            reply = self._ask(self.host, request(save, self._recipe(graph), suffix))
            if not reply.is_ok:
                raise SetupError(f"cannot save the model: {reply.cause}")
            return bytes(reply.result.tobytes())

        return self._files.fetch((graph, suffix), saved)

    def _payload(self, graph: Graph, build: Callable[[Recipe], Any]) -> Payload:
        tensors = [
            (n.name, n.value and (n.value.type if n.is_parameter else n.value.digest))
            for n in graph.leaves
        ]
        load, inputs = request(build, self._recipe(graph)).call, graph.tensors(Kind.INPUT)
        return Payload(load=load, inputs=inputs, params={}, key=digest_of(graph.structure, tensors))
