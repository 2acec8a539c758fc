"""Building with Relay, whichever format the program came in: its sides, passes and workers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.base import Pair, refuse_words
from relayreduce.formats.compiler import Compiler, Program, require_known
from relayreduce.oracle.runner import PassRun
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import gist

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


def compile_module(module, inputs, executor="graph", target="llvm", optimize_first=False, **options):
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


class RelayCompiler(Compiler):
    ir, plumbing, build_function = "Relay", PLUMBING, BUILD_FUNCTION
    imports = "import tvm\nfrom tvm import relay"

    def why_unusable(self, python: str, cause: str) -> str | None:
        if "relay" in cause:
            return f"the TVM of {python} has no Relay, which 0.20 removed. Use --tvm 0.19"
        return None

    def settings(self, side: Side) -> dict[str, Any]:
        return {
            "opt_level": side.level,
            "executor": side.executor,
            "target": side.target,
            "optimize_first": side.optimize_first,
            "required_pass": list(side.required),
            "disabled_pass": list(side.disabled),
            "config": dict(side.options),
            "layout": side.layout,
        }

    def unoptimised(self, side: Side) -> Side:
        level = 1 if side.executor == "vm" else 0  # the VM does not build at level 0
        return replace(
            side, level=level, required=(), disabled=(), optimize_first=False, options=()
        )

    def complete(self, side: Side, needs_vm: bool = False) -> Side:
        refuse_words(side, "Relay", pipelines=side.pipeline, model_runtime=side.framework)
        if any("=" in step for step in side.required):
            raise InputError(f"side '{side}': Relay's passes take no arguments")
        level = 3 if side.level is None else side.level
        executor = side.executor or (("vm" if level else "debug") if needs_vm else "graph")
        side = replace(
            side, level=level, executor=executor, target=side.target or self.host.options.target
        )
        if FUSION in side.disabled:  # nothing builds without the pass, but it can be kept idle
            side = self.switch(
                replace(side, disabled=tuple(set(side.disabled) - {FUSION})), FUSION, False
            )
        if side.options or side.target != "llvm":
            reply = self.ask("relay_backend.check_side", side, side=self.settings(side))
            if reply.status != "ok":
                raise InputError(f"side '{side}': {gist(reply.message, reply.log)[:200]}")
            if not reply.result:
                raise InputError(f"side '{side}': not a CPU target. For other devices, use --test")
        if named := {*side.required, *side.disabled} - set(REWRITES_AT_LEVEL_0):
            require_known(
                named, self.ask("relay_backend.pass_names", side).result or list(named), side
            )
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

    def trail(
        self,
        function: str,
        program: Program,
        side: Side,
        seconds: float,
        shown: Sequence[str],
        whole: bool,
    ) -> list[PassRun]:
        """FuseOps wraps every operator in a function, but only counts as active where it may fuse."""
        is_fusing = side.level != 0 and dict(side.options).get(FUSION_DEPTH) != 1
        runs = super().trail(function, program, side, seconds, shown, whole)
        return [replace(run, changed=is_fusing) if run.name == FUSION else run for run in runs]
