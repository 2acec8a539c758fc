"""Reads, type-checks and writes ONNX models."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import onnx
import onnx.version_converter
from google.protobuf.message import DecodeError, EncodeError

from relayreduce.cache import Cache
from relayreduce.errors import InputError
from relayreduce.formats.base import Format, Given, Program
from relayreduce.formats.onnx.inference import REJECTIONS, Shapes, declared_anew, infer
from relayreduce.formats.onnx.parameters import with_given_sizes, with_tensor_inputs
from relayreduce.formats.onnx.reader import read_model
from relayreduce.formats.onnx.rewrites import rewritten
from relayreduce.formats.onnx.rules import OnnxRules
from relayreduce.formats.onnx.script import model_lines
from relayreduce.formats.onnx.worker import own_runtime, relax_importer, relay_importer, startup
from relayreduce.formats.onnx.writer import Writer, in_parts, value_info
from relayreduce.formats.rewrite import Rewrite
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Graph, Kind, Node, Tensor, Types
from relayreduce.graph.model import digest_of
from relayreduce.graph.tensor import Array
from relayreduce.graph.types import tensors_in
from relayreduce.limits import require_within
from relayreduce.runners.draft import Draft
from relayreduce.runners.framework import newest_runtime
from relayreduce.runners.frontend import RELAX, RELAY, Framework, Frontend
from relayreduce.runners.messages import Payload
from relayreduce.runners.worker import checks
from relayreduce.workers import request
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call

_OLDEST_OPSET = 7  # onnxruntime runs no older one.
_SIZED_BY_VALUES = ("NonZero", "Unique", "Compress", "NonMaxSuppression", "Range")


def _without_inferable_types(graph: Graph, declared: Types) -> Graph:
    """Drops each declared output type that ONNX's shape inference reproduces by itself."""
    bare = [
        replace(n, carried={k: v for k, v in n.carried.items() if k != "declared"})
        for n in (graph[output] for output in graph.outputs if output in declared)
        if "declared" in n.carried and n.inputs
    ]
    with contextlib.suppress(*REJECTIONS):
        types = infer(Edit(put=bare).apply(graph), declared)
        same = [node for node in bare if types.get(node.id) == declared[node.id]]
        return Edit(put=same).apply(graph)
    return graph


def _objection_to(graph: Graph, declared: Types) -> str:
    try:
        infer(graph, declared)
    except REJECTIONS as error:
        return str(error).strip()[:200] or type(error).__name__
    return ""


