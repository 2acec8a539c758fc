"""Building with Relax, whichever format the program came in: its sides and passes."""

from __future__ import annotations

import json
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.formats.base import Pair, refuse_words
from relayreduce.formats.compiler import Compiler, require_known
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import gist

_USUAL_OPTIMISATION = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
_MEMORY_PLANNING = "StaticPlanBlockMemory"
_PLUMBING = """LegalizeOps ToNonDataflow RemovePurityChecking CallTIRRewrite LowerAllocTensor Normalize
    LowerRuntimeBuiltin VMBuiltinLower ComputePrimValue VMShapeLower AttachGlobalSymbol NormalizeGlobalVar
    DispatchSampling DispatchSortScan"""
_BUILD_FUNCTION = """
def flatten(value):
    if hasattr(value, "numpy"):
        return [value.numpy()]
    return [array for item in value for array in flatten(item)]


def compile_module(module, inputs, passes=(), pipeline="default", target="llvm", **options):
    with tvm.transform.PassContext(**options):
        for name, arguments in passes:
            module = getattr(relax.transform, name)(*arguments)(module)
        built = relax.build(module, target, relax_pipeline=None if pipeline == "none" else pipeline)
    main = relax.VirtualMachine(built, tvm.cpu())["main"]
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    return lambda: flatten(main(*map(tensor, inputs.values())))
"""


class RelaxCompiler(Compiler):
    ir, plumbing, build_function = "Relax", frozenset(_PLUMBING.split()), _BUILD_FUNCTION
    imports = "import tvm\nimport tvm.script\nfrom tvm import relax"

    def why_unusable(self, python: str, cause: str) -> str | None:
        return f"the TVM of {python} has no Relax. Use --tvm 0.27" if "relax" in cause else None

    def settings(self, side: Side) -> dict[str, Any]:
        steps = [step.partition("=") for step in side.required]
        return {
            "passes": [(name, json.loads(arguments or "[]")) for name, _, arguments in steps],
            "pipeline": side.pipeline,
            "target": side.target,
            "opt_level": side.level,
            "disabled_pass": list(side.disabled),
            "config": dict(side.options),
        }

    def complete(self, side: Side, needs_vm: bool = False) -> Side:
        executor = None if side.executor == "vm" else side.executor
        refuse_words(
            side,
            "Relax",
            choice_of_executor=executor,
            optimize_first=side.optimize_first,
            layout=side.layout,
            model_runtime=side.framework,
        )
        side = replace(
            side,
            executor=None,
            pipeline=side.pipeline or "default",
            target=side.target or self.host.options.target,
        )
        reply = self.ask("relax_backend.check_side", side, side=self.settings(side))
        if reply.status != "ok":
            raise InputError(f"side '{side}': {gist(reply.message, reply.log)[:200]}")
        require_known(
            {*side.required_names, *(name for name in side.disabled if "." not in name)},
            reply.result,
            side,
        )
        return side

    def unoptimised(self, side: Side) -> Side:
        return replace(side, required=(), disabled=(), pipeline="default", options=())

    def pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        plain = self.unoptimised(good or bad or Side())
        optimised, unplanned = (
            replace(plain, required=_USUAL_OPTIMISATION),
            plain.disabling(_MEMORY_PLANNING),
        )
        if bad is not None:
            return [(plain, bad)] if plain != bad else [(unplanned, bad), (optimised, bad)]
        if good is not None:
            return [(good, plain), (good, optimised)]
        return [(plain, optimised), (unplanned, plain)]

    def switch(self, side: Side, name: str, on: bool) -> Side:
        if on:
            return replace(side, required=(*side.required, name))
        return side.not_requiring(name) if name in side.required_names else side.disabling(name)
