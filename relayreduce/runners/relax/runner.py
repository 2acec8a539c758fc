"""Defines the words, defaults and passes of Relax sides."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from relayreduce.graph import Graph
from relayreduce.oracle.runs import Effort, Outcome, PassRun
from relayreduce.oracle.sides import Pair, Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.base import refuse_words
from relayreduce.runners.compiler import Limit, import_choice, require_known, runs_of
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.frontend import RELAX, RELAY
from relayreduce.runners.messages import Imported, Payload, RelaxSettings, is_own_step
from relayreduce.runners.relax.script import side_code
from relayreduce.runners.relax.worker import incremental, stock
from relayreduce.runners.tvmscript import TVMScriptCompiler
from relayreduce.workers import request

_USUAL_OPTIMISATION = ("LegalizeOps", "AnnotateTIROpPattern", "FoldConstant", "FuseOps", "FuseTIR")
_MEMORY_PLANNING = "StaticPlanBlockMemory"
_ESSENTIAL_PASSES = """LegalizeOps ToNonDataflow RemovePurityChecking CallTIRRewrite LowerAllocTensor Normalize
    LowerRuntimeBuiltin VMBuiltinLower ComputePrimValue VMShapeLower AttachGlobalSymbol NormalizeGlobalVar
    DispatchSampling DispatchSortScan"""


class RelaxRunner(TVMScriptCompiler):
    ir, essential_passes = RELAX, frozenset(_ESSENTIAL_PASSES.split())

    def _importer(self, side: Side) -> Callable[..., Any] | None:
        frontend = self.program.frontend
        is_older = frontend.older_relax_importer and self.environment(side)["ir"] == RELAY
        return frontend.older_relax_importer if is_older else frontend.importers[RELAX]

    def _settings(self, graph: Graph, side: Side) -> RelaxSettings:
        return {
            **self._common_settings(graph, side),
            "importer": self._importer(side),
            "choice": import_choice(side),
        }

    def arguments(self, graph: Graph, side: Side) -> tuple[Payload, RelaxSettings]:
        return self.program.payload(graph, side), self._settings(graph, side)

    def complete(self, side: Side, graph: Graph) -> Side:
        executor = None if side.executor == "vm" else side.executor
        refuse_words(side, "Relax", choice_of_executor=executor)
        refuse_words(side, "Relax", optimize_first=side.optimize_first, layout=side.layout)
        side = replace(self._with_target(side), executor=None, pipeline=side.pipeline or "default")
        known = self._ask_about(side, request(stock.check_side, self._settings(graph, side)))
        self._require_runnable(side, request(stock.run_trivially, str(side.target)))
        named = {*side.required_names, *(name for name in side.disabled if "." not in name)}
        require_known(named, known, side)
        return side

    def baselines(self, side: Side) -> list[Side]:
        return [replace(side, required=(), disabled=(), pipeline="default", options=())]

    def limits(self, graph: Graph, side: Side, failure: Symptom) -> Iterator[Limit]:
        yield from super().limits(graph, side, failure)
        if side.pipeline == "none" and failure.is_error and not self._lowers(graph, side):
            reason = "with no pipeline, nothing lowers the module for the VM"
            yield Limit("pipeline", reason, replace(side, pipeline="default"))

    def _lowers(self, graph: Graph, side: Side) -> bool:
        """Tells whether the side's listed passes do the work of a pipeline. Own steps are taken to."""
        trial = request(
            stock.run_trivially, str(side.target), self._settings(graph, side)["passes"], "none"
        )
        return any(map(is_own_step, side.required)) or self._ask(side, trial).is_ok

    def default_pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        (plain,) = self.baselines(good or bad or Side())
        optimised = replace(plain, required=_USUAL_OPTIMISATION)
        unplanned = plain.disabling(_MEMORY_PLANNING)
        if bad is not None:
            others = [plain] if plain != bad else [unplanned, optimised]
            return [Pair(side, bad) for side in others]
        if good is not None:
            return [Pair(good, plain), Pair(good, optimised)]
        return [Pair(plain, optimised), Pair(unplanned, plain)]

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        payload, settings = self.arguments(graph, side)
        if side.passes_only:
            return self._check(None, request(stock.transform, payload, settings), side, effort)
        quick = request(incremental.run, payload, settings, effort.last_stage)
        whole = request(stock.run, payload, settings, runs_of(effort))
        return self._check(quick, whole, side, effort)

    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]:
        payload, settings = self.arguments(graph, side)
        follow = request(stock.follow, payload, settings, list(shown), whole)
        return self._follow(follow, side, seconds)

    def imported(self, graph: Graph, side: Side) -> Imported:
        return self._ask(side, request(stock.imported, *self.arguments(graph, side))).result

    def script(self, draft: Draft, side: Side) -> SideCode:
        return side_code(draft, self._settings(draft.graph, side))
