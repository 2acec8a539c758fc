"""Drops outputs, and makes intermediate values the output."""

from __future__ import annotations

from collections.abc import Iterator

from relayreduce.graph import Edit, Kind, Node
from relayreduce.graph.scopes import main_level, operands_of
from relayreduce.search.problem import Facts

_FEW, _MANY = 6, 16


def propose(facts: Facts) -> Iterator[Edit]:
    graph, outputs = facts.graph, facts.graph.outputs
    if facts.focus is not None and facts.focus[0] < len(outputs):
        yield Edit(("only", outputs[facts.focus[0]]), outputs=[outputs[facts.focus[0]]])
    if len(outputs) > 3:
        half = len(outputs) // 2
        yield Edit(("half", outputs[:half]), outputs=outputs[:half])
        yield Edit(("half", outputs[half:]), outputs=outputs[half:])
    else:
        yield from (Edit(("only", output), outputs=[output]) for output in outputs)
    for dropped in outputs if len(outputs) > 2 else ():
        yield Edit(("drop", dropped), outputs=[output for output in outputs if output != dropped])

    # While a failure needs several outputs, a single intermediate value seldom shows the failure.
    if len(outputs) == 1 or len(graph.operators) <= _FEW:
        yield from _inner_values(facts)
    yield from _peeled(facts)


def _inner_values(facts: Facts) -> Iterator[Edit]:
    """Makes each intermediate value the output, earliest first, since those programs are the smallest to check."""
    graph = facts.graph
    inner = [node_id for node_id in facts.computed if node_id not in graph.constant_ids]
    eighths = inner[:: len(inner) // 8] if len(inner) > _MANY else []
    # If the bug is in type inference, the operator on which inference fails has no type.
    untyped = [n.id for n in main_level(graph) if n.is_operator and n.id not in facts.types]
    for node_id in dict.fromkeys([*untyped[:1], *eighths, *inner, *facts.computed]):
        yield Edit(("only", node_id), outputs=[node_id])


def _peeled(facts: Facts) -> Iterator[Edit]:
    """Replaces an output by all of its computed operands."""
    graph, outputs = facts.graph, facts.graph.outputs
    for output in outputs:
        node = graph[output]
        source = graph[node.inputs[0]] if node.kind is Kind.ITEM else node
        operands = [i for i in operands_of(graph, source) if not graph[i].is_leaf]
        if len(operands) > 1:
            peeled = [new for old in outputs for new in (operands if old == output else [old])]
            yield Edit(("peel", output), outputs=list(dict.fromkeys(peeled)))


def strand(facts: Facts) -> Iterator[Edit]:
    """Drops the last operator but keeps its operands, for errors that need a value to die inside the function."""
    graph, result = facts.graph, facts.graph[facts.graph.main.result]
    if facts.focus is None and result.is_operator and graph.leaves:
        inner = [i for i in dict.fromkeys(operands_of(graph, result)) if not graph[i].is_leaf]
        if inner and set(inner).isdisjoint(graph.main.effects):
            outputs = [graph.leaves[0].id]
            yield Edit(("unused", result.id), outputs=outputs, pin=inner)
            # TVM's lifetime passes act at a value's last use, and a tuple is a use that computes nothing.
            user = Node(graph.next_id, Kind.TUPLE, inputs=tuple(inner), name=result.name)
            yield Edit(("gathered", result.id), put=[user], outputs=outputs, pin=[user.id])
