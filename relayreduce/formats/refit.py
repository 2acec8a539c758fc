"""Adjusts operator attributes when shapes change. Formats share this arithmetic and differ only in names."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

from relayreduce.graph import Attrs

Shape = tuple[int, ...]


def reshapes(target: Sequence[int], old: Shape, new: Shape) -> Iterator[Shape]:
    """Yields new target shapes for a reshape whose operand changed from `old` to `new`, the most similar first."""
    target = tuple(target)
    changed = {before: after for before, after in zip(old, new, strict=True) if before != after}
    total = math.prod(new)
    if any(size <= 0 for size in target):
        yield target
    yield tuple(changed.get(size, size) for size in target)
    for position in sorted(range(len(target)), key=lambda at: -target[at]):
        rest = math.prod(size for at, size in enumerate(target) if at != position)
        if rest > 0 and total % rest == 0:
            yield (*target[:position], total // rest, *target[position + 1 :])
    shrunk = []
    for size in target[:-1]:
        shrunk.append(math.gcd(total, max(size, 1)))
        total //= shrunk[-1]
    yield (*shrunk, total)


def slice_start(start: int, size: int) -> int:
    return max(-size, min(start, size - 1)) if start >= size or start < -size else start


def split_points(points: int | Shape, old: int, new: int) -> int | Shape:
    if isinstance(points, int):
        return points
    moved = [0]
    for left, point in zip(range(len(points), 0, -1), points, strict=True):
        moved.append(min(max(point * new // old, moved[-1] + 1), new - left))
    return tuple(moved[1:])


def split_sizes(sizes: Shape, new: int) -> Shape:
    ends = [sum(sizes[: at + 1]) for at in range(len(sizes) - 1)]
    points = split_points(tuple(ends), sum(sizes), new)
    assert isinstance(points, tuple)
    return tuple(end - start for start, end in zip((0, *points), (*points, new), strict=True))


def without_axis(attrs: Attrs, axis: int, rank: int, per_axis: Sequence[str]) -> Attrs:
    """Adjusts attributes for the removal of `axis`. `per_axis` names the attributes that have one entry per axis."""

    def renumbered(number: int) -> int:
        if number < 0:
            return number + (number + rank < axis or number == -rank < -1)
        return number - (number > axis or number == rank - 1 > 0)

    def changed(name: str, value: Any) -> Any:
        if name in per_axis and isinstance(value, tuple):
            return value[:axis] + value[axis + 1 :]
        if name in ("axis", "axes", "perm") and isinstance(value, tuple):
            return tuple(renumbered(number) for number in value if number % rank != axis)
        return renumbered(value) if name == "axis" and isinstance(value, int) else value

    return {name: changed(name, value) for name, value in attrs.items()}
