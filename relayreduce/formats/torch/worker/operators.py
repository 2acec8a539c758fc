"""Asks torch for the schemas of its operators and for the types of their results."""

from __future__ import annotations

import functools
from types import SimpleNamespace
from typing import Any

import torch
from torch._dynamo.source import ConstantSource
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import DimDynamic, ShapeEnv

from relayreduce.formats.torch.messages import Argument, Declared, Schema
from relayreduce.formats.torch.worker.models import defined


def _schema(operator: Any) -> Schema:
    arguments = operator._schema.arguments
    shared = [x for x in arguments if x.alias_info is not None]
    return Schema(
        arguments=[
            Argument(
                name=x.name,
                is_required=not x.has_default_value(),
                takes_none=isinstance(x.type, torch.OptionalType),
                default=x.default_value if isinstance(x.default_value, (int, float)) else None,
                is_keyword=x.kwarg_only,
            )
            for x in arguments
        ],
        writes=[x.name for x in shared if x.alias_info.is_write],
        views=[x.name for x in shared],
        is_random=torch.Tag.nondeterministic_seeded in operator.tags,
    )


def schemas(names: list[str]) -> dict[str, Schema]:
    """Returns the schema of each named operator that the installed torch has."""
    found = {}
    for name in names:
        path = name.split(".") + (["default"] if name.count(".") == 1 else [])
        operator = functools.reduce(lambda owner, part: getattr(owner, part, None), path, torch.ops)
        if len(path) == 3 and isinstance(operator, torch._ops.OpOverload):
            found[name] = _schema(operator)
    return found


def _type_of(value: Any) -> Any:
    if isinstance(value, (tuple, list)):
        return [_type_of(item) for item in value]
    if not torch.is_tensor(value):
        return type(value).__name__.removeprefix("Sym").lower()
    sizes = [size if isinstance(size, int) else size.node.maybe_as_int() for size in value.shape]
    shape = ["?" if size is None else size for size in sizes]
    return {"shape": shape, "dtype": str(value.dtype).removeprefix("torch.")}


def infer(source: str, inputs: list[Declared], constants: list[Declared]) -> dict[int, Any]:
    """Returns the type of each node, found by running `forward` on fake tensors, which hold no data."""
    sizes = ShapeEnv()
    symbols: dict[str, Any] = {}

    def size_of(example: int, symbol: str) -> Any:
        if symbol and (symbol == "?" or symbol not in symbols):
            origin = ConstantSource(f"size{len(sizes.var_to_range)}")
            made = sizes.create_symbol(example, origin, DimDynamic.DYNAMIC)
            symbols[symbol] = sizes.create_symintnode(made, hint=example)
        return symbols[symbol] if symbol else example

    def fakes(declared: list[Declared]) -> dict[str, Any]:
        return {
            name: torch.empty([size_of(*size) for size in shape], dtype=getattr(torch, dtype))
            for name, shape, dtype in declared
        }

    seen: dict[int, Any] = {}
    forward = defined(source, SEEN=seen)["forward"]
    with FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True), torch.no_grad():
        forward(SimpleNamespace(**fakes(constants)), *fakes(inputs).values())
    return {node_id: _type_of(value) for node_id, value in seen.items()}
