"""Narrows a convolution or pooling window to one tap, adjusting padding and dilation so the tap reads the same data."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from relayreduce.graph import Edit, Node, Tensor
from relayreduce.graph.operations import Window
from relayreduce.search.problem import Facts
from relayreduce.search.retype import retype


def _spelled_out(value: Any, length: int, default: int) -> list[int]:
    """Expands padding or dilation to `length` numbers. One number covers all axes; one per axis covers both ends."""
    numbers = list(value) if isinstance(value, tuple) else [default if value is None else value]
    return (numbers * length)[:length] or [default] * length


def _narrowed(node: Node, window: Window, sizes: list[int], axis: int, tap: int) -> Node:
    count, attrs = len(sizes), node.attrs
    padding = _spelled_out(attrs.get(window.padding), 2 * count, 0)
    dilation = _spelled_out(attrs.get(window.dilation), count, 1)
    padding[axis] = max(padding[axis] - tap * dilation[axis], 0)
    padding[count + axis] = max(padding[count + axis] - (sizes[axis] - 1 - tap) * dilation[axis], 0)
    dilation[axis] = 1
    new = {
        window.size: (*sizes[:axis], 1, *sizes[axis + 1 :]),
        window.padding: tuple(padding),
        window.dilation: tuple(dilation),
    }
    return replace(node, attrs={name: new.get(name, value) for name, value in attrs.items()})


def propose(facts: Facts) -> Iterator[Edit]:
    graph = facts.graph
    for node in graph.operators if graph.is_dataflow else ():
        kind = facts.tensor_type(node.inputs[0]) if node.inputs else None
        window = facts.rules.window(node, len(kind.shape)) if kind else None
        if window is None or window.padding not in node.attrs:
            continue  # Without padding, the `shapes` pass can shrink the window by itself.
        weight = graph[node.inputs[1]].value if window.weight_axes else None
        if weight is not None and weight.array.ndim > max(window.weight_axes):
            sizes = [weight.array.shape[axis] for axis in window.weight_axes]
        else:
            sizes = [] if window.weight_axes else list(node.attrs.get(window.size) or ())
        for axis, size in enumerate(sizes):
            for tap in dict.fromkeys([size // 2, 0, size - 1] if size > 1 else ()):
                changed = [_narrowed(node, window, sizes, axis, tap)]
                if weight is not None:
                    taken = Tensor(weight.array.take([tap], window.weight_axes[axis]))
                    changed.append(graph[node.inputs[1]].holding(taken))
                if (outcome := retype(facts, changed)).stuck_at is None:
                    yield Edit((node.id, axis, tap), outcome.nodes)
