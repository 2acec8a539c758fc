"""What runners need to know of a format."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from relayreduce.graph import Graph
from relayreduce.graph.tensor import Array
from relayreduce.runners.messages import Built, Payload
from relayreduce.workers.remote.messages import Environment

RELAY, RELAX, TIR = "Relay", "Relax", "TIR"


@dataclass(frozen=True)
class Framework:
    """A model's own runtime."""

    name: str  # the side, and the module to import
    build: Callable[[Any], Built]
    start: Callable[[], Environment] | None = None  # of workers of its own, if it needs no TVM
    reference: tuple[str, Callable[[Any], Built]] | None = None  # an independent implementation


@dataclass(frozen=True)
class Layouts:
    """The values of `layout=` that an importer takes, and how its tensors then differ."""

    names: tuple[str, ...] = ()
    default: str | None = None
    to_tvm: Callable[[Array, str], Array] | None = None
    from_tvm: Callable[[Array, str], Array] | None = None
    also_tried: tuple[str, ...] = ()  # where the user gives no side
    needed: Callable[[Graph], str | None] = lambda graph: None  # by some of its operators


@dataclass(frozen=True)
class Frontend:
    """How a format's program gets into TVM. The functions are a worker's."""

    start: Callable[[], Environment]
    importers: Mapping[str, Callable[..., Any] | None]  # by IR; None if it is the format's own
    framework: Framework | None = None
    layouts: Layouts = Layouts()
    hands_over_pass_bugs: bool = False  # a pass's bug is shrunk in the imported program alone
    older_relax_importer: Callable[[Any], Any] | None = None  # for a TVM that still has Relay


class Runnable(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def frontend(self) -> Frontend: ...

    def payload(self, graph: Graph) -> Payload: ...

    def entry(self, graph: Graph) -> str: ...

    def is_dynamic(self, graph: Graph) -> bool: ...

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]: ...
