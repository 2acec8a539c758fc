"""Relay as a maintainer would run it: parse the text, bind the constants, build, run."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from collections.abc import Callable
from typing import Any

# Importing it takes a third of the start-up, and Relay needs it only for float8 arrays.
_hides_ml_dtypes = "ml_dtypes" not in sys.modules
if _hides_ml_dtypes:
    sys.modules["ml_dtypes"] = None  # type: ignore[assignment]

import tvm  # noqa: E402
from tvm import relay  # noqa: E402
from tvm.contrib.graph_executor import GraphModule  # noqa: E402

from . import tvm_common  # noqa: E402
from .server import note  # noqa: E402

if _hides_ml_dtypes:
    del sys.modules["ml_dtypes"]

Json = dict[str, Any]
_KEPT_BUILDS = 4
_builds: dict[str, Any] = {}


def _trivial_module() -> Any:
    return tvm.IRModule.from_expr(relay.abs(relay.var("x", shape=[1])))


def start() -> Json:
    compiler = relay.backend.te_compiler
    if hasattr(compiler, "libinfo"):  # asked anew, and slowly, for every dimension
        compiler.libinfo = functools.lru_cache(None)(compiler.libinfo)
    facts = tvm_common.describe()
    with contextlib.suppress(Exception):  # what a first build sets up, every fork then inherits
        relay.build(_trivial_module(), "llvm")
        tvm.te.placeholder((1,))  # throws within, and the first backtrace reads all debug symbols
    return facts


def _metadata_entry(item: Any) -> Any:
    if isinstance(item, float):
        return tvm.tir.FloatImm("float64", item)
    if isinstance(item, str):
        return tvm.runtime.String(item)
    if isinstance(item, dict):
        return tvm.ir.load_json(item["object"])
    return relay.Constant(tvm.nd.array(item))


def _metadata(program: Json) -> Json:
    return {
        key: [_metadata_entry(item) for item in items] for key, items in program["metadata"].items()
    }


def parse(program: Json) -> Any:
    metadata = _metadata(program)
    if metadata:
        return relay.parse(program["text"], init_meta_table=metadata)
    return relay.parse(program["text"])


def metadata_section(program: Json) -> str:
    return str(tvm.ir.save_json(tvm.runtime.convert(_metadata(program))))


def bound(program: Json) -> Any:
    module = parse(program)
    if program["params"]:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], program["params"])
    return module


def context(side: Json, config: Json, instruments: Any = None) -> Any:
    return tvm.transform.PassContext(
        opt_level=side["opt_level"],
        required_pass=side["required_pass"],
        disabled_pass=side["disabled_pass"],
        config={**side["config"], **config},
        instruments=instruments,
    )


def check_side(side: Json) -> bool:
    """Raises for a wrong target or option. Returns whether the target is a CPU."""
    context(side, {})
    return "cpu" in tvm.target.Target(side["target"]).keys


def pass_names() -> list[str]:
    """All that a PassContext can switch, as they name themselves."""
    names = set()

    @tvm.instrument.pass_instrument
    class Lister:
        def run_before_pass(self, _: Any, info: Any) -> None:
            names.add(str(info.name))

    with tvm.transform.PassContext(opt_level=4, instruments=[Lister()]):
        relay.build(_trivial_module(), "llvm")
        relay.vm.compile(_trivial_module(), "llvm")
    return sorted(names)


def build(module: Any, side: Json, config: Json, instruments: Any = None) -> Callable[[], Any]:
    """Returns what makes an executor: a function from named inputs to the outputs."""
    target = side["target"]
    with context(side, config, instruments):
        if side["optimize_first"]:
            module, _ = relay.optimize(module, target)
        if side["executor"] == "graph":
            library = relay.build(module, target)
            return lambda: functools.partial(_run_graph, GraphModule(library["default"](tvm.cpu())))
        names = [param.name_hint for param in module["main"].params]
        if side["executor"] == "debug":
            main = relay.create_executor("debug", module, tvm.cpu(), target).evaluate()
            return lambda: functools.partial(_run_interpreter, main, names, context(side, config))
        executable = relay.vm.compile(module, target)

    def virtual_machine() -> Any:
        machine = tvm.runtime.vm.VirtualMachine(executable, tvm.cpu())
        return lambda inputs: tvm_common.flatten(machine.run(*[inputs[name] for name in names]))

    return virtual_machine


def _run_graph(executor: Any, inputs: Json) -> list[Any]:
    for name, array in inputs.items():
        if executor.get_input_index(name) >= 0:  # an unused input is compiled away
            executor.set_input(name, array)
    executor.run()
    return [executor.get_output(i).numpy() for i in range(executor.get_num_outputs())]


def _run_interpreter(main: Any, names: list[str], pass_context: Any, inputs: Json) -> list[Any]:
    with pass_context:
        return tvm_common.flatten(main(*[inputs[name] for name in names]))


def run_module(
    make_module: Callable[[], Any], key: str, side: Json, inputs: Json, repeats: int
) -> Any:
    """The outputs of `repeats` executors. Uninitialised memory shows between executors."""
    note(phase="compile")
    if key not in _builds:
        if len(_builds) >= _KEPT_BUILDS:
            del _builds[next(iter(_builds))]
        _builds[key] = tvm_common.with_workarounds(lambda extra: build(make_module(), side, extra))
    note(phase="run")
    os.ftruncate(2, 0)
    executors = [_builds[key]() for _ in range(repeats)]
    return [executor(inputs) for executor in executors]


def run(program: Json, side: Json, repeats: int) -> Any:
    key = f"{program['key']}{side}"
    return run_module(lambda: bound(program), key, side, program["inputs"], repeats)
