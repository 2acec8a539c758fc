"""Reads, type-checks and writes Keras models."""

from __future__ import annotations

import json
import os
from math import inf
from pathlib import Path
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.base import Program
from relayreduce.formats.keras import layout
from relayreduce.formats.keras.rules import WEIGHTS, KerasRules, inputs_and_weights
from relayreduce.formats.keras.worker import reader, sides, startup, writer
from relayreduce.formats.source import Source, read_file
from relayreduce.formats.tensorflow.family import RecipeFormat, declared_inputs
from relayreduce.formats.tensorflow.messages import Recipe, Step
from relayreduce.graph import Graph, Kind, Node, Tensor, TensorType, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import RELAY, Framework, Frontend, Layouts
from relayreduce.runners.messages import Payload
from relayreduce.runners.python_text import collection, literal
from relayreduce.runners.relay.script import binding
from relayreduce.workers import request
from relayreduce.workers.host import Host

_CUSTOM_FILE = "custom_layers.py"
_ALIASES = """\
os.environ["TF_USE_LEGACY_KERAS"] = "1"  # TVM expects Keras 2, under these names.
sys.modules["keras"], sys.modules["keras.engine"], keras.engine = keras, engine, engine"""


def _config(node: Node) -> dict[str, Any]:
    attrs = ((name, value) for name, value in node.attrs.items() if name != WEIGHTS)
    return {
        name: json.loads(value.content) if isinstance(value, Verbatim) else value
        for name, value in attrs
    }


def _arguments(node: Node, operands: list[str]) -> str:
    """Returns the arguments of a layer's call as Python source."""

    def code(value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(code, value))}]"
        if not isinstance(value, dict):
            return f"float('{value}')" if value != value or value in (inf, -inf) else ascii(value)
        if "#" in value:
            return str([*operands, "..."][value["#"]])
        return f"{{{', '.join(f'{key!a}: {code(item)}' for key, item in value.items())}}}"

    if "call" not in node.carried:
        return operands[0] if len(operands) == 1 else f"[{', '.join(operands)}]"
    positional, keywords = json.loads(node.carried["call"])
    named = [
        f"{name}={code(value)}" if name.isidentifier() else f"**{code({name: value})}"
        for name, value in keywords.items()
    ]
    return ", ".join([*map(code, positional), *named])


