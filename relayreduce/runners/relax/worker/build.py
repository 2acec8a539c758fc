"""Builds and runs Relax as a maintainer would."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import tvm
from tvm import relax

from relayreduce.runners.messages import Built
from relayreduce.runners.worker.devices import for_target, is_gpu
from relayreduce.runners.worker.outputs import flatten
from relayreduce.runners.worker.steps import listed_pass
from relayreduce.workers.remote.messages import Outputs


def apply_passes(module: Any, passes: list[tuple[str, list[Any]]], **options: Any) -> Any:
    with tvm.transform.PassContext(**options):
        for name, arguments in passes:
            module = listed_pass(relax.transform, name, arguments)(module)
    return module


def argument_of(kind: Any, arrays: Iterator[Any]) -> Any:
    """Makes a VM argument. A tuple takes an array for each field, and shapes and scalars come as arrays too."""
    name = type(kind).__name__
    if name.startswith("Tuple"):
        return tuple(argument_of(field, arrays) for field in kind.fields)
    array = next(arrays)
    if name.startswith("Shape"):
        return tvm.runtime.ShapeTuple(array.tolist())
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    return array.item() if name.startswith("Prim") else tensor(array)


def _lowering(module: Any, pipeline: str, target: Any) -> tuple[Any, Any]:
    """Returns the module to build, and the pipeline that lowers it. The zero pipeline optimises, but does not lower."""
    if pipeline == "target" or (
        pipeline == "default" and hasattr(tvm, "compile") and is_gpu(target)
    ):
        return module, relax.get_default_pipeline(tvm.target.Target(target))
    lowering = {"default": "default_build", "zero": "default_build", "none": None}.get(
        pipeline, pipeline
    )
    return relax.get_pipeline("zero")(module) if pipeline == "zero" else module, lowering


def lowered(module: Any, pipeline: str, target: Any) -> Any:
    module, lowering = _lowering(module, pipeline, target)
    with tvm.target.Target(target):
        run = relax.get_pipeline(lowering) if isinstance(lowering, str) else lowering
        return module if run is None else run(module)


def build_relax(
    module: Any,
    entry: str = "main",
    pipeline: str = "default",
    target: Any = "llvm",
    **options: Any,
) -> Built:
    with tvm.transform.PassContext(**options):
        module, lowering = _lowering(module, pipeline, target)
        build = functools.partial(relax.build, module, tvm.target.Target(target), None, lowering)
        return for_target(target, lambda: on_the_vm(module, entry, build()))


def on_the_vm(module: Any, entry: str, executable: Any) -> Built:
    kinds = [p.ty if hasattr(p, "ty") else p.struct_info for p in module[entry].params]

    def run_once(arrays: Iterator[Any]) -> Outputs:
        if any(type(kind).__name__.startswith(("Func", "DTensor")) for kind in kinds):
            return []  # No array can stand for such a parameter, so the module is only built.
        machine = relax.VirtualMachine(executable, tvm.cpu())
        return flatten(machine[entry](*[argument_of(kind, arrays) for kind in kinds]))

    return lambda inputs, times: [run_once(iter(inputs.values())) for _ in range(times)]
