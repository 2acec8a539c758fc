"""Draws `graph.svg`, which shows the reduced program and, beside it, its place in the original."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

from relayreduce.graph import Graph, Kind, Node
from relayreduce.graph.model import post_order
from relayreduce.report.data import ReportData
from relayreduce.report.markdown import counted, printable

_FILLS = {"origin": "#ffb3ab", "amplifier": "#ffdf8e", "kept": "#cfe3ff", "": "#ffffff"}
_MOST_NODES = 24
_drawing = threading.Lock()  # Graphviz keeps global state, so one thread draws at a time.


def label_of(node: Node) -> str:
    if node.kind is Kind.LITERAL and node.value is not None:
        return str(node.value.array) if node.value.array.ndim == 0 else "constant"
    if node.is_parameter:
        return f"{node.name} (constant)" if node.kind is Kind.CONSTANT else node.name
    return node.op or node.kind.value


def _visible_operands(graph: Graph, node: Node) -> list[int]:
    """Returns a node's operands, looking through tuples and their items, which would only clutter a picture."""
    found = []
    stack = [*reversed(node.inputs), *(region.result for region in node.regions)]
    while stack:
        operand = graph[stack.pop()]
        if operand.kind in (Kind.TUPLE, Kind.ITEM):
            stack += reversed(operand.inputs)
        else:
            found.append(operand.id)
    return found


def _text(*lines: str) -> str:
    """Escapes a label so that Graphviz shows it literally. A leading space keeps a `<` from starting markup."""
    plain = [
        printable(line[:60]).replace("\\", "\\\\").replace("&", "&amp;") for line in lines if line
    ]
    return "\\n".join(f" {line} " for line in plain)


def _draw_result(canvas: Any, data: ReportData) -> None:
    graph = data.graph
    types = data.form.types(data.graph)
    nodes = [node for node in graph if node.kind not in (Kind.TUPLE, Kind.ITEM)][-4 * _MOST_NODES :]
    title = f"Result: {counted(len(graph.operators), 'operator')}"
    panel = canvas.add_subgraph(name="cluster_result", label=title)
    for node in nodes:
        role = data.role_of(node.id)
        fill = _FILLS[role or ("kept" if node.is_operator else "")]
        label = _text(label_of(node), str(types.get(node.id, "")), role.upper())
        shape = "oval" if node.is_leaf else "box"
        panel.add_node(f"r{node.id}", label=label, fillcolor=fill, shape=shape)
        for operand in _visible_operands(graph, node):
            if panel.has_node(f"r{operand}"):
                panel.add_edge(f"r{operand}", f"r{node.id}")


def _draw_original(canvas: Any, data: ReportData) -> None:
    """Draws the original's operators nearest to those that were kept, and a count of the rest."""
    graph = data.original
    operators = {node.id: node for node in graph.operators}
    operands = {
        i: [o for o in _visible_operands(graph, node) if o in operators]
        for i, node in operators.items()
    }
    neighbours = {i: list(ids) for i, ids in operands.items()}
    for user, ids in operands.items():
        for operand in ids:
            neighbours[operand].append(user)
    kept = [node.id for node in data.graph.operators if node.id in operators]
    shown = list(dict.fromkeys([*kept, *(i for i in operators if data.role_of(i, True))]))
    for node_id in shown:
        unshown = [i for i in dict.fromkeys(neighbours[node_id]) if i not in shown]
        shown += unshown[: max(0, _MOST_NODES - len(shown))]
    shown = shown[: 4 * _MOST_NODES]
    title = f"In the original: {len(operators)} operators"
    panel = canvas.add_subgraph(name="cluster_original", label=title)
    for node_id in shown:
        role = data.role_of(node_id, in_original=True)
        label = _text(label_of(graph[node_id]), graph[node_id].place, role.upper())
        fill = _FILLS[role or ("kept" if node_id in kept else "")]
        panel.add_node(f"o{node_id}", label=label, fillcolor=fill)
    hidden = operators.keys() - set(shown)
    before = hidden & {node.id for node in post_order(graph.nodes, shown)}
    for name, group in (("before", before), ("after or beside", hidden - before)):
        if group:
            panel.add_node(name, label=f"{len(group)} operators {name}", style="dashed")
    names = {
        i: f"o{i}" if i in shown else "before" if i in before else "after or beside"
        for i in operators
    }
    edges = ((names[o], names[i]) for i, ids in operands.items() for o in ids)
    for start, end in dict.fromkeys(edges):
        is_inner = start.startswith("o") and end.startswith("o")
        if is_inner or (
            start != end and end != "before" and (start, end) != ("before", "after or beside")
        ):
            panel.add_edge(start, end, style="solid" if is_inner else "dotted")


@contextlib.contextmanager
def _without_stderr() -> Iterator[None]:
    """Silences stderr, since the Fontconfig inside Graphviz's wheel complains of newer systems' font settings."""
    saved = os.dup(2)
    try:
        with open(os.devnull, "wb") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)


def picture(data: ReportData) -> bytes:
    import pygraphviz

    with _drawing:
        canvas = pygraphviz.AGraph(
            directed=True, strict=False, fontname="Helvetica", ranksep="0.3", color="#999999"
        )
        canvas.node_attr.update(shape="box", style="filled", fontname="Helvetica", fontsize="11")
        _draw_result(canvas, data)
        if data.original is not data.graph:
            _draw_original(canvas, data)
        with _without_stderr():
            return bytes(canvas.draw(format="svg", prog="dot"))
