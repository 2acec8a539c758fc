"""A plan is an optimised program as a list of steps that call kernels. The store keeps small programs' plans."""

from __future__ import annotations

import hashlib
import io
import json
from typing import Any, NamedTuple

import numpy as np
import tvm

from relayreduce.runners.messages import Payload, RelaySettings
from relayreduce.runners.worker import kernels
from relayreduce.runners.worker.store import shared_store

Buffers = list[tuple[tuple[int, ...], str]]  # Each buffer has a shape and a dtype.
Step = tuple[str, Any, list[int]]  # A step is an action, its detail, and its operands' steps.
_MOST_STORED_BYTES = 1 << 23


class Plan(NamedTuple):
    steps: list[Step]
    kernels: dict[str, Any]
    constants: list[Any]

    @property
    def bytes(self) -> int:
        return sum(4 * int(np.prod(constant.shape)) for constant in self.constants)

    @property
    def is_small(self) -> bool:
        return self.bytes <= _MOST_STORED_BYTES

    @property
    def digest(self) -> str:
        """A kernel is named after its content, so equal digests mean equal optimised modules."""
        constants = [constant.numpy() for constant in self.constants]
        return kernels.name_for(json.dumps([self.steps, constants], default=_by_content))


def _by_content(item: Any) -> object:
    if isinstance(item, np.ndarray):
        return item.dtype.name, item.shape, hashlib.sha1(item.tobytes()).hexdigest()
    return repr(item)


def name_of_plan(payload: Payload, side: RelaySettings) -> str | None:
    """Returns a plan's name in the store, or None for a large plan or an imported one, which depends on other files."""
    weight = sum(array.nbytes for array in payload["params"].values())
    if shared_store() is None or side["importer"] is not None or weight > _MOST_STORED_BYTES:
        return None
    content = json.dumps([payload["load"], payload["params"], side], default=_by_content)
    return f"{kernels.name_for(content)}.plan"


def save(name: str, plan: Plan) -> None:
    is_plain = all(str(constant.dtype) in np.sctypeDict for constant in plan.constants)
    if is_plain and plan.is_small and (store := shared_store()) is not None:
        file = io.BytesIO()
        header = json.dumps([plan.steps, list(plan.kernels), len(plan.constants)])
        file.write(header.encode() + b"\n")
        for constant in plan.constants:
            np.save(file, constant.numpy())
        store.write([name], file.getvalue())


def load(name: str) -> Plan | None:
    store = shared_store()
    if store is None or (data := store.read(name)) is None:
        return None
    file = io.BytesIO(data)
    steps, names, count = json.loads(file.readline())
    libraries = {kernel: kernels.find(kernel) for kernel in names}
    if any(library is None for library in libraries.values()):
        return None
    constants = [tvm.nd.array(np.load(file)) for _ in range(count)]
    return Plan(steps, {k: library[k] for k, library in libraries.items()}, constants)
