"""Represents a standalone kernel as a graph of one operator, with an input for each parameter."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from relayreduce.formats.tir.kernel import Kernel
from relayreduce.formats.tir.rules import KERNEL, SCHEDULE, KernelRules, Revision, domain_in, fitted
from relayreduce.graph import Domain, Graph, Kind, Node, Region, Tensor, TensorType, Values
from relayreduce.graph.code import Flaw
from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.messages import Meaning
from relayreduce.runners.tir.interpretation import flaws_of
from relayreduce.runners.tir.trace import Trace, trace_of

_MOST_NAMED = 4


def _nodes(revision: Revision, first_id: int, place: str) -> list[Node]:
    """Returns the kernel's node and its inputs, whose ids follow the order of the parameters."""
    kernel, tensors = revision.kernel, revision.tensors
    inputs = [
        Node(first_id + at, Kind.INPUT, name=p.name, type=p.type, value=tensors.get(p.name))
        for at, p in enumerate(kernel.parameters)
        if p.type is not None
    ]
    named = ", ".join(kernel.operations[:_MOST_NAMED])
    attrs = {KERNEL: kernel, SCHEDULE: revision.trace}
    op = f"prim_func of {named}" if named else "prim_func"
    return [*inputs, Node(0, Kind.OP, op, tuple(node.id for node in inputs), attrs, place=place)]


def graph_of(kernel: Kernel, trace: Trace, place: str = "") -> Graph:
    nodes = {node.id: node for node in _nodes(Revision(kernel, trace), 1, place)}
    return Graph.of(nodes, Region(0), extras={"entry": kernel.entry})


def kernel_of(graph: Graph) -> Kernel:
    """Returns the graph's kernel, or an empty kernel if a generic edit has left only the inputs."""
    for code in graph.code:
        if isinstance(code, Kernel):
            return code
    kinds = {node.name: node.value.type for node in graph.parameters if node.value}
    signature = ", ".join(f"{name}: T.Buffer({k.shape}, {k.dtype!r})" for name, k in kinds.items())
    entry = graph.extras["entry"]
    text = f"@I.ir_module\nclass Module:\n @T.prim_func\n def {entry}({signature}): T.evaluate(0)"
    return Kernel(syntax_tree(text).body[0], entry)  # type: ignore[arg-type]


class BareRules(KernelRules):
    leaf_kinds = (Kind.INPUT,)

    def meaning(self, graph: Graph, node: Node | None = None, is_applied: bool = False) -> Meaning:
        kernel, inputs = kernel_of(graph), list(graph.tensors(Kind.INPUT).values())
        load, trace = kernel.load(self.interpreter.host), trace_of(graph)
        return self.interpreter.run(load, kernel.entry, inputs, trace=trace, is_applied=is_applied)

    def flaws(self, graph: Graph, record: Callable[[Graph], Values]) -> Sequence[Flaw]:
        return flaws_of(self.meaning(graph))

    def tensors(self, graph: Graph, node: Node) -> Mapping[str, Tensor]:
        return graph.tensors(Kind.INPUT)

    def revised(self, graph: Graph, node: Node, revision: Revision) -> Sequence[Node]:
        known = {revision.renamed.get(k, k): x for k, x in self.tensors(graph, node).items()}
        known, tensors = {**known, **revision.tensors}, {}
        for parameter in (p for p in revision.kernel.parameters if p.type is not None):
            if parameter.name not in known:
                return []
            tensors[parameter.name] = fitted(known[parameter.name], parameter, revision.symbols)
        return _nodes(replace(revision, tensors=tensors), graph.next_id, node.place)

    def domain(self, node: Node, position: int, operands: Sequence[TensorType]) -> Domain:
        kernel: Kernel = node.attrs[KERNEL]
        return domain_in(kernel, [p for p in kernel.parameters if p.type is not None][position])
