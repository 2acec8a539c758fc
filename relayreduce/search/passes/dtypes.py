"""Replaces other float dtypes by float32, and other integer dtypes by int32."""

from __future__ import annotations

from collections.abc import Iterator

from relayreduce.graph import Edit
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.order import SIMPLEST_DTYPES
from relayreduce.graph.types import tensors_in
from relayreduce.search.problem import Facts


def propose(facts: Facts) -> Iterator[Edit]:
    used = {tensor.dtype for kind in facts.types.values() for tensor in tensors_in(kind)}
    for dtype in sorted(used - set(SIMPLEST_DTYPES)):
        simpler = "float32" if "float" in dtype else "int32"
        yield Edit(dtype, with_dtypes(facts.graph, {dtype: simpler}, facts.rules))
