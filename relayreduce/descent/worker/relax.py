"""Looks inside a Relax build."""

from __future__ import annotations

from collections.abc import Sequence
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
_PAD_MODES = {"pad": "constant", "replicate_pad": "replicate", "circular_pad": "circular"}


def source(module: Any) -> str:
    return str(module.script(show_meta=True))


def _operator_for(name: str, *operands: Any, **keywords: Any) -> Any:
    """Returns the call of Relax that means what TOPI's function of that name should compute, or None."""
    if name in _PAD_MODES or (name == "mirror_pad" and operands[3:] == ("REFLECT",)):
        data, before, after, *rest = operands
        widths = [int(width) for pair in zip(before, after) for width in pair]
        value = float(np.asarray(rest[0]).item()) if name == "pad" and rest else 0.0
        mode = _PAD_MODES.get(name, "reflect")
        return relax.op.nn.pad(data, widths, pad_mode=mode, pad_value=value)
    if name in ("maximum", "minimum"):
        data, bound = operands
        dtype = str((data.ty if hasattr(data, "ty") else data.struct_info).dtype)
        bound = relax.const(bound, dtype) if np.isscalar(bound) else bound
        return getattr(relax.op, name)(data, bound)
    if name == "einsum":
        return relax.op.einsum(operands[1:], operands[0])
    return getattr(relax.op, name)(*operands, **keywords) if name in ("flip", "tile") else None


def imported_without_topi(payload: Payload, side: RelaxSettings) -> str:
    """Imports a model with operators in place of the kernels that the importer has TOPI write."""
    call_te = relax.BlockBuilder.call_te

    def call(builder: Any, function: Any, *operands: Any, **keywords: Any) -> Any:
        meant = _operator_for(function.__name__, *operands, **keywords)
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
