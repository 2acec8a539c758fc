"""Reads, types and writes standalone TIR kernels and their schedules."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from relayreduce.errors import InputError
from relayreduce.formats import pasted
from relayreduce.formats.base import Format, Program
from relayreduce.formats.source import Source, read_file
from relayreduce.formats.tir import passes, syntax, trace_text
from relayreduce.formats.tir.bare import BareRules, graph_of, kernel_of
from relayreduce.formats.tir.kernel import Kernel
from relayreduce.formats.tir.passes import sizes as extents
from relayreduce.formats.tir.passes.change import Site, revised
from relayreduce.formats.tvmscript.script import (
    ModuleSource,
    accept,
    decorated_with,
    entries_of,
    find_script,
    source_lines,
)
from relayreduce.graph import Edit, Graph, Kind, Tensor, TensorType, TupleType, Type, Types
from relayreduce.graph.draws import UNKNOWN_SIZE
from relayreduce.graph.model import digest_of
from relayreduce.graph.tensor import Array
from relayreduce.oracle.sides import PASSES_ONLY
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import TIR, Frontend
from relayreduce.runners.messages import TOO_LARGE, Meaning, Payload
from relayreduce.runners.tir.interpretation import KernelInterpreter
from relayreduce.runners.tir.trace import Trace, trace_of
from relayreduce.runners.tir.worker import stock
from relayreduce.search.passes import Pass
from relayreduce.workers import request
from relayreduce.workers.host import Host

MARKER = re.compile(r"@(?:[\w.]*\bir_module|Ts?\.(?:prim_func|function))\b")
_HEADER = "# from tvm.script import ir as I\n# from tvm.script import {} as T\n\n"
_THREADS = re.compile(r"\b(T\.(thread_binding|launch_thread)|sch\.bind)\(.*(threadIdx|blockIdx)")


def _schedule_text(source: Source, host: Host) -> tuple[pasted.Passage, str] | None:
    """Returns the schedule's text and a name for messages. The `schedule` option is a path or the trace itself."""
    given = host.options.schedule
    if given is None:
        found = trace_text.embedded(source.text.text)
        return None if found is None else (found, source.name)
    if isinstance(given, str) and "sch." in given and "(" in given and not os.path.exists(given):
        return pasted.Passage(given), "the schedule"
    return pasted.decode(read_file(Path(given))), str(given)