@dataclass(frozen=True, eq=False)
class OnnxFormat(Format):
    name = "ONNX"
    frontend = Frontend(
        startup.start,
        {RELAY: relay_importer.onnx_to_relay, RELAX: relax_importer.onnx_to_relax},
        Framework(
            "onnxruntime",
            own_runtime.onnxruntime_session,
            own_runtime.start,
            ("onnx.reference", own_runtime.reference_evaluator),
            own_runtime.confirmed_evaluator,
        ),
        older_relax_importer=relax_importer.onnx_to_older_relax,
        takes_own_importer=True,
    )
    declared: Types
    is_strict: bool = True  # Candidates must pass onnx's full checker if the original model does.
    outputs: Sequence[bytes] = ()  # The user's model declares these outputs.
    _files: Cache[bytes] = field(default_factory=lambda: Cache(2))
    _parts: Cache[list[Tensor]] = field(default_factory=lambda: Cache(2))

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        invalid = f"{source.name}: not a valid ONNX model"
        doubt = ""
        try:
            model = onnx.load_model_from_string(source.data)
            folder = str(source.path.parent) if source.path else "."
            onnx.load_external_data_for_model(model, folder)
            # Each tensor with external data names its "location". Other files need no copy.
            data = model.SerializeToString() if b"location" in source.data else source.data
            what = f"{source.name}: bytes with its external data"
            require_within(len(data), onnx.checker.MAXIMUM_PROTOBUF, what)
            graph, declared = read_model(model)
            graph = _without_inferable_types(with_given_sizes(graph, host.options.dims), declared)
            load = request(checks.bytes_of, Tensor(np.frombuffer(data, np.uint8)))
            objection = _objection_to(graph, declared)
            if objection and not cls._is_loaded_by_onnxruntime(load.call, host):
                infer(graph, declared, is_strict=False)
                doubt = (
                    f"onnxruntime does not load the model, and onnx's checker objects: {objection}"
                )
        except KeyError as error:
            raise InputError(f"{invalid}: nothing defines {error}") from None
        except EncodeError:
            raise InputError(
                f"{source.name}: with its external data it is over protobuf's limit of 2 GiB"
            ) from None
        except (DecodeError, OSError, RecursionError, *REJECTIONS) as error:
            raise InputError(f"{invalid}: {str(error).strip()[:400]}") from None
        names = {node.name: node.name for node in graph.parameters}
        given = None if host.options.dims else Given(load.call, names)
        rules = OnnxRules(dict(graph.extras["opsets"]).get("", 0))
        rules.doubt = doubt
        if objection:
            host.say(
                doubt or f"onnxruntime loads the model, but onnx's checker objects: {objection}"
            )
        outputs = [output.SerializeToString() for output in model.graph.output]
        return Program(
            cls(host, ".onnx", rules, declared, not objection, outputs, given=given), graph
        )

    @classmethod
    def _is_loaded_by_onnxruntime(cls, load: Call, host: Host) -> bool:
        runtime = newest_runtime(host, "onnxruntime", own_runtime.start)
        return host.ask(runtime, request(own_runtime.require_loadable, load)).is_ok

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        return with_tensor_inputs(graph, arrays, self.host.say)

    def infer(self, graph: Graph) -> Types | None:
        with contextlib.suppress(*REJECTIONS):
            declared = declared_anew(graph, self.declared, self._shapes_by_onnxruntime)
            return infer(graph, declared, self.is_strict)
        return None

    def _shapes_by_onnxruntime(self, model: bytes) -> Shapes:
        runtime = newest_runtime(self.host, "onnxruntime", own_runtime.start)
        load = request(checks.bytes_of, Tensor(np.frombuffer(model, np.uint8)))
        reply = self.host.ask(runtime, request(own_runtime.output_shapes, load.call))
        return reply.result if reply.is_ok else {}

    def is_dynamic(self, graph: Graph) -> bool:
        is_sized = all(t.is_static for node in graph.parameters for t in tensors_in(node.type))
        tensors = (t for kind in self.types(graph).values() for t in tensors_in(kind))
        is_static = all(t.is_static for t in tensors)
        sizes_by_value = any(node.op in _SIZED_BY_VALUES for node in graph)
        return not graph.is_dataflow or (is_sized and not is_static and sizes_by_value)

    def text(self, graph: Graph) -> str:
        return onnx.printer.to_text(Writer(graph, self.types(graph), is_outline=True).model().graph)

    def file(self, graph: Graph) -> bytes:
        return self._files.fetch(
            graph, lambda: Writer(graph, self.types(graph)).model().SerializeToString()
        )

    def written_payload(self, graph: Graph) -> Payload:
        parts = self._parts.fetch(graph, lambda: in_parts(graph, self.types(graph)))
        inputs = graph.tensors(Kind.INPUT)
        key = digest_of([x.digest for x in parts], [x.type for x in inputs.values()])
        load = request(checks.bytes_of, *parts).call
        return Payload(load=load, inputs=inputs, params={}, key=key)

    def script(self, draft: Draft) -> list[str]:
        return model_lines(draft, onnx.load_from_string(self.file(draft.graph)))

    def returning_shapes(self, graph: Graph) -> Graph | None:
        shapes = [
            Node(at, Kind.OP, "Shape", (output,), name=f"shape{at}")
            for at, output in enumerate(graph.outputs, graph.next_id)
        ]
        edited = Edit(put=shapes, outputs=[node.id for node in shapes]).apply(graph)
        return edited if self.types(edited) else None

    def rewrites(self, piece: Graph, operator: int) -> Iterator[Rewrite]:
        writer = Writer(piece, types := self.types(piece))
        model = writer.model()
        first = writer.results[operator][0]
        at = next(at for at, node in enumerate(model.graph.node) if first in node.output)
        named = {name: value_info(name, types.get(i)).type for i, name in writer.names.items()}
        for words, changed, has_parts in rewritten(model, at, named):
            del changed.graph.value_info[:]
            with contextlib.suppress(*REJECTIONS):
                yield Rewrite(words, read_model(changed)[0], has_parts)

    def conversions(self, graph: Graph) -> Iterator[tuple[str, Callable[[Graph], Graph | None]]]:
        for other in self.in_other_dialects(graph):
            version = dict(other.extras["opsets"])[""]
            yield f"opset {version}", functools.partial(self._in_opset, version=version)

    def _in_opset(self, graph: Graph, version: int) -> Graph | None:
        with contextlib.suppress(onnx.version_converter.ConvertError, *REJECTIONS):
            model = onnx.version_converter.convert_version(
                Writer(graph, self.types(graph)).model(), version
            )
            return read_model(model)[0]
        return None

    def whole_file(self, graph: Graph) -> bytes:
        """The outputs get the names and the types that the user's model declares."""
        own = list(map(onnx.ValueInfoProto.FromString, self.outputs))
        model = Writer(graph, self.types(graph), reserved=[output.name for output in own]).model()
        for output, declared in zip(model.graph.output, own, strict=True):
            if declared.name not in (x.name for x in model.graph.input):
                model.graph.node.append(
                    onnx.helper.make_node("Identity", [output.name], [declared.name])
                )
            output.CopyFrom(declared)
        return bytes(model.SerializeToString())

    def dialect(self, graph: Graph) -> str:
        own = (f"opset {version}" for domain, version in graph.extras["opsets"] if not domain)
        return next(own, "")

    def in_other_dialects(self, graph: Graph) -> Iterator[Graph]:
        """Yields the model in the nearest opsets, below and above its own, that define an operator otherwise."""
        opsets, ops = dict(graph.extras["opsets"]), {node.op for node in graph.operators}
        schemas = onnx.defs.get_all_schemas_with_history()
        starts = sorted({s.since_version for s in schemas if s.name in ops and not s.domain})
        earlier = [start - 1 for start in starts[1:] if _OLDEST_OPSET < start <= opsets.get("", 0)]
        later = [start for start in starts if start > opsets.get("", 0)]
        for version in [*later[:1], *earlier[-1:]]:
            changed = type(graph.extras["opsets"])((opsets | {"": version}).items())
            yield replace(graph, extras={**graph.extras, "opsets": changed})


FORMAT = OnnxFormat
