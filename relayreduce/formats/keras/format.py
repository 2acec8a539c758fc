"""The Keras format. A layer's operands are its inputs and then its weights."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relayreduce.errors import InputError
from relayreduce.formats import refit
from relayreduce.formats.base import Pair, Script
from relayreduce.formats.compiler import Program
from relayreduce.formats.python_text import array_literal
from relayreduce.formats.source import Source
from relayreduce.formats.tf_family import TfFamilyFormat, declared_inputs, program_key
from relayreduce.graph import Attrs, Domain, Graph, Kind, Node, Rules, Tensor, TensorType, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.oracle.runner import Effort, Outcome
from relayreduce.oracle.sides import Side

_WEIGHTS = "#weights"
_LAYOUTS = ("NCHW", "NHWC")
_MOST_INLINE_WEIGHTS = 1000
_IMPORTS = """os.environ["TF_USE_LEGACY_KERAS"] = "1"
import tf_keras as keras
from tf_keras.src import engine

keras.engine = engine
sys.modules.update({"keras": keras, "keras.engine": engine})  # TVM asks for Keras 2 by these names
"""
_BUILD = """

def build(runtime="tvm", layout="NCHW", **side):
    if runtime == "keras":
        return lambda: flatten(MODEL([INPUTS[name] for name in MODEL.input_names], training=False))
    axis = 1 if layout == "NCHW" else 3  # where TVM keeps an image's channels
    inputs = {k: np.moveaxis(x, 3, axis).copy() if x.ndim == 4 else x for k, x in INPUTS.items()}
    shapes = {name: array.shape for name, array in inputs.items()}
    module, weights = relay.frontend.from_keras(MODEL, shapes, layout=layout)
    module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    run = compile_module(module, inputs, **side)
    return lambda: [np.moveaxis(x, axis, 3) if x.ndim == 4 else x for x in run()]
