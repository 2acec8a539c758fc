"""Writes the lines of `repro.py` that build and run Relay, as `worker/build.py` does."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.oracle.sides import DEFAULT_TARGET, Side
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.messages import RelaySettings
from relayreduce.runners.python_text import literal

_BUILDS = {"graph": "relay.build", "vm": "relay.vm.compile"}


def binding(weights: str) -> str:
    return f'mod["main"] = relay.build_module.bind_params_by_name(mod["main"], {weights})'


def side_code(draft: Draft, side: Side, settings: RelaySettings) -> SideCode:
    target, mod, kind = literal(side.target), "mod", str(side.executor)
    passes = [
        f"mod = {draft.listed_pass('relay', name, arguments)}(relay.transform.InferType()(mod))"
        for name, arguments in settings["passes"]
    ]
    building = []
    if side.optimize_first:
        building, mod = [f"optimized, _ = relay.optimize(mod, {target})"], "optimized"
    code = SideCode([], passes, building, options=settings["options"], level_of_passes=4)
    if side.passes_only:
        return draft.unbuilt(code, "all(map(relay.analysis.well_formed, mod.functions.values()))")
    if not draft.runs and kind in _BUILDS:
        return replace(code, building=[*building, f"{_BUILDS[kind]}({mod}, {target})"])
    if draft.is_general and kind == "graph":
        outputs = "[executor.get_output(i) for i in range(executor.get_num_outputs())]"
        return replace(
            code,
            building=[*building, f"lib = relay.build({mod}, {target})"],
            executor=("executor", 'graph_executor.GraphModule(lib["default"](tvm.cpu()))'),
            running=[
                "for name, array in inputs.items():",
                "    if executor.get_input_index(name) >= 0:",
                "        executor.set_input(name, array)",
                "executor.run()",
            ],
            result=draft.picked(outputs) if draft.compares else "",
        )
    chosen = "" if side.target == DEFAULT_TARGET else f", target={target}"
    arguments = "**inputs" if draft.inputs else ""
    if draft.is_general:
        arguments = '*[inputs[param.name_hint] for param in mod["main"].params]'
    making = f'relay.create_executor("{kind}", {mod}{chosen}).evaluate()'
    return replace(code, executor=("main", making), result=draft.picked(f"main({arguments})"))
