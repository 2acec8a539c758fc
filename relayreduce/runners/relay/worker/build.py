"""Builds and runs Relay as a maintainer would."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule

from relayreduce.runners.messages import Built
from relayreduce.runners.worker.devices import for_target
from relayreduce.runners.worker.outputs import array_of, flatten
from relayreduce.runners.worker.steps import listed_pass
from relayreduce.workers.remote.messages import Arrays, Outputs


def bind(module: Any, weights: Arrays) -> Any:
    if weights:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    return module


def apply_relay_passes(module: Any, passes: list[tuple[str, list[Any]]], **options: Any) -> Any:
    """Applies the passes at level 4, since a sequence of passes skips members above the current level."""
    with tvm.transform.PassContext(**{**options, "opt_level": 4}):
        for name, arguments in passes:
            module = listed_pass(relay.transform, name, arguments)(
                relay.transform.InferType()(module)
            )
    return module


def graph_executor(module: Any, target: str) -> Built:
    library = relay.build(module, target)

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        executors = [GraphModule(library["default"](tvm.cpu())) for _ in range(times)]
        for executor in executors:
            for name, array in inputs.items():
                if executor.get_input_index(name) >= 0:  # An unused input is compiled away.
                    executor.set_input(name, array)
            executor.run()
        return [[array_of(e.get_output(i)) for i in range(e.get_num_outputs())] for e in executors]

    return run


def vm_executor(module: Any, target: str) -> Built:
    names = [param.name_hint for param in module["main"].params]
    executable = relay.vm.compile(module, target)

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        machines = [tvm.runtime.vm.VirtualMachine(executable, tvm.cpu()) for _ in range(times)]
        return [flatten(machine.run(*[inputs[name] for name in names])) for machine in machines]

    return run


def debug_executor(module: Any, target: str) -> Built:
    names = [param.name_hint for param in module["main"].params]
    main = relay.create_executor("debug", module, tvm.cpu(), target).evaluate()
    context = tvm.transform.PassContext.current()

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        with context:  # The debug executor compiles as it runs.
            return [flatten(main(*[inputs[name] for name in names])) for _ in range(times)]

    return run


def build_relay(
    module: Any,
    executor: Callable[[Any, str], Built],
    target: str = "llvm",
    optimize_first: bool = False,
    **options: Any,
) -> Built:
    with tvm.transform.PassContext(**options):
        if optimize_first:
            module, _ = relay.optimize(module, target)
        return for_target(target, lambda: executor(module, target))