"""


def _split(node: Node) -> tuple[tuple[int, ...], tuple[int, ...]]:
    count = len(node.inputs) - (node.attrs[_WEIGHTS].content if _WEIGHTS in node.attrs else 0)
    return node.inputs[:count], node.inputs[count:]


def _config(node: Node) -> dict[str, Any]:
    attrs = ((name, value) for name, value in node.attrs.items() if name != _WEIGHTS)
    return {
        name: json.loads(value.content) if isinstance(value, Verbatim) else value
        for name, value in attrs
    }


class KerasRules(Rules):
    leaf_kinds = (Kind.INPUT, Kind.LITERAL)

    def optional_attributes(self, node: Node) -> Sequence[str]:
        return [name for name in node.attrs if name != _WEIGHTS]

    def optional_operands(self, node: Node) -> Sequence[int]:
        inputs = _split(node)[0]
        return range(len(inputs)) if len(inputs) > 2 else ()

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        if node.op == "Reshape":
            shapes = refit.reshapes(
                node.attrs["target_shape"], before[0].known_shape[1:], after[0].known_shape[1:]
            )
            yield from ({**node.attrs, "target_shape": shape} for shape in shapes)
        elif len(after) > 1 and (kernel := after[1].known_shape):
            sizes = {"units": kernel[-1], "filters": kernel[-1], "kernel_size": kernel[:-2]}
            yield {name: sizes.get(name, value) for name, value in node.attrs.items()}

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        if node.op == "Embedding" and position == 0:
            return Domain(below=node.attrs["input_dim"])
        if node.op == "BatchNormalization":
            return Domain(positive=position == len(operands) - 1)
        shape = operands[position].known_shape
        return Domain(
            fan_in=math.prod(shape[:-1]) if position >= len(_split(node)[0]) and shape[1:] else None
        )


class KerasFormat(TfFamilyFormat):
    name, suffix, framework, backend, language = "Keras", ".h5", "keras", "keras_backend", "python"
    rules = KerasRules()

    @property
    def _custom(self) -> str | None:
        path = self.host.options.custom_layers
        return path and os.path.abspath(path)

    def read(self, source: Source) -> Graph:
        if self._custom and not self.host.options.trust:
            raise InputError("--custom-layers runs that file, so it needs --trust")
        self.suffix = ".keras" if source.data.startswith(b"PK") else ".h5"
        return self.load(source, custom=self._custom)

    def complete(self, side: Side, graph: Graph) -> Side:
        if side.layout not in (None, *_LAYOUTS):
            raise InputError(f"side '{side}': the layout is NCHW or NHWC")
        return super().complete(
            side if side.framework else replace(side, layout=side.layout or _LAYOUTS[0]), graph
        )

    def pairs(self, graph: Graph, good: Side | None, bad: Side | None) -> list[Pair]:
        pairs = super().pairs(graph, good, bad)
        other_layout = (Side(self.framework), Side(level=0, layout=_LAYOUTS[1]))
        return [*pairs, other_layout] if bad is None and (good is None or good.framework) else pairs

    def _description(self, graph: Graph, with_weights: bool) -> dict[str, Any]:
        steps = []
        for node in (node for node in graph if node.kind in (Kind.OP, Kind.ITEM)):
            inputs, weights = _split(node)
            kinds = [graph[weight].type for weight in weights]
            layer = {
                "class": node.op,
                "config": _config(node),
                "shapes": [isinstance(kind, TensorType) and kind.known_shape for kind in kinds],
                "weights": [graph[weight].value for weight in weights if with_weights],
            }
            steps.append(
                {
                    "key": str(node.id),
                    "operands": list(map(str, inputs)),
                    **(layer if node.op else node.attrs),
                }
            )
        held = {str(weight) for node in graph.operators for weight in _split(node)[1]}
        declared = [entry for entry in declared_inputs(graph) if entry[0] not in held]
        return {
            "declared": declared,
            "steps": steps,
            "outputs": list(map(str, graph.outputs)),
            "custom": self._custom,
        }

    def infer(self, graph: Graph) -> Types | None:
        weights = [graph[weight] for node in graph.operators for weight in _split(node)[1]]
        if any(weight.kind is Kind.INPUT and weight.value is not None for weight in weights):
            return None
        if any(graph[output].is_leaf for output in graph.outputs):
            return None
        description = self._description(graph, with_weights=False)
        if not all(shape for _, _, shape, _ in description["declared"]):
            return None  # Keras saves an input without a batch axis, but cannot load it
        return self.inferred(graph, description)

    def program(self, graph: Graph, side: Side) -> Program:
        inputs = graph.tensors(Kind.INPUT)
        if side.layout == "NCHW":
            inputs = {
                k: Tensor(np.moveaxis(t.array, 3, 1)) if t.array.ndim == 4 else t
                for k, t in inputs.items()
            }
        return {
            **self._description(graph, with_weights=True),
            "inputs": inputs,
            "key": program_key(graph),
        }

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        outcome = super().run(graph, side, effort)
        if side.layout != "NCHW":
            return outcome
        return replace(
            outcome,
            runs=[
                [np.moveaxis(x, 1, 3) if x.ndim == 4 else x for x in run] for run in outcome.runs
            ],
        )

    def _code(self, graph: Graph, with_weights: bool) -> str:
        names = {
            node.id: f"t{at}"
            for at, node in enumerate(n for n in graph if n.kind is not Kind.LITERAL)
        }
        lines = [
            f"{names[int(key)]} = keras.Input(batch_shape={shape}, dtype={dtype!a}, name={name!a})"
            for key, name, shape, dtype in declared_inputs(graph)
        ]
        for node in (node for node in graph if node.kind in (Kind.OP, Kind.ITEM)):
            inputs, weights = _split(node)
            operands = (
                names[inputs[0]] if len(inputs) == 1 else f"[{', '.join(names[i] for i in inputs)}]"
            )
            if node.kind is Kind.ITEM:
                lines.append(f"{names[node.id]} = {operands}[{node.attrs['index']}]")
                continue
            config = _config(node)
            is_plain = all(map(str.isidentifier, [node.op, *config])) and not any(
                isinstance(v, Verbatim) for k, v in node.attrs.items() if k != _WEIGHTS
            )
            layer = f"keras.layers.{node.op}({', '.join(f'{key}={value!a}' for key, value in config.items())})"
            if not is_plain or self._custom:
                saved = {"class_name": node.op, "config": config}
                layer = f"keras.layers.deserialize({saved!a}, CUSTOM, use_legacy_format=True)"
            values = [
                value.array for weight in weights if with_weights and (value := graph[weight].value)
            ]
            lines += (
                [f"layer = {layer}", f"{names[node.id]} = layer({operands})"]
                if values
                else [f"{names[node.id]} = {layer}({operands})"]
            )
            lines += [
                "layer.set_weights([",
                *(f"    {array_literal(array, '    ')}," for array in values),
                "])",
            ] * bool(values)
        ends = [
            ", ".join(names[i] for i in ids)
            for ids in ([node.id for node in graph.parameters], graph.outputs)
        ]
        return "\n".join([*lines, f"MODEL = keras.Model([{ends[0]}], [{ends[1]}])"])

    def text(self, graph: Graph) -> str:
        return self._code(graph, with_weights=False)

    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script:
        compiler = self.compiler(None)
        is_small = (
            sum(n.value.array.size for n in graph.leaves if n.value and not n.is_parameter)
            <= _MOST_INLINE_WEIGHTS
        )
        loading = (
            f"MODEL = keras.models.load_model(str(HERE / {file_name!a}), CUSTOM, compile=False)"
        )
        custom = (
            f"runpy.run_path({os.path.basename(self._custom)!a})  # your layers"
            if self._custom
            else "{}"
        )
        model = self._code(graph, with_weights=True) if is_small else loading
        body = (
            f"CUSTOM = {custom}\n" * ("CUSTOM" in model)
            + f"{model}\n\n{compiler.build_function}{_BUILD}"
        )
        imports = (
            "import runpy\n" * bool(self._custom) + f"{compiler.imports}\n\n{_IMPORTS}".rstrip()
        )
        return Script(imports, body, self.script_arguments, () if is_small else (file_name,))
