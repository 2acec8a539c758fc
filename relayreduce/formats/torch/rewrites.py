"""Chooses the rewrites to try for a call of an ATen operator. `worker/rewrites.py` makes them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from relayreduce.formats.rewrite import IN_FLOAT32
from relayreduce.formats.torch.calls import Schemas, base_name
from relayreduce.graph import Node, TensorType, Types

_OURS = {
    "cat": "loses its empty operands",
    "select": "is written with `index_select`",
    "slice": "is written with `index_select`",
    "index_put": "is written with `where`",
    "index": "is given one tensor of offsets",
    "cumsum": "is written as a masked sum",
}


class Way(NamedTuple):
    name: str
    words: str
    has_parts: bool = False


def ways_for(node: Node, types: Types, schemas: Schemas) -> Iterator[Way]:
    if (schema := schemas.get(node.op)) is None:
        return
    if schema["writes"]:
        yield Way("out of place", "is made out of place", has_parts=True)
        return
    dtypes = {kind.dtype for kind in map(types.get, node.inputs) if isinstance(kind, TensorType)}
    if dtypes & {"float16", "bfloat16"}:
        yield Way("float32", IN_FLOAT32)
    if dtypes & {"bool", "uint8", "int8", "int16", "int32"}:
        yield Way("int64", "is computed in int64")
    if "other" in node.attrs:
        yield Way("number as tensor", "gets two tensors of one dtype")
    is_clamped = "Min(" in str(types.get(node.id))  # No rewrite of ours clamps an index.
    if base_name(node) in _OURS and not is_clamped:
        yield Way(base_name(node), _OURS[base_name(node)], has_parts=True)
    yield Way("decomposition", "is written as torch decomposes it", has_parts=True)
    yield Way("core", "is written in core ATen", has_parts=True)
