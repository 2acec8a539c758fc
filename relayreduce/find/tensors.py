"""Matches the user's tensors to a program's parameters."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from relayreduce.errors import InputError
from relayreduce.formats.base import Format, Program
from relayreduce.formats.tensor_files import read_tensors
from relayreduce.graph import Edit, Graph, Node, Tensor, TensorType
from relayreduce.graph.tensor import Array, dtype_kind, dtype_name
from relayreduce.limits import MAX_TENSOR_BYTES, require_few_operators, require_within

Tensors = str | os.PathLike[str] | Mapping[str, ArrayLike]
Say = Callable[[str], None]


@dataclass(frozen=True)
class Supplied:
    graph: Graph  # A parameter that no tensor matched has no value.
    knows_constants: bool
    conversions: tuple[str, ...] = ()  # Each entry names a tensor whose dtype was converted.


class TensorError(InputError):
    """The tensors do not fit the function's parameters."""


def _listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _as_printed(key: str) -> str:
    """Returns a tensor's name as it would read after TVM's printer and relayreduce's repair of the text."""
    name = re.sub(r"[^A-Za-z0-9_]", "_", key.removeprefix("%"))
    return name if name[:1].isalpha() else f"v{name}"


def _fitted(array: Array, node: Node, origin: str, converted: list[str]) -> Tensor:
    assert isinstance(node.type, TensorType)
    wanted, dtype, what = (
        node.type.known_shape,
        np.dtype(node.type.dtype),
        f"{origin}: tensor {node.name!r}",
    )
    family = dtype_kind(node.type.dtype)
    if array.dtype.kind == "V" and not array.dtype.names and array.dtype.itemsize == dtype.itemsize:
        if not dtype_kind(array.dtype.name):  # np.savez stores non-numpy dtypes as raw bytes.
            array = array.view(dtype)
    if (own := dtype_kind(dtype_name(array.dtype))) == "" or (own in "Uc" and own != family):
        raise TensorError(f"{what} holds {array.dtype}, not numbers")
    if not wanted and array.shape == (1,):
        array = array.reshape(())
    if len(wanted) != array.ndim or any(
        w not in (-1, n) for w, n in zip(wanted, array.shape, strict=True)
    ):
        known = [size for size in wanted if size > 0]
        is_permuted = len(wanted) == array.ndim and all(
            known.count(n) <= array.shape.count(n) for n in known
        )
        lead = (
            f"{what} fits only when transposed (is its layout another?): it"
            if is_permuted
            else what
        )
        raise TensorError(
            f"{lead} has shape {list(array.shape)}, but the program wants {node.type}"
        )
    with np.errstate(all="ignore"):
        result = array.astype(dtype, copy=False)
        if family == own and family in "fc":
            is_intact = result is array or np.array_equal(np.isfinite(result), np.isfinite(array))
        else:
            is_intact = np.array_equal(result, array) and np.array_equal(
                result.astype(array.dtype), array
            )
    if not is_intact:
        raise TensorError(
            f"{what} is {array.dtype.name}, and converting it to {dtype} would change its values"
        )
    if dtype_name(array.dtype) != dtype.name:
        converted.append(f"{node.name} from {array.dtype.name} to {dtype}")
    return Tensor(result)


def _numbered(nodes: list[Node], arrays: Mapping[str, Array]) -> dict[int, str]:
    """Matches tensors to parameters that Relay's printer has numbered to avoid a clash, where the match is certain."""
    stems = {node: node.name.rstrip("0123456789") for node in nodes}
    printed = {_as_printed(key): key for key in arrays}
    counts = Counter(stems.values())
    return {
        node.id: printed[stem]
        for node, stem in stems.items()
        if stem in printed
        and counts[stem] == 1
        and isinstance(node.type, TensorType)
        and node.type.shape == arrays[printed[stem]].shape
    }


