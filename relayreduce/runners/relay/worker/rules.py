"""Takes an operator's rule out of Relay's passes for one build."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import tvm

from relayreduce.workers.remote.messages import RefusedError


@contextlib.contextmanager
def without_rule(rule: Sequence[str]) -> Iterator[None]:
    """`rule` is empty, or holds an operator and some of its attributes."""
    operator = tvm.ir.Op.get(rule[0]) if rule else None
    functions = {
        name: operator.get_attr(name) for name in rule[1:] if operator and operator.has_attr(name)
    }
    functions = {name: function for name, function in functions.items() if function is not None}
    if rule and not functions:
        raise RefusedError(f"{rule[0]} has no such rule")
    with contextlib.ExitStack() as stack:
        for name, function in functions.items():
            assert operator is not None
            operator.reset_attr(name)
            stack.callback(operator.set_attr, name, function)
        yield
