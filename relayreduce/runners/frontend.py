"""Defines what runners need to know of a format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

from relayreduce.graph import Graph, Rules, Types
from relayreduce.graph.tensor import Array
from relayreduce.oracle.sides import Side
from relayreduce.runners.messages import Built, Payload
from relayreduce.workers.remote.messages import Environment

RELAY, RELAX, TIR, PYTHON = "Relay", "Relax", "TIR", "Python"


@dataclass(frozen=True)
class Framework:
    """Describes a model's own runtime, such as onnxruntime. Its `reference` is an independent implementation."""

    name: str  # The name is both the side's word and the module to import.
    build: Callable[[Any], Built]
    start: Callable[[], Environment] | None = None  # A runtime without TVM has its own workers.
    reference: tuple[str, Callable[[Any], Built]] | None = None
    # This builds the reference as a side, which gives only results that the runtime confirms.
    confirmed_reference: Callable[[Any], Built] | None = None
    more_dtypes: tuple[str, ...] = ()  # It returns tensors of these dtypes too, which numpy lacks.


@dataclass(frozen=True)
class Layouts:
    """Holds the values of `layout=` that an importer takes, and the functions that convert tensors for them."""

    names: tuple[str, ...] = ()
    default: str | None = None
    to_tvm: Callable[[Array, str], Array] | None = None
    from_tvm: Callable[[Array, str], Array] | None = None
    also_tried: tuple[str, ...] = ()  # These layouts are also tried if the user gives no side.
    needed: Callable[[Graph], str | None] = lambda graph: None  # Some operators need one layout.


@dataclass(frozen=True)
class Frontend:
    """Describes how a format's program gets into TVM. The functions run in a worker."""

    start: Callable[[], Environment]
    importers: Mapping[str, Callable[..., Any] | None]  # An IR's own format has no importer.
    framework: Framework | None = None
    layouts: Layouts = Layouts()
    # A side may name one of these importers, each with the IR that it makes. The first is the default.
    named_importers: Mapping[str, str] = field(default_factory=dict)
    # A TVM with Relay uses this importer.
    older_relax_importer: Callable[..., Any] | None = None
    takes_own_importer: bool = False  # A side may name a function from the model to a module.


class Runnable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def frontend(self) -> Frontend: ...

    @property
    def rules(self) -> Rules: ...

    def types(self, graph: Graph) -> Types: ...

    def payload(self, graph: Graph, side: Side | None = None) -> Payload: ...

    def entry(self, graph: Graph) -> str: ...

    def is_dynamic(self, graph: Graph) -> bool: ...

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]: ...
