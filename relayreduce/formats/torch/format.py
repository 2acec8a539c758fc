"""Reads, types and writes PyTorch models from `torch.export`."""

from __future__ import annotations

import contextlib
import functools
import itertools
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from relayreduce.cache import Cache
from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import Format, Program
from relayreduce.formats.rewrite import Rewrite
from relayreduce.formats.source import Source
from relayreduce.formats.torch.archive import Archive
from relayreduce.formats.torch.calls import base_name, operand_names
from relayreduce.formats.torch.installation import schemas_of
from relayreduce.formats.torch.messages import Declared, Schema
from relayreduce.formats.torch.reader import operators_in, read_graph
from relayreduce.formats.torch.rewrites import ways_for
from relayreduce.formats.torch.rules import TorchRules
from relayreduce.formats.torch.worker import models, operators, rewrites, sides, startup
from relayreduce.formats.torch.writer import Writer, stored_tensor, tensor_literal
from relayreduce.graph import Edit, Graph, Kind, Node, Tensor, TensorType, TupleType, Type, Types
from relayreduce.graph.codec import decode_type
from relayreduce.graph.draws import drawn_size
from relayreduce.graph.model import digest_of
from relayreduce.graph.tensor import Array
from relayreduce.graph.types import tensors_in
from relayreduce.limits import require_few_operators
from relayreduce.oracle.sides import Side
from relayreduce.runners.draft import MOST_INLINE_ELEMENTS, Draft
from relayreduce.runners.frontend import RELAX, RELAY, Framework, Frontend
from relayreduce.runners.messages import Payload, is_own_step
from relayreduce.runners.python_text import literal
from relayreduce.runners.relax.script import binding_kept_weights
from relayreduce.runners.relay.script import binding
from relayreduce.search.passes import PASSES, Pass
from relayreduce.workers import request
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call

_EXPORT, _FX, _TORCHSCRIPT = "from_exported_program", "from_fx", "from_pytorch"
_MOST_INLINE_WEIGHTS = 1000
_MOST_RESPELLED = 16  # Larger models keep `torch.ops` calls, since each respelling costs an export.
_ZIP_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError)
_JSON_DAMAGE = (LookupError, TypeError, ValueError, AttributeError, SyntaxError, OverflowError)
_DAMAGE = (*_ZIP_DAMAGE, *_JSON_DAMAGE, StopIteration)


class UnsavedError(SetupError):
    """torch exports the model, but cannot save the export."""


def _declared(node: Node, name: str) -> Declared:
    assert isinstance(node.type, TensorType)
    known = node.value.array.shape if node.value else node.carried.get("example", ())
    sizes = [
        (size, "") if isinstance(size, int) else (known[at] if known else drawn_size(size), size)
        for at, size in enumerate(node.type.shape)
    ]
    return name, sizes, node.type.dtype


def _literal(node: Node) -> str:
    assert node.value is not None
    return tensor_literal(node.value.array)


def _from_numpy(source: str, array: Array) -> str:
    if array.dtype.isbuiltin != 2:
        return f"torch.tensor({source})"
    return f'torch.tensor({source}.astype("float32")).to(torch.{array.dtype.name})'


def _has_few_weights(graph: Graph) -> bool:
    return sum(t.array.size for t in graph.tensors(Kind.CONSTANT).values()) <= _MOST_INLINE_WEIGHTS


def _has_scalar_index(graph: Graph, types: Types) -> bool:
    return any(
        name == "indices" and getattr(types.get(operand), "shape", None) == ()
        for node in graph.operators
        if base_name(node) in ("index", "index_put")
        for name, operand in zip(operand_names(node), node.inputs, strict=False)
    )


