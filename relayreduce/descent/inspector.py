"""Asks workers what happens inside the bad side's build of a result."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from relayreduce.descent.cpp import CppSources
from relayreduce.descent.messages import Interpreted, Lines
from relayreduce.descent.rules_off import healing_rules
from relayreduce.descent.suspects import PythonSources
from relayreduce.descent.worker import kernels, relax, relay, tracing
from relayreduce.diagnosis.explain import diff_of
from relayreduce.diagnosis.location import Layer, Location, Suspect
from relayreduce.diagnosis.probe import prefix_for
from relayreduce.diagnosis.undefined import find_undefined
from relayreduce.errors import InputError
from relayreduce.find.case import Case
from relayreduce.find.context import Context, Subject, subjects_of
from relayreduce.formats.source import Source
from relayreduce.graph import Graph, Kind
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Bounds, Outputs, Tolerance, compare
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.runs import PassRun
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.reference.table import RELAY as RELAY_OPERATORS
from relayreduce.runners.compiler import Compiler, passes_of
from relayreduce.runners.frontend import RELAX, RELAY, TIR
from relayreduce.runners.messages import TVM_FOLDER
from relayreduce.runners.relax.worker import stock as relax_stock
from relayreduce.runners.relay.worker import stock as relay_stock
from relayreduce.runners.tir.worker import stock as kernel_stock
from relayreduce.workers import Reply, request

IMPORTERS = r"rela[xy]/frontend/"
_OPERATORS = (
    r"topi/|relax/transform/legalize_ops/|relax/backend/|relay/(qnn/)?op/(_|strategy|.*/_|legal)"
)
_SCHEDULES = re.compile(r"(?i)schedule|_sch(_|$)|config|traverse|tune")
_CALL = re.compile(r"([a-z][\w.]*)\(")
_MOST_NEAR = 6
# Each module looks inside the builds of one IR.
WORKERS = {RELAY: relay, RELAX: relax, TIR: kernels}
STOCK = {RELAY: relay_stock, RELAX: relax_stock, TIR: kernel_stock}


class Evaluated(NamedTuple):
    answer: Answer
    unchecked: Sequence[str] = ()  # The reference took TVM's values for these operators.


def subject_in(
    context: Context, side: Side, text: str, inputs: Any, params: Any, good: Side | None = None
) -> Iterator[Subject]:
    """Reads a module that TVM has made of the context's program, to be run by the same workers."""
    good = (good or side).after_import
    bad = side.after_import
    case = Case(Source("the imported model", text.encode()), inputs, params, good, bad)
    python = context.form.host.python_for(side)
    options = replace(context.options, python=python, tvm=None, pick=None, entry=None)
    start = context.form.frontend.start
    return subjects_of(case, options, context.session, lambda note: None, start)


def bare(graph: Graph) -> Graph | None:
    """Returns a program without operators, whose import runs what every import does."""
    outputs = [node.id for node in (*graph.parameters, *graph.leaves)][:1]
    return prefix_for(graph, outputs) if outputs else None


