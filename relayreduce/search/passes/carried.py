"""Drops the annotations, names and spellings that a format's reader keeps in `Node.carried`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.graph import Edit
from relayreduce.search.problem import Facts


def propose(facts: Facts) -> Iterator[Edit]:
    bare = [replace(node, carried={}) for node in facts.graph if node.carried]
    count = len(bare)
    while count:
        for start in range(0, len(bare), count):
            group = bare[start : start + count]
            yield Edit(frozenset(node.id for node in group), group)
        count //= 2
