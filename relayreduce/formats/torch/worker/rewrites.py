"""Writes a call of an ATen operator in other ways. torch's own decompositions come first, and then a few of ours."""

from __future__ import annotations

import functools
import io
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_map_only

from relayreduce.formats.torch.worker.models import model_class
from relayreduce.workers.remote.messages import Arrays

Call = Callable[..., Any]


def _out_of_place(op: Any, dtypes: Sequence[Any]) -> Call:
    name = op._schema.name.partition("::")[2].removesuffix("_")
    return getattr(getattr(torch.ops.aten, name), op._overloadname)  # type: ignore[no-any-return]


def _decomposition(op: Any, dtypes: Sequence[Any]) -> Call:
    return torch._decomp.decomposition_table[op]  # type: ignore[no-any-return]


def _cast_around(narrow: Sequence[Any], wide: Any, op: Any, dtypes: Sequence[Any]) -> Call:
    def call(*given: Any, **named: Any) -> Any:
        assert any(
            torch.is_tensor(x) and x.dtype in narrow for x in torch.utils._pytree.tree_leaves(given)
        )
        given, named = tree_map_only(
            torch.Tensor, lambda x: x.to(wide) if x.dtype in narrow else x, (given, named)
        )
        results = op(*given, **named)
        if torch.is_tensor(results):
            return results.to(dtypes[0])
        return tuple(result.to(dtype) for result, dtype in zip(results, dtypes, strict=True))

    return call


def _number_as_tensor(op: Any, dtypes: Sequence[Any]) -> Call:
    def call(left: Any, right: Any, *given: Any, **named: Any) -> Any:
        dtype = torch.result_type(left, right)
        left, right = (
            x.to(dtype) if torch.is_tensor(x) else torch.full((), x, dtype=dtype)
            for x in (left, right)
        )
        return op.overloadpacket(left, right, *given, **named)

    return call


def _without_empty_operands(tensors: Sequence[Any], dim: int = 0) -> Any:
    return torch.cat(
        [x for x in tensors if not any(isinstance(n, int) and n == 0 for n in x.shape)], dim
    )


def _bound(at: Any, size: Any, default: Any) -> Any:
    if at is None or (isinstance(at, int) and at >= 2**62):
        return default
    return at + size if isinstance(at, int) and at < 0 else at


def _select_by_index(x: Any, dim: int, index: Any) -> Any:
    start = _bound(index, x.shape[dim], 0)
    return x.index_select(dim, torch.arange(start, start + 1)).squeeze(dim)


def _slice_by_indices(
    x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1
) -> Any:
    size = x.shape[dim]
    start, end = _bound(start, size, 0), _bound(end, size, size)
    end = size if end >= size else end  # torch's own `slice` makes the same guard.
    assert statically_known_true(start >= 0)
    return x.index_select(dim, torch.arange(start, end, step))


def _put_by_where(x: Any, indices: Sequence[Any], value: Any, accumulate: bool = False) -> Any:
    (mask,) = indices
    assert mask.dtype == torch.bool and not accumulate and value.dim() <= x.dim() - mask.dim()
    return torch.where(mask.reshape(*mask.shape, *[1] * (x.dim() - mask.dim())), value, x)


def _index_by_offsets(x: Any, indices: Sequence[Any]) -> Any:
    assert all(index is not None and index.dtype != torch.bool for index in indices)
    offsets: Any = 0
    for index, size in zip(indices, x.shape):
        offsets = offsets * size + index + (index < 0).long() * size
    return x.flatten(0, len(indices) - 1)[offsets]


def _cumsum_by_product(x: Any, dim: int, dtype: Any = None) -> Any:
    steps = torch.arange(x.shape[dim])
    x = x.to(dtype or (x.dtype if x.is_floating_point() else torch.int64)).movedim(dim, -1)
    return torch.where(steps[:, None] >= steps, x[..., None, :], 0).sum(-1).movedim(-1, dim)


_GENERAL: dict[str, Callable[[Any, Sequence[Any]], Call]] = {
    "out of place": _out_of_place,
    "decomposition": _decomposition,
    "float32": functools.partial(_cast_around, (torch.float16, torch.bfloat16), torch.float32),
    "int64": functools.partial(
        _cast_around, (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32), torch.int64
    ),
    "number as tensor": _number_as_tensor,
}
_OURS: dict[str, Call] = {
    "cat": _without_empty_operands,
    "select": _select_by_index,
    "slice": _slice_by_indices,
    "index_put": _put_by_where,
    "index": _index_by_offsets,
    "cumsum": _cumsum_by_product,
}


def rewritten(source: str, inputs: Arrays, weights: Arrays, way: str, dtypes: Sequence[str]) -> Any:
    """Returns the archive of a model whose `source` calls one operator through `REWRITE`. Its results have `dtypes`."""

    def rewrite(op: Any) -> Call:
        if way in _OURS:
            return _OURS[way]
        call = (
            _GENERAL[way](op, [getattr(torch, name) for name in dtypes]) if way in _GENERAL else op
        )
        if way == "out of place":
            return lambda x, *given, **named: x.copy_(call(x, *given, **named))
        return call

    program = model_class(source, inputs, weights, REWRITE=rewrite)().export()
    program = program.run_decompositions() if way == "core" else program
    program.example_inputs = None
    torch.export.save(program, buffer := io.BytesIO())
    return np.frombuffer(buffer.getbuffer(), np.uint8)
