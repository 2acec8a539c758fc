"""Runs Relax's incremental check: a build and a run as usual, but with kernels from the store."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

import tvm
from tvm import relax

from relayreduce.runners.messages import Built, Payload, RelaxSettings
from relayreduce.runners.relax.worker import stock
from relayreduce.runners.relax.worker.build import build_relax, on_the_vm
from relayreduce.runners.worker.kernels import content_of, kernels_for, name_for
from relayreduce.runners.worker.stages import PassedError
from relayreduce.runners.worker.tvmscript import quick_target, structural_hash
from relayreduce.workers.remote.messages import Arrays, Outputs

_register = getattr(tvm, "register_global_func", None) or tvm.register_func


def _with_stored_kernels(module: Any, target: Any, options: object) -> Any:
    """Replaces kernels by stored ones, registered as global functions, where the VM finds what its library lacks."""
    sources, calls = {}, {}
    for var, function in module.functions.items():
        if type(function).__name__ == "PrimFunc":
            nameless = function.with_attr("global_symbol", "")
            name = name_for(
                content_of(nameless.script(), structural_hash(nameless)), target, options
            )
            sources[name], calls[var] = function.with_attr("global_symbol", name), name

    def build(some: dict[str, Any]) -> Any:
        return (getattr(tvm, "tirx", None) or tvm).build(
            tvm.IRModule(some), target=tvm.target.Target(target)
        )

    for name, kernel in kernels_for(sources, build).items():
        _register(name, kernel, override=True)
    module = module.clone()
    for var, name in calls.items():
        module.update_func(var, relax.ExternFunc(name))
    return module


def _build(module: Any, entry: str, pipeline: str, target: Any, **options: Any) -> Built:
    """Builds with stored kernels. On any error a stock build takes over, so the message has TVM's kernel names."""

    @functools.lru_cache(None)
    def whole() -> Built:
        return build_relax(module, entry, pipeline, target, **options)

    if pipeline not in ("default", "zero") or module.attrs:
        return whole()
    built = None
    with contextlib.suppress(Exception), tvm.transform.PassContext(**options):
        given = relax.get_pipeline("zero")(module) if pipeline == "zero" else module
        with (cpu := tvm.target.Target(target)):
            lowered = relax.get_pipeline("default_build")(given)
        linked = _with_stored_kernels(lowered, target, options)
        # Given the executable itself, the VM would have a C compiler build its empty library.
        built = on_the_vm(module, entry, relax.build(linked, cpu, None, None).mod)
    if built is None:
        return whole()

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        with contextlib.suppress(Exception):
            return built(inputs, times)
        return whole()(inputs, times)

    return run


def run(payload: Payload, side: RelaxSettings, last_stage: str) -> list[Outputs] | None:
    try:
        quick: RelaxSettings = {**side, "target": quick_target(side["target"])}
        return stock.run_with(_build, payload, quick, 1, last_stage)
    except PassedError:
        return []
