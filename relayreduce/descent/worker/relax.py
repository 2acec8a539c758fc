"""Looks inside a Relax build."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any
from unittest import mock

import numpy as np
import tvm
from tvm import relax

from relayreduce.descent.messages import Interpreted
from relayreduce.descent.worker.kernels import Interpreter, prim_func_build
from relayreduce.runners.messages import Payload, RelaxSettings
from relayreduce.runners.relax.worker import incremental, stock
from relayreduce.runners.relax.worker.build import apply_passes, lowered

follow = stock.follow
run_importer = stock.load


def source(module: Any) -> str:
    return str(module.script(show_meta=True))


def _pad(
    mode: str, data: Any, before: Any, after: Any, value: Any = 0.0, *_: Any, **__: Any
) -> Any:
    widths = [int(width) for pair in zip(before, after) for width in pair]
    filling = float(np.asarray(value).item()) if mode == "constant" else 0.0
    return relax.op.nn.pad(data, widths, pad_mode=mode, pad_value=filling)


def _mirror_pad(data: Any, before: Any, after: Any, mode: str = "SYMMETRIC", **_: Any) -> Any:
    return _pad("reflect", data, before, after) if mode == "REFLECT" else None


def _bounded(operator: Any, data: Any, bound: Any) -> Any:
    dtype = str((data.ty if hasattr(data, "ty") else data.struct_info).dtype)
    return operator(data, relax.const(bound, dtype) if np.isscalar(bound) else bound)


# Each of these gives the call of Relax that means what TOPI's function of that name should compute, or None.
MEANINGS: dict[str, Callable[..., Any]] = {
    "pad": functools.partial(_pad, "constant"),
    "replicate_pad": functools.partial(_pad, "replicate"),
    "circular_pad": functools.partial(_pad, "circular"),
    "mirror_pad": _mirror_pad,
    "maximum": functools.partial(_bounded, relax.op.maximum),
    "minimum": functools.partial(_bounded, relax.op.minimum),
    "einsum": lambda subscripts, *operands: relax.op.einsum(operands, subscripts),
    "flip": relax.op.flip,
    "tile": relax.op.tile,
}


def imported_without_topi(payload: Payload, side: RelaxSettings) -> str:
    """Imports a model with operators in place of the kernels that the importer has TOPI write."""
    call_te = relax.BlockBuilder.call_te

    def call(builder: Any, function: Any, *operands: Any, **keywords: Any) -> Any:
        meaning = MEANINGS.get(function.__name__)
        meant = meaning(*operands, **keywords) if meaning else None
        return call_te(builder, function, *operands, **keywords) if meant is None else meant

    with mock.patch.object(relax.BlockBuilder, "call_te", call):
        return source(run_importer(payload, side))


def make_kernels(payload: Payload, side: RelaxSettings) -> Any:
    module = stock.load(payload, side)
    module = apply_passes(module, side["passes"], **side["options"])
    with tvm.transform.PassContext(**side["options"]):
        return module, lowered(module, side["pipeline"], side["target"])


def interpreted(
    payload: Payload, side: RelaxSettings, bounds: Sequence[float], follows: bool
) -> Interpreted:
    module, with_kernels = make_kernels(payload, side)
    interpreter = Interpreter(bounds[0], bounds[1])

    def kernels(functions: dict[str, Any]) -> dict[str, Any]:
        return {
            name: interpreter.kernel(
                kernel := function.without_attr("global_symbol"),
                prim_func_build(kernel, side["target"], "default", side["options"]),
            )
            for name, function in functions.items()
        }

    built = incremental.linked(
        module, with_kernels, side["entry"], side["target"], "interpreted", kernels
    )
    return interpreter.result_of(lambda: built(payload["inputs"], 1)[0], follows)
