"""Defines `Format`, which reads, type-checks and writes programs. Building and running them is left to runners."""

from __future__ import annotations

import bisect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar

from relayreduce.formats.rewrite import Rewrite
from relayreduce.formats.source import Source
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.graph import Edit, Graph, Kind, Rules, Type, Types
from relayreduce.graph.model import digest_of
from relayreduce.graph.scopes import main_level
from relayreduce.graph.tensor import Array
from relayreduce.graph.type_cache import TypeCache
from relayreduce.oracle.sides import Side
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import Frontend
from relayreduce.runners.messages import Payload
from relayreduce.search.passes import PASSES, Pass
from relayreduce.workers import Reply, Request
from relayreduce.workers.calls import Result
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call


@dataclass(frozen=True)
class Program:
    """Holds the program that was read from a file."""

    form: Format
    graph: Graph  # A leaf has no value if the file does not hold its tensor.
    # `spellings` maps each parameter's name in the graph to its name in the user's file.
    spellings: Mapping[str, str] = field(default_factory=dict)
    knows_constants: bool = True  # Some files do not say which tensors are constants.
    other_entries: Sequence[str] = ()  # The module may have other public functions.


@dataclass(frozen=True)
class Given:
    """Holds the user's own program bytes, changed only by the repairs that were reported."""

    load: Call  # A worker makes this call to load the user's program.
    names: Mapping[str, str]  # Each graph parameter, in order, maps to its name in the file.


@dataclass(frozen=True, eq=False)
class Format(ABC):
    """Reads a file through `read`. The resulting instance writes variants of that file in the same dialect."""

    name: ClassVar[str]
    frontend: ClassVar[Frontend]
    language: ClassVar[str] = ""  # Markdown highlights the program's text as this language.
    host: Host
    suffix: str
    rules: Rules
    given: Given | None = field(default=None, kw_only=True)
    # `breaks_inference` means that the bug to shrink is a failure of type inference itself.
    breaks_inference: bool = field(default=False, kw_only=True)

    @classmethod
    @abstractmethod
    def read(cls, source: Source, host: Host) -> Program: ...

    @abstractmethod
    def infer(self, graph: Graph) -> Types | None:
        """Returns the type of each node, or None for an ill-typed graph."""

    @abstractmethod
    def text(self, graph: Graph) -> str:
        """Returns the program as text for people to read."""

    def file(self, graph: Graph) -> bytes:
        return self.text(graph).encode()

    @abstractmethod
    def written_payload(self, graph: Graph) -> Payload:
        """Writes the graph and its tensors in the form that a worker loads."""

    def payload(self, graph: Graph, side: Side | None = None) -> Payload:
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
        """Marks a freshly read graph to run from the user's own bytes, if both have the same parameters."""
        names = [node.name for node in graph.parameters]
        fits = self.given is not None and list(self.given.names) == names
        return replace(graph, is_as_given=fits)

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        """Returns `graph` with a tensor type for each parameter whose type depends on the user's `arrays`."""
        return graph

    def entry(self, graph: Graph) -> str:
        return graph.entry

    def stand_ins(self, graph: Graph) -> Iterator[tuple[Graph, str]]:
        """Yields smaller forms of a program that is too large for its reference, each with a note on the change."""
        return iter(())

    def returning_shapes(self, graph: Graph) -> Graph | None:
        """Returns a model whose outputs are the shapes of this one's, which an importer takes from TVM's inference."""
        return None

    @abstractmethod
    def script(self, draft: Draft) -> list[str]:
        """Returns the lines of `repro.py` that make `mod`, the program as a module of TVM."""

    def own_result(self, draft: Draft) -> str:
        """Returns the expression for the expected output, if a script can simply ask the model's own runtime."""
        return ""

    def result_type(self, graph: Graph, side: Side) -> Type | None:
        """Returns the type of what the program returns once TVM has built it."""
        return self.types(graph).get(graph.main.result)

    def dialect(self, graph: Graph) -> str:
        """Names the version of the format that the program is written in, if its operators depend on one."""
        return ""

    def in_other_dialects(self, graph: Graph) -> Iterator[Graph]:
        return iter(())

    def decomposed(self, graph: Graph) -> Graph | None:
        """Returns the program as TVM's importer gets it, if the framework takes its operators apart before."""
        return None

    def rewrites(self, piece: Graph, operator: int) -> Iterator[Rewrite]:
        """Yields a small model with one operator written in other ways that mean the same, the plainest first."""
        return iter(())

    def conversions(self, graph: Graph) -> Iterator[tuple[str, Callable[[Graph], Graph | None]]]:
        """Yields the ways to write a whole model in another version of its format, each with its name."""
        return iter(())

    def whole_file(self, graph: Graph) -> bytes:
        """Returns a rewritten model as a file with the inputs and outputs of the user's."""
        return self.file(graph)

    @property
    def passes(self) -> Sequence[Pass]:
        """Returns the search passes for this format, in the order in which they run."""
        return PASSES

    def is_dynamic(self, graph: Graph) -> bool:
        """Returns whether the program has control flow, or shapes that are known only at run time."""
        return not graph.is_dataflow

    @cached_property
    def _types(self) -> TypeCache:
        return TypeCache(self._infer_partly if self.breaks_inference else self.infer)

    def _infer_partly(self, graph: Graph) -> Types | None:
        """Returns the types of the values that come before the first value on which type inference fails."""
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
        """Returns the cached type of each node, or an empty mapping for an ill-typed graph."""
        return self._types.of(graph) or {}

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]:
        """Returns the files that hold the program and its tensors, by file name."""
        return {f"{stem}{self.suffix}": self.file(graph), **self.tensor_files(graph)}

    def tensor_files(self, graph: Graph) -> dict[str, bytes]:
        files = {}
        for name, kind in (("inputs.npz", Kind.INPUT), ("params.npz", Kind.CONSTANT)):
            if (tensors := graph.tensors(kind)) or kind is Kind.INPUT:
                files[name] = npz_bytes({key: tensor.array for key, tensor in tensors.items()})
        return files

    @classmethod
    def _ask(cls, host: Host, request: Request[Result]) -> Reply[Result]:
        return host.ask(host.tvm_runtime(cls.frontend.start), request)
