"""Runs a model in eager torch, or imports it into Relax or Relay."""

from __future__ import annotations

from typing import Any

import torch
from tvm.relax.frontend.torch import from_exported_program, from_fx

from relayreduce.formats.torch.worker.tensors import arrays_in, tensor_of
from relayreduce.runners.messages import Built, ImportChoice
from relayreduce.runners.worker.steps import imported_by, with_weights
from relayreduce.workers.remote.messages import Arrays, Outputs


def eager(model_class: Any) -> Built:
    def run_once(inputs: Arrays) -> Outputs:
        with torch.no_grad():
            return arrays_in(model_class()(*map(tensor_of, inputs.values())))

    return lambda inputs, times: [run_once(inputs) for _ in range(times)]


def torch_to_relax(model_class: Any, choice: ImportChoice) -> Any:
    model = model_class()
    if choice["name"] == "from_fx":
        kinds = [(array.shape, array.dtype.name) for array in model_class.inputs.values()]
        return imported_by(from_fx, choice, model.traced(torch.fx.symbolic_trace), kinds)
    return imported_by(from_exported_program, choice, model.export())


def torch_to_relay(
    model_class: Any, inputs: Arrays, layout: str | None, choice: ImportChoice
) -> tuple[Any, Arrays]:
    from tvm.relay.frontend import from_pytorch

    traced = model_class().traced(torch.jit.trace, tuple(map(tensor_of, inputs.values())))
    kinds = [(name, (array.shape, array.dtype.name)) for name, array in inputs.items()]
    return with_weights(imported_by(from_pytorch, choice, traced, kinds))
