"""Unpacks a `.pt2` archive. This module parses only its JSON and raw tensors, and never loads a pickle."""

from __future__ import annotations

import ast
import io
import json
import math
import re
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from packaging.version import Version

from relayreduce.errors import InputError
from relayreduce.graph import Tensor, TensorType
from relayreduce.graph.tensor import Array, dtype_kind
from relayreduce.graph.types import Dim
from relayreduce.limits import MAX_FILE_BYTES, MAX_TENSOR_BYTES, require_within
from relayreduce.python_syntax import syntax_tree

Json = Any
# The keys are the numbers that torch/_export/serde/schema.py gives to dtypes.
DTYPES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64"], 1)),
    **dict(enumerate(["float16", "float32", "float64", "complex32", "complex64"], 6)),
    **dict(enumerate(["complex128", "bool", "bfloat16"], 11)),
    **dict(enumerate(["uint16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz"], 28)),
    **dict(enumerate(["float8_e5m2fnuz", "float8_e8m0fnu", "uint32", "uint64"], 32)),
}
_STRIDED = 7
_NEWEST_SCHEMA = 8
_FIRST_WITH_OFFSETS = Version("2.13")  # This is the oldest release that is known to write them.
_HOW_TO_EXPORT = "torch.export.save(torch.export.export(model, inputs), 'model.pt2')"
# Up to torch 2.7, an archive has no top folder and its members have these names.
_OLD_GRAPH, _OLD_INPUTS = "serialized_exported_program.json", "serialized_example_inputs.pt"
_OLD_PICKLES = ("serialized_state_dict.pt", "serialized_constants.pt")


def size_text(expression: str) -> str:
    """Converts a sympy size to text like `2 * s0 + 1`, or to `?` if no `torch.export.Dim` can express the size."""

    def spelled(node: ast.expr) -> str:
        match node:
            case ast.Call(ast.Name("Symbol"), [ast.Constant(str(name))]):
                return name if re.fullmatch("s[0-9]+", name) else "?"
            case ast.Call(ast.Name("Integer"), [number]):
                return ast.unparse(number)
            case ast.Call(ast.Name("Add" | "Mul" as op), terms):
                return (" + " if op == "Add" else " * ").join(map(spelled, terms))
        return "?"

    text = spelled(syntax_tree(expression, mode="eval").body)
    return text if re.fullmatch(r"([0-9]+ \* )?s[0-9]+( \+ -?[0-9]+)?", text) else "?"


def example_size(size: Json) -> int:
    """Returns the value that a size had in the example inputs of the export."""
    return int(size["as_int"] if "as_int" in size else size["as_expr"]["hint"]["as_int"])


def type_of(meta: Json) -> TensorType:
    shape: list[Dim] = [
        int(size["as_int"]) if "as_int" in size else size_text(size["as_expr"]["expr_str"])
        for size in meta["sizes"]
    ]
    if meta["layout"] != _STRIDED:
        raise InputError("it takes, holds or gives a sparse tensor. Use `to_dense()`")
    if not dtype_kind(dtype := DTYPES[meta["dtype"]]):
        raise InputError(f"it takes, holds or gives a tensor of {dtype}, which numpy lacks")
    return TensorType(tuple(shape), dtype)


def _array(storage: bytes, meta: Json) -> Array:
    """Returns a tensor as a view of its raw storage. numpy checks that the strides stay inside `storage`."""
    dtype, shape = np.dtype(type_of(meta).dtype), list(map(example_size, meta["sizes"]))
    require_within(math.prod(shape) * dtype.itemsize, MAX_TENSOR_BYTES, "bytes of a tensor")
    if not storage:  # Like torch, use zeros for a tensor that is empty or has no saved values.
        return np.zeros(shape, dtype)
    steps = (meta["storage_offset"], *meta["strides"])
    offset, *strides = (example_size(step) * dtype.itemsize for step in steps)
    return np.ndarray(shape, dtype, storage, offset, strides)


class _Zip:
    """Reads a zip file's members without the top folder, to which torch may give any name."""

    def __init__(self, data: bytes) -> None:
        self._zip = zipfile.ZipFile(io.BytesIO(data))
        members = [m for m in self._zip.infolist() if not m.filename.startswith("__MACOSX/")]
        require_within(sum(m.file_size for m in members), MAX_FILE_BYTES, "unpacked size in bytes")
        is_flat = _OLD_GRAPH in self._zip.namelist()
        self.members = {m.filename.split("/", 0 if is_flat else 1)[-1]: m for m in members}

    def read(self, name: str) -> bytes:
        return self._zip.read(self.members[name])


