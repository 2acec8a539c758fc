"""Describes ATen's operators and arguments to the search."""

from __future__ import annotations

import contextlib
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from relayreduce.formats import refit
from relayreduce.formats.torch.calls import (
    Expression,
    Schemas,
    Slot,
    arguments_of,
    base_name,
    operand_names,
    slots_in,
)
from relayreduce.formats.torch.unspecified import Record, unspecified_results
from relayreduce.graph import Attrs, Domain, Edit, Graph, Kind, Node, Rules, TensorType, Values
from relayreduce.graph.code import Flaw
from relayreduce.graph.operations import Operation, operations_named
from relayreduce.graph.types import Type

_OPERATIONS = operations_named(
    ADD="add",
    SUBTRACT="sub",
    MULTIPLY="mul",
    POWER="pow",
    NEGATE="neg",
    ABSOLUTE="abs",
    DIVIDE="div floor_divide",
    REMAINDER="remainder fmod",
    CAST="to _to_copy type_as",
    ACCUMULATE="sum prod cumsum cumprod mm bmm matmul dot",
    SHAPE="sym_size sym_numel",
)
_ON_ONE_OPERAND = (Operation.NEGATE, Operation.ABSOLUTE, Operation.CAST, Operation.ACCUMULATE)
# A random operator is deterministic if one of these arguments is 0 or False.
_SWITCHES = ("train", "training", "p", "dropout", "dropout_p")
_POSITIVE = {
    **dict.fromkeys(["sqrt", "rsqrt", "log", "log2", "log10", "pow", "reciprocal"], "self"),
    **dict.fromkeys(["div", "floor_divide", "remainder", "fmod"], "other"),
}
_RESHAPES = {"view": "size", "_unsafe_view": "size", "view_copy": "size", "reshape": "shape"}
_AXES = ("dim", "dims", "dim0", "dim1", "dim2", "start_dim", "end_dim", "dimension")
_PER_AXIS = {"expand": "size", "repeat": "repeats", "index": "indices", "index_put": "indices"}


def _are_numbers(value: Any) -> bool:
    return isinstance(value, tuple) and all(isinstance(item, int) for item in value)


def _with_operand(node: Node, operand: int, value: Any) -> Node:
    """Returns `node` with the plain Python `value` in place of its input `operand`."""
    other, body = Expression(""), Expression("body")
    fillers = [value if i == operand else other for i in node.inputs]

    def reopened(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(reopened, item))
        return Slot.OPERAND if item == other else Slot.BODY if item == body else item

    arguments = arguments_of(node, fillers, [body] * len(node.regions))
    attrs = {name: reopened(item) for name, item in arguments.items()}
    return replace(node, inputs=tuple(i for i in node.inputs if i != operand), attrs=attrs)


def _number(node: Node, values: Callable[[], Values]) -> Any:
    """Returns the number that a size or scalar operator computes, or None if the number is unknown."""
    if node.op.startswith("operator.") and not node.inputs:
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            is_modest = node.op not in ("operator.pow", "operator.lshift") or node.attrs["1"] < 64
            if is_modest:
                return getattr(operator, node.op.split(".")[1])(*node.attrs.values())
    if base_name(node) in ("sym_size", "sym_numel", "item", "_local_scalar_dense"):
        if (tensor := values().get(node.inputs[0])) is not None:
            sizes = {"sym_numel": tensor.array.size}
            if "dim" in node.attrs:
                sizes["sym_size"] = tensor.array.shape[node.attrs["dim"]]
            return sizes[base_name(node)] if base_name(node) in sizes else tensor.array.item()
    return None