def _match(
    arrays: Mapping[str, Array],
    free: list[Node],
    spellings: Mapping[str, str],
    origin: str,
    say: Say,
) -> tuple[list[Node], list[str]]:
    """Returns the parameters that were filled, and the dtype conversions that their tensors needed."""
    keys = {
        node.id: key
        for node in free
        for key in (node.name, spellings.get(node.name))
        if key in arrays
    }
    for node in (node for node in free if node.id not in keys):
        alike = [key for key in arrays.keys() - keys.values() if _as_printed(key) == node.name]
        if len(alike) > 1:
            raise InputError(
                f"{origin}: any of {_listed(sorted(alike))} could be meant for {node.name}"
            )
        keys.update(dict.fromkeys([node.id] if alike else [], *alike))
    taken = {*keys.values(), *spellings}
    spare = {k: a for k, a in arrays.items() if k not in taken}
    keys |= _numbered([n for n in free if n.id not in keys and n.name in spellings], spare)
    if renamed := [f"{keys[n.id]} to {n.name}" for n in free if keys.get(n.id, n.name) != n.name]:
        say(f"{origin}: matched {_listed(renamed)}")
    if not keys and arrays and all(f"arr_{at}" in arrays for at in range(len(arrays))):
        keys = {node.id: f"arr_{at}" for at, node in enumerate(free[: len(arrays)])}
        say(
            f"{origin}: its tensors have no names, so they were taken in the order of the parameters"
        )
    if unused := sorted(arrays.keys() - keys.values()):
        say(f"{origin}: ignored {_listed(unused)}, which no parameter needs")
    converted: list[str] = []
    filled = [
        replace(n, value=_fitted(arrays[str(keys[n.id])], n, origin, converted))
        for n in free
        if n.id in keys
    ]
    if converted:
        say(f"{origin}: converted {_listed(converted)}")
    return filled, converted


def _arrays(tensors: Tensors, role: str) -> tuple[Mapping[str, Array], str]:
    if not isinstance(tensors, Mapping):
        return read_tensors(Path(tensors)), os.fspath(tensors)
    try:  # The arrays are copied, since a fuzzer reuses its buffers.
        items = tensors.items()
        return {str(k): np.array(v.numpy() if hasattr(v, "numpy") else v) for k, v in items}, role
    except (ValueError, TypeError) as error:
        raise InputError(f"{role}: {error}") from None


def _item_bytes(dtype: str) -> int:
    return np.dtype(dtype).itemsize if dtype_kind(dtype) else 1


def bytes_of_values(graph: Graph, form: Format) -> dict[int, int]:
    kinds = {node.id: node.type for node in graph.parameters} | dict(form.types(graph))
    return {
        node_id: kind.elements * _item_bytes(kind.dtype)
        for node_id, kind in kinds.items()
        if isinstance(kind, TensorType)
    }


def _check_limits(graph: Graph, form: Format) -> None:
    require_few_operators(len(graph.operators))
    for node in graph.parameters:
        if not isinstance(node.type, TensorType) or not dtype_kind(node.type.dtype):
            raise InputError(
                f"parameter {node.name} has the type {node.type}, which no npz can hold"
            )
    sizes, types = bytes_of_values(graph, form), form.types(graph)
    for node_id, size in sizes.items():
        name = graph[node_id].name or graph[node_id].op
        require_within(
            size, MAX_TENSOR_BYTES, f"bytes of {name}, a {types.get(node_id, graph[node_id].type)}"
        )
    require_within(
        sum(sizes[node.id] for node in graph.parameters),
        MAX_TENSOR_BYTES,
        "bytes of all parameters",
    )


def supply(program: Program, inputs: Tensors | None, params: Tensors | None, say: Say) -> Supplied:
    form, spellings = program.form, program.spellings
    given = {
        role: _arrays(t, role)
        for role, t in (("inputs", inputs), ("params", params))
        if t is not None
    }
    graph = form.for_tensors(
        program.graph, {k: v for arrays, _ in given.values() for k, v in arrays.items()}
    )
    _check_limits(graph, form)

    def free() -> list[Node]:
        return [node for node in graph.parameters if node.value is None]

    conversions: list[str] = []
    if inputs is not None:
        arrays, origin = given["inputs"]
        filled, conversions = _match(arrays, free(), spellings, origin, say)
        if arrays and free() and not filled:
            wanted = _listed([node.name for node in free()])
            raise TensorError(
                f"{origin}: none of its tensors ({_listed(list(arrays))}) is named as a parameter ({wanted})"
            )
        graph = Edit(put=filled).apply(graph)
        if params is None and free() and not isinstance(inputs, Mapping):
            if (beside := Path(inputs).with_name("params.npz")).is_file() and beside != Path(
                inputs
            ):
                say(f"took the other parameters from {beside}, as constants")
                params = beside
    if params is not None:
        arrays, origin = given.get("params") or _arrays(params, "params")
        unnamed = free() if inputs is not None or "arr_0" not in arrays else free()[-len(arrays) :]
        constants, converted = _match(arrays, unnamed, spellings, origin, say)
        conversions += converted
        graph = Edit(
            put=[replace(node, kind=form.rules.leaf_kinds[-1]) for node in constants]
        ).apply(graph)
    # Parameters named `cut<id>` are renamed, since the search gives such names to the values that it cuts.
    clashing = [
        replace(n, name=f"{n.name}_") for n in graph.parameters if re.fullmatch(r"cut\d+_*", n.name)
    ]
    knows_constants = params is not None or program.knows_constants
    return Supplied(Edit(put=clashing).apply(graph), knows_constants, tuple(conversions))
