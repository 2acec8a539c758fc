"""Reads and writes TensorFlow graphs. A constant operand that acts as a setting is the attribute `#<position>`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import cast

from relayreduce.formats.base import Program
from relayreduce.formats.source import Source
from relayreduce.formats.tensorflow import is_text
from relayreduce.formats.tensorflow.family import RecipeFormat, declared_inputs
from relayreduce.formats.tensorflow.messages import Recipe, Step
from relayreduce.formats.tensorflow.rules import TensorFlowRules
from relayreduce.formats.tensorflow.worker import reader, sides, startup, writer
from relayreduce.graph import Graph, Kind, Node, Tensor, TupleType, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import RELAY, Framework, Frontend, Layouts
from relayreduce.runners.messages import Payload
from relayreduce.runners.python_text import literal, string_literal
from relayreduce.runners.relay.script import binding
from relayreduce.workers import request
from relayreduce.workers.host import Host

_LONGEST_INLINE_TEXT = 12_000


def _steps(members: Mapping[RegionKey, list[Node]], key: RegionKey) -> list[Step]:
    steps = []
    for node in (node for node in members[key] if node.kind not in (Kind.INPUT, Kind.PARAM)):
        attrs = {
            k: {v.form: v.content} if isinstance(v, Verbatim) else v for k, v in node.attrs.items()
        }
        regions = [
            {
                "params": list(map(str, region.params)),
                "steps": _steps(members, (node.id, position)),
                "result": str(region.result),
            }
            for position, region in enumerate(node.regions)
        ]
        operator = {"op": node.op, "attrs": attrs, "regions": regions}
        content = {"value": node.value} if node.is_leaf else operator if node.op else attrs
        operands = list(map(str, node.inputs))
        steps.append(cast(Step, {"key": str(node.id), "operands": operands, **content}))
    return steps


class TensorFlowFormat(RecipeFormat):
    name = "TensorFlow"
    frontend = Frontend(
        startup.start,
        {RELAY: sides.tensorflow_to_relay},
        Framework("tensorflow", sides.tensorflow_session),
        Layouts(("NHWC", "NCHW", "NDHWC", "NCDHW")),
    )

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        path = source.path and source.path.absolute()
        folder = path and (
            path if path.is_dir() else path.parent if path.name == "saved_model.pb" else None
        )
        suffix = ".pbtxt" if is_text(source) else ".pb"
        data = source.text.text if is_text(source) else Tensor(memoryview(source.data))
        outputs, path_text = list(host.options.outputs), str(folder) if folder else None
        load = request(reader.load, data, path_text, outputs, host.options.trust)
        own_model = request(reader.model_in, data, path_text, outputs, host.options.trust)
        form = cls(host, suffix, TensorFlowRules())
        return form._with_given(cls._load(source, host, load), own_model)

    def _recipe(self, graph: Graph) -> Recipe:
        unused = dict(graph.extras.get("functions", ()))
        texts = [repr([node.attrs for node in graph])]
        for text in texts:
            texts += [unused.pop(name) for name in list(unused) if name in text]
        return {
            "declared": declared_inputs(graph),
            "steps": _steps(members_by_region(graph), MAIN),
            "functions": texts[1:],
            "producer": graph.extras.get("producer", 0),
            "outputs": list(map(str, graph.outputs)),
        }

    def infer(self, graph: Graph) -> Types | None:
        types = self._inferred(graph, request(writer.infer, self._recipe(graph)))
        is_sound = types and not any(isinstance(types.get(i), TupleType) for i in graph.outputs)
        return types if is_sound else None

    def text(self, graph: Graph) -> str:
        types, members = self.types(graph), members_by_region(graph)
        names = {node.id: node.name or f"t{at}" for at, node in enumerate(graph)}

        def lines(key: RegionKey, indent: str) -> Iterator[str]:
            for node in members[key]:
                plain = {k: v for k, v in node.attrs.items() if not isinstance(v, (Verbatim, str))}
                words = [*(names[i] for i in node.inputs), *(f"{k}={v}" for k, v in plain.items())]
                call = f"{node.op or node.kind.value}({', '.join(words)})"
                yield f"{indent}{names[node.id]}: {types.get(node.id)} = {call}"
                for position, region in enumerate(node.regions):
                    yield from lines((node.id, position), f"{indent}    ")
                    yield f"{indent}    return {names[region.result]}"

        return "\n".join(lines(MAIN, ""))

    def file(self, graph: Graph) -> bytes:
        return self._saved(graph, writer.save, self.suffix)

    def written_payload(self, graph: Graph) -> Payload:
        return self._payload(graph, writer.model)

    def script(self, draft: Draft) -> list[str]:
        text = self._saved(draft.graph, writer.save, ".pbtxt").decode()
        # Protobuf prints every brace on a line of its own, and one line for each node reads better.
        text = re.sub(r"\n +|\n(?=\})", " ", text)
        model = f"text_format.Parse({string_literal(text)}, tf.GraphDef())"
        if len(text) > _LONGEST_INLINE_TEXT:
            data = f"({draft.attach(draft.file_name)}).read_bytes()"
            if self.suffix == ".pb":
                model = f"tf.GraphDef.FromString({data})"
            else:
                model = f"text_format.Parse({data}, tf.GraphDef())"
        shapes = literal({name: array.shape for name, array in draft.inputs.items()})
        outputs = literal([f"output_{at}" for at in range(len(draft.graph.outputs))])
        arguments = f"graph, {literal(draft.side.layout or 'NHWC')}, {shapes}, {outputs}"
        has_constants = any(node.kind is not Kind.INPUT for node in draft.graph.leaves)
        return [
            f"graph = {model}",
            f"mod, params = relay.frontend.from_tensorflow({arguments}{draft.importer_options()})",
            "mod = relay.transform.RemoveUnusedFunctions()(mod)",
            *([binding("params")] if has_constants else []),
        ]


FORMAT = TensorFlowFormat
