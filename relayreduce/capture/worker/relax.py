"""Observes a script's Relax builds and its calls to the Relax virtual machine."""

from __future__ import annotations

import re
from typing import Any

from relayreduce.capture.worker import builds, calls, lineage, passes, record
from relayreduce.capture.worker.hooks import Hooks, Watch, observe, observed
from relayreduce.capture.worker.lineage import RELAX

# Pipelines are keyed by address, and kept alive so that the address is not reused.
_pipelines: dict[int, tuple[str, Any]] = {}
_vm_inputs: dict[tuple[int, str], dict[str, str]] = {}


def _file(module: Any) -> tuple[bytes, str]:
    """A kernel that is made of a lambda is named `<lambda>`, which TVM prints and cannot parse."""
    import tvm

    if not hasattr(module, "functions"):
        module = tvm.IRModule({"main": module.with_attr("global_symbol", "main")})
    text = module.script(show_meta=True)
    for name in (var.name_hint for var in module.functions):
        text = text if name.isidentifier() else text.replace(name, re.sub(r"\W", "_", name))
    return text.encode(), ".py"


def _pipeline_steps(pipeline: Any, mod: Any) -> tuple[list[str], list[str]]:
    """Spells a Relax pipeline for a side. A custom Sequential becomes its passes, followed by `pipeline=none`."""
    if pipeline is None or isinstance(pipeline, str) or hash(pipeline) in _pipelines:
        name = _pipelines[hash(pipeline)][0] if hash(pipeline) in _pipelines else pipeline
        return [f"pipeline={'default' if name == 'default_build' else name or 'none'}"], []
    words, left_out = passes.steps_of(pipeline, mod)
    if left_out and (step := calls.step_for(pipeline, "pipeline")):
        return [f"+{step}", "pipeline=none"], []
    return [*words, "pipeline=none" if words else "pipeline=default"], left_out


def _build(
    mod: Any,
    target: Any = None,
    params: Any = None,
    pipeline: Any = "default",
    *_: Any,
    **named: Any,
) -> Watch:
    import tvm

    words, left_out = _pipeline_steps(named.get("relax_pipeline", pipeline), mod)
    words += builds.optional_words(lambda name: "." in name or hasattr(tvm.relax.transform, name))
    for name, usual in (("exec_mode", "bytecode"), ("tir_pipeline", "default")):
        left_out += [name] if named.get(name, usual) != usual else []
    forms = lineage.after(lineage.forms_to_build(mod), left_out=left_out)
    return builds.watch(builds.begin(RELAX, "relax.build", forms, words, target))


def _vm_build(module: Any) -> None:
    lineage.WRITERS[RELAX] = _file
    observe(module, build=_build)


def _pipeline(module: Any) -> None:
    def naming(name: str) -> Watch:
        return Watch(then=lambda made: _pipelines.update({hash(made): (name, made)}))

    observe(
        module,
        get_pipeline=lambda name="zero", **_: naming(name),
        get_default_pipeline=lambda target: naming("target"),
    )


def _detach_params(mod: Any) -> Watch:
    """Records `detach_params` as a step that no side repeats, since the script then passes weights as inputs."""
    forms = lineage.after(lineage.forms_of(mod), left_out=["detach_params"])
    return Watch(then=lambda result: lineage.remember(result[0], forms))


def _machine(package: Any) -> None:
    def start(machine: Any, rt_mod: Any, *_: Any, **__: Any) -> None:
        builds.own(builds.build_of(rt_mod, RELAX), machine)

    def function(machine: Any, key: str) -> Watch | None:
        if (build := builds.build_of(machine)) is None:
            return None

        def run(*given: Any) -> Watch:
            return Watch(build.run(record.store_positional(given), key))

        return Watch(then=lambda compiled: observed(compiled, run))

    def set_input(machine: Any, func_name: str, /, *given: Any, **named: Any) -> None:
        given = machine._convert_func_named_args(func_name, given, **named) if named else given
        _vm_inputs[hash(machine), func_name] = record.store_positional(given)

    def invoke_stateful(machine: Any, func_name: str) -> Watch | None:
        if (build := builds.build_of(machine)) is None:
            return None
        inputs = _vm_inputs.get((hash(machine), func_name), {})
        return Watch(build.run(inputs, func_name), outputs=lambda _: machine.get_outputs(func_name))

    observe(
        package.VirtualMachine,
        __init__=start,
        __getitem__=function,
        set_input=set_input,
        invoke_stateful=invoke_stateful,
    )


HOOKS: Hooks = {
    "tvm.relax": _machine,
    "tvm.relax.vm_build": _vm_build,
    "tvm.relax.pipeline": _pipeline,
    "tvm.relax.frontend.common": lambda module: observe(module, detach_params=_detach_params),
}
