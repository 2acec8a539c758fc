"""Uses TVM to parse TVMScript, compare modules, infer types and load constants."""

from __future__ import annotations

from importlib import import_module
from typing import Any, TypeVar

import tvm
import tvm.script
from tvm import relax

from relayreduce.formats.tvmscript.worker.samples import blame_checked
from relayreduce.runners.worker.outputs import array_of
from relayreduce.workers.remote.messages import Call, perform


def loaded(metadata: Any) -> Any:
    """Loads metadata as TVM prints it, or makes it of a list of arrays."""
    if isinstance(metadata, str):
        return tvm.ir.load_json(metadata)
    return {"table": [relax.const(array.copy(), array.dtype.name) for array in metadata]}


def printed_names() -> dict[str, Any]:
    """Returns the global names that printed TVMScript uses."""
    names = {"I": tvm.script.ir, "R": import_module("tvm.script.parser.relax"), "TypeVar": TypeVar}
    if not hasattr(tvm, "tirx"):
        return {**names, "T": import_module("tvm.script.parser.tir")}
    layout = import_module("tvm.tirx.layout")
    return {**names, "T": import_module("tvm.script.parser.tirx"), "Axis": layout.Axis}


def _parsed(text: str, metadata: Any) -> Any:
    if metadata is None:
        return tvm.script.from_source(text)
    names = printed_names()
    names |= {"tvm": tvm, "ir": names["I"], "relax": names["R"], "tir": names["T"]}
    if hasattr(tvm, "tirx"):
        dialect = import_module("tvm.script.tirx")
        names |= {"tirx": dialect, "Tx": dialect.tile}
    return tvm.script.from_source(text, {**names, "metadata": loaded(metadata)})


def parse(text: str, metadata: Any = None) -> Any:
    with blame_checked(_parsed, text):
        return _parsed(text, metadata)


def has_name(dotted: str) -> bool:
    """Returns whether this TVM has a name such as `T.function`."""
    space, _, name = dotted.partition(".")
    scheduled = getattr(getattr(tvm, "s_tir", None), "script", None)
    return hasattr(scheduled if space == "Ts" else printed_names()[space], name)


def try_parsing(load: Call) -> None:
    perform(load)


def is_same(given: Call, written: Call) -> bool:
    equal = getattr(tvm.ir, "structural_equal", None) or import_module("tvm_ffi").structural_equal
    return bool(equal(perform(given), perform(written)))


def _name(var: Any) -> str:
    return str(var.name if hasattr(var, "name") else var.name_hint)


def _type_of(expression: Any) -> Any:
    return expression.ty if hasattr(expression, "ty") else expression.struct_info


def _plain_type(kind: Any) -> Any:
    if hasattr(kind, "fields"):
        return [_plain_type(field) for field in kind.fields]
    if not (hasattr(kind, "dtype") and hasattr(kind, "shape")) or kind.ndim < 0:
        return type(kind).__name__
    sizes = getattr(kind.shape, "values", None) or [None] * kind.ndim
    shape = [int(size) if type(size).__name__ == "IntImm" else "?" for size in sizes]
    dtype = str(getattr(kind.dtype, "dtype", kind.dtype)).removeprefix("T.")
    is_unknown = dtype in ("", "None", "void")
    return type(kind).__name__ if is_unknown else {"shape": shape, "dtype": dtype}


def infer(load: Call) -> dict[str, Any]:
    """Returns the type of each bound Relax variable, by name."""
    types = {}

    def visit(body: Any) -> None:
        for binding in (binding for block in body.blocks for binding in block.bindings):
            types[_name(binding.var)] = _plain_type(_type_of(binding.var))
            if isinstance(binding.value, relax.If):
                visit(binding.value.true_branch)
                visit(binding.value.false_branch)
            elif isinstance(binding.value, relax.Function):
                visit(binding.value.body)

    for function in perform(load).functions.values():
        if isinstance(function, relax.Function):
            visit(function.body)
    return types


def constants(saved: str) -> dict[str, Any]:
    def array(item: Any) -> Any:
        data: Any = getattr(item, "value", None) if not hasattr(item, "data") else item.data
        return array_of(data) if hasattr(data, "numpy") else None

    return {str(key): list(map(array, items)) for key, items in tvm.ir.load_json(saved).items()}
