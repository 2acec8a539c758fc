"""Defines a rewrite: another way to write an operator, which a workaround may put in its place."""

from __future__ import annotations

from dataclasses import dataclass

from relayreduce.graph import Graph


@dataclass(frozen=True)
class Rewrite:
    words: (
        str  # These words follow the operator's name, as in "`Celu` is expanded into its function".
    )
    graph: Graph  # The program has the inputs and outputs of the one that was rewritten, in their order.
    has_parts: bool = False  # Its operators may need rewrites of their own.


IN_FLOAT32 = "is computed in float32"
