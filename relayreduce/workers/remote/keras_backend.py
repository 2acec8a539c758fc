"""Keras models: loaded into a flat list of layers, rebuilt from one, run, and imported into TVM."""

from __future__ import annotations

import importlib
import inspect
import io
import json
import runpy
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from . import relay_models
from .server import note
from .tf_common import RefusedError, tensor_type, tf
from .tf_common import start as start

Json = dict[str, Any]
keras: Any = importlib.import_module("tf_keras")
keras.engine = importlib.import_module("tf_keras.src.engine")
sys.modules.update({"keras": keras, "keras.engine": keras.engine})  # as from_keras asks for them
_RUNS_CODE = ("Lambda", "TFOpLambda", "SlicingOpLambda", "TensorFlowOpLayer", "__lambda__")
_FOR_TRAINING = (
    "initializer",
    "regularizer",
    "constraint",
    "trainable",
    "name",
    "batch_input_shape",
    "input_shape",
)


def _custom(path: str | None) -> Json:
    defined = runpy.run_path(path) if path else {}
    return {name: value for name, value in defined.items() if callable(value)}


def _objects_in(config: Any) -> Iterator[Json]:
    if isinstance(config, dict) and "class_name" in config:
        yield config
    for inner in (
        config.values() if isinstance(config, dict) else config if isinstance(config, list) else ()
    ):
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
    for found in () if is_trusted else _objects_in(json.loads(config)):
        name, module = found["class_name"], str(found.get("module") or "keras")
        homes = (
            keras.layers,
            keras.initializers,
            keras.regularizers,
            keras.constraints,
            keras,
            keras.mixed_precision,
        )
        is_stock = name in ("Functional", "__tuple__") or any(
            inspect.isclass(getattr(home, name, None)) for home in homes
        )
        if name in _RUNS_CODE or not is_stock or module.split(".")[0] not in ("keras", "tf_keras"):
            raise RefusedError(
                f"its {name} runs code when loaded. Give --trust, and --custom-layers FILE for layers of your own"
            )


def _defaults(layer: Any) -> Json:
    """The settings that can be left out. A layer that reads its own config may need them all."""
    if type(layer).from_config.__func__ is not keras.layers.Layer.from_config.__func__:
        return {"dtype": "float32"}
    parameters = inspect.signature(type(layer).__init__).parameters.values()
    plain = {p.name: list(p.default) if type(p.default) is tuple else p.default for p in parameters}
    return {"dtype": "float32", **plain}


def _settings(layer: Any) -> Json:
    config = json.loads(json.dumps(layer.get_config(), default=lambda x: np.asarray(x).tolist()))
    defaults = _defaults(layer)
    return {
        name: {"json": json.dumps(value)} if "{" in json.dumps(value) else value
        for name, value in config.items()
        if not name.endswith(_FOR_TRAINING) and (name not in defaults or value != defaults[name])
    }


def _flatten(
    model: Any, inputs: list[int], nodes: list[Json], weights: dict[int, list[int]]
) -> list[int]:
    """Nested models are opened up. A shared layer becomes one for each call, on the same weights."""

    def add(**node: Any) -> int:
        nodes.append(node)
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
                    weights[id(layer)] = [
                        add(kind="literal", value=array) for array in layer.get_weights()
                    ]
                attrs = {**_settings(layer), "#weights": {"note": len(weights[id(layer)])}}
                whole = add(
                    kind="op",
                    op=type(layer).__name__,
                    inputs=operands + weights[id(layer)],
                    attrs=attrs,
                    place=layer.name,
                )
                results = (
                    [whole]
                    if len(outputs) == 1
                    else [
                        add(kind="item", inputs=[whole], attrs={"index": at})
                        for at in range(len(outputs))
                    ]
                )
            known.update(zip(map(id, outputs), results))
    return [known[id(tensor)] for tensor in model.outputs]


def load(data: Any, is_trusted: bool, custom: str | None) -> Json:
    content = data.tobytes()
    _vet(content, is_trusted)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.keras" if content.startswith(b"PK") else "model.h5")
        path.write_bytes(content)
        model = keras.models.load_model(
            str(path), _custom(custom), compile=False, safe_mode=not is_trusted
        )
    nodes = [
        {"kind": "input", "name": name, "type": tensor_type(x)}
        for name, x in zip(model.input_names, model.inputs)
    ]
    outputs = _flatten(model, list(range(len(nodes))), nodes, {})
    nodes.append({"kind": "tuple", "inputs": outputs})
    return {"nodes": nodes, "main": {"result": outputs[0] if len(outputs) == 1 else len(nodes) - 1}}


def _build(program: Json) -> tuple[Any, Json]:
    keras.backend.clear_session()
    custom = _custom(program["custom"])
    values = {
        key: keras.Input(batch_shape=shape, dtype=dtype, name=name)
        for key, name, shape, dtype in program["declared"]
    }
    inputs = list(values.values())
    for step in program["steps"]:
        operands = [values[key] for key in step["operands"]]
        if "index" in step:
            values[step["key"]] = operands[0][step["index"]]
            continue
        layer = keras.layers.deserialize(
            {"class_name": step["class"], "config": step["config"]}, custom, use_legacy_format=True
        )
        values[step["key"]] = layer(operands if len(operands) > 1 else operands[0])
        if [list(weight.shape) for weight in layer.weights] != step["shapes"]:
            raise ValueError("the weights do not fit the layer")
        if step["weights"]:
            layer.set_weights(step["weights"])
    return keras.Model(inputs, [values[key] for key in program["outputs"]]), values


def infer(program: Json) -> Json:
    values = _build(program)[1].items()
    return {
        key: list(map(tensor_type, v)) if isinstance(v, (list, tuple)) else tensor_type(v)
        for key, v in values
    }


def save(program: Json, suffix: str) -> Any:
    with tempfile.TemporaryDirectory() as folder:
        _build(program)[0].save(f"{folder}/model{suffix}")
        return np.fromfile(f"{folder}/model{suffix}", np.uint8)


def run_own(program: Json) -> list[list[Any]]:
    model = _build(program)[0]
    note(phase="run")
    return [
        [
            x.numpy()
            for x in tf.nest.flatten(model(list(program["inputs"].values()), training=False))
        ]
    ]


def _imported(program: Json, side: Json) -> Any:
    shapes = {name: array.shape for name, array in program["inputs"].items()}
    return relay_models.frontend.from_keras(_build(program)[0], shapes, layout=side["layout"])


_calls = relay_models.ModelCalls(_imported)
run, run_fast, trail, lowered = _calls.run, _calls.run_fast, _calls.trail, _calls.lowered
