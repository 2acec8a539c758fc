"""The ONNX format."""

from __future__ import annotations

import base64
import contextlib
import functools
import sys
import textwrap
from dataclasses import replace

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import READING_SECONDS, Host, Pair, Script
from relayreduce.formats.compiler import Compiler, Program
from relayreduce.formats.model import ModelFormat
from relayreduce.formats.onnx.reader import read_model, type_from
from relayreduce.formats.onnx.rules import OnnxRules
from relayreduce.formats.onnx.writer import Writer, all_nodes
from relayreduce.formats.python_text import string_literal
from relayreduce.formats.relax.compiler import RelaxCompiler
from relayreduce.formats.relay.compiler import RelayCompiler
from relayreduce.formats.source import Source
from relayreduce.graph import (
    Edit,
    Graph,
    Kind,
    OpaqueType,
    Tensor,
    TensorType,
    TupleType,
    Type,
    Types,
)
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import compare
from relayreduce.oracle.runner import Effort, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import MISMATCH, gist
from relayreduce.workers import Runtime

_REJECTIONS = (
    onnx.shape_inference.InferenceError,
    onnx.checker.ValidationError,
    KeyError,
    IndexError,
    ValueError,
    TypeError,
    RuntimeError,
)
_LARGEST_INLINE_MODEL = 12_000
_BUILD = """

def build(runtime="tvm", **side):
    if runtime == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        session = onnxruntime.InferenceSession(MODEL.SerializeToString(), options)
        return lambda: session.run(None, INPUTS)
"""
_IMPORTERS = {
    "Relay": """    if not hasattr(onnx, "mapping"):  # this TVM needs it, and newer onnx has dropped it
        codes = onnx.helper.get_all_tensor_dtypes()
        table = {code: onnx.helper.tensor_dtype_to_np_dtype(code) for code in codes}
        onnx.mapping = sys.modules["onnx.mapping"] = SimpleNamespace(TENSOR_TYPE_TO_NP_TYPE=table)
    shapes = {name: array.shape for name, array in INPUTS.items()}
    module, _ = relay.frontend.from_onnx(MODEL, shapes, freeze_params=True)
    return compile_module(module, INPUTS, **side)
""",
    "Relax": """    from tvm.relax.frontend.onnx import from_onnx

    return compile_module(from_onnx(MODEL), INPUTS, **side)
""",
}


