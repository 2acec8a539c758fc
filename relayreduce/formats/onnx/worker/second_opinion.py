"""Has onnxruntime confirm each result of `onnx.reference`, which has mistakes of its own.

Where onnxruntime lacks an operator's kernel, it runs it in a dtype or an opset that it has.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from relayreduce.runners.messages import Built
from relayreduce.workers.remote.messages import Outputs, RefusedError

# onnxruntime has most kernels for these. int64 changes last, since sizes, axes and indices need it.
_SUBSTITUTES: tuple[dict[str, str], ...] = (
    {},
    {"float": "float32"},
    {"float": "float32", "int": "int64"},
    {"float": "float32", "int": "int32"},
    {"float": "float32", "int": "float32"},
    {"float": "float32", "int": "float32", "int64": "float32", "bool": "float32"},
)
_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_IR_VERSION = 8  # It is the first with local functions, and every onnxruntime in use reads it.
_RTOL = 1e-4


def _substitute(dtype: Any, substitutes: Mapping[str, str]) -> Any:
    name = np.dtype(dtype).name
    kind = next((kind for kind in ("float", "int", "bool") if kind in name), "")
    return np.dtype(substitutes.get("int64" if name == "int64" else kind, dtype))


def _converted(value: Any, substitutes: Mapping[str, str]) -> Any:
    if isinstance(value, list):
        return [_converted(item, substitutes) for item in value]
    array = np.asarray(value)
    return array.astype(_substitute(array.dtype, substitutes))


def _convert_within(message: Any, substitutes: Mapping[str, str]) -> None:
    """Changes the dtypes in a part of a model: of its tensors, its declared types and its casts."""

    def code_for(code: int) -> int:
        if not code:
            return code
        dtype = _substitute(helper.tensor_dtype_to_np_dtype(code), substitutes)
        return helper.np_dtype_to_tensor_dtype(dtype)

    if isinstance(message, onnx.TensorProto):
        array = _converted(numpy_helper.to_array(message), substitutes)
        message.CopyFrom(numpy_helper.from_array(array, message.name))
    elif isinstance(message, onnx.TypeProto.Tensor):
        message.elem_type = code_for(message.elem_type)
    elif isinstance(message, onnx.AttributeProto) and message.name in _DTYPE_ATTRIBUTES:
        message.i = code_for(message.i)
    else:
        for field, value in message.ListFields():
            if field.message_type is not None:
                for part in [value] if hasattr(value, "ListFields") else value:
                    _convert_within(part, substitutes)


def _names_used(node: Any) -> Iterator[str]:
    """Yields a node's operands, and all that its branches and bodies read."""
    yield from node.input
    for attribute in node.attribute:
        for graph in [attribute.g, *attribute.graphs]:
            yield from (output.name for output in graph.output)
            for inner in graph.node:
                yield from _names_used(inner)


def _declared(name: str, value: Any) -> Any:
    if isinstance(value, list):
        code = helper.np_dtype_to_tensor_dtype(value[0].dtype)
        return helper.make_tensor_sequence_value_info(name, code, None)
    code = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, code, value.shape)


def _opsets(model: Any, node: Any) -> Iterator[int]:
    """Yields the model's opset, and then the earlier ones in which the operator was defined."""
    own = next((opset.version for opset in model.opset_import if not opset.domain), 1)
    yield own
    schemas = onnx.defs.get_all_schemas_with_history()
    starts = {x.since_version for x in schemas if (x.domain, x.name) == (node.domain, node.op_type)}
    yield from sorted((start for start in starts if start < own), reverse=True)


def _alone(model: Any, node: Any, operands: Mapping[str, Any], opset: int) -> Any:
    inputs = [_declared(name, value) for name, value in operands.items()]
    outputs = [onnx.ValueInfoProto(name=name) for name in node.output if name]
    opsets = [helper.make_opsetid("", opset), *(x for x in model.opset_import if x.domain)]
    graph = helper.make_graph([node], "alone", inputs, outputs)
    return helper.make_model(
        graph, ir_version=_IR_VERSION, opset_imports=opsets, functions=model.functions
    )


def _opinion(
    model: Any, node: Any, operands: Mapping[str, Any], session: Callable[[bytes], Built]
) -> Outputs | None:
    """Returns onnxruntime's results for the nearest form of a node that it runs."""
    for opset in _opsets(model, node):
        for substitutes in _SUBSTITUTES:
            # onnxruntime's errors share no base class.
            with contextlib.suppress(Exception):
                given = {name: _converted(x, substitutes) for name, x in operands.items()}
                alone = _alone(model, node, given, opset)
                for part in [*alone.graph.node, *alone.functions] if substitutes else ():
                    _convert_within(part, substitutes)
                return session(alone.SerializeToString())(given, 1)[0]
    return None


def _agree(result: Any, opinion: Any) -> bool:
    if result.shape != opinion.shape:
        return False
    if "float" not in result.dtype.name:
        return bool(np.array_equal(result, opinion.astype(result.dtype)))
    import ml_dtypes  # A user's interpreter may lack it, and needs it only here.

    rtol = max(_RTOL, 2 * float(ml_dtypes.finfo(result.dtype).eps))  # type: ignore[no-untyped-call]
    expected = opinion.astype(result.dtype).astype(float)
    sizes = np.abs(expected[np.isfinite(expected)])
    atol = rtol * float(np.median(sizes[sizes > 0])) if sizes.any() else 0
    return bool(np.allclose(result.astype(float), expected, rtol, atol, equal_nan=True))


def require_confirmed(
    model: Any,
    values: Mapping[str, Any],
    session: Callable[[bytes], Built],
    arrays_in: Callable[[Any], Outputs],
) -> None:
    """Raises unless onnxruntime gives each node's `values` too, from those of its operands."""
    for node in (node for node in model.graph.node if node.op_type != "Constant"):
        operands = {name: values[name] for name in _names_used(node) if name and name in values}
        results = arrays_in([values[name] for name in node.output if name])
        with np.errstate(all="ignore"):
            opinions = _opinion(model, node, operands, session)
            if opinions is None:
                raise RefusedError(f"onnxruntime runs no form of {node.op_type} to confirm it")
            if len(opinions) != len(results) or not all(map(_agree, results, opinions)):
                raise RefusedError(f"onnxruntime gives other values for {node.op_type}")
