"""A format reads, types and writes programs. Runners build and run them."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from relayreduce.formats.source import Source
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.graph import Edit, Graph, Kind, Rules, Types
from relayreduce.graph.model import digest_of
from relayreduce.graph.scopes import main_level
from relayreduce.graph.tensor import Array
from relayreduce.graph.type_cache import TypeCache
from relayreduce.runners.base import Snippet
from relayreduce.runners.frontend import Frontend
from relayreduce.runners.messages import Payload
from relayreduce.search.passes import PASSES, Pass
from relayreduce.workers import Reply, Request
from relayreduce.workers.calls import Result
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call


@dataclass(frozen=True)
class Program:
    """What a file holds."""

    form: Format
    graph: Graph  # leaves whose tensors the file does not hold have no value
    spellings: Mapping[str, str] = field(default_factory=dict)  # the user's names of parameters
    knows_constants: bool = True  # the file says which tensors are constants
    other_entries: Sequence[str] = ()  # the module's other public functions that compute tensors


@dataclass(frozen=True)
class Given:
    """The user's own bytes, with no more than the repairs that were noted."""

    load: Call  # as in a `Payload`
    names: Mapping[str, str]  # its name for each parameter of the graph, in their order


@dataclass(frozen=True, eq=False)
class Format(ABC):
    """The class reads a file. The instance writes that file's variants in the same dialect."""

    name: ClassVar[str]
    frontend: ClassVar[Frontend]
    language: ClassVar[str] = ""  # of its text, for Markdown
    host: Host
    suffix: str
    rules: Rules
    given: Given | None = field(default=None, kw_only=True)
    breaks_inference: bool = field(default=False, kw_only=True)  # and that is the bug to shrink

    @classmethod
    @abstractmethod
    def read(cls, source: Source, host: Host) -> Program: ...

    @abstractmethod
    def infer(self, graph: Graph) -> Types | None:
        """None for an ill-typed graph."""

    @abstractmethod
    def text(self, graph: Graph) -> str:
        """For people to read."""

    def file(self, graph: Graph) -> bytes:
        return self.text(graph).encode()

    @abstractmethod
    def written_payload(self, graph: Graph) -> Payload:
        """For a worker."""

    def payload(self, graph: Graph) -> Payload:
        payload = self.written_payload(graph)
        if not graph.is_as_given or self.given is None:
            return payload
        names = self.given.names
        return Payload(
            load=self.given.load,
            inputs={names[name]: tensor for name, tensor in payload["inputs"].items()},
            params={names[name]: tensor for name, tensor in payload["params"].items()},
            key=digest_of(payload["key"], self.given),
        )

    def as_given(self, graph: Graph) -> Graph:
        """Marks the graph that was read to be run from the user's own bytes, if they take its tensors."""
        names = [node.name for node in graph.parameters]
        fits = self.given is not None and list(self.given.names) == names
        return replace(graph, is_as_given=fits)

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        """`graph` with a tensor type for each parameter, where that depends on the user's `arrays`."""
        return graph

    def entry(self, graph: Graph) -> str:
        return graph.entry

    def stand_ins(self, graph: Graph) -> Iterator[tuple[Graph, str]]:
        """Smaller forms of a program that is too large for its reference, each with what was changed."""
        return iter(())

    @abstractmethod
    def script(self, graph: Graph, file_name: str) -> Snippet:
        """For `repro.py`, beside which `file` lies under that name."""

    @property
    def passes(self) -> Sequence[Pass]:
        """Those of the search, in their order."""
        return PASSES

    def is_dynamic(self, graph: Graph) -> bool:
        """Whether it has control flow, or shapes that only a run tells."""
        return not graph.is_dataflow

    @cached_property
    def _types(self) -> TypeCache:
        return TypeCache(self._infer_partly if self.breaks_inference else self.infer)

    def _infer_partly(self, graph: Graph) -> Types | None:
        """The types of the values that come before the first on which inference fails."""
        if (whole := self.infer(graph)) is not None:
            return whole
        values, pins = [node.id for node in main_level(graph)], frozenset(graph.main.effects)

        def first(count: int) -> Types | None:
            return self.infer(Edit(outputs=values[:count], unpin=pins).apply(graph))

        count = bisect.bisect_left(range(1, len(values) + 1), True, key=lambda n: first(n) is None)
        typed = (first(count) if count else None) or {}
        declared = {node.id: node.type for node in graph.leaves if node.type is not None}
        return declared | {i: kind for i, kind in typed.items() if i in graph.nodes}

    def types(self, graph: Graph) -> Types:
        """Empty for an ill-typed graph."""
        return self._types.of(graph) or {}

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]:
        """The program and its tensors."""
        files = {f"{stem}{self.suffix}": self.file(graph)}
        for name, kind in (("inputs.npz", Kind.INPUT), ("params.npz", Kind.CONSTANT)):
            if (tensors := graph.tensors(kind)) or kind is Kind.INPUT:
                files[name] = npz_bytes({key: tensor.array for key, tensor in tensors.items()})
        return files

    @classmethod
    def _ask(cls, host: Host, request: Request[Result]) -> Reply[Result]:
        return host.ask(host.tvm_runtime(cls.frontend.start), request)
