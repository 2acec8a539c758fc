"""Builds a PyTorch model from the source that the main process generated, and exports and saves the model."""

from __future__ import annotations

import functools
import io
import math
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from relayreduce.cache import Cache
from relayreduce.formats.torch.worker.sides import eager
from relayreduce.formats.torch.worker.tensors import arrays_in, tensor_of
from relayreduce.runners.messages import Built
from relayreduce.workers.remote.messages import Arrays, BuildFaultError, Call, perform

_exports = Cache[Any](1)


def defined(source: str, **names: Any) -> dict[str, Any]:
    """Runs `source` and returns its globals. relayreduce generates the source, with user text only in literals."""
    names = {"__name__": "__main__", "torch": torch, "F": torch.nn.functional, "math": math} | names
    exec(compile(source, "model.py", "exec"), names)
    return names


def _blaming_torch(step: Callable[..., Any], verb: str) -> Callable[..., Any]:
    """Wraps a torch step that runs before TVM sees the model, so that its errors are not reported as TVM bugs."""

    def attempt(*arguments: Any, **keywords: Any) -> Any:
        tracer = sys.gettrace()
        sys.settrace(None)  # Locating traces only TVM, and would slow torch down fivefold.
        try:
            return step(*arguments, **keywords)
        except Exception as error:
            cause = f"{type(error).__name__}: {error}".splitlines()[0]
            raise BuildFaultError(f"torch itself cannot {verb} the model ({cause})") from None
        finally:
            sys.settrace(tracer)

    return attempt


def model_class(
    source: str,
    inputs: Arrays,
    weights: Arrays,
    key: str = "",
    **names: Any,
) -> Any:
    """Returns the `Model` class. With a `key`, the model is exported and decomposed only once for all sides."""
    model = defined(source, INPUTS=inputs, PARAMS=weights, tensor_of=tensor_of, **names)["Model"]
    model.inputs = inputs
    model.traced = lambda self, trace, *rest: _blaming_torch(trace, "trace")(self, *rest)
    export = _blaming_torch(model.export, "export")

    def exported(self: Any) -> Any:
        program = export(self)
        decompose = _blaming_torch(program.run_decompositions, "decompose")
        program.run_decompositions = functools.cache(decompose)
        return program

    model.export = lambda self: (
        _exports.fetch(key, lambda: exported(self)) if key else exported(self)
    )
    return model


def decomposed(model: Any) -> Built:
    """Runs the model after decomposition to core ATen operators, which is the form that TVM's importer sees."""
    program = model().export().run_decompositions()
    return eager(program.module)


def _graphs(program: Any) -> list[Any]:
    return [module.graph for module in program.graph_module.modules() if hasattr(module, "graph")]


def calls(load: Call) -> list[str]:
    """Returns the exported graph as lines of text, with numbers in place of node names."""
    lines = []
    for graph in _graphs(perform(load)().export()):
        numbers = {node: f"%{at}" for at, node in enumerate(graph.nodes)}
        for node in graph.nodes:
            arguments = torch.fx.map_arg((node.args, node.kwargs), numbers.__getitem__)
            target = node.target if node.op == "call_function" else ""
            lines.append(f"{target}{arguments}")
    return lines


def saved(load: Call) -> Any:
    program, buffer = perform(load)().export(), io.BytesIO()
    for node in (node for graph in _graphs(program) for node in graph.nodes):
        node.meta.pop("stack_trace", None)  # A stack trace would reveal local file paths.
    torch.export.save(program, buffer)
    return np.frombuffer(buffer.getbuffer(), np.uint8)


def unpickled(name: str, data: Any) -> dict[str, Any]:
    """Loads pickled tensors. Unpickling can run any code, so callers must require `--trust`."""
    content = torch.load(io.BytesIO(data.tobytes()), map_location="cpu", weights_only=False)
    tensors = content if isinstance(content, dict) else {name: content}
    return {key: arrays_in(value)[0] for key, value in tensors.items() if torch.is_tensor(value)}
