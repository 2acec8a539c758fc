"""Builds and runs a kernel through TVM's public API."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import tvm

from relayreduce.runners.messages import Built, is_own_step
from relayreduce.runners.worker.devices import for_target
from relayreduce.runners.worker.outputs import array_of
from relayreduce.runners.worker.steps import listed_pass
from relayreduce.workers.remote.messages import Outputs


def kernel_pass(name: str, arguments: Sequence[Any]) -> Any:
    """Makes a TIR pass from its PassContext name, such as `tirx.StorageRewrite`."""
    if is_own_step(name):
        return listed_pass(None, name, arguments)
    package, _, short = name.partition(".")
    return listed_pass(import_module(f"tvm.{package}.transform"), short, arguments)


def apply_kernel_passes(module: Any, passes: list[tuple[str, list[Any]]], **options: Any) -> Any:
    with tvm.transform.PassContext(**options):
        for name, arguments in passes:
            module = kernel_pass(name, arguments)(module)
    return module


def build_kernel(
    module: Any,
    entry: str = "main",
    pipeline: str = "default",
    target: Any = "llvm",
    **options: Any,
) -> Built:
    """Builds the kernel. Each run returns all of the kernel's buffers."""
    return for_target(target, lambda: _built(module, entry, pipeline, target, options))


def _built(module: Any, entry: str, pipeline: str, target: Any, options: Any) -> Built:
    function = module[entry].with_attr("global_symbol", entry)
    functions = {**module.functions, module.get_global_var(entry): function}
    module = tvm.IRModule(functions, attrs=module.attrs)
    with tvm.transform.PassContext(**options):
        if hasattr(tvm, "compile"):
            kernel = tvm.compile(module, tvm.target.Target(target), tir_pipeline=pipeline)[entry]
        else:
            kernel = tvm.build(module, target=tvm.target.Target(target))[entry]
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    is_buffer = [
        p in getattr(function, "buffer_map", ()) or hasattr(getattr(p, "ty", None), "shape")
        for p in function.params
    ]

    def run_once(arrays: list[Any]) -> Outputs:
        if len(arrays) < len(is_buffer):
            return []  # A bare pointer parameter has no array, so the kernel is built but not run.
        arguments = [tensor(x) if is_it else x.item() for x, is_it in zip(arrays, is_buffer)]
        kernel(*arguments)
        return [array_of(x) for x in arguments if hasattr(x, "numpy")]

    return lambda inputs, times: [run_once(list(inputs.values())) for _ in range(times)]
