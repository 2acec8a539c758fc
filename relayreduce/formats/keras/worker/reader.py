"""Loads a Keras model into a flat list of layers."""

from __future__ import annotations

import inspect
import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import h5py
import numpy as np
import tensorflow as tf

from relayreduce.formats.keras.worker.writer import custom_objects, keras
from relayreduce.formats.tensorflow.worker.types import plain_type
from relayreduce.graph.plain import PlainGraph, PlainNode
from relayreduce.workers.remote.messages import RefusedError

_RUNS_CODE = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "__lambda__")
_FOR_TRAINING = ("initializer", "regularizer", "constraint", "trainable", "name", "input_shape")


def _objects_in(config: Any) -> Iterator[dict[str, Any]]:
    if isinstance(config, dict):
        if "class_name" in config:
            yield config
        config = list(config.values())
    for inner in config if isinstance(config, list) else ():
        yield from _objects_in(inner)


def _vet(data: bytes, is_trusted: bool) -> None:
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            version = json.loads(archive.read("metadata.json"))["keras_version"]
            config = archive.read("config.json")
    else:
        with h5py.File(io.BytesIO(data)) as file:
            if "model_config" not in file.attrs:
                raise RefusedError("it holds weights but no model. Save it with model.save()")
            version, config = file.attrs.get("keras_version", ""), file.attrs["model_config"]
    if str(version).startswith("3"):
        raise RefusedError(
            f"Keras {version} saved it, and TVM imports only Keras 2. Build and save the model with "
            "tf_keras (TF_USE_LEGACY_KERAS=1), or export it to ONNX and shrink that"
        )
    for_weights = (keras.initializers, keras.regularizers, keras.constraints)
    homes = (keras, keras.layers, keras.mixed_precision, *for_weights)
    for found in () if is_trusted else _objects_in(json.loads(config)):
        name, module = found["class_name"], str(found.get("module") or "keras")
        is_class = any(inspect.isclass(getattr(home, name, None)) for home in homes)
        is_stock = is_class or name in ("Functional", "__tuple__")
        if name in _RUNS_CODE or not is_stock or module.split(".")[0] not in ("keras", "tf_keras"):
            raise RefusedError(
                f"its {name} runs code when loaded. Give --trust, and --custom-layers FILE for layers of your own"
            )


def _defaults(layer: Any) -> dict[str, Any]:
    """Returns a layer's default settings. A layer with its own `from_config` may need every setting but dtype."""
    if type(layer).from_config.__func__ is not keras.layers.Layer.from_config.__func__:
        return {"dtype": "float32"}
    parameters = inspect.signature(type(layer).__init__).parameters.values()
    plain = {p.name: list(p.default) if type(p.default) is tuple else p.default for p in parameters}
    return {"dtype": "float32", **plain}


def _settings(layer: Any) -> dict[str, Any]:
    config = json.loads(json.dumps(layer.get_config(), default=lambda x: np.asarray(x).tolist()))
    defaults = _defaults(layer)
    return {
        name: {"json": json.dumps(value)} if "{" in json.dumps(value) else value
        for name, value in config.items()
        if not name.endswith(_FOR_TRAINING) and (name not in defaults or value != defaults[name])
    }


def _arguments(call: Any) -> str | None:
    """Returns a layer call's arguments as JSON, or None if they are just one tensor or one list of tensors.

    `{"#": N}` stands for operand N, and the index after the last operand stands for the `...` of a slice.
    """
    tensors = call.keras_inputs
    slots = {id(tensor): {"#": at} for at, tensor in enumerate([*tensors, ...])}
    keywords = {name: value for name, value in call.call_kwargs.items() if name != "name"}
    plain = [list(tensors)] if len(tensors) > 1 else tensors

    def as_json(*arguments: Any) -> str:
        return json.dumps(arguments, default=lambda x: slots.get(id(x)) or np.asarray(x).tolist())

    given = as_json(call.call_args, keywords)
    return None if given == as_json(plain, {}) else given


def _flatten(
    model: Any, inputs: list[int], nodes: list[PlainNode], weights: dict[int, list[int]]
) -> list[int]:
    """Adds a model's layers to `nodes`, inlining nested models. A shared layer's calls share its weight nodes."""

    def add(**node: Any) -> int:
        nodes.append(cast(PlainNode, node))
        return len(nodes) - 1

    known = dict(zip(map(id, model.inputs), inputs))
    for depth in sorted(model._nodes_by_depth, reverse=True):
        for call in (call for call in model._nodes_by_depth[depth] if not call.is_input):
            layer, operands = call.layer, [known[id(tensor)] for tensor in call.keras_inputs]
            outputs = tf.nest.flatten(call.outputs)
            if isinstance(layer, keras.Model):
                results = _flatten(layer, operands, nodes, weights)
            else:
                if id(layer) not in weights:
                    arrays = layer.get_weights()
                    weights[id(layer)] = [add(kind="literal", value=array) for array in arrays]
                attrs = {**_settings(layer), "#weights": {"note": len(weights[id(layer)])}}
                whole = add(
                    kind="op",
                    op=type(layer).__name__,
                    inputs=operands + weights[id(layer)],
                    attrs=attrs,
                    place=layer.name,
                    carried={"call": arguments} if (arguments := _arguments(call)) else {},
                )
                results = [whole]
                if len(outputs) != 1:
                    results = [
                        add(kind="item", inputs=[whole], attrs={"index": at})
                        for at in range(len(outputs))
                    ]
            known.update(zip(map(id, outputs), results))
    return [known[id(tensor)] for tensor in model.outputs]


def model_in(data: Any, is_trusted: bool, custom: str | None) -> Any:
    content = data.tobytes()
    _vet(content, is_trusted)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras" if content.startswith(b"PK") else "model.h5")
        path.write_bytes(content)
        return keras.models.load_model(
            str(path), custom_objects(custom), compile=False, safe_mode=not is_trusted
        )


def load(data: Any, is_trusted: bool, custom: str | None) -> PlainGraph:
    model = model_in(data, is_trusted, custom)
    nodes: list[PlainNode] = [
        {"kind": "input", "name": name, "type": plain_type(x)}
        for name, x in zip(model.input_names, model.inputs)
    ]
    outputs = _flatten(model, list(range(len(nodes))), nodes, {})
    nodes.append({"kind": "tuple", "inputs": outputs})
    return {"nodes": nodes, "main": {"result": outputs[0] if len(outputs) == 1 else len(nodes) - 1}}
