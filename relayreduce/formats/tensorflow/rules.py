"""Describes TensorFlow operators to the search."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import MappingProxyType

import numpy as np

from relayreduce.formats import refit
from relayreduce.graph import Attrs, Domain, Kind, Node, Rules, TensorType
from relayreduce.graph.operations import Indexing, operations_named


class TensorFlowRules(Rules):
    leaf_kinds = (Kind.INPUT, Kind.LITERAL)
    operations = operations_named(
        ADD="Add AddV2 AddN",
        SUBTRACT="Sub",
        MULTIPLY="Mul",
        POWER="Pow",
        NEGATE="Neg",
        ABSOLUTE="Abs",
        DIVIDE="Div FloorDiv TruncateDiv",
        REMAINDER="Mod FloorMod TruncateMod",
        SHIFT="LeftShift RightShift",
        CAST="Cast",
        ACCUMULATE="Sum Prod Cumsum Cumprod Square MatMul BatchMatMulV2 BiasAdd",
        RANDOM="RandomUniform RandomUniformInt RandomStandardNormal TruncatedNormal RandomShuffle Multinomial",
        SHAPE="Shape Size",
    )

    step_positions = MappingProxyType({"StridedSlice": 3, "Range": 2})

    def indexing(self, node: Node, shapes: Sequence[Sequence[int]]) -> Indexing | None:
        axis = node.attrs.get("#2", 0) if node.op == "Gather" or "#2" in node.attrs else None
        if len(shapes) == 2 and node.op == "GatherNd":
            return Indexing(1, np.array(shapes[0][: max(shapes[1][-1], 0)]))
        if len(shapes) == 3 and node.op.startswith("TensorScatter"):
            sizes = np.array(shapes[0][: max(shapes[1][-1], 0)])
            return Indexing(1, sizes, coordinate_axis=-1 if node.op.endswith("Update") else None)
        if len(shapes) == 2 and node.op in ("Gather", "GatherV2") and isinstance(axis, int):
            return Indexing(1, shapes[0][axis])
        return None

    def optional_attributes(self, node: Node) -> Sequence[str]:
        """Allows no attribute to be left out, since TVM's importer does not know TensorFlow's defaults."""
        return ()

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        if node.op == "Reshape" and "#1" in node.attrs:
            shapes = refit.reshapes(node.attrs["#1"], before[0].known_shape, after[0].known_shape)
            yield from ({**node.attrs, "#1": shape} for shape in shapes)

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        if node.op.startswith("Gather") and position == 1:
            return Domain(below=min(operands[0].known_shape, default=1))
        return Domain(positive=node.op in ("Sqrt", "Rsqrt", "Log"))
