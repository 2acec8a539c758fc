"""Runs a kernel in the interpreter, or builds it with TVM, with or without its schedule."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol, cast

from relayreduce.errors import InputError
from relayreduce.graph import Graph
from relayreduce.oracle.compare import Outputs, Tolerance, compare
from relayreduce.oracle.runs import Effort, Outcome, PassRun
from relayreduce.oracle.sides import INTERPRETER, Pair, Side
from relayreduce.oracle.symptom import OUT_OF_REACH, RUNTIME_ERROR, Symptom
from relayreduce.runners.base import Runner, refuse_words
from relayreduce.runners.compiler import require_known, runs_of
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.frontend import TIR, Runnable
from relayreduce.runners.messages import Imported, KernelSettings, Meaning, Payload
from relayreduce.runners.tir.interpretation import KernelInterpreter, flaws_of
from relayreduce.runners.tir.script import side_code
from relayreduce.runners.tir.trace import Trace, trace_of
from relayreduce.runners.tir.worker import stock
from relayreduce.runners.tvmscript import TVMScriptCompiler
from relayreduce.workers import request

# A kernel still builds without any one of these TIR passes, which are named without their package.
_OPTIONAL_PASSES = """CommonSubexprElim CommonSubexprElimTIR CompactBufferAllocation HoistIfThenElse
    InjectDoubleBuffer InjectSoftwarePipeline InsertHoistIfThenElse LoopPartition NarrowDataType
    PlanAndUpdateBufferAllocationLocation RemoveNoOp RenormalizeSplitPattern RewriteUnsafeSelect Simplify
    StmtSimplify StorageRewrite UnrollLoop VectorizeLoop"""
# The baseline build sets these options. It keeps the simplifier, on which lowering relies.
_OPTIMISATIONS = ("disable_cse_tir", "disable_storage_rewrite", "disable_vectorize")


class KernelProgram(Runnable, Protocol):
    @property
    def interpreter(self) -> KernelInterpreter: ...

    def meaning(self, graph: Graph, is_applied: bool = False) -> Meaning: ...

    def which_are_buffers(self, graph: Graph) -> list[bool]: ...


class InterpreterRunner(Runner):
    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        meaning = cast(KernelProgram, self.program).meaning(graph, side.is_scheduled)
        if meaning["outputs"] is None:
            return Outcome(Symptom(RUNTIME_ERROR, OUT_OF_REACH, message=flaws_of(meaning)[0].text))
        return Outcome(None, [meaning["outputs"]])


class KernelRunner(TVMScriptCompiler):
    ir = TIR
    essential_passes = frozenset[str]()  # `passes_run` already omits the essential passes.

    @property
    def _kernels(self) -> KernelProgram:
        return cast(KernelProgram, self.program)

    def _trace(self, graph: Graph, side: Side) -> Trace:
        """Returns the side's schedule, without the steps of disabled primitives and the steps that depend on them."""
        trace = trace_of(graph) if side.is_scheduled else Trace()
        off = [at for at, step in enumerate(trace.steps) if step["primitive"] in side.disabled]
        if not off:
            return trace
        load, entry = self.program.payload(graph)["load"], self.program.entry(graph)
        refusal_of = functools.partial(self._kernels.interpreter.refusal, load, entry)
        return trace.without(off).mended(refusal_of)

    def _settings(self, graph: Graph, side: Side) -> KernelSettings:
        passes = tuple(name for name in side.disabled if "." in name)
        common = self._common_settings(graph, replace(side, disabled=passes))
        return {**common, "steps": self._trace(graph, side).steps}

    @functools.cache  # noqa: B019  (A runner lives as long as its job, so the cache leaks nothing.)
    def _pass_names(self, python: str | None, tvm: str | None) -> list[str]:
        return self._ask_about(Side(python=python, tvm=tvm), request(stock.pass_names))

    def _package(self, side: Side) -> str:
        """Returns the name of TVM's TIR package: `tir`, or `tirx` in newer releases."""
        return self._pass_names(side.python, side.tvm)[0].partition(".")[0]

    def arguments(self, graph: Graph, side: Side) -> tuple[Payload, KernelSettings]:
        return self.program.payload(graph), self._settings(graph, side)

    def complete(self, side: Side, graph: Graph) -> Side:
        refuse_words(side, "a kernel", choice_of_executor=side.executor)
        refuse_words(side, "a kernel", optimize_first=side.optimize_first, layout=side.layout)
        trace, known = trace_of(graph), self._pass_names(side.python, side.tvm)
        if side.is_scheduled and not trace.lines:
            raise InputError(f"side '{side}': there is no schedule. Give --schedule")
        in_full = {name.partition(".")[2]: name for name in reversed(known)}
        steps = (step.partition("=") for step in side.required)
        required = tuple(in_full.get(name, name) + sign + rest for name, sign, rest in steps)
        disabled, side = side.disabled, replace(side, required=required, disabled=())
        require_known(set(side.required_names), known, side)
        require_known({n for n in disabled if "." not in n}, [*in_full, *trace.primitives], side)
        for name in disabled:
            side = self.switch(side, in_full.get(name, name), on=False)
        side = replace(self._with_target(side), pipeline=side.pipeline or "default")
        self._ask_about(side, request(stock.check_side, self._settings(graph, side)))
        self._require_runnable(side, request(stock.run_trivially, str(side.target)))
        return side

    def baselines(self, side: Side) -> list[Side]:
        options = tuple((f"{self._package(side)}.{name}", True) for name in _OPTIMISATIONS)
        return [replace(side, required=(), disabled=(), options=options, is_scheduled=False)]

    def default_pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        if self.is_gpu(side := self._with_target(bad or Side())):  # The interpreter has no threads.
            return [Pair(good or side, side)]
        if bad is not None and bad.is_scheduled:
            return [Pair(replace(bad, is_scheduled=False), bad), Pair(Side(INTERPRETER), bad)]
        return [Pair(good or Side(INTERPRETER), bad or Side())]

    def switch(self, side: Side, name: str, on: bool) -> Side:
        # VectorizeLoop must still run, or vectorized loops would not compile. This option makes it emit serial loops.
        if name.endswith(".VectorizeLoop") and not on and name not in side.required_names:
            return side.with_option(f"{self._package(side)}.disable_vectorize", True)
        return super().switch(side, name, on)

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        payload, settings = self.arguments(graph, side)
        if side.passes_only:
            return self._check(None, request(stock.transform, payload, settings), side, effort)
        quick = request(stock.run_quickly, payload, settings)
        whole = request(stock.run, payload, settings, runs_of(effort))
        return self._check(quick, whole, side, effort)

    def reference(self, graph: Graph) -> Outputs | None:
        return self._kernels.meaning(graph)["outputs"]

    def _schedule_changes_meaning(self, graph: Graph) -> bool:
        """Returns whether the schedule alone changes the result. If so, no lowering pass is at fault for the bug."""
        before, after = self.reference(graph), self._kernels.meaning(graph, is_applied=True)
        if before is None or after["outputs"] is None:
            return before is not None and after["fault"] is not None
        return compare(before, after["outputs"], Tolerance()).margin > 1

    def passes_run(
        self, graph: Graph, side: Side, seconds: float, shown: Sequence[str], whole: bool
    ) -> list[PassRun]:
        payload, settings = self.arguments(graph, side)
        lowers = not (settings["steps"] and self._schedule_changes_meaning(graph))
        follow = request(stock.follow, payload, settings, list(shown), lowers)
        runs = self._follow(follow, side, seconds)
        own = {*side.required_names, *trace_of(graph).primitives}
        optional = _OPTIONAL_PASSES.split()
        return [r for r in runs if whole or r.name in own or r.name.partition(".")[2] in optional]

    def imported(self, graph: Graph, side: Side) -> Imported:
        raise NotImplementedError("no model is imported as a kernel")

    def script(self, draft: Draft, side: Side) -> SideCode:
        buffers = self._kernels.which_are_buffers(draft.graph)
        return side_code(draft, self._settings(draft.graph, side), buffers)