class TorchRules(Rules):
    is_model = True

    def __init__(self, schemas: Schemas) -> None:
        self._schemas = schemas

    def fed_in(self, graph: Graph, cut: Node, inferred: Type | None) -> Node:
        """An input is exported with the example sizes and the ranges that the model's own inputs have."""
        cut = super().fed_in(graph, cut, inferred)
        assert isinstance(cut.type, TensorType) and cut.value is not None
        if cut.type.is_static:
            return cut
        dynamic = {
            n: n.type
            for n in graph.parameters
            if isinstance(n.type, TensorType) and not n.type.is_static
        }
        examples = {
            name: size
            for node, kind in dynamic.items()
            for name, size in zip(kind.shape, node.carried.get("example", ()), strict=False)
            if name != "?" and isinstance(name, str)
        }
        cut = cut.carrying(
            example=tuple(map(examples.get, map(str, cut.type.shape), cut.value.array.shape))
        )
        if not all("ranges" in node.carried for node in dynamic):
            return cut
        symbols = re.findall("s[0-9]+", str(cut.type))
        ranges = {
            bounds for node in dynamic for bounds in node.carried["ranges"] if bounds[0] in symbols
        }
        return cut.carrying(ranges=tuple(sorted(ranges)))

    def _is_random(self, node: Node) -> bool:
        if (schema := self._schemas.get(node.op)) is None or not schema["is_random"]:
            return False
        given = {x["name"]: x["default"] for x in schema["arguments"]} | dict(node.attrs)
        return all(given.get(name) != 0 for name in _SWITCHES)

    def operation(self, node: Node) -> Operation | None:
        """Classifies `node` for the undefined-result checks, which see only tensors and so skip `x + 1` and `alpha`."""
        if self._is_random(node):
            return Operation.RANDOM
        operation = _OPERATIONS.get(base_name(node))
        is_plain = len(node.inputs) == 2 and "alpha" not in node.attrs
        return operation if is_plain or operation in (*_ON_ONE_OPERAND, Operation.SHAPE) else None

    def flaws(self, graph: Graph, record: Record) -> Sequence[Flaw]:
        return list(unspecified_results(graph, record))

    def _arguments(self, node: Node, quality: Callable[[Any], bool]) -> list[str]:
        schema = self._schemas.get(node.op)
        return [x["name"] for x in schema["arguments"] if quality(x)] if schema else []

    def optional_attributes(self, node: Node) -> Sequence[str]:
        optional = self._arguments(node, lambda x: not x["is_required"] or x["takes_none"])
        return [name for name in optional if name in node.attrs and name not in operand_names(node)]

    def optional_operands(self, node: Node) -> Sequence[int]:
        """Returns optional operands of the last tensor argument only, as dropping an earlier one shifts the rest."""
        if not (names := operand_names(node)):
            return ()
        positions = [at for at, name in enumerate(names) if name == names[-1]]
        is_optional = names[-1] in self._arguments(node, lambda x: x["takes_none"])
        return positions if len(positions) > 1 or is_optional else ()

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        attrs, name = node.attrs, base_name(node)
        old, new = before[0].known_shape, after[0].known_shape
        dim = attrs.get("dim", 0)
        size = new[dim] if isinstance(dim, int) and -len(new) <= dim < len(new) else None
        if name in _RESHAPES and _are_numbers(target := attrs[_RESHAPES[name]]):
            yield from ({**attrs, _RESHAPES[name]: s} for s in refit.reshapes(target, old, new))
        elif name == "unflatten" and size and _are_numbers(attrs["sizes"]):
            shapes = refit.reshapes(attrs["sizes"], (old[dim],), (size,))
            yield from ({**attrs, "sizes": shape} for shape in shapes)
        elif name == "expand" and _are_numbers(target := attrs["size"]):
            kept = [now if was != 1 else None for was, now in zip(old, new, strict=True)]
            sizes = zip([None] * (len(target) - len(new)) + kept, target, strict=False)
            yield {**attrs, "size": tuple(now or wanted for now, wanted in sizes)}
        elif "normalized_shape" in attrs:
            yield {**attrs, "normalized_shape": new[-len(attrs["normalized_shape"]) :]}
        elif attrs.get("groups", 1) != 1 and len(after) > 1 and len(new) > 1:
            yield {**attrs, "groups": max(new[1] // after[1].known_shape[1], 1)}
        elif "num_groups" in attrs:
            yield {**attrs, "num_groups": math.gcd(attrs["num_groups"], new[1])}
        elif "pool" in name and _are_numbers(kernel := attrs.get("kernel_size")) and kernel:
            yield attrs
            yield {**attrs, "kernel_size": tuple(map(min, kernel, new[-len(kernel) :]))}
        elif size and _are_numbers(attrs.get("split_sizes")):
            yield {**attrs, "split_sizes": refit.split_sizes(attrs["split_sizes"], size)}
        elif size and isinstance(attrs.get("split_size"), int):
            yield {**attrs, "split_size": max(attrs["split_size"] * size // max(old[dim], 1), 1)}
        elif size and isinstance(attrs.get("k"), int):
            yield {**attrs, "k": min(attrs["k"], new[attrs.get("dim", -1)])}
        elif size and isinstance(attrs.get(key := "index" if name == "select" else "start"), int):
            yield {**attrs, key: refit.slice_start(attrs[key], size)}

    def without_axis(self, node: Node, axis: int, rank: int) -> Attrs:
        def changed(name: str, value: Any) -> Any:
            if name == _PER_AXIS.get(base_name(node)):
                is_operand = slots_in(value[axis : axis + 1])
                return value if is_operand else value[:axis] + value[axis + 1 :]
            if name in _AXES and not slots_in(value):
                return refit.without_axis({"axis": value}, axis, rank, ())["axis"]
            return value

        return {name: changed(name, value) for name, value in node.attrs.items()}

    def with_dtypes(self, node: Node, dtypes: Mapping[str, str]) -> Attrs:
        codes = {
            Expression(f"torch.{old}"): Expression(f"torch.{new}") for old, new in dtypes.items()
        }
        return {name: codes.get(value, value) for name, value in node.attrs.items()}

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        name, names = base_name(node), operand_names(node)
        argument, data = names[position] if position < len(names) else "", operands[0].known_shape
        if argument in (_POSITIVE.get(name), "running_var"):
            return Domain(positive=True)
        if argument == "weight" and (name == "linear" or name.startswith("conv")):
            return Domain(fan_in=abs(math.prod(operands[position].known_shape[1:])))
        axis: Any = None
        if argument == "index":
            axis = node.attrs.get("dim")
        elif argument == "indices" and name.startswith("embedding"):
            axis = 0
        elif argument == "indices" and isinstance(node.attrs["indices"], tuple):
            axes = [at for at, index in enumerate(node.attrs["indices"]) if index is not None]
            axis = axes[position - names.index("indices")]
        elif argument == "target" and name.startswith(("nll_loss", "cross_entropy")):
            axis = min(1, len(data) - 1) if "int" in operands[position].dtype else None
        is_known = isinstance(axis, int) and -len(data) <= axis < len(data)
        return Domain(below=data[axis]) if is_known and data[axis] > 0 else Domain()

    def is_commutative(self, node: Node) -> bool:
        return base_name(node) in ("add", "mul", "maximum", "minimum") and len(node.inputs) == 2

    def expand(self, node: Node, graph: Graph, values: Callable[[], Values]) -> Iterator[Edit]:
        """Replaces a computed size by its recorded number, and an optional tensor argument by None."""
        users = graph.users[node.id]
        if all(user.kind is Kind.OP and node.id in user.inputs for user in users):
            if users and (number := _number(node, values)) is not None:
                yield Edit(node.id, [_with_operand(user, node.id, number) for user in users])
        optional = self._arguments(node, lambda x: x["takes_none"])
        for name, operand in list(zip(operand_names(node), node.inputs, strict=False))[:-1]:
            if name in optional and node.inputs.count(operand) == 1:
                yield Edit((node.id, name), [_with_operand(node, operand, None)])
