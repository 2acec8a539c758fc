"""Runs Relax's incremental check: a build and a run as usual, but with kernels from the store."""

from __future__ import annotations

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relax

from relayreduce.runners.messages import ONCE, Built, Payload, RelaxSettings
from relayreduce.runners.relax.worker import stock
from relayreduce.runners.relax.worker.build import build_relax, lowered, on_the_vm
from relayreduce.runners.worker.devices import register
from relayreduce.runners.worker.kernels import content_of, kernels_for, name_for
from relayreduce.runners.worker.stages import PassedError
from relayreduce.runners.worker.tvmscript import quick_target, structural_hash
from relayreduce.workers.remote.messages import Arrays, Outputs

# From this many iterations on, one run of an unoptimised kernel loses more time than LLVM's optimiser takes.
_MANY_ITERATIONS = 1_000_000
_MOST_LANES = 16


def iterations(statement: Any) -> int:
    """Estimates how often the innermost statements of a kernel run."""
    if type(statement).__name__ == "SeqStmt":
        return sum(map(iterations, statement.seq))
    inner = getattr(statement, "block", None) or getattr(statement, "body", None)
    extent = getattr(getattr(statement, "extent", None), "value", 1)
    return 1 if inner is None else iterations(inner) * (extent if isinstance(extent, int) else 1)


def vectorized(kernel: Any) -> Any:
    """Computes neighbouring elements of a reduction together, which is several times as fast.

    Each element still takes its terms in the same order, so no bit of the result changes. A kernel with
    narrower floats than float32 is left alone, since those may be widened differently.
    """
    if re.search(r"float(?!32|64)\d", kernel.script()):
        return kernel
    schedule = (getattr(tvm, "s_tir", None) or tvm.tir).Schedule(kernel)
    root = (getattr(schedule, "get_sblock", None) or schedule.get_block)("root")
    for name in schedule.get_child_blocks(root):
        block, loops = schedule.get(name), schedule.get_loops(name)
        reduces = [axis.iter_type == axis.CommReduce for axis in block.iter_vars]
        is_plain = len(loops) == len(reduces) and reduces == sorted(reduces)
        if is_plain and len(set(reduces)) == 2:
            first = reduces.index(True)
            extent = int(schedule.get(loops[first - 1]).extent)
            lanes = max(n for n in range(1, _MOST_LANES + 1) if extent % n == 0)
            _, inner = schedule.split(loops[first - 1], [None, lanes])
            schedule.reorder(*loops[first:], inner)
            schedule.vectorize(inner)
    return schedule.mod["main"]


def linked(
    module: Any,
    with_kernels: Any,
    entry: str,
    target: Any,
    setting: object,
    make: Callable[[dict[str, Any]], dict[str, Any]],
) -> Built:
    """Builds a lowered module without its kernels. The VM finds those that `make` gives among the global functions."""
    sources, bare = {}, with_kernels.clone()
    for var, function in with_kernels.functions.items():
        if type(function).__name__ == "PrimFunc":
            nameless = function.with_attr("global_symbol", "")
            name = name_for(
                content_of(nameless.script(), structural_hash(nameless)), target, setting
            )
            sources[name] = function.with_attr("global_symbol", name)
            bare.update_func(var, relax.ExternFunc(name))
    for name, kernel in make(sources).items():
        register(name, kernel, override=True)
    # Given the executable itself, the VM would have a C compiler build its empty library.
    return on_the_vm(module, entry, relax.build(bare, tvm.target.Target(target), None, None).mod)


def _build(module: Any, entry: str, pipeline: str, target: Any, **options: Any) -> Built:
    """Builds with stored kernels. On any error a stock build takes over, so the message has TVM's kernel names."""

    quick = quick_target(target)

    @functools.lru_cache(None)
    def whole() -> Built:
        return build_relax(module, entry, pipeline, quick, **options)

    def library(chosen: Any, some: dict[str, Any]) -> Any:
        return getattr(tvm, "tirx", tvm).build(tvm.IRModule(some), target=tvm.target.Target(chosen))

    def fast_library(some: dict[str, Any]) -> Any:
        for name in some if quick != target else ():
            with contextlib.suppress(Exception):  # TVM refuses loops that it may not reorder.
                some[name] = vectorized(some[name])
        return library(target, some)

    def stored(kernels: dict[str, Any]) -> dict[str, Any]:
        heavy = {name: x for name, x in kernels.items() if iterations(x) >= _MANY_ITERATIONS}
        kernels_for(heavy, fast_library)
        return kernels_for(kernels, functools.partial(library, quick))

    if pipeline not in ("default", "zero") or module.attrs:
        return whole()
    built = None
    with contextlib.suppress(Exception), tvm.transform.PassContext(**options):
        built = linked(module, lowered(module, pipeline, quick), entry, quick, options, stored)
    if built is None:
        return whole()

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        with contextlib.suppress(Exception):
            return built(inputs, times)
        return whole()(inputs, times)

    return run


def run(payload: Payload, side: RelaxSettings, last_stage: str) -> list[Outputs] | None:
    with contextlib.suppress(PassedError), contextlib.ExitStack() as stack:
        # The importer copies all weights for onnx's checker, and only warns of what that finds.
        if (checker := sys.modules.get("onnx.checker")) is not None:
            stack.callback(setattr, checker, "check_model", checker.check_model)
            vars(checker)["check_model"] = lambda *_, **__: None
        return stock.run_with(_build, payload, side, ONCE, last_stage)
    return []
