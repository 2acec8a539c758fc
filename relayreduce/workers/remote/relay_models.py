"""Runs a model that one of Relay's importers reads."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from . import relay_backend, relay_fast, relay_trail

Json = dict[str, Any]
start, frontend, transform = relay_backend.start, relay.frontend, relay.transform


class ModelCalls:
    """The requests of a backend, given what turns its program into a module and its weights."""

    def __init__(self, imported: Callable[[Json, Json], tuple[Any, Json]]) -> None:
        self._imported = imported

    def _bound(self, program: Json, side: Json) -> Any:
        module, weights = self._imported(program, side)
        if weights:
            module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
        return module

    def run(self, program: Json, side: Json, repeats: int) -> Any:
        key, inputs = f"{program['key']}{side}", program["inputs"]
        return relay_backend.run_module(
            lambda: self._bound(program, side), key, side, inputs, repeats
        )

    def run_fast(self, program: Json, side: Json, traced: bool, last_stage: str = "") -> Any:
        key, inputs = f"{program['key']}{side}", program["inputs"]
        return relay_fast.run_module(
            lambda: self._bound(program, side), key, side, inputs, traced, last_stage
        )

    def trail(self, program: Json, side: Json, shown: list[str], whole: bool) -> None:
        relay_trail.follow(lambda: self._bound(program, side), side, shown, whole)

    def lowered(self, program: Json, side: Json) -> Json:
        with relay_fast.shortcuts():
            module, weights = self._imported(program, side)
        names = [param.name_hint for param in module["main"].params]
        arrays = {
            name: value.numpy() if hasattr(value, "numpy") else value
            for name, value in weights.items()
        }
        return {
            "source": tvm.ir.save_json(module),
            "inputs": {name: program["inputs"][name] for name in names if name not in arrays},
            "params": {name: arrays[name] for name in names if name in arrays},
        }