@dataclass(frozen=True, eq=False)
class TorchFormat(Format):
    name, language = "PyTorch", "python"
    frontend = Frontend(
        startup.start,
        {RELAX: sides.torch_to_relax, RELAY: sides.torch_to_relay},
        Framework(
            "torch",
            sides.eager,
            None,
            ("torch's own decomposition", models.decomposed),
            more_dtypes=("bfloat16",),
        ),
        named_importers={_EXPORT: RELAX, _FX: RELAX, _TORCHSCRIPT: RELAY},
        takes_own_importer=True,
    )
    schemas: dict[str, Schema]  # It grows by the operators that rewrites bring in.
    examples: Mapping[int, Array]  # The export's example inputs are keyed by node id.
    has_scalar_index: bool = True
    _files: Cache[bytes] = field(default_factory=lambda: Cache(2))
    _guesses: Cache[list[int | None]] = field(default_factory=lambda: Cache(16))
    _fx_guesses: dict[object, int | None] = field(default_factory=dict)

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        try:
            return cls._read(Archive(source.data), host)
        except InputError as error:
            raise InputError(f"{source.name}: {error}") from None
        except _DAMAGE as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            problem = f"not a whole archive of torch.export.save: {cause[:200]}"
            raise InputError(f"{source.name}: {problem}") from None

    @classmethod
    def _read(cls, archive: Archive, host: Host) -> Program:
        saved = archive.program["graph_module"]["graph"]
        ops, weights, pickles = list(operators_in(saved)), archive.raw_tensors(), archive.pickles()
        require_few_operators(len(ops))
        if pickles and not host.options.trust:
            raise InputError(
                "its weights are pickled, and reading a pickle can run any code. That needs --trust"
            )
        schemas = dict(schemas_of(host, ops, archive.torch_version))
        for name, data in pickles:
            reply = cls._ask(host, request(models.unpickled, name, Tensor(memoryview(data))))
            if not reply.is_ok:
                raise InputError(f"cannot load its pickled weights: {reply.cause}")
            weights |= {key: Tensor(array) for key, array in reply.result.items()}
        graph = read_graph(archive.program, weights, schemas)
        inputs = [node for node in graph.parameters if node.kind is Kind.INPUT]
        metas = [saved["tensor_values"][node.name] for node in inputs]
        if any(meta["device"]["type"] != "cpu" for meta in metas):
            host.say("the model was exported for another device, and runs on the CPU here")
        arrays = archive.example_inputs(metas) or ()
        examples = {node.id: array for node, array in zip(inputs, arrays, strict=False)}
        form = cls(host, ".pt2", TorchRules(schemas), schemas, examples)
        types = form.infer(graph)
        has_scalar_index = _has_scalar_index(graph, types or {})
        form = replace(form, breaks_inference=types is None, has_scalar_index=has_scalar_index)
        return Program(form, form._with_ranges_that_hold(graph))

    def _with_ranges_that_hold(self, graph: Graph) -> Graph:
        """Drops size ranges that make the export fail, since `Dim.AUTO` allows constraints that a `Dim` forbids."""
        if not (ranged := [node for node in graph.parameters if "ranges" in node.carried]):
            return graph
        declared = {n: _declared(n, "") for n in graph.parameters if n.value is None}
        filled = [
            replace(node, value=Tensor(np.zeros([size for size, _ in sizes], dtype)))
            for node, (_, sizes, dtype) in declared.items()
        ]
        if self._exported_calls(Edit(put=filled).apply(graph), {}) is not None:
            return graph
        free = [replace(node, carried={"example": node.carried["example"]}) for node in ranged]
        return Edit(put=free).apply(graph)

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        """Fills the inputs that the user did not give with the example inputs of the export."""
        if arrays and not any(graph[i].name in arrays for i in self.examples):
            return graph  # The user's tensors are matched by position, or are misnamed.
        taken = {i: array for i, array in self.examples.items() if graph[i].name not in arrays}
        if taken:
            names = ", ".join(graph[i].name for i in taken)
            self.host.say(f"took {names} from the example inputs in the archive")
        filled = [replace(graph[i], value=Tensor(array)) for i, array in taken.items()]
        return Edit(put=filled).apply(graph)

    @property
    def passes(self) -> Sequence[Pass]:
        """Slices the network before unused buffers are dropped, since that step would cost a build of all of it."""
        return sorted(PASSES, key=lambda listed: listed.name != "windows")

    def types(self, graph: Graph) -> Types:
        """Rejects a graph in which an index has become a scalar, since `x[i]` would then export to other operators."""
        types = super().types(graph)
        return types if self.has_scalar_index or not _has_scalar_index(graph, types) else {}

    def infer(self, graph: Graph) -> Types | None:
        writer = Writer(graph, self.schemas, is_typing=True)
        inputs, constants = (
            [_declared(node, writer.names[node.id]) for node in nodes]
            for nodes in (writer.inputs, writer.constants)
        )
        source = "\n".join(writer.forward())
        reply = self._ask(self.host, request(operators.infer, source, inputs, constants))
        if not reply.is_ok:
            return None
        types = {int(key): decode_type(kind) for key, kind in reply.result.items()}
        return types | {node.id: node.type for node in graph.leaves if node.type is not None}

    def _load(self, graph: Graph, guesses: Mapping[int, int]) -> Call:
        source = Writer(graph, self.schemas, guesses).module(stored_tensor)
        tensors = graph.tensors(Kind.INPUT), graph.tensors(Kind.CONSTANT)
        return request(models.model_class, source, *tensors).call

    def written_payload(self, graph: Graph) -> Payload:
        return self.payload(graph)

    def payload(self, graph: Graph, side: Side | None = None) -> Payload:
        side = side or Side()
        writer = self._fx_writer(graph) if side.importer == _FX else Writer(graph, self.schemas)
        source = writer.module(stored_tensor)
        inputs, weights = graph.tensors(Kind.INPUT), graph.tensors(Kind.CONSTANT)
        digests = [t.digest for t in weights.values()]
        key = digest_of(source, digests, [t.type for t in inputs.values()])
        load = request(models.model_class, source, inputs, weights, key).call
        return Payload(load=load, inputs=inputs, params={}, key=key)

    def _exported_calls(self, graph: Graph, guesses: Mapping[int, int]) -> list[str] | None:
        reply = self._ask(self.host, request(models.calls, self._load(graph, guesses)))
        return reply.result if reply.is_ok else None

    def _guess(
        self, graph: Graph, node: Node, others: Mapping[int, int], exact: list[str] | None
    ) -> int | None:
        """Returns the index of an operator's first idiomatic spelling with which the export stays `exact`."""
        with contextlib.suppress(IndexError):
            for guess in itertools.count() if exact is not None else ():
                if self._exported_calls(graph, {**others, node.id: guess}) == exact:
                    return guess
        return None

    def _ordinary_spelling(self, graph: Graph) -> list[int | None]:
        guesses: dict[int, int] = {}
        is_short = len(graph.operators) <= _MOST_RESPELLED
        exact = self._exported_calls(graph, {}) if is_short else None
        for node in graph.operators:
            if (guess := self._guess(graph, node, guesses, exact)) is not None:
                guesses[node.id] = guess
        return [guesses.get(node.id) for node in graph.operators]

    def _fx_writer(self, graph: Graph) -> Writer:
        """Spells every call the usual way, as `from_fx` knows no `torch.ops`. Each form of a call is tried once."""
        exact, guesses = functools.cache(lambda: self._exported_calls(graph, {})), {}
        for node in graph.operators:
            if (form := (node.op, *node.attrs)) not in self._fx_guesses:
                self._fx_guesses[form] = self._guess(graph, node, {}, exact())
            if (guess := self._fx_guesses[form]) is not None:
                guesses[node.id] = guess
        return Writer(graph, self.schemas, guesses)

    def _writer(self, graph: Graph) -> Writer:
        listed = self._guesses.fetch(graph.structure, lambda: self._ordinary_spelling(graph))
        chosen = zip(graph.operators, listed, strict=True)
        guesses = {node.id: guess for node, guess in chosen if guess is not None}
        return Writer(graph, self.schemas, guesses)

    def text(self, graph: Graph) -> str:
        writer = self._writer(graph)
        inputs = [f"# {writer.names[node.id]}: {node.type}" for node in writer.inputs]
        tensor = _literal if _has_few_weights(graph) else lambda node: f"<{node.type}>"
        return "\n".join([*inputs, writer.module(tensor, with_export=False)])

    def file(self, graph: Graph) -> bytes:
        def saved() -> bytes:
            reply = self._ask(self.host, request(models.saved, self._load(graph, {})))
            if not reply.is_ok:
                raise UnsavedError(f"torch cannot save the model ({reply.cause[:200]})")
            return bytes(reply.result.tobytes())

        return self._files.fetch(graph.digest, saved)

    def _rewritten(self, graph: Graph, operator: int | None, way: str) -> Graph | None:
        source = Writer(graph, self.schemas, rewritten=operator).module(stored_tensor)
        tensors = graph.tensors(Kind.INPUT), graph.tensors(Kind.CONSTANT)
        results = None if operator is None else self.types(graph).get(operator)
        dtypes = [kind.dtype for kind in tensors_in(results)]
        reply = self._ask(self.host, request(rewrites.rewritten, source, *tensors, way, dtypes))
        if not reply.is_ok:
            return None
        archive = Archive(reply.result.tobytes())
        ops = set(operators_in(archive.program["graph_module"]["graph"])) - self.schemas.keys()
        self.schemas.update(self._ask(self.host, request(operators.schemas, sorted(ops))).result)
        return read_graph(archive.program, archive.raw_tensors(), self.schemas)

    def rewrites(self, piece: Graph, operator: int) -> Iterator[Rewrite]:
        for way in ways_for(piece[operator], self.types(piece), self.schemas):
            if (graph := self._rewritten(piece, operator, way.name)) is not None:
                yield Rewrite(way.words, graph, way.has_parts)

    def decomposed(self, graph: Graph) -> Graph | None:
        return self._rewritten(graph, None, "core")

    def whole_file(self, graph: Graph) -> bytes:
        source = Writer(graph, self.schemas, keeps_names=True).module(stored_tensor)
        load = request(
            models.model_class, source, graph.tensors(Kind.INPUT), graph.tensors(Kind.CONSTANT)
        )
        return bytes(self._ask(self.host, request(models.saved, load.call)).result.data)

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]:
        """Writes a model that torch cannot save as its source, since `repro.py` needs no archive."""
        try:
            return super().case_files(graph, stem)
        except UnsavedError as error:
            self.host.say(f"{error}. So it is written as {stem}.txt")
            return {f"{stem}.txt": self.text(graph).encode(), **self.tensor_files(graph)}

    def script(self, draft: Draft) -> list[str]:
        def weight(node: Node) -> str:
            assert node.value is not None
            if (array := node.value.array).size <= MOST_INLINE_ELEMENTS:
                return tensor_literal(array)
            return _from_numpy(draft.tensor(node.name, array), array)

        importer, graph = draft.side.importer, draft.graph
        writer = self._fx_writer(graph) if importer == _FX else self._writer(graph)
        draft.define(writer.module(weight, with_export=False))
        args = [_from_numpy(f"inputs[{literal(name)}]", x) for name, x in draft.inputs.items()]
        if len(args) > 1 and all(x.dtype.isbuiltin != 2 for x in draft.inputs.values()):
            args = ["torch.tensor(array) for array in inputs.values()"]
        options = draft.importer_options()
        if importer == _TORCHSCRIPT:
            lines = [
                "kinds = [(name, (x.shape, x.dtype.name)) for name, x in inputs.items()]",
                f"mod, params = relay.frontend.from_pytorch(torch.jit.trace(Model(), args), kinds{options})",
                *[binding("params")] * bool(writer.constants),
            ]
        elif importer == _FX:
            lines = ["kinds = [(x.shape, x.dtype.name) for x in inputs.values()]"]
            lines.append(f"mod = from_fx(torch.fx.symbolic_trace(Model()), kinds{options})")
        else:
            lines, call = writer.exporting("Model()")
            importing = draft.own_step(str(importer)) if is_own_step(importer) else _EXPORT
            lines.append(f"mod = {importing}({call}{options})")
        if importer != _TORCHSCRIPT and writer.constants:
            lines += binding_kept_weights(draft)
        return [f"args = [{', '.join(args)}]", *lines]

    def own_result(self, draft: Draft) -> str:
        """Calls the model on `args`, unless its export needs other ones or numpy lacks the result's dtype."""
        kind = self.types(draft.graph).get(draft.graph.main.result)
        is_plain = isinstance(kind, TensorType) and np.dtype(kind.dtype).isbuiltin == 1
        if draft.is_general or not is_plain or self._writer(draft.graph).exporting("")[0]:
            return ""
        return "Model()(*args).numpy(force=True)"

    def result_type(self, graph: Graph, side: Side) -> Type | None:
        kind, options = super().result_type(graph, side), dict(side.importer_options)
        is_unwrapped = options.get("unwrap_unit_return_tuple")
        is_wrapped = side.importer not in (_FX, _TORCHSCRIPT) and not is_unwrapped
        return TupleType((kind,)) if isinstance(kind, TensorType) and is_wrapped else kind


FORMAT = TorchFormat
