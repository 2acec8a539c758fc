"""Runs a model in eager torch, or imports it into Relax."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from tvm.relax.frontend.torch import from_exported_program

from relayreduce.runners.messages import Built
from relayreduce.workers.remote.messages import Arrays, Outputs


def tensor_of(array: Any) -> Any:
    if array.dtype.isbuiltin == 2:  # numpy has no built-in form of dtypes such as bfloat16.
        bits = torch.tensor(array.view(f"i{array.itemsize}"))
        return bits.view(getattr(torch, array.dtype.name))
    return torch.tensor(array)


def arrays_in(value: Any) -> Outputs:
    if isinstance(value, (tuple, list)):
        return [array for item in value for array in arrays_in(item)]
    if not torch.is_tensor(value):
        return [np.asarray(value)]
    if value.is_floating_point() and str(value.dtype).startswith(("torch.bfloat", "torch.float8")):
        import ml_dtypes

        return [value.float().numpy(force=True).astype(getattr(ml_dtypes, str(value.dtype)[6:]))]
    return [value.numpy(force=True)]


def eager(model_class: Any) -> Built:
    def run_once(inputs: Arrays) -> Outputs:
        with torch.no_grad():
            return arrays_in(model_class()(*map(tensor_of, inputs.values())))

    return lambda inputs, times: [run_once(inputs) for _ in range(times)]


def torch_to_relax(model_class: Any) -> Any:
    return from_exported_program(model_class().export())