class OnnxFormat(ModelFormat):
    name, suffix, framework, backend = "ONNX", ".onnx", "onnxruntime", "onnx_tvm"
    rules = OnnxRules()

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._relay, self._relax = (
            RelayCompiler(host, self.backend),
            RelaxCompiler(host, self.backend),
        )
        self._declared: dict[int, Type] = {}
        self._serialised = functools.lru_cache(2)(
            lambda graph: self._model(graph).SerializeToString()
        )

    def compiler(self, side: Side | None) -> Compiler:
        return self._relay if self._relay.environment(side)["ir"] == "Relay" else self._relax

    def read(self, source: Source) -> Graph:
        try:
            model = onnx.load_model_from_string(source.data)
            onnx.load_external_data_for_model(
                model, str(source.path.parent) if source.path else "."
            )
            graph, self._declared = read_model(model)
            graph = self._with_given_sizes(graph)
            self._infer(graph)
        except KeyError as error:
            raise InputError(
                f"{source.name}: not a valid ONNX model: nothing defines {error}"
            ) from None
        except (DecodeError, OSError, RecursionError, *_REJECTIONS) as error:
            raise InputError(
                f"{source.name}: not a valid ONNX model: {str(error).strip()[:400]}"
            ) from None
        return graph

    def _with_given_sizes(self, graph: Graph) -> Graph:
        dims = self.host.options.dims
        tensors = {
            node: node.type for node in graph.parameters if isinstance(node.type, TensorType)
        }
        symbols = {
            size for kind in tensors.values() for size in kind.shape if isinstance(size, str)
        }
        if unknown := dims.keys() - symbols:
            raise InputError(
                f"--dim {min(unknown)}: the model's symbolic dimensions are: {', '.join(sorted(symbols)) or 'none'}"
            )
        shapes = {
            node: tuple(dims.get(s, s) if isinstance(s, str) else s for s in kind.shape)
            for node, kind in tensors.items()
        }
        return Edit(
            put=[
                replace(node, type=replace(tensors[node], shape=shape))
                for node, shape in shapes.items()
            ]
        ).apply(graph)

    def infer(self, graph: Graph) -> Types | None:
        with contextlib.suppress(*_REJECTIONS):
            return self._infer(graph)
        return None

    def _infer(self, graph: Graph) -> Types:
        writer = Writer(graph, {}, is_outline=True)
        model = onnx.shape_inference.infer_shapes(
            writer.model(), check_type=True, strict_mode=True, data_prop=True
        )
        bodies = [
            model.graph,
            *(
                a.g
                for proto in all_nodes(model.graph.node)
                for a in proto.attribute
                if a.HasField("g")
            ),
        ]
        named = {
            info.name: type_from(info.type)
            for body in bodies
            for info in (*body.value_info, *body.output)
        }
        types: dict[int, Type] = {}
        for node in graph:
            kind = (
                node.type or named.get(writer.names.get(node.id, "")) or self._declared.get(node.id)
            )
            if node.kind is Kind.TUPLE:
                kind = TupleType(tuple(types.get(field, OpaqueType("")) for field in node.inputs))
            elif node.kind is Kind.OP and node.id not in writer.names:
                kind = TupleType(
                    tuple(named.get(name) or OpaqueType("") for name in writer.results[node.id])
                )
            if kind is not None:
                types[node.id] = kind
        if any(
            size < 0
            for kind in types.values()
            for t in tensors_in(kind)
            for size in t.shape
            if isinstance(size, int)
        ):
            raise ValueError("a size is negative")
        onnx.checker.check_model(Writer(graph, types, is_outline=True).model(), full_check=True)
        return types

    def _model(self, graph: Graph) -> onnx.ModelProto:
        return Writer(graph, self.types(graph)).model()

    def file(self, graph: Graph) -> bytes:
        return bytes(self._serialised(graph))

    def text(self, graph: Graph) -> str:
        return onnx.printer.to_text(Writer(graph, self.types(graph), is_outline=True).model().graph)

    def needs_vm(self, graph: Graph) -> bool:
        is_sized = all(t.is_static for node in graph.parameters for t in tensors_in(node.type))
        is_static = all(
            t.is_static for kind in self.types(graph).values() for t in tensors_in(kind)
        )
        return not graph.is_dataflow or (
            is_sized
            and not is_static
            and any(
                n.op in ("NonZero", "Unique", "Compress", "NonMaxSuppression", "Range")
                for n in graph
            )
        )

    def program(self, graph: Graph, side: Side) -> Program:
        model = Tensor(np.frombuffer(self.file(graph), np.uint8))
        inputs = graph.tensors(Kind.INPUT)
        return {
            "model": model,
            "inputs": inputs,
            "key": f"{model.digest}{[str(t.type) for t in inputs.values()]}",
        }

    def _onnxruntime(self, side: Side) -> Runtime:
        runtime = Runtime("onnx_runtime", side.python or sys.executable)
        if (greeting := self.host.workers.greeting(runtime)).status != "ok":
            raise SetupError(
                f"onnxruntime does not start under {runtime.python}: {gist(greeting.message, greeting.log)}"
            )
        return runtime

    def run_framework(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        return self._run_in(self._onnxruntime(side), "onnx_runtime.run", graph, side, effort)

    def recording_side(self, good: Side) -> Side:
        return good if good.framework else Side(self.framework)

    def environment(self, side: Side) -> dict[str, str]:
        if side.framework:
            return dict(self.host.workers.greeting(self._onnxruntime(side)).result)
        return super().environment(side)

    def second_opinion(self, graph: Graph, bug: Bug) -> list[str]:
        if bug.symptom.kind != MISMATCH or not bug.good.framework:
            return []
        arguments = {"program": self.program(graph, bug.good)}
        reply = self.host.workers.call(
            self._onnxruntime(bug.good), "onnx_runtime.reference", arguments, READING_SECONDS
        )
        runs = [bug.bench.run(graph, side, bug.mode).runs for side in (bug.good, bug.bad)]
        if reply.status != "ok" or not all(runs):
            return ["onnx.reference cannot run the model, so there is no third opinion."]
        with_good, with_bad = (
            compare(reply.result, run[0], bug.bench.tolerance).margin <= 1 for run in runs
        )
        if with_bad and not with_good:
            return ["onnx.reference sides with TVM, so onnxruntime may be the one at fault."]
        return [f"onnx.reference agrees with {'onnxruntime' if with_good else 'neither side'}."]

    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script:
        compiler, data = self.compiler(self.tvm_side(sides)), self.file(graph)
        attachments = (file_name,) * (len(data) > _LARGEST_INLINE_MODEL)
        model = f"onnx.load(HERE / {file_name!r})"
        if not attachments:  # ONNX's text form rounds floats
            encoded = "\n".join(textwrap.wrap(base64.b64encode(data).decode(), 96)) + "\n"
            model = f"onnx.load_model_from_string(base64.b64decode({string_literal(encoded)}))"
        imports = (
            f"import base64\nfrom types import SimpleNamespace\n\nimport onnx\n{compiler.imports}"
        )
        body = f"MODEL = {model}\n\n{compiler.build_function}{_BUILD}{_IMPORTERS[compiler.ir]}"
        return Script(imports, body, self.script_arguments, attachments)
