"""Building with Relay, whichever format the program came in: its sides, passes and workers."""

from __future__ import annotations

import difflib
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import (
    READING_SECONDS,
    Host,
    Pair,
    outcome_of,
    passes_of,
    refuse_words,
)
from relayreduce.oracle.runner import Effort, Mode, Outcome, PassRun
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import gist
from relayreduce.workers import Reply, Runtime

FUSION, FUSION_DEPTH = "FuseOps", "relay.FuseOps.max_depth"
REWRITES_AT_LEVEL_0 = ("SimplifyExpr", "SimplifyExprPostAlterOp")
PLUMBING = frozenset(
    """RemoveUnusedFunctions ToBasicBlockNormalForm SimplifyInference PlanDevices PlanDevicesCore
    PlanDevicesRewrite PlanDevicesCheckConflicts Inline InlineGlobals LabelOps AnnotateMemoryScope
    SplitArgs LowerTE LowerTensorExpr ExtractPrimitiveConstants ToANormalForm LambdaLift
    ManifestAlloc ManifestAllocImpl ManifestLifetimes MemoryPlan DeadCodeElimination EtaExpand
    InlinePrimitives RelayToTIRTargetHook RemoveStandaloneReshapes""".split()  # noqa: SIM905
)
BUILD_FUNCTION = """
def flatten(value):
    if hasattr(value, "numpy"):
        return [value.numpy()]
    return [array for item in getattr(value, "fields", value) for array in flatten(item)]


def compile_relay(module, inputs, executor="graph", target="llvm", optimize_first=False, **options):
    names = [param.name_hint for param in module["main"].params]
    with tvm.transform.PassContext(**options):
        if optimize_first:
            module, _ = relay.optimize(module, target)
        main = relay.create_executor(executor, module, tvm.cpu(), target).evaluate()

    def run():
        with tvm.transform.PassContext(**options):
            return flatten(main(*[inputs[name] for name in names]))

    return run
"""