class Archive:
    def __init__(self, data: bytes) -> None:
        self._zip = _Zip(data)
        members = self._zip.members
        names = [m[1] for m in map(re.compile(r"models/(.*)\.json").fullmatch, members) if m]
        if not names and _OLD_GRAPH not in members:
            is_pickle = "data.pkl" in members
            what = "a pickle from torch.save or TorchScript" if is_pickle else "no exported program"
            raise InputError(f"it holds {what}. Save the model with {_HOW_TO_EXPORT}")
        if len(names) > 1 and "model" not in names:
            raise InputError(f"it holds {len(names)} models. Save the one that fails by itself")
        self._name = names[0] if len(names) == 1 else "model"
        graph = f"models/{self._name}.json" if names else _OLD_GRAPH
        self.program: Json = json.loads(self._zip.read(graph))
        if (schema := self.program["schema_version"]["major"]) > _NEWEST_SCHEMA:
            raise InputError(
                f"it has version {schema} of torch's schema, and the newest known is {_NEWEST_SCHEMA}"
            )

    @property
    def torch_version(self) -> str | None:
        """Returns the torch release that saved the model, without a build suffix such as `+cu130`."""
        found = re.match(r"[0-9]+\.[0-9]+\.[0-9]+", self.program.get("torch_version", ""))
        return found[0] if found else None

    def _entries(self) -> Iterator[tuple[str, str, Json]]:
        for kind in ("weights", "constants"):
            if (config := f"data/{kind}/{self._name}_{kind}_config.json") in self._zip.members:
                for name, entry in json.loads(self._zip.read(config))["config"].items():
                    yield name, f"data/{kind}/{entry['path_name']}", entry

    def raw_tensors(self) -> dict[str, Tensor]:
        """Returns the parameters, buffers and constants that are not pickled, by their names in the model."""
        tensors: dict[str, Tensor] = {}
        tied: dict[str, Tensor] = {}
        total = 0
        for name, member, entry in self._entries():
            if not entry["use_pickle"]:
                if (key := f"{member}{entry['tensor_meta']}") not in tied:
                    array = _array(self._zip.read(member), entry["tensor_meta"])
                    require_within(total := total + array.nbytes, MAX_TENSOR_BYTES, "its weights")
                    tied[key] = Tensor(array)
                tensors[name] = tied[key]
        return tensors

    def pickles(self) -> list[tuple[str, bytes]]:
        """Returns the pickled weights. A pickle with a name holds one tensor, and one without holds a dict of them."""
        whole = (*_OLD_PICKLES, f"data/weights/{self._name}.pt", f"data/constants/{self._name}.pt")
        found = [(name, member) for name, member, entry in self._entries() if entry["use_pickle"]]
        found += [("", member) for member in whole if member in self._zip.members]
        return [(name, data) for name, member in found if (data := self._zip.read(member))]

    def example_inputs(self, metas: Sequence[Json]) -> list[Array] | None:
        """Returns the example inputs, which torch saves as a pickle with their raw storages in order beside it.

        The graph describes each input, so the pickle is not read. If inputs share a storage, the result is None.
        """
        for member in {f"data/sample_inputs/{self._name}.pt", _OLD_INPUTS} & set(self._zip.members):
            try:
                saved = _Zip(self._zip.read(member))
                if sum(name.startswith("data/") for name in saved.members) == len(metas):
                    storages = [saved.read(f"data/{at}") for at in range(len(metas))]
                    arrays = list(map(_array, storages, metas))
                    # Older releases write the offset 0 for a part of a larger tensor too.
                    pairs = zip(arrays, storages, strict=True)
                    is_part = any(x.nbytes < len(data) for x, data in pairs)
                    is_old = Version(self.torch_version or "0") < _FIRST_WITH_OFFSETS
                    return None if is_part and is_old else arrays
            except (zipfile.BadZipFile, KeyError, TypeError, ValueError):
                break  # Example inputs are optional, and may have been replaced after the export.
        return None
