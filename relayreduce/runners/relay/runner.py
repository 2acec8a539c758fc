"""Defines the words, defaults and passes of Relay sides."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from relayreduce.errors import InputError
from relayreduce.graph import Graph, Tensor
from relayreduce.graph.tensor import Array
from relayreduce.oracle.runs import Effort, Outcome, PassRun
from relayreduce.oracle.sides import DEFAULT_TARGET, Pair, Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.base import refuse_words
from relayreduce.runners.compiler import (
    Compiler,
    Limit,
    import_choice,
    pass_options,
    require_known,
    runs_of,
)
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.frontend import RELAY, Runnable
from relayreduce.runners.messages import Imported, Payload, RelaySettings, is_own_step
from relayreduce.runners.relay.script import side_code
from relayreduce.runners.relay.worker import build, incremental, passes, stock
from relayreduce.search.passes.windows import FEWEST_OPERATORS
from relayreduce.workers import Runtime, request
from relayreduce.workers.host import Host

FUSION, FUSION_DEPTH = "FuseOps", "relay.FuseOps.max_depth"
REWRITES_AT_LEVEL_0 = ("SimplifyExpr", "SimplifyExprPostAlterOp")
_ESSENTIAL_PASSES = frozenset(
    """RemoveUnusedFunctions ToBasicBlockNormalForm SimplifyInference PlanDevices PlanDevicesCore
    PlanDevicesRewrite PlanDevicesCheckConflicts Inline InlineGlobals LabelOps AnnotateMemoryScope
    SplitArgs LowerTE LowerTensorExpr ExtractPrimitiveConstants ToANormalForm LambdaLift
    ManifestAlloc ManifestAllocImpl ManifestLifetimes MemoryPlan DeadCodeElimination EtaExpand
    InlinePrimitives RelayToTIRTargetHook RemoveStandaloneReshapes""".split()  # noqa: SIM905
)
_EXECUTORS = {"graph": build.graph_executor, "vm": build.vm_executor, "debug": build.debug_executor}


class RelayRunner(Compiler):
    ir, essential_passes, traces_kernels = RELAY, _ESSENTIAL_PASSES, True

    def __init__(self, host: Host, program: Runnable) -> None:
        super().__init__(host, program)
        self._names: dict[Runtime, tuple[list[str], list[str]]] = {}

    def _pass_names(self, side: Side) -> tuple[list[str], list[str]]:
        """Returns the passes of the build's pipeline, and the passes that can be run before the build."""
        if (runtime := self.runtime(side)) not in self._names:
            listing = self._ask(side, request(passes.names))
            in_pipeline = listing.result if listing.is_ok else []
            self._names[runtime] = in_pipeline, self._ask_about(side, request(passes.constructors))
        return self._names[runtime]

    def _is_listed(self, side: Side, step: str) -> bool:
        """Returns whether `+step` runs before the build, rather than as a required pass of the build's pipeline."""
        if "=" in step or is_own_step(step):
            return True
        in_pipeline, constructors = self._pass_names(side)
        return bool(in_pipeline) and step not in in_pipeline and step in constructors

    def _plainly(self, side: Side, step: str) -> str:
        """Drops an empty argument list from a step, if the step means the same without it."""
        bare = step.removesuffix("=[]")
        return bare if self._is_listed(side, bare) else step

    def _listed(self, side: Side) -> list[tuple[str, list[Any]]]:
        steps = (step.partition("=") for step in side.required if self._is_listed(side, step))
        return [(name, json.loads(arguments or "[]")) for name, _, arguments in steps]

    def _settings(self, side: Side) -> RelaySettings:
        required = [step for step in side.required if not self._is_listed(side, step)]
        return RelaySettings(
            importer=self.program.frontend.importers[RELAY],
            choice=import_choice(side),
            passes_only=side.passes_only,
            layout=side.layout,
            passes=self._listed(side),
            executor=_EXECUTORS[str(side.executor)],
            target=str(side.target),
            optimize_first=side.optimize_first,
            without_rule=list(side.without_rule),
            options=pass_options(side, required),
        )

    def arguments(self, graph: Graph, side: Side) -> tuple[Payload, RelaySettings]:
        payload, move = self.program.payload(graph, side), self.program.frontend.layouts.to_tvm
        if move is not None:
            inputs, layout = payload["inputs"], str(side.layout)
            moved = {name: Tensor(move(tensor.array, layout)) for name, tensor in inputs.items()}
            payload = {**payload, "inputs": moved}
        return payload, self._settings(side)

    def complete(self, side: Side, graph: Graph) -> Side:
        refuse_words(side, "Relay", pipelines=side.pipeline)
        layouts = self.program.frontend.layouts
        if side.layout not in (None, *layouts.names):
            allowed = f"the layouts {', '.join(layouts.names)}" if layouts.names else "no layout"
            raise InputError(f"side '{side}': {self.program.name} takes {allowed}")
        level = 3 if side.level is None else side.level
        dynamic = "vm" if level else "debug"
        executor = side.executor or (dynamic if self.program.is_dynamic(graph) else "graph")
        layout = side.layout or layouts.default
        side = replace(self._with_target(side), level=level, executor=executor, layout=layout)
        if FUSION in side.disabled:  # Nothing builds without FuseOps, so its depth is set to 1.
            others = tuple(name for name in side.disabled if name != FUSION)
            side = self.switch(replace(side, disabled=others), FUSION, False)
        self._require_known_passes(side)
        side = replace(side, required=tuple(self._plainly(side, step) for step in side.required))
        if side.options or side.target != DEFAULT_TARGET or self._listed(side):
            self._ask_about(side, request(stock.check_side, self._settings(side)))
        self._require_runnable(side, request(stock.run_trivially, str(side.target)))
        return side

    def _require_known_passes(self, side: Side) -> None:
        stock_steps = [step for step in side.required if not is_own_step(step)]
        if stock_steps or set(side.disabled) - set(REWRITES_AT_LEVEL_0):
            in_pipeline, constructors = self._pass_names(side)
            require_known({name for name, _ in self._listed(side)}, constructors, side)
            if in_pipeline:  # A TVM that builds nothing lists no passes, and fails the first check.
                in_pipeline = [*in_pipeline, *REWRITES_AT_LEVEL_0]
                require_known(set(side.required_names), [*in_pipeline, *constructors], side)
                require_known(set(side.disabled), in_pipeline, side)

    def default_pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        given = good or bad or Side()
        base = replace(self.baselines(given)[0], level=None, executor=None)
        base = base if given.is_tvm else Side(python=given.python)
        if good is not None and good.executor != "debug":
            base = replace(base, executor=good.executor)
        plain = replace(base, level=1 if base.executor == "vm" else 0)
        unrewritten = replace(plain, disabled=REWRITES_AT_LEVEL_0)
        levels = [replace(base, level=level) for level in (3, 4, 2, 1)]
        if bad is not None:
            others = [plain, unrewritten] + (levels[:1] if bad.level == 0 else [])
            if self._listed(bad):
                required = tuple(step for step in bad.required if not self._is_listed(bad, step))
                others.insert(0, replace(bad, required=required))
            return [Pair(side, bad) for side in others]
        if good is not None:
            return [Pair(good, side) for side in [*levels, plain]]
        return [Pair(plain, side) for side in levels] + [Pair(unrewritten, plain)]

    def switch(self, side: Side, name: str, on: bool) -> Side:
        if on:
            kept = tuple(other for other in side.disabled if other != name)
            return replace(side, required=(*side.required, name), disabled=kept)
        if name in dict(self._listed(side)):
            return side.not_requiring(name)
        if name == FUSION:
            return side.with_option(FUSION_DEPTH, 1)
        return side.not_requiring(name).disabling(name)

    def baselines(self, side: Side) -> list[Side]:
        plain = replace(side, required=(), disabled=(), optimize_first=False, options=())
        least = 1 if side.executor == "vm" else 0
        return [replace(plain, level=n) for n in range(least, max(side.level or 0, least + 1))]

    def limits(self, graph: Graph, side: Side, failure: Symptom) -> Iterator[Limit]:
        yield from super().limits(graph, side, failure)
        if not failure.is_error or side.passes_only:
            return
        if side.executor == "vm" and side.level == 0:
            yield Limit("level", "the VM does not build at level 0", replace(side, level=1))
        if (layout := self.program.frontend.layouts.needed(graph)) not in (None, side.layout):
            yield Limit("layout", f"the importer needs {layout} here", replace(side, layout=layout))
        if side.level and side.executor != "graph":
            return
        reply = self._ask(side, request(stock.traits, *self.arguments(graph, side)))
        traits = reply.result if reply.is_ok else ()  # A program that fails to load has no traits.
        if side.executor == "graph" and "dynamic" in traits:
            reason = (
                "the graph executor runs neither control flow nor shapes known only at run time"
            )
            yield Limit("executor", reason, replace(side, executor="vm" if side.level else "debug"))
        if side.level == 0 and "quantized" in traits:
            executor = "vm" if side.executor == "debug" else side.executor
            way_out = replace(side, level=1, executor=executor)
            yield Limit("level", "quantized operators do not build at level 0", way_out)

    def recording_side(self, good: Side) -> Side:
        """Disables level 0's rewrites, since each infers types anew, in quadratic time when all values are outputs."""
        return good if good.level else functools.reduce(Side.disabling, REWRITES_AT_LEVEL_0, good)

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        payload, settings = self.arguments(graph, side)
        if side.passes_only:
            return self._check(None, request(stock.transform, payload, settings), side, effort)
        # The first check is traced at once, as a later one may reach a worker that has to optimise again.
        is_first_look = effort.repeats > 1
        traced = is_first_look and len(graph.operators) >= FEWEST_OPERATORS
        quick = request(
            incremental.run, payload, settings, traced, effort.last_stage, is_first_look
        )
        whole = request(stock.run, payload, settings, runs_of(effort))
        outcome = self._check(quick if graph.is_dataflow else None, whole, side, effort)
        if (move := self.program.frontend.layouts.from_tvm) is None:
            return outcome
        return replace(outcome, runs=[[move(x, str(side.layout)) for x in r] for r in outcome.runs])

    def optimised_digest(self, graph: Graph, side: Side, seconds: float) -> str:
        if side.passes_only or not graph.is_dataflow:
            return ""
        question = request(incremental.optimised_digest, *self.arguments(graph, side))
        reply = self.host.workers.call(self.runtime(side), question, seconds)
        return reply.result if reply.is_ok else ""

    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]:
        """Lists the passes run. FuseOps always wraps operators, but counts as a change only if it may fuse them."""
        payload, settings = self.arguments(graph, side)
        follow = request(passes.follow, payload, settings, list(shown), whole)
        is_fusing = side.level != 0 and dict(side.options).get(FUSION_DEPTH) != 1
        is_fusing |= FUSION in dict(settings["passes"])
        runs = self._follow(follow, side, seconds)
        return [replace(run, changed=is_fusing) if run.name == FUSION else run for run in runs]

    def imported(self, graph: Graph, side: Side) -> Imported:
        return self._ask(side, request(stock.imported, *self.arguments(graph, side))).result

    def script(self, draft: Draft, side: Side) -> SideCode:
        return side_code(draft, side, self._settings(side))

    def inputs(self, graph: Graph, side: Side) -> dict[str, Array]:
        return {name: self.as_tvm_gives(x, side) for name, x in super().inputs(graph, side).items()}

    def as_tvm_gives(self, output: Array, side: Side) -> Array:
        move = self.program.frontend.layouts.to_tvm
        return output if move is None else move(output, str(side.layout))
