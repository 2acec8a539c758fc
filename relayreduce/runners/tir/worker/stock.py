"""Runs one side of a kernel: applies the schedule and the listed passes, then builds or interprets the result."""

from __future__ import annotations

import contextlib
import functools
import importlib
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
import tvm.script

from relayreduce.cache import Cache
from relayreduce.runners.messages import (
    ONCE,
    Built,
    KernelSettings,
    Meaning,
    PassOptions,
    Payload,
    Refusal,
    Runs,
    Step,
    unchecked,
)
from relayreduce.runners.tir.worker.build import apply_kernel_passes, build_kernel, kernel_pass
from relayreduce.runners.tir.worker.export import export
from relayreduce.runners.tir.worker.interpreter import interpret
from relayreduce.runners.tir.worker.schedule import RefusedStepError, apply_steps
from relayreduce.runners.tir.worker.terms import CannotRunError
from relayreduce.runners.worker.checks import build_and_run
from relayreduce.runners.worker.environment import describe
from relayreduce.runners.worker.pass_watcher import follow_listed, watcher
from relayreduce.runners.worker.steps import only_passes
from relayreduce.runners.worker.tvmscript import (
    kernel_check,
    quick_target,
    readable,
    structural_hash,
    warm_up,
)
from relayreduce.runners.worker.workarounds import with_workarounds
from relayreduce.workers.remote.messages import (
    RECURSION_LIMIT,
    Arrays,
    Call,
    Environment,
    Outputs,
    perform,
    refusing,
)
from relayreduce.workers.remote.server import note

_IS_NEW = hasattr(tvm, "s_tir")
_TRIVIAL_MODULE = """
@I.ir_module
class Module:
    @T.prim_func
    def main(x: T.Buffer((64,), "float32")):
        for i in T.vectorized(64):
            x[i] = x[i] * x[i]
"""
_modules, _builds = Cache[Any](16), Cache[Built](16)


def start() -> Environment:
    # The parser is loaded now, so that no forked worker has to. The reader reports a failure.
    with contextlib.suppress(Exception):
        tvm.script.from_source(_TRIVIAL_MODULE)
    warm_up()
    return describe()


def pass_names() -> list[str]:
    packages = ("tirx", "s_tir") if _IS_NEW else ("tir",)
    return [
        f"{package}.{name}"
        for package in packages
        for name in dir(importlib.import_module(f"tvm.{package}.transform"))
        if name[0].isupper()
    ]


@refusing()
def check_side(side: KernelSettings) -> None:
    """Raises if the side has an invalid pass argument, pipeline, option or target."""
    for name, arguments in side["passes"]:
        kernel_pass(name, arguments)
    if side["pipeline"] != "default":
        (tvm.tirx if _IS_NEW else tvm.tir).get_tir_pipeline(side["pipeline"])
    tvm.target.Target(side["target"])
    tvm.transform.PassContext(**side["options"])


def run_trivially(target: str) -> None:
    module = tvm.script.from_source(_TRIVIAL_MODULE)
    build_kernel(module, "main", target=target)({"x": np.ones(64, "float32")}, 1)


def _loaded(load: Call) -> Any:
    return _modules.fetch(repr(load), lambda: perform(load))


def _scheduled(load: Call, entry: str, steps: list[Step]) -> Any:
    return apply_steps(_loaded(load), entry, steps) if steps else _loaded(load)


def refusal(load: Call, entry: str, steps: list[Step]) -> Refusal | None:
    try:
        _scheduled(load, entry, steps)
    except RefusedStepError as error:
        return error.refusal
    return None


@functools.lru_cache(None)
def _rounds_to_even() -> bool:
    """Asks TVM how it rounds a half, which changed between two releases."""
    module = tvm.script.from_source(_TRIVIAL_MODULE.replace("x[i] * x[i]", "T.round(x[i])"))
    return _IS_NEW and not build_kernel(module)({"x": np.full(64, 0.5, "float32")}, 1)[0][0].any()


def meaning(
    load: Call, entry: str, steps: list[Step], inputs: Arrays, blank: list[int], is_scheduled: bool
) -> Meaning:
    """Interprets a kernel after `steps`. `is_scheduled` says that a schedule relies on what the blocks declare."""
    function = _scheduled(load, entry, steps)[entry]
    return meaning_of(function, list(inputs.values()), blank, is_scheduled)


def meaning_of(
    function: Any, arrays: Outputs, blank: Sequence[int] = (), is_scheduled: bool = False
) -> Meaning:
    usual_limit = sys.getrecursionlimit()
    # Raise the recursion limit only for the interpreter, so that TVM itself runs as it does elsewhere.
    sys.setrecursionlimit(RECURSION_LIMIT)
    try:
        return interpret(export(function), arrays, blank, _rounds_to_even, is_scheduled)
    except CannotRunError as error:
        return unchecked(str(error))
    finally:
        sys.setrecursionlimit(usual_limit)


def run(payload: Payload, side: KernelSettings, runs: Runs) -> list[Outputs]:
    def attempt(options: PassOptions) -> Built:
        module = _scheduled(payload["load"], side["entry"], side["steps"])
        module = apply_kernel_passes(module, side["passes"], **options)
        return build_kernel(module, side["entry"], side["pipeline"], side["target"], **options)

    key = f"{payload['key']}{side}"
    return build_and_run(
        lambda: with_workarounds(attempt, side["options"]), _builds, key, payload, runs
    )


def transform(payload: Payload, side: KernelSettings) -> list[Outputs]:
    module = _scheduled(payload["load"], side["entry"], side["steps"])
    apply = functools.partial(apply_kernel_passes, **side["options"])
    return only_passes(module, side["passes"], apply, kernel_check())


def run_quickly(payload: Payload, side: KernelSettings) -> list[Outputs] | None:
    return run(payload, {**side, "target": quick_target(side["target"])}, ONCE)


def follow(payload: Payload, side: KernelSettings, shown: list[str], lowers: bool) -> None:
    """Reports each pass as the build runs it. A schedule primitive counts as a pass."""

    def around(primitive: str, module: Any, is_done: bool) -> None:
        text = readable(module) if primitive in shown else None
        if primitive:
            note({"leave": (True, text)} if is_done else {"enter": (primitive, text)})

    def attempt(options: PassOptions) -> None:
        module = _loaded(payload["load"])
        if side["steps"]:
            module = apply_steps(module, side["entry"], side["steps"], around)
        apply = functools.partial(apply_kernel_passes, **options)

        module = follow_listed(module, side["passes"], apply, shown, readable, structural_hash)
        if lowers and not side["passes_only"]:
            instrument = watcher(shown, True, readable, structural_hash)
            watched: PassOptions = {**options, "instruments": [instrument]}
            build_kernel(module, side["entry"], side["pipeline"], side["target"], **watched)

    with_workarounds(attempt, side["options"])
