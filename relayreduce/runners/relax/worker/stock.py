"""Checks a side with Relax: a list of passes, then a build through a pipeline, then the VM."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
import tvm.relax
import tvm.script

from relayreduce.cache import Cache
from relayreduce.runners.messages import (
    Built,
    Imported,
    PassOptions,
    Payload,
    RelaxSettings,
    Runs,
    is_own_step,
)
from relayreduce.runners.relax.worker.build import apply_passes, build_relax
from relayreduce.runners.worker.checks import build_and_run
from relayreduce.runners.worker.environment import describe
from relayreduce.runners.worker.pass_watcher import follow_listed, watcher
from relayreduce.runners.worker.stages import Stages
from relayreduce.runners.worker.steps import Listed, listed_pass, only_passes
from relayreduce.runners.worker.tvmscript import quick_target, readable, structural_hash, warm_up
from relayreduce.runners.worker.workarounds import with_workarounds
from relayreduce.workers.remote.messages import Environment, Outputs, perform, refusing
from relayreduce.workers.remote.server import note

_TRIVIAL_MODULE = """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((1,), "float32")):
        return R.abs(x)
"""
_CLAMPED = re.compile(r"\b(min|max|Select|if_then_else)\(")
_builds = Cache[Built](16)
_modules = Cache[Any](2)  # Sides share a module, as loading it costs as much as the passes.


def start() -> Environment:
    warm_up()
    return describe()


@refusing()
def check_side(side: RelaxSettings) -> list[str]:
    """Raises for a wrong argument, pipeline or target. Returns the names of all passes."""
    known = [name for name in dir(tvm.relax.transform) if name[0].isupper()]
    for name, arguments in side["passes"]:
        if name in known or is_own_step(name):
            listed_pass(tvm.relax.transform, name, arguments)
    if side["pipeline"] not in ("none", "default", "target"):
        tvm.relax.get_pipeline(side["pipeline"])
    tvm.target.Target(side["target"])
    tvm.transform.PassContext(**side["options"])
    return known


def run_trivially(target: str, passes: Listed = (), pipeline: str = "default") -> None:
    module = apply_passes(tvm.script.from_source(_TRIVIAL_MODULE), list(passes))
    build_relax(module, pipeline=pipeline, target=target)({"x": np.ones(1, "float32")}, 1)


def load(payload: Payload, side: RelaxSettings) -> Any:
    """Returns the module. Weights that an importer has made into inputs are bound again."""
    program = perform(payload["load"])
    if side["importer"] is None:
        return program
    module = side["importer"](program, side["choice"])
    if "params" in (module["main"].attrs or ()):
        module, weights = tvm.relax.frontend.detach_params(module)
        params = module["main"].params[len(module["main"].params) - len(weights["main"]) :]
        module["main"] = module["main"].bind_params(dict(zip(params, weights["main"])))
    return module


def _module_of(payload: Payload, side: RelaxSettings) -> Any:
    key = payload["key"], side["importer"], str(side["choice"])
    return _modules.fetch(key, lambda: load(payload, side)).clone()


def transform(payload: Payload, side: RelaxSettings) -> list[Outputs]:
    apply = functools.partial(apply_passes, **side["options"])
    note({"stage": "import"})
    return only_passes(
        _module_of(payload, side), side["passes"], apply, tvm.relax.analysis.well_formed
    )


def _type_of(value: Any) -> Any:
    return value.ty if hasattr(value, "ty") else value.struct_info


def _lacks_shape(kind: Any) -> bool:
    """A clamped size counts as lost too, since TVM cannot prove it equal to any other."""
    if not type(kind).__name__.startswith("Tensor"):
        return any(map(_lacks_shape, getattr(kind, "fields", ())))
    return kind.shape is None or bool(_CLAMPED.search(str(kind.shape)))


def run_with(
    build: Callable[..., Built],
    payload: Payload,
    side: RelaxSettings,
    runs: Runs,
    last_stage: str = "",
) -> list[Outputs]:
    def attempt(options: PassOptions) -> Built:
        stages = Stages(last_stage)
        stages.enter("import")
        module = _module_of(payload, side)
        if side["importer"] is not None and _lacks_shape(_type_of(module["main"]).ret):
            note({"loses_shape": True})
        stages.enter("passes")
        module = apply_passes(module, side["passes"], **options)
        stages.enter("kernels")
        return build(module, side["entry"], side["pipeline"], side["target"], **options)

    key = f"{payload['key']}{side}{build is build_relax}"
    return build_and_run(
        lambda: with_workarounds(attempt, side["options"]), _builds, key, payload, runs
    )


def run(payload: Payload, side: RelaxSettings, runs: Runs) -> list[Outputs]:
    return run_with(build_relax, payload, side, runs)


def follow(
    payload: Payload,
    side: RelaxSettings,
    shown: list[str],
    whole: bool,
    text: Callable[[Any], str] = readable,
) -> None:
    def attempt(options: PassOptions) -> None:
        module, apply = _module_of(payload, side), functools.partial(apply_passes, **options)
        module = follow_listed(module, side["passes"], apply, shown, text, structural_hash)
        if side["passes_only"]:
            return
        options = {**options, "instruments": [watcher(shown, whole, text, structural_hash)]}
        build_relax(
            module, side["entry"], side["pipeline"], quick_target(side["target"]), **options
        )

    with_workarounds(attempt, side["options"])


def imported(payload: Payload, side: RelaxSettings) -> Imported:
    positional = {f"arr_{at}": array for at, array in enumerate(payload["inputs"].values())}
    module = _module_of(payload, side)
    source = module.script(show_meta=True)
    return Imported(source=source, text=readable(module), inputs=positional, params={})
