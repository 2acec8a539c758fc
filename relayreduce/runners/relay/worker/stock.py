"""Checks a side with a whole, unchanged Relay build."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relayreduce.cache import Cache
from relayreduce.runners.messages import Built, Imported, PassOptions, Payload, RelaySettings, Runs
from relayreduce.runners.relay.worker.build import (
    apply_relay_passes,
    bind,
    build_relay,
    debug_executor,
    graph_executor,
)
from relayreduce.runners.relay.worker.rules import without_rule
from relayreduce.runners.relay.worker.shortcuts import shortcuts
from relayreduce.runners.worker.checks import build_and_run
from relayreduce.runners.worker.steps import listed_pass, only_passes
from relayreduce.runners.worker.workarounds import replacing_lets, with_workarounds
from relayreduce.workers.remote.messages import Arrays, Outputs, perform, refusing
from relayreduce.workers.remote.server import note
from relayreduce.workers.remote.stand_ins import name_of

_builds = Cache[Built](4)
# The virtual device pattern allows parentheses up to three deep.
_DEVICE = r"virtual_device=VirtualDevice\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"


def readable(module: Any) -> str:
    text = str(module.astext(show_meta_data=False))
    text = re.sub(r" ?/\* (ty|span)=.*?\*/|#\[version.*\n", "", text)
    for declaration, name in re.findall(r"(?m)(^type (\w+).*\{\n(?:  .*\n)*\}\n)", text):
        if name not in text[text.find("def @") :]:  # An importer adds types that nothing uses.
            text = text.replace(declaration, "")
    text = re.sub(rf" \{{{_DEVICE}\}}|,? ?{_DEVICE}", "", text)
    return re.split(r"\n(?:attributes \{|/\* For debugging)", text)[0].strip()


def _module_and_weights(payload: Payload, side: RelaySettings) -> tuple[Any, Arrays]:
    program = perform(payload["load"])
    if side["importer"] is None:
        return program, payload["params"]
    with replacing_lets():  # An importer compiles and runs whatever it folds.
        return side["importer"](program, payload["inputs"], side["layout"], side["choice"])


def module_of(payload: Payload, side: RelaySettings) -> Any:
    return bind(*_module_and_weights(payload, side))


def build(module: Any, side: RelaySettings, options: PassOptions) -> Built:
    return build_relay(module, side["executor"], side["target"], side["optimize_first"], **options)


def run(payload: Payload, side: RelaySettings, runs: Runs) -> list[Outputs]:
    def attempt(options: PassOptions) -> Built:
        with without_rule(side["without_rule"]):
            module = apply_relay_passes(module_of(payload, side), side["passes"], **options)
            return build(module, side, options)

    def attempt_and_run(options: PassOptions) -> list[Outputs]:
        return build_and_run(lambda: attempt(options), _builds, f"{key}{options}", payload, runs)

    key = f"{payload['key']}{side}"
    if name_of(side["executor"]) == name_of(debug_executor):  # `debug` compiles as it runs.
        return with_workarounds(attempt_and_run, side["options"])
    return build_and_run(
        lambda: with_workarounds(attempt, side["options"]), _builds, key, payload, runs
    )


def _is_well_formed(module: Any) -> bool:
    functions = (f for f in module.functions.values() if isinstance(f, relay.Function))
    return all(map(relay.analysis.well_formed, functions))


def transform(payload: Payload, side: RelaySettings) -> list[Outputs]:
    apply = functools.partial(apply_relay_passes, **side["options"])
    note({"stage": "import"})
    return only_passes(module_of(payload, side), side["passes"], apply, _is_well_formed)


def trivial_module() -> Any:
    return tvm.IRModule.from_expr(relay.abs(relay.var("x", shape=[1])))


def run_trivially(target: str) -> None:
    build_relay(trivial_module(), graph_executor, target)({"x": np.ones(1, "float32")}, 1)


def traits(payload: Payload, side: RelaySettings) -> list[str]:
    """Returns the traits of the program that some sides cannot take: "quantized" and "dynamic"."""
    module, found = relay.transform.InferType()(module_of(payload, side)), set()

    def visit(expression: Any) -> None:
        if isinstance(expression, (relay.If, relay.Match, relay.RefCreate, relay.GlobalVar)):
            found.add("dynamic")
        elif isinstance(expression, relay.Call):
            if str(getattr(expression.op, "name", "")).startswith("qnn."):
                found.add("quantized")
            if isinstance(expression.op, relay.Var) or relay.ty.is_dynamic(expression.checked_type):
                found.add("dynamic")

    relay.analysis.post_order_visit(module["main"], visit)
    return sorted(found)


@refusing()
def check_side(side: RelaySettings) -> None:
    """Raises for a wrong target, option or argument of a pass."""
    for name, arguments in side["passes"]:
        listed_pass(relay.transform, name, arguments)
    tvm.transform.PassContext(**side["options"])
    tvm.target.Target(side["target"])


def imported(payload: Payload, side: RelaySettings) -> Imported:
    with shortcuts():
        module, weights = _module_and_weights(payload, side)
    names = [param.name_hint for param in module["main"].params]
    arrays = {
        name: value.numpy() if hasattr(value, "numpy") else value for name, value in weights.items()
    }
    return Imported(
        source=tvm.ir.save_json(module),
        text=readable(module),
        inputs={name: payload["inputs"][name] for name in names if name not in arrays},
        params={name: arrays[name] for name in names if name in arrays},
    )