class RelayCompiler:
    """Calls `<module>.run`, `.run_fast` and `.trail` in workers, with a program that they take."""

    plumbing = PLUMBING

    def __init__(self, host: Host, backend: str = "relay_backend") -> None:
        self._host, self._backend = host, backend

    def runtime(self, side: Side | None = None) -> Runtime:
        runtime = Runtime(self._backend, self._host.python_for(side))
        greeting = self._host.workers.greeting(runtime)
        if greeting.status != "ok":
            raise SetupError(_why_no_relay(runtime.python, greeting))
        return runtime

    def environment(self, side: Side) -> dict[str, str]:
        return dict(self._host.workers.greeting(self.runtime(side)).result)

    def ask(self, function: str, side: Side | None = None, /, **arguments: Any) -> Reply:
        return self._host.workers.call(self.runtime(side), function, arguments, READING_SECONDS)

    def complete(self, side: Side, needs_vm: bool) -> Side:
        refuse_words(side, "Relay", pipelines=side.pipeline, model_runtime=side.framework)
        if any("=" in step for step in side.required):
            raise InputError(f"side '{side}': Relay's passes take no arguments")
        level = 3 if side.level is None else side.level
        executor = side.executor or (("vm" if level else "debug") if needs_vm else "graph")
        side = replace(
            side, level=level, executor=executor, target=side.target or self._host.options.target
        )
        if FUSION in side.disabled:  # nothing builds without the pass, but it can be kept idle
            side = self.switch(
                replace(side, disabled=tuple(set(side.disabled) - {FUSION})), FUSION, False
            )
        if side.options or side.target != "llvm":
            reply = self.ask("relay_backend.check_side", side, side=settings(side))
            if reply.status != "ok":
                raise InputError(f"side '{side}': {gist(reply.message, reply.log)[:200]}")
            if not reply.result:
                raise InputError(f"side '{side}': not a CPU target. For other devices, use --test")
        if named := {*side.required, *side.disabled} - set(REWRITES_AT_LEVEL_0):
            require_known(named, self.ask("relay_backend.pass_names", side).result or named, side)
        return side

    def pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        given = good or bad or Side()
        base = Side(target=given.target, layout=given.layout, python=given.python, tvm=given.tvm)
        if good is not None and good.executor != "debug":
            base = replace(base, executor=good.executor)
        plain = replace(base, level=1 if base.executor == "vm" else 0)
        unrewritten = replace(plain, disabled=REWRITES_AT_LEVEL_0)
        levels = [replace(base, level=level) for level in (3, 4, 2, 1)]
        if bad is not None:
            others = [plain, unrewritten] + levels[:1] * (bad.level == 0)
            return [(side, bad) for side in others]
        if good is not None:
            return [(good, side) for side in [*levels, plain]]
        return [(plain, side) for side in levels] + [(unrewritten, plain)]

    def switch(self, side: Side, name: str, on: bool) -> Side:
        if on:
            kept = tuple(other for other in side.disabled if other != name)
            return replace(side, required=(*side.required, name), disabled=kept)
        if name == FUSION:
            return side.with_option(FUSION_DEPTH, 1)
        return side.not_requiring(name).disabling(name)

    def run(
        self, functions: tuple[str, str], program: Mapping[str, Any], side: Side, effort: Effort
    ) -> Outcome:
        """`functions` names the worker's incremental check, if one may apply, and its stock one."""
        call, (fast, stock) = self._host.workers.call, functions
        arguments = {"program": program, "side": settings(side)}
        hints = [(program["key"], side), side]
        if effort.mode is Mode.FAST and fast:
            traced = arguments | {"traced": effort.traced}
            reply = call(self.runtime(side), fast, traced, effort.seconds, "", hints)
            if reply.status != "ok" or reply.result is not None:
                return outcome_of(reply, is_incremental=True)
        lane = None if effort.mode is Mode.FRESH else "stock"
        repeated = arguments | {"repeats": effort.repeats}
        return outcome_of(call(self.runtime(side), stock, repeated, effort.seconds, lane, hints))

    def trail(
        self,
        function: str,
        program: Mapping[str, Any],
        side: Side,
        seconds: float,
        shown: Sequence[str],
        whole: bool,
    ) -> list[PassRun]:
        arguments = {
            "program": program,
            "side": settings(side),
            "shown": list(shown),
            "whole": whole,
        }
        reply = self._host.workers.call(
            self.runtime(side), function, arguments, seconds, "", [side]
        )
        is_fusing = side.level != 0 and dict(side.options).get(FUSION_DEPTH) != 1
        return [
            replace(run, changed=is_fusing) if run.name == FUSION else run
            for run in passes_of(reply)
        ]


def require_known(names: set[str], known: Sequence[str], side: Side) -> None:
    for name in sorted(names - set(known)):
        close = difflib.get_close_matches(name, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"side '{side}': this TVM's build has no pass {name}.{hint}")


def settings(side: Side) -> dict[str, Any]:
    return {
        "opt_level": side.level,
        "executor": side.executor,
        "target": side.target,
        "optimize_first": side.optimize_first,
        "required_pass": list(side.required),
        "disabled_pass": list(side.disabled),
        "config": dict(side.options),
    }


def script_arguments(side: Side) -> dict[str, Any]:
    usual: list[object] = ["graph", "llvm", [], {}]
    given = settings(side).items()
    return {name: value for name, value in given if value is not False and value not in usual}


def _why_no_relay(python: str, greeting: Reply) -> str:
    cause = gist(greeting.message, greeting.log)
    if "'tvm'" in cause and "relay" not in cause:
        if sys.platform == "win32" and python == sys.executable:
            return "there is no TVM wheel with Relay for Windows. Use WSL, or --python with your own TVM"
        return f"{python} has no TVM. Use --tvm 0.19, or --python with an interpreter that has it"
    if "relay" in cause:
        return f"the TVM of {python} has no Relay, which 0.20 removed. Use --tvm 0.19"
    return f"TVM does not start under {python}: {cause}"
