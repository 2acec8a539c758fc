"""Gives each side its runner, and proposes sides where the user gave none."""

from __future__ import annotations

import itertools
from dataclasses import replace
from functools import cached_property

from relayreduce.errors import InputError
from relayreduce.graph import Graph
from relayreduce.oracle.compare import Outputs
from relayreduce.oracle.runs import Effort, Mode, Outcome
from relayreduce.oracle.sides import INTERPRETER, REFERENCE, SCRIPT, Pair, Side
from relayreduce.runners import user_test
from relayreduce.runners.base import Runner
from relayreduce.runners.build_faults import past_aborts
from relayreduce.runners.compiler import Compiler
from relayreduce.runners.framework import FrameworkRunner
from relayreduce.runners.frontend import RELAX, RELAY, TIR, Framework, Runnable
from relayreduce.runners.messages import build_of, is_own_step
from relayreduce.runners.reference import ReferenceRunner
from relayreduce.runners.relax.runner import RelaxRunner
from relayreduce.runners.relay.runner import RelayRunner
from relayreduce.runners.script import ScriptRunner
from relayreduce.runners.tir.runner import InterpreterRunner, KernelRunner
from relayreduce.runners.tir.trace import trace_of
from relayreduce.workers.host import READING_SECONDS, Host
from relayreduce.workers.remote.messages import Environment

OWN_REFERENCE = "relayreduce's numpy reference"
_COMPILERS: dict[str, type[Compiler]] = {RELAY: RelayRunner, RELAX: RelaxRunner, TIR: KernelRunner}


