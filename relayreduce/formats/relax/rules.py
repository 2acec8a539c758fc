"""Describes Relax's operators and attributes to the search."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np

from relayreduce.formats import refit
from relayreduce.formats.relax import meaning
from relayreduce.formats.relax.reader import AS_SHAPE, CODE, KEYWORDS
from relayreduce.graph import Attrs, Domain, Graph, Kind, Node, Rules, Tensor, TensorType
from relayreduce.graph.operations import Indexing, Window, operations_named
from relayreduce.graph.types import tensors_in
from relayreduce.reference.table import RELAX

_VARIABLE = re.compile(r"(?<![\w.])[^\W\d]\w*(?![\w.(])")
# Of the keys that `R.func_attr` takes, those that TVM reads itself tell nothing.
_QUOTED = re.compile(r"'(?!(?:num_input|global_symbol|relax\.\w+|tirx?_\w+)')([^']+)'")
_POSITIVE_OPERAND = {"sqrt": 0, "rsqrt": 0, "log": 0, "divide": 1, "nn.batch_norm": 4}


class RelaxRules(Rules):
    leaf_kinds = (Kind.INPUT, Kind.LITERAL)
    operations = operations_named(
        ADD="add",
        SUBTRACT="subtract",
        MULTIPLY="multiply",
        POWER="power",
        NEGATE="negative",
        ABSOLUTE="abs",
        DIVIDE="divide floor_divide",
        REMAINDER="mod floor_mod",
        SHIFT="left_shift right_shift",
        CAST="astype",
        ACCUMULATE="sum prod cumsum cumprod square matmul linear einsum outer nn.conv1d nn.conv2d nn.conv3d",
        SHAPE="shape_of shape_to_tensor size",
    )
    step_positions = MappingProxyType({"arange": 2, "strided_slice": 4, "dynamic_strided_slice": 3})

    def evaluate(self, node: Node, operands: Sequence[Any], scope: Any) -> Any:
        return meaning.evaluate(node, operands, scope)

    def names(self, graph: Graph) -> Iterator[str]:
        """Adds the variables and functions that are kept as text, and the texts in attributes."""
        code = [node.attrs for node in graph] + [graph.extras.get("preamble")]
        used = set(re.findall(r"\w+", f"{graph.structure} {code}"))
        whole = [name for name, _ in graph.extras.get("kept whole", ())]
        editable = {name for each in graph.code for name in each.telling_names}
        yield from graph.functions
        yield from (name for name in graph.extras.get("symbols", ()) if name in used)
        yield from (name for name in whole if name in used and name not in editable)
        for node in graph:
            yield from (node.carried[key] for key in ("name", "parameter") if key in node.carried)
            sizes = (size for kind in tensors_in(node.type) for size in kind.shape)
            yield from (word for size in sizes for word in _VARIABLE.findall(str(size)))
        for notes in (graph.extras, *(node.attrs for node in graph if node.kind is Kind.CLOSURE)):
            for line in getattr(notes.get("preamble"), "content", ()):
                yield from _QUOTED.findall(line)

    def is_known(self, node: Node) -> bool:
        """The kernel that `call_tir` calls is checked by the interpreter."""
        return node.op in RELAX or node.op == "call_tir"

    def redefining_pass(self, node: Node) -> str | None:
        """These passes choose the mode of batch_norm, whatever its attribute says."""
        if node.op != "nn.batch_norm":
            return None
        is_training = node.attrs.get("training", node.attrs.get("#10", True))
        return "DecomposeOpsForInference" if is_training else "DecomposeOpsForTraining"

    def can_inline(self, value: Tensor) -> bool:
        return True

    def optional_attributes(self, node: Node) -> Sequence[str]:
        return [name for name in node.attrs if name not in (KEYWORDS, CODE)]

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        attrs, old, new = node.attrs, before[0].known_shape, after[0].known_shape
        for name in (f"#1{AS_SHAPE}", "#1", "shape", f"shape{AS_SHAPE}"):
            if node.op == "reshape" and isinstance(attrs.get(name), tuple):
                for shape in refit.reshapes(attrs[name], old, new):
                    yield {**attrs, name: shape}

    def without_axis(self, node: Node, axis: int, rank: int) -> Attrs:
        return refit.without_axis(node.attrs, axis, rank, ())

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        if _POSITIVE_OPERAND.get(node.op) == position:
            return Domain(positive=True)
        if (node.op, position) == ("take", 1):  # Its modes that clip get varied indices too.
            return Domain(below=min(operands[0].known_shape, default=1))
        if position == 1 and node.op in ("matmul", "linear", "nn.conv2d") and operands[1].shape:
            return Domain(fan_in=operands[1].elements // max(operands[1].known_shape[0], 1) or 1)
        return Domain()

    def indexing(self, node: Node, shapes: Sequence[Sequence[int]]) -> Indexing | None:
        data, attrs = shapes[0], node.attrs
        axis = attrs.get("axis", attrs.get("#3" if node.op == "scatter_elements" else "#2"))
        if node.op == "nn.nll_loss" and data:
            return Indexing(
                1, data[:2][-1], ignored=attrs.get("ignore_index", attrs.get("#4", -100))
            )
        if len(shapes) < 2 or not data or not isinstance(axis, int | None):
            return None
        if node.op == "take" and attrs.get("mode", attrs.get("#3", "fast")) == "fast":
            return Indexing(1, math.prod(data) if axis is None else data[axis])
        is_update = attrs.get("reduction", "update") == "update" and "#4" not in attrs
        sets = "scatter" in node.op and is_update
        if node.op in ("gather_elements", "scatter_elements"):
            written = (axis or 0) if sets else None
            return Indexing(1, data[axis or 0], node.op == "scatter_elements", written_axis=written)
        if node.op in ("gather_nd", "scatter_nd") and shapes[1]:
            sizes = np.array(data[attrs.get("batch_dims", axis or 0) :][: max(shapes[1][-1], 0)])
            return Indexing(1, sizes, coordinate_axis=-1 if sets and "#3" not in attrs else None)
        if node.op in ("index_tensor", "index_put"):
            count = len(shapes) - 1 - (node.op == "index_put")
            return Indexing(1, data[0], counts_back=True, further_sizes=tuple(data[1:count]))
        return None

    def window(self, node: Node, rank: int) -> Window | None:
        if re.fullmatch(r"nn\.conv\dd", node.op):
            layout = node.attrs.get("kernel_layout", "OI" + "DHW"[5 - rank :])
            axes = tuple(layout.index(axis) for axis in "DHW" if axis in layout)
            return Window("", "padding", "dilation", axes)
        return Window("pool_size", "padding", "dilation") if "pool_size" in node.attrs else None

    def is_commutative(self, node: Node) -> bool:
        return node.op in ("add", "multiply")
