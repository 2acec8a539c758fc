"""Defines what the search may ask about a format's operators. The default answers assume nothing."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import numpy as np

from relayreduce.graph.code import Flaw
from relayreduce.graph.edit import Edit
from relayreduce.graph.model import Attrs, Graph, Kind, Node, Region
from relayreduce.graph.names import names_in, renamed
from relayreduce.graph.operations import Indexing, Operation, UncheckedError, Window
from relayreduce.graph.sizes import with_symbolic_sizes
from relayreduce.graph.tensor import Array, Tensor, Values
from relayreduce.graph.types import TensorType, Type, Types

# It takes a region and the values of its parameters, and returns the region's results.
RunRegion = Callable[[Region, Sequence[Array]], list[Array]]


@dataclass(frozen=True)
class Domain:
    """Restricts the values of an operand for which not every number is valid."""

    positive: bool = False
    below: int | None = None  # An index must be below this bound.
    fan_in: int | None = None  # A weight's fan-in is the number of products that are summed.


class Rules:
    """Describes a format's operators. Type inference checks every answer, so an override may safely guess."""

    doubt = ""  # This says why the original may be no valid program, although TVM is given it.
    leaf_kinds: tuple[Kind, ...] = (Kind.INPUT, Kind.CONSTANT)
    """`leaf_kinds` gives the format's kind of node for a run-time tensor, and then its kind for a constant."""

    operations: Mapping[str, Operation] = MappingProxyType({})
    step_positions: Mapping[str, int] = MappingProxyType({})  # An operator's step is this argument.
    is_model = (
        False  # A model goes through an importer, which treats symbolic sizes in ways of their own.
    )
    folds_shapes = False  # Its importer computes with shapes and constants itself, and makes no tensors of them.
    may_lack_rank = False  # If set, a value without a type is a tensor whose rank is computed.

    def operation(self, node: Node) -> Operation | None:
        return self.operations.get(node.op)

    def fed_in(self, graph: Graph, cut: Node, inferred: Type | None) -> Node:
        """Returns the input `cut`, which takes the place of a value, with that value's symbolic sizes."""
        return with_symbolic_sizes(graph, cut, inferred)

    def is_random(self, node: Node, graph: Graph) -> bool:
        return self.operation(node) is Operation.RANDOM

    def run_regions(self, node: Node, operands: Sequence[Array], run: RunRegion) -> None:
        """Calls `run` as the branch or loop `node` runs its regions, or raises `UncheckedError`."""
        if node.op.endswith(("cond", "if")):
            run(node.regions[0 if operands[0].any() else 1], [])
        elif node.op.endswith(("while", "while_loop")):
            condition, body = node.regions
            carried = list(operands)
            while run(condition, carried)[0].any():
                results = run(body, carried)
                carried[: len(results)] = results
        else:
            raise UncheckedError

    def inlined(self, node: Node, graph: Graph) -> Edit | None:
        """Returns the edit that inlines an operator which is really a call of the model's function."""
        return None

    def names(self, graph: Graph) -> Iterator[str]:
        """Yields the names that the user chose for all but parameters and what lies in kernels."""
        return names_in(graph)

    def renamed(self, graph: Graph, names: Mapping[str, str]) -> Graph:
        return renamed(graph, names)

    def is_known(self, node: Node) -> bool:
        """Tells whether all that can make `node` undefined is described here, or checked as it runs."""
        return True

    def redefining_pass(self, node: Node) -> str | None:
        """Returns the name of a pass of TVM that changes what `node` means on purpose."""
        return None

    def indexing(self, node: Node, shapes: Sequence[Sequence[int]]) -> Indexing | None:
        """Describes the indices of an operator that is undefined out of range, given its operands' shapes."""
        return None

    def may_misfit(self, node: Node, shapes: Sequence[Sequence[int]]) -> bool:
        """Tells whether the operands' shapes may not fit each other, although the format's type checker takes them."""
        return False

    def evaluate(self, node: Node, operands: Sequence[Any], scope: Any) -> Any:
        """Returns what an operator gives by the reference. Only Relay and Relax have one."""
        raise UncheckedError

    def window(self, node: Node, rank: int) -> Window | None:
        """Describes the window of a convolution or a pool whose data operand has the given rank."""
        return None

    def can_inline(self, value: Tensor) -> bool:
        """Returns whether `value` reads well as a literal in the program's text."""
        return False

    def optional_attributes(self, node: Node) -> Sequence[str]:
        """Returns the attributes that can be left out, and that then take their default values."""
        return list(node.attrs)

    def is_valid(self, node: Node) -> bool:
        """Returns False for attributes that pass type inference but are meaningless, such as a stride of 0."""
        return not any(
            0 in value
            for name, value in node.attrs.items()
            if isinstance(value, tuple) and re.search("stride|dilation|size|kernel|reps", name)
        )

    def leaves_nan_open(self, node: Node) -> bool:
        """Tells whether the format's specification is silent on what an operator makes of a NaN."""
        return False

    def is_edge_case(self, node: Node, types: Types) -> bool:
        """Tells whether libraries disagree on an operator, as on a pad that repeats more than an axis has."""
        data = types.get(node.inputs[0]) if node.op.endswith("pad") and node.inputs else None
        if not isinstance(data, TensorType):
            return False
        values = node.attrs.values()
        modes = [value for value in values if isinstance(value, str) and value != "constant"]
        widths = next((value for value in values if isinstance(value, tuple)), ())
        if not (modes or "mirror" in node.op) or np.size(widths) != 2 * len(data.shape):
            return False
        return bool((np.reshape(widths, (-1, 2)).max(1) >= data.known_shape).any())

    def flaws(self, graph: Graph, record: Callable[[Graph], Values]) -> Sequence[Flaw]:
        """Returns what is wrong with a well-typed program on its tensors. Calling `record` runs the program."""
        return ()

    def optional_operands(self, node: Node) -> Sequence[int]:
        """Returns the positions of the operands that can be removed from `node`."""
        return ()

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        """Yields attributes that may suit `node` after its operands have changed shape, best first."""
        return iter(())

    def without_axis(self, node: Node, axis: int, rank: int) -> Attrs:
        """Returns the attributes of `node` after its first operand, of the given rank, has lost `axis`."""
        return node.attrs

    def with_dtypes(self, node: Node, dtypes: Mapping[str, str]) -> Attrs:
        """Returns the attributes of `node`, with each dtype in them replaced according to `dtypes`."""
        attrs = node.attrs.items()
        return {name: dtypes.get(v, v) if isinstance(v, str) else v for name, v in attrs}

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        return Domain()

    def is_commutative(self, node: Node) -> bool:
        return False

    def simpler_operators(self, node: Node) -> Sequence[str]:
        """Returns simpler operators that take the same operands as `node` and have no attributes."""
        return ()

    def expand(self, node: Node, graph: Graph, values: Callable[[], Values]) -> Iterator[Edit]:
        """Yields edits that replace `node` by its component operators. Calling `values` runs the graph."""
        return iter(())