class Runners:
    def __init__(self, host: Host, program: Runnable, original: Graph) -> None:
        self._host, self._program, self._original = host, program, original
        frontend, test = program.frontend, host.options.test
        self._compilers = {ir: _COMPILERS[ir](host, program) for ir in frontend.importers}
        self._framework, self._others = frontend.framework, dict[str, Runner]()
        if (own := self._framework) is not None:
            self._others[own.name] = FrameworkRunner(host, program, own)
        if own is not None and own.reference is not None:
            reference = Framework(*own.reference, own.start)
            self._third_opinion = FrameworkRunner(host, program, reference)
            confirmed = replace(reference, build=own.confirmed_reference or reference.build)
            self._others[reference.name] = FrameworkRunner(host, program, confirmed)
        if TIR in self._compilers:
            self._others[INTERPRETER] = InterpreterRunner(host, program)
        self.own_reference: ReferenceRunner | None = None
        if not self._compilers:
            self._others[SCRIPT] = ScriptRunner(host, program)
        elif own is None and TIR not in self._compilers:
            self.own_reference = ReferenceRunner(host, program, self._on_plain_side)
            self._others[REFERENCE] = self.own_reference
        if test is not None:
            runner = user_test.UserTest(host, program, test)
            self._others |= {side.runner: runner for side in user_test.SIDES}

    def of(self, side: Side) -> Runner:
        if (side.runner == INTERPRETER or side.is_scheduled) and TIR not in self._compilers:
            raise InputError(f"side '{side}': that is for a program that is a TIR kernel")
        if side.is_tvm:
            return self._compiler(side)
        if side.runner not in self._others:
            raise InputError(f"side '{side}': {side.runner} does not run {self._program.name}")
        return self._others[side.runner]

    def compiler_of(self, side: Side) -> Compiler | None:
        return runner if isinstance(runner := self.of(side), Compiler) else None

    def _compiler(self, side: Side | None) -> Compiler:
        """Returns a side's compiler. A model goes to the TVM's usual IR, unless an importer or a pipeline is named."""
        if len(self._compilers) == 1:
            return next(iter(self._compilers.values()))
        named = self._program.frontend.named_importers
        if side is not None and side.importer is not None and side.importer in named:
            return self._compilers[named[side.importer]]
        if side is not None and side.pipeline:
            return self._compilers[RELAX]
        runtime = self._host.tvm_runtime(self._program.frontend.start, side)
        return self._compilers[self._host.environment(runtime)["ir"]]

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        return past_aborts(lambda tried: self.of(side).run(graph, tried, effort), side)

    def environment(self, side: Side) -> Environment:
        side = self._plain_side if side in user_test.SIDES else side
        return self.of(side).environment(side)

    def complete(self, side: Side) -> Side:
        frontend = self._program.frontend
        named = frontend.named_importers
        if side.importer_options and frontend.framework is None:
            raise InputError(f"side '{side}': {self._program.name} has no importer")
        is_own = frontend.takes_own_importer and is_own_step(side.importer)
        if side.importer not in (None, *named) and not is_own:
            choice = f"the importers {', '.join(named)}" if named else "no choice of importer"
            raise InputError(f"side '{side}': {self._program.name} has {choice}")
        return self.of(side).complete(side, self._original)

    def pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        """Returns the pairs of sides to compare, the likeliest to fail first."""
        if self._host.options.test is not None:
            return [user_test.SIDES]
        if SCRIPT in self._others:
            return [Pair(replace(good or Side(), runner=SCRIPT), Side(SCRIPT))]
        if bad is not None and bad.runner in (INTERPRETER, REFERENCE):
            raise InputError(f"the {bad.runner} can only be the good side")
        across = self._across_tvms(good, bad)
        if trace_of(self._original).lines and not (good and good.is_scheduled):
            bad = replace(bad or Side(), is_scheduled=True)
        if good is not None and bad is not None:
            pairs = [Pair(good, bad)]
        elif bad is not None and bad.passes_only:
            pairs = [Pair(replace(bad, required=()), bad)]
        elif good is not None and across:  # The bad sides then run on the job's own TVM.
            usual = self._default_pairs(self.complete(across[0].bad), None)
            pairs = [*across, *(Pair(good, pair.bad) for pair in usual)]
        else:
            pairs = [*across, *self._default_pairs(*(s and self.complete(s) for s in (good, bad)))]
        if good is None and bad is not None and bad.required and bad.is_tvm:
            # A module that the passes leave ill formed may still build, and give the right result.
            unbuilt = replace(bad, passes_only=True)
            pairs.append(Pair(replace(unbuilt, required=()), unbuilt))
        complete = {side: self.complete(side) for side in dict.fromkeys(itertools.chain(*pairs))}
        pairs = [Pair(complete[left], complete[right]) for left, right in pairs]
        return list(dict.fromkeys(pairs))

    def is_only_built(self, side: Side) -> bool:
        return (compiler := self.compiler_of(side)) is not None and compiler.is_gpu(side)

    def _across_tvms(self, good: Side | None, bad: Side | None) -> list[Pair]:
        """Pairs a lone side that names a TVM with the same side on the job's own TVM."""
        given, options = good or bad, self._host.options
        if given is None or (good and bad) or not given.is_tvm or not given.names_tvm:
            return []
        twin = replace(given, python=None, tvm=None)
        if good is None:
            is_chosen = options.python or options.tvm
            return [Pair(twin, given)] if is_chosen and not self.are_same(twin, given) else []
        if twin == Side() and self.are_same(given, twin):
            raise InputError(
                f"side '{given}' is the TVM that the job runs on, so there is nothing to compare it "
                "with. Give the other one with --python or --tvm"
            )
        return [Pair(given, twin)]

    def are_same(self, first: Side, second: Side) -> bool:
        """Returns whether two sides have the same words and the same TVM build, under whichever interpreter."""
        words = {replace(side, python=None, tvm=None) for side in (first, second)}
        builds = (build_of(self.environment(side)) for side in (first, second))
        return len(words) == 1 and len(set(builds)) == 1

    def _default_pairs(self, good: Side | None, bad: Side | None) -> list[Pair]:
        """Returns the default pairs. A model's importer is tried first, so that no pass is blamed for its bug."""
        if good is not None and good.runner == REFERENCE:
            usual = self._compiler(bad).default_pairs(None, None)
            return [Pair(good, side) for side in dict.fromkeys(itertools.chain(*usual))]
        if self._framework is None or (good is not None and good.is_tvm):
            return self._compiler(good or bad).default_pairs(good, bad)
        own = good or Side(self._framework.name)
        if bad is not None:
            compiler = self.compiler_of(bad)
            return [Pair(own, bad), *(compiler.default_pairs(None, bad) if compiler else ())]
        within_tvm = self._compiler(None).default_pairs(None, None)
        layouts = self._program.frontend.layouts.also_tried
        return [
            Pair(own, within_tvm[0].good),
            *(within_tvm if good is None else (Pair(own, pair.bad) for pair in within_tvm)),
            *(Pair(own, Side(level=0, layout=name)) for name in layouts),
        ]

    @cached_property
    def _plain_side(self) -> Side:
        """Returns the side that runs the program when the user's test replaces the sides."""
        return self.complete(self._default_pairs(None, None)[0].good)

    def _on_plain_side(self, graph: Graph) -> Outcome:
        compiler = self._compiler(None)
        plain = compiler.complete(compiler.default_pairs(None, None)[0].good, graph)
        return self.run(graph, plain, Effort(Mode.FAST, READING_SECONDS))

    def recording_sides(self, good: Side) -> list[Side]:
        """Returns the sides that record intermediate values. TVM stands in for a framework that lacks a kernel."""
        if good in user_test.SIDES:
            return [self._plain_side]
        if good.is_framework or good.runner in (REFERENCE, SCRIPT):
            return [good]
        if self._framework is None:
            return [self._compiler(good).recording_side(good)]
        python = good.python if self._framework.start is None else None
        return [Side(self._framework.name, python=python), good]

    def stand_in(self, good: Side) -> Side | None:
        """Returns an implementation that is independent of `good`, if `good` is a model's own runtime."""
        own = self._framework
        if own is None or own.reference is None or good.runner != own.name:
            return None
        return replace(good, runner=own.reference[0])

    def reference(self, good: Side, graph: Graph) -> tuple[str, Outputs] | None:
        """Returns the name and the result of an implementation that is independent of both sides."""
        if isinstance(runner := self.of(good), KernelRunner):
            outputs = runner.reference(graph)
            return None if outputs is None else ("relayreduce's TIR interpreter", outputs)
        is_own = self.own_reference is not None and good.is_tvm
        if (side := Side(REFERENCE) if is_own else self.stand_in(good)) is None:
            return None
        run = self.run if is_own else self._third_opinion.run
        outcome = run(graph, side, Effort(Mode.STOCK, READING_SECONDS))
        name = OWN_REFERENCE if is_own else side.runner
        return None if outcome.failure else (name, outcome.runs[0])