@dataclass(frozen=True, eq=False)
class TirFormat(Format):
    name, language, frontend = "TIR", "python", Frontend(stock.start, {TIR: None})
    rules: BareRules
    package: str  # TVM's TIR package is `tir`, or `tirx` in newer releases.

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        script = find_script(source, host, MARKER, cls.frontend)
        script, breaks_parser = accept(script, source.name, host, cls.frontend)
        kernel, others = cls._kernel(script, source.name, host)
        if breaks_parser:
            raise InputError(
                f"{source.name}: TVM's parser breaks on it, and only kernels that parse are shrunk"
            )
        package = cls._ask(host, request(stock.pass_names)).result[0].partition(".")[0]
        interpreter, trace = KernelInterpreter(host, cls.frontend.start), Trace()
        if (given := _schedule_text(source, host)) is not None:
            trace = trace_text.read_trace(*given, host.options.trust, package != "tir")
            if (refusal := interpreter.refusal(kernel.load(host), kernel.entry, trace)) is not None:
                raise InputError(f"{given[1]}: {refusal['reason']}")
        options = host.options
        is_for_cpu = options.target.startswith("llvm") and "target=" not in (options.bad or "")
        binds_threads = _THREADS.search("\n".join([kernel.text, *trace.lines]))
        is_built = options.test is None and PASSES_ONLY not in (options.bad or "")
        if is_built and is_for_cpu and binds_threads:
            raise InputError(
                f"{source.name}: it binds threads of a GPU. Give its --target if the build fails, and else a --test"
            )
        spellings = {p.name: p.argument.arg for p in kernel.parameters} | dict(script.spellings)
        graph = graph_of(kernel, trace, f"line {script.passage.first_line}")
        form = cls(host, ".py", BareRules(interpreter), package)
        return Program(form, graph, spellings, other_entries=() if trace.lines else others)

    @staticmethod
    def _kernel(script: ModuleSource, name: str, host: Host) -> tuple[Kernel, list[str]]:
        """Returns the kernel to run, and the names of the other public kernels."""
        if not (kernels := decorated_with("T.prim_func", script.module)):
            raise InputError(f"{name}: the module has no prim_func. If another has, give --pick")
        if syntax.uses([script.module], "metadata"):
            raise InputError(
                f"{name}: a kernel's constants must be in its text, and not in metadata"
            )
        entry, others = entries_of(kernels, name, host)
        kernel = Kernel(script.module, entry, frozenset(script.symbols))
        for parameter in (p for p in kernel.parameters if p.type is None):
            host.say(f"no tensor stands for {parameter.name}, so {entry} is built but not run")
        return kernel, others

    @property
    def interpreter(self) -> KernelInterpreter:
        return self.rules.interpreter

    @property
    def passes(self) -> Sequence[Pass]:
        return passes.ALONE

    def meaning(self, graph: Graph, is_applied: bool = False) -> Meaning:
        return self.rules.meaning(graph, is_applied=is_applied)

    def for_tensors(self, graph: Graph, arrays: Mapping[str, Array]) -> Graph:
        """Fixes symbolic sizes from the user's tensors, so that randomly drawn tensors match them."""
        sizes, parameters = dict(self.host.options.dims), kernel_of(graph).parameters
        for p in (p for p in parameters if p.type is not None):
            array = arrays.get(p.name, arrays.get(p.argument.arg))
            if array is not None and p.declaration is None and array.size == 1:
                sizes[p.name] = array.item()
            elif array is not None:
                pairs = zip(getattr(p.type, "shape", ()), array.shape, strict=False)
                sizes |= {size: n for size, n in pairs if isinstance(size, str)}
        symbols = {size for p in parameters if p.type for size in p.type.shape}
        nodes = []
        for node in graph.parameters:
            kind = node.type
            assert isinstance(kind, TensorType)
            if node.name in symbols and not arrays.keys() & {node.name, "arr_0"}:
                value = Tensor(np.array(sizes.get(node.name, UNKNOWN_SIZE), kind.dtype))
                nodes.append(replace(node, value=value))
            else:
                shape = tuple(_with_sizes(size, sizes) for size in kind.shape)
                nodes.append(replace(node, type=replace(kind, shape=shape)))
        return Edit(put=nodes).apply(graph)

    def infer(self, graph: Graph) -> Types | None:
        """Types the kernel's node as a tuple of all the dtypes that it uses. TVM validates the kernel only later."""
        types: dict[int, Type] = {node.id: node.type for node in graph.leaves if node.type}
        dtypes = TupleType(tuple(TensorType((), dtype) for dtype in kernel_of(graph).dtypes))
        return types | {node.id: dtypes for node in graph if not node.is_leaf}

    def entry(self, graph: Graph) -> str:
        return kernel_of(graph).entry

    def stand_ins(self, graph: Graph) -> Iterator[tuple[Graph, str]]:
        """Yields a copy of the kernel with smaller extents, if the kernel is too large for the interpreter."""
        site = Site(graph, graph[graph.main.result], self.rules)
        if not self.meaning(graph)["doubts"].get(TOO_LARGE):
            return
        for change in extents.for_the_interpreter(site):
            smaller = Edit(put=revised(site, change)).apply(graph)
            if smaller.digest != graph.digest and self.meaning(smaller)["outputs"] is not None:
                note = f"the kernel is too large for the interpreter, so its extents were cut to {change.key}"
                yield smaller, note
                return

    def is_dynamic(self, graph: Graph) -> bool:
        return False

    def text(self, graph: Graph) -> str:
        return _HEADER.format(self.package) + kernel_of(graph).text

    def written_payload(self, graph: Graph) -> Payload:
        kernel, inputs = kernel_of(graph), graph.tensors(Kind.INPUT)
        return Payload(load=kernel.load(self.host), inputs=inputs, params={}, key=digest_of(kernel))

    def script(self, draft: Draft) -> list[str]:
        return source_lines(draft, self.text(draft.graph))

    def which_are_buffers(self, graph: Graph) -> list[bool]:
        return [parameter.declaration is not None for parameter in kernel_of(graph).parameters]

    def case_files(self, graph: Graph, stem: str) -> dict[str, bytes]:
        files = super().case_files(graph, stem)
        if lines := trace_of(graph).lines:
            files["schedule.txt"] = "".join(f"{line}\n" for line in lines).encode()
        return files


def _with_sizes(size: int | str, sizes: Mapping[str, int]) -> int | str:
    if isinstance(size, int):
        return size
    text = re.sub(r"\w+", lambda word: str(sizes.get(word[0], word[0])), size)
    tree = pasted.parse_python(text)
    known = syntax.number(getattr(tree.body[0], "value", None)) if tree and tree.body else None
    return text if known is None else known


FORMAT = TirFormat