class Inspector:
    def __init__(
        self, context: Context, compiler: Compiler, bug: Bug, graph: Graph, near: Sequence[Graph]
    ) -> None:
        """`near` holds programs like the result that pass, the nearest first."""
        self.context = context
        self.compiler = compiler
        self.bug = bug
        self.graph = graph
        self.near = near[:_MOST_NEAR]
        self._worker = WORKERS[compiler.ir]
        package = Path(compiler.environment(bug.bad)[TVM_FOLDER])
        self.python = PythonSources(package)
        self.cpp = CppSources(package, lambda: self.ask(tracing.compiled_files).result)

    def ask(self, function: Any, *arguments: Any, lane: str | None = "") -> Reply[Any]:
        session = self.context.session
        seconds = self.context.checker.timeout_for(self.graph)
        runtime = self.compiler.runtime(self.bug.bad)
        return session.workers.call(runtime, request(function, *arguments), seconds, lane)

    def call(self, function: Any, graph: Graph, *more: Any) -> Any:
        return request(function, *self.compiler.arguments(graph, self.bug.bad), *more).call

    def _about_result(self, function: Any, *more: Any) -> Reply[Any]:
        return self.ask(function, *self.compiler.arguments(self.graph, self.bug.bad), *more)

    @functools.cached_property
    def expected(self) -> Outputs | None:
        """Returns the good side's outputs, or the reference's if the good side fails too."""
        probe = self.context.probe(self.bug)
        if self.bug.good != self.bug.bad and (outputs := probe.outputs(self.graph, self.bug.good)):
            return outputs
        return (probe.reference(self.graph) or ("", None))[1]

    @functools.cached_property
    def _tolerance(self) -> Tolerance:
        """Other implementations round in other ways, so the usual tolerance is used if it shows the failure too."""
        actual = self.context.probe(self.bug).outputs(self.graph, self.bug.bad)
        if self.expected is None or self.bug.tolerance.rtol is None:
            return self.bug.tolerance
        usual = Tolerance(least_size=self.bug.tolerance.least_size)
        is_shown = actual is None or compare(self.expected, actual, usual).margin > 1
        is_tighter = self.bug.tolerance.rtol < Bounds().rtol
        return usual if is_shown and is_tighter else self.bug.tolerance

    def answer_for(self, outputs: Outputs | None) -> Answer:
        if self.expected is None or outputs is None:
            return Answer.UNKNOWN
        return Answer.of(compare(self.expected, outputs, self._tolerance).margin <= 1)

    def evaluated(self, text: str, inputs: Any, params: Any = None) -> Evaluated:
        """Has the reference evaluate a module. A wrong result may come from an operator that it left to TVM."""
        try:
            plain = self.compiler.baselines(self.bug.bad)[0]
            context, question = next(subject_in(self.context, plain, text, inputs, params or {}))
            if (reference := context.runners.own_reference) is None:
                return Evaluated(Answer.UNKNOWN)
            evaluation = reference.evaluation(question.graph)
            outputs = evaluation.outputs()
        except (InputError, UncheckedError):
            return Evaluated(Answer.UNKNOWN)
        except UndefinedError:  # The result is defined, so what TVM has made of it must be too.
            return Evaluated(Answer.WRONG)
        probe = context.probe(replace(self.bug, good=Side(REFERENCE), bad=plain))
        if find_undefined(probe, question.graph) is not None:
            return Evaluated(Answer.WRONG)
        if move := self.context.form.frontend.layouts.from_tvm:
            outputs = [move(x, str(self.bug.bad.layout)) for x in outputs]
        answer = self.answer_for(outputs)
        unchecked = [name.split()[0] for name in evaluation.unchecked]
        return Evaluated(
            Answer.UNKNOWN if unchecked and answer is Answer.WRONG else answer, unchecked
        )

    def imported_without_topi(self) -> str | None:
        reply = self._about_result(self._worker.imported_without_topi)
        return reply.result if reply.is_ok else None

    def modules_around(self, names: Sequence[str]) -> list[PassRun]:
        """Returns the passes that run, each of `names` with its modules in a form that can be read back."""
        return passes_of(self._about_result(self._worker.follow, names, False, self._worker.source))

    def interpreted(self, follows: bool) -> Interpreted | None:
        """Returns None if the build fails before there are kernels."""
        floats = [x for x in self.expected or () if x.dtype.kind == "f"]
        bounds = self._tolerance.bounds(floats[0]) if floats else Bounds()
        reply = self._about_result(self._worker.interpreted, bounds, follows)
        return reply.result if reply.is_ok else None

    @property
    def follow(self) -> Any:
        """Returns the worker's function that makes a build and reports its passes."""
        return kernel_stock.follow if self.compiler.ir == TIR else self._worker.follow

    def failing_build(self, shown: Sequence[str] = ()) -> tuple[list[str], str]:
        """Returns the passes that are running when the build fails, the innermost last, and the traceback."""
        work = self.call(self.follow, self.graph, shown, True)
        reply = self.ask(tracing.traced, work, "$", lane=None)
        running: list[str] = []
        for note in reply.notes:
            if "enter" in note:
                running.append(note["enter"][0])
            elif "leave" in note:
                running = running[:-1]
        return running, reply.result["traceback"] if reply.is_ok else reply.log

    def _lines(
        self, graph: Graph, function: Any, *more: Any, folders: str, during: str = ""
    ) -> Lines:
        work = self.call(function, graph, *more)
        reply = self.ask(tracing.traced, work, folders, [during] if during else [])
        return reply.result["lines"] if reply.is_ok else {}

    def _ranked(self, function: Any, folders: str, common: Lines) -> list[Suspect]:
        lines = functools.partial(self._lines, function=function, folders=folders)
        operators = [node.op for node in self.graph.operators]
        return self.python.ranked(
            lines(self.graph), common, lambda: list(map(lines, self.near)), operators
        )

    def importer_suspects(self, up_to: int | None = None) -> list[Suspect]:
        """Ranks what imports the result, or its part `up_to` a node, and not a model without operators."""
        graph = self.graph
        importing = self._worker.run_importer
        plain = bare(graph)
        common = self._lines(plain, importing, folders=IMPORTERS) if plain else {}
        if up_to is None:
            return self._ranked(importing, IMPORTERS, common)
        uses = [user.id for user in graph.users[up_to] if user.kind is Kind.ITEM] or [up_to]
        part = prefix_for(graph, uses)
        ran = self._lines(part, importing, folders=IMPORTERS)
        return self.python.ranked(ran, common, list, [graph[up_to].op])

    def converter_tables(self) -> list[Suspect]:
        return self.python.tables_in(
            self._lines(self.graph, self._worker.run_importer, folders=IMPORTERS)
        )

    def legalisations_of_siblings(self) -> list[Suspect]:
        """TVM's error shows the operator that has no legalisation."""
        named = re.findall(r'(?:name="?relax|relax|\bR)\.([\w.]+)', self.bug.symptom.detail)
        return [suspect for op in named[:1] for suspect in self.python.siblings_of(op)]

    def kernel_suspects(self, are_schedules: bool = False) -> Iterator[Suspect]:
        """Yields the functions that compute the kernels, or those that schedule them."""
        ran = self._ranked(self._worker.make_kernels, _OPERATORS, {})
        ran = [s for s in ran if bool(_SCHEDULES.search(s.function)) == are_schedules]
        is_in_python = any(suspect.file.startswith("topi/") for suspect in ran)
        if not is_in_python and not are_schedules:
            yield from self.operator_files()
        for suspect in ran:
            yield suspect
            first, last = suspect.lines or (1, 0)
            text = b"".join(self.python.lines(suspect.file)[first - 1 : last])
            yield from self.cpp.of_topi(suspect.file, text)

    def operator_files(self) -> list[Suspect]:
        """Returns the files that register the Relay operators, that of the wrong operator first."""
        wrong = self.bug.witness.wrong if self.bug.witness else None
        nodes = sorted(self.graph.operators, key=lambda node: (node.id != wrong, -node.id))
        operators = dict.fromkeys(node.op for node in nodes if self.compiler.ir == RELAY)
        return [file for op in operators for file in self.cpp.of_relay_operator(op)]

    def in_pass(self, layer: Layer, name: str, finding: str, diff: str = "") -> Location:
        """Blames a pass or a primitive."""
        diff = diff or self._diff_of(name, is_low_level=layer is not Layer.PASS)
        if layer is not Layer.PASS:
            return Location(
                layer, finding, name, list(self.cpp.of_pass(name, self.compiler.ir)), diff
            )
        return Location(layer, finding, name, self.pass_suspects(name), diff)

    def _diff_of(self, name: str, is_low_level: bool) -> str:
        """Returns what a pass changes, or the module that it fails on."""
        runs = self.context.checker.passes_run(self.graph, self.bug.bad, [name], is_low_level)
        runs = [run for run in runs if run.name == name and run.changed and run.before]
        ended = (diff_of(name, run.before or "", run.after) for run in runs if run.after)
        return next(ended, runs[-1].before or "" if runs else "")

    def pass_suspects(self, name: str) -> list[Suspect]:
        """A pass of Relay or Relax may be written in Python, or call Python."""
        files = list(self.cpp.of_pass(name, self.compiler.ir))
        if self.compiler.ir == TIR or re.match(r"(s_)?tirx?\.", name):
            return files
        diff = self._diff_of(name, is_low_level=False)
        traceback = "" if self.bug.symptom.is_wrong_result else self.failing_build()[1]
        # The pass meets the operators that earlier passes have made.
        met = _CALL.findall("".join(re.findall(r"(?m)^[- ].*", diff.partition("@@")[2])) or diff)
        operators = [op for op in met if op in RELAY_OPERATORS] or [
            node.op for node in self.graph.operators
        ]
        in_cpp = [
            found for file in files[:1] for found in self.cpp.within(file, operators, traceback)
        ]
        in_python = self._python_in(name)
        # A rule that was seen to run comes before code that only looks fitting.
        rules = _rules_among(in_python, operators)
        return [*self._tried_rules(name, operators, rules), *rules[:1], *in_cpp, *files, *in_python]

    def _tried_rules(
        self, name: str, operators: Sequence[str], in_python: Sequence[Suspect]
    ) -> Iterator[Suspect]:
        """Yields the functions that are registered as the first two rules without which the bug goes."""
        for rule in itertools.islice(
            healing_rules(self.context, self.bug, self.graph, name, operators), 2
        ):
            op, attributes = rule.op, rule.attributes
            resets = " and ".join(f'`reset_attr("{attribute}")`' for attribute in attributes)
            why = f"The bug goes with {resets} on `{op}`."
            found = [
                suspect
                for attribute in attributes
                for suspect in self.cpp.of_rule(op, attribute, why)
            ]
            for suspect in found or _rules_among(in_python, [op])[:1]:
                yield replace(suspect, why=why, is_tried=True)

    def _python_in(self, name: str) -> list[Suspect]:
        folders = rf"rela[xy]/transform/(?!transform\.py)|.*(alter_op|legaliz)|{_OPERATORS}"
        ran = self._lines(self.graph, self._worker.follow, [], False, folders=folders, during=name)
        return self.python.ranked(ran, {}, list)

    def shape_functions(self) -> list[Suspect]:
        """Ranks the functions that give Relay's VM the shapes of dynamic results."""
        if self.compiler.ir != RELAY or self.bug.bad.executor == "graph":
            return []
        ran = self._lines(
            self.graph, self._worker.follow, [], True, folders=r"relay/op/(dyn/|.*/)?_"
        )
        operators = [node.op for node in self.graph.operators]
        called = [
            s
            for s in self.python.ranked(ran, {}, list, operators, keeps_all=True)
            if "shape_func" in s.function
        ]
        why = "It gives the shape of a result whose size is known only at run time."
        # The work is done in a hybrid script, which TVM parses and Python never runs.
        return [
            replace(x, why=why)
            for suspect in called
            for x in (*self.python.callees(suspect), suspect)
        ]


def _rules_among(functions: Sequence[Suspect], operators: Sequence[str]) -> list[Suspect]:
    """Keeps the functions that a pass calls to rewrite an operator, with those named after `operators` first."""
    stems = [op.rpartition(".")[2] for op in operators]
    rules = [x for x in functions if re.search("legaliz|alter|convert", x.function)]
    return sorted(rules, key=lambda rule: not any(stem in rule.function for stem in stems))
