"""The TensorFlow format. A constant operand that is really a setting is the attribute `#<position>`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from relayreduce.formats import refit
from relayreduce.formats.base import Pair, Script
from relayreduce.formats.compiler import Program
from relayreduce.formats.python_text import string_literal
from relayreduce.formats.source import Source
from relayreduce.formats.tf_family import TfFamilyFormat, declared_inputs, program_key
from relayreduce.graph import Attrs, Domain, Graph, Kind, Node, Rules, TensorType, TupleType, Types
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region
from relayreduce.oracle.sides import Side

_LONGEST_INLINE_TEXT = 12_000
_BUILD = """

def build(runtime="tvm", layout="NHWC", **side):
    if runtime == "tensorflow":
        session = tf.Session(graph=tf.Graph())
        with session.graph.as_default():
            tf.import_graph_def(tf.GraphDef.FromString(GRAPH.SerializeToString()), name="")
        feeds = {f"{name}:0": array for name, array in INPUTS.items()}
        return lambda: [np.asarray(x) for x in session.run([f"{name}:0" for name in OUTPUTS], feeds)]
    shapes = {name: array.shape for name, array in INPUTS.items()}
    module, weights = relay.frontend.from_tensorflow(GRAPH, layout, shapes, OUTPUTS)
    module = relay.transform.RemoveUnusedFunctions()(module)  # level 0 is very slow on the prelude
    module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    return compile_module(module, INPUTS, **side)
"""


class TensorFlowRules(Rules):
    leaf_kinds = (Kind.INPUT, Kind.LITERAL)

    def optional_attributes(self, node: Node) -> Sequence[str]:
        """None: TVM's importer does not know the defaults, so a graph spells them out."""
        return ()

    def refit(
        self, node: Node, before: Sequence[TensorType], after: Sequence[TensorType]
    ) -> Iterator[Attrs]:
        if node.op == "Reshape" and "#1" in node.attrs:
            shapes = refit.reshapes(node.attrs["#1"], before[0].known_shape, after[0].known_shape)
            yield from ({**node.attrs, "#1": shape} for shape in shapes)

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        if node.op.startswith("Gather") and position == 1:
            return Domain(below=min(operands[0].known_shape, default=1))
        return Domain(positive=node.op in ("Sqrt", "Rsqrt", "Log"))


def _steps(members: Mapping[RegionKey, list[Node]], key: RegionKey) -> list[dict[str, Any]]:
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
        steps.append({"key": str(node.id), "operands": list(map(str, node.inputs)), **content})
    return steps


class TensorFlowFormat(TfFamilyFormat):
    name, suffix, framework, backend = "TensorFlow", ".pb", "tensorflow", "tf_backend"
    rules = TensorFlowRules()

    def read(self, source: Source) -> Graph:
        path = source.path and source.path.absolute()
        folder = path and (
            path if path.is_dir() else path.parent if path.name == "saved_model.pb" else None
        )
        self.suffix = ".pbtxt" if re.match(rb"\s*node \{", source.data) else ".pb"
        return self.load(
            source, folder=folder and str(folder), outputs=list(self.host.options.outputs)
        )

    def _description(self, graph: Graph) -> dict[str, Any]:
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
        types = self.inferred(graph, self._description(graph))
        is_sound = types and not any(isinstance(types.get(i), TupleType) for i in graph.outputs)
        return types if is_sound else None

    def program(self, graph: Graph, side: Side) -> Program:
        inputs = graph.tensors(Kind.INPUT)
        return {**self._description(graph), "inputs": inputs, "key": program_key(graph)}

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

    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script:
        compiler, text = self.compiler(None), self._saved(graph, ".pbtxt").decode()
        is_small = len(text) <= _LONGEST_INLINE_TEXT
        model = f"text_format.Parse({string_literal(text)}, tf.GraphDef())"
        if not is_small:
            data = f"(HERE / {file_name!a}).read_bytes()"
            model = (
                f"tf.GraphDef.FromString({data})"
                if self.suffix == ".pb"
                else f"text_format.Parse({data}, tf.GraphDef())"
            )
        outputs = [f"output_{at}" for at in range(len(graph.outputs))]
        imports = f"import tensorflow.compat.v1 as tf\nfrom google.protobuf import text_format\n{compiler.imports}"
        body = f"GRAPH = {model}\nOUTPUTS = {outputs}\n\n{compiler.build_function}{_BUILD}"
        return Script(imports, body, self.script_arguments, () if is_small else (file_name,))