class KerasFormat(RecipeFormat):
    name, language = "Keras", "python"
    frontend = Frontend(
        startup.start,
        {RELAY: sides.keras_to_relay},
        Framework("keras", sides.keras_call),
        Layouts(
            ("NCHW", "NHWC", "NWC", "NDHWC"),
            "NCHW",
            layout.to_layout,
            layout.from_layout,
            ("NHWC",),
            layout.needed_by,
        ),
    )

    @property
    def _custom(self) -> str | None:
        path = self.host.options.custom_layers
        return path and os.path.abspath(path)

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        form = cls(host, ".keras" if source.data.startswith(b"PK") else ".h5", KerasRules())
        if form._custom and not host.options.trust:
            raise InputError("--custom-layers runs that file, so it needs --trust")
        data = Tensor(memoryview(source.data))
        graph = cls._load(
            source, host, request(reader.load, data, host.options.trust, form._custom)
        )
        return form._with_given(
            graph, request(reader.model_in, data, host.options.trust, form._custom)
        )

    def _recipe(self, graph: Graph, with_weights: bool = True) -> Recipe:
        steps = []
        for node in (node for node in graph if node.kind in (Kind.OP, Kind.ITEM)):
            inputs, weights = inputs_and_weights(node)
            step = Step(key=str(node.id), operands=list(map(str, inputs)))
            if node.kind is Kind.ITEM:
                step["index"] = node.attrs["index"]
            else:
                kinds = [graph[weight].type for weight in weights]
                step["op"], step["attrs"] = node.op, _config(node)
                step["call"] = node.carried.get("call")
                step["shapes"] = [isinstance(k, TensorType) and k.known_shape for k in kinds]
                step["weights"] = [graph[weight].value for weight in weights if with_weights]
            steps.append(step)
        held = {str(weight) for node in graph.operators for weight in inputs_and_weights(node)[1]}
        declared = [entry for entry in declared_inputs(graph) if entry[0] not in held]
        outputs = list(map(str, graph.outputs))
        return Recipe(declared=declared, steps=steps, outputs=outputs, custom=self._custom)

    def types(self, graph: Graph) -> Types:
        """Rejects well-typed models that Keras cannot build, which the cache of types alone would accept."""
        weights = [graph[i] for node in graph.operators for i in inputs_and_weights(node)[1]]
        is_fed = any(weight.kind is Kind.INPUT and weight.value is not None for weight in weights)
        returns_leaf = any(graph[i].is_leaf for i in graph.outputs)
        return {} if is_fed or returns_leaf else super().types(graph)

    def infer(self, graph: Graph) -> Types | None:
        recipe = self._recipe(graph, with_weights=False)
        if not all(shape for _, _, shape, _ in recipe["declared"]):
            return None  # Keras saves an input without a batch axis, but cannot load it.
        return self._inferred(graph, request(writer.infer, recipe))

    def file(self, graph: Graph) -> bytes:
        return self._saved(graph, writer.save, self.suffix)

    def written_payload(self, graph: Graph) -> Payload:
        return self._payload(graph, writer.model)

    def _code(self, graph: Graph, draft: Draft | None = None) -> str:
        """Returns the code that builds the model. Only that of a script, which has a `draft`, sets the weights."""
        named = (node for node in graph if node.kind is not Kind.LITERAL)
        names = {node.id: f"t{at}" for at, node in enumerate(named)}
        lines = [
            f"{names[int(key)]} = keras.Input(batch_shape={shape}, dtype={dtype!a}, name={name!a})"
            for key, name, shape, dtype in declared_inputs(graph)
        ]
        for node in (node for node in graph if node.kind in (Kind.OP, Kind.ITEM)):
            inputs, weights = inputs_and_weights(node)
            operands = _arguments(node, [names[i] for i in inputs])
            if node.kind is Kind.ITEM:
                lines.append(f"{names[node.id]} = {operands}[{node.attrs['index']}]")
                continue
            config = _config(node)
            is_plain = all(map(str.isidentifier, [node.op, *config])) and not any(
                isinstance(v, Verbatim) for k, v in node.attrs.items() if k != WEIGHTS
            )
            layer = f"keras.layers.{node.op}({', '.join(f'{key}={value!a}' for key, value in config.items())})"
            if not is_plain or self._custom:
                saved = {"class_name": node.op, "config": config}
                layer = f"keras.layers.deserialize({saved!a}, custom, use_legacy_format=True)"
            arrays = [value.array for weight in weights if (value := graph[weight].value)]
            values = [draft.tensor("weight", array) for array in arrays] if draft else []
            if values:
                lines += [f"layer = {layer}", f"{names[node.id]} = layer({operands})"]
                lines.append(collection("layer.set_weights([", values, "])"))
            else:
                lines.append(f"{names[node.id]} = {layer}({operands})")
        starts = ", ".join(names[node.id] for node in graph.parameters)
        ends = ", ".join(names[i] for i in graph.outputs)
        return "\n".join([*lines, f"model = keras.Model([{starts}], [{ends}])"])

    def text(self, graph: Graph) -> str:
        return self._code(graph)

    def script(self, draft: Draft) -> list[str]:
        draft.define(_ALIASES)
        model, custom = self._code(draft.graph, draft), "{}"
        if self._custom:
            path = draft.attach(_CUSTOM_FILE, read_file(Path(self._custom)))
            custom = f"runpy.run_path(str({path}))"
        shapes = literal({name: array.shape for name, array in draft.inputs.items()})
        chosen = literal(draft.side.layout)
        importing = (
            f"relay.frontend.from_keras(model, {shapes}, layout={chosen}{draft.importer_options()})"
        )
        lines = [model, f"mod, params = {importing}", binding("params")]
        return [f"custom = {custom}", *lines] if ", custom, " in model else lines


FORMAT = KerasFormat
