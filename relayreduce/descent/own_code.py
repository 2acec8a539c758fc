"""Measures the part that the user's own code has in a failure, and names its functions as suspects."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from relayreduce.descent import stages
from relayreduce.descent.inspector import STOCK, WORKERS, Inspector
from relayreduce.descent.messages import Lines
from relayreduce.descent.suspects import frames_in
from relayreduce.descent.worker import tracing
from relayreduce.diagnosis.location import Layer, Location, OwnCode, Suspect
from relayreduce.graph import Graph
from relayreduce.oracle.symptom import COMPILE_ERROR, ILL_FORMED, RUNTIME_ERROR
from relayreduce.runners.compiler import passes_of
from relayreduce.runners.frontend import TIR
from relayreduce.runners.messages import INSIDE_OWN_STEPS, ONCE, is_own_step, plain_name
from relayreduce.workers.remote.messages import OWN_CODE

_APPLIES_A_PASS = "/tvm/ir/transform.py"


def raised_by_own_code(inspector: Inspector) -> Location | None:
    """An error of a function that the running program calls lies in no stage of the build."""
    has_own_code = OWN_CODE in inspector.compiler.environment(inspector.bug.bad)
    if has_own_code and inspector.bug.symptom.kind == RUNTIME_ERROR and any(_raising(inspector)):
        return Location(
            Layer.RUNTIME, "The program calls a function of yours, which raises the error."
        )
    return None


def with_own_code(inspector: Inspector, found: Location) -> Location:
    """Own code is at fault if it raises the error, or if it runs in the stage that is."""
    if OWN_CODE not in inspector.compiler.environment(inspector.bug.bad):
        return found
    found, stage = _within_steps(inspector, found)
    raising = list(_raising(inspector))
    # The mistake may lie in a function that has returned by the time of the error.
    suspects = [*raising[:1], *_running(inspector, found.layer, stage), *raising]
    if suspects:
        is_at_fault = found.layer is not None or inspector.bug.symptom.is_error
        own_code = OwnCode.AT_FAULT if is_at_fault else OwnCode.TAKES_PART
    else:
        is_run = not inspector.bug.bad.passes_only and inspector.bug.symptom.kind != COMPILE_ERROR
        if is_run:
            suspects = _ranked(inspector, STOCK[inspector.compiler.ir].run, ONCE)
        else:
            suspects = _ranked(inspector, inspector.follow, [], True)
        own_code = OwnCode.TAKES_PART if suspects else OwnCode.IDLE
    named = [replace(suspect, file=_short(Path(suspect.file))) for suspect in suspects]
    is_likelier = own_code is OwnCode.AT_FAULT or found.layer is None
    both = (
        [*named, *found.suspects] if is_likelier else [*found.suspects[:2], *named, *found.suspects]
    )
    finding = re.sub(r"`(\S+\.py:\w+)`", lambda step: f"`{plain_name(step[1])}`", found.finding)
    return replace(found, finding=finding, suspects=both, own_code=own_code)


def _within_steps(inspector: Inspector, found: Location) -> tuple[Location, str]:
    """Names the pass at fault among those that own steps run. Also returns the name under which it runs."""
    steps = [name for name in inspector.bug.bad.required_names if is_own_step(name)]
    if found.culprit in steps:
        return _named(
            inspector, found, found.culprit, _inner_culprit(inspector, found.culprit, True)
        )
    # The reference cannot evaluate what a whole pipeline makes, but it can follow the first passes of one.
    for step in (
        steps if inspector.bug.symptom.is_wrong_result and inspector.compiler.ir != TIR else ()
    ):
        if inner := _inner_culprit(inspector, step):
            return _named(inspector, stages.wrong_pass(inspector, step), step, inner)
    return found, found.culprit


def _named(inspector: Inspector, found: Location, step: str, inner: str) -> tuple[Location, str]:
    name = inner or plain_name(step)
    suspects = [
        *found.suspects,
        *(inspector.cpp.of_pass(inner, inspector.compiler.ir) if inner else ()),
    ]
    finding = found.finding.replace(f"`{step}`", f"`{name}`")
    if inspector.bug.bad.passes_only:
        finding = finding.replace("The build fails in", "The error is raised in")
    layer = Layer.LOWERING if inner.startswith(("tir", "s_tir")) else Layer.PASS
    return replace(
        found, layer=layer, culprit=name, finding=finding, suspects=suspects
    ), inner or step


def _inner_culprit(inspector: Inspector, step: str, is_blamed: bool = False) -> str:
    """If the step `is_blamed`, a lone pass in it needs no measurement."""
    symptom = inspector.bug.symptom
    if not symptom.is_wrong_result and symptom.kind != ILL_FORMED:
        running, _ = inspector.failing_build([INSIDE_OWN_STEPS])
        if step in running:
            return "".join(running[running.index(step) + 1 :][-1:])
    is_kernel = inspector.compiler.ir == TIR
    text = [] if is_kernel else [WORKERS[inspector.compiler.ir].source]
    arguments = inspector.compiler.arguments(inspector.graph, inspector.bug.bad)
    reply = inspector.ask(inspector.follow, *arguments, [INSIDE_OWN_STEPS, step], False, *text)
    inner = [run for run in passes_of(reply) if run.changed and run.before and run.name != step]
    if symptom.kind != ILL_FORMED and not is_kernel:
        unknown, wrong = stages.since_last_right(stages.measured_passes(inspector, inner))
        if wrong is not None and not unknown:
            return wrong.name
    return inner[0].name if len(inner) == 1 and is_blamed else ""


def _raising(inspector: Inspector) -> Iterator[Suspect]:
    """Yields the user's frames of the error, innermost first, unless they only led to a pass that raises."""
    if inspector.bug.symptom.is_wrong_result:
        return
    work = inspector.call(inspector.follow, inspector.graph, [], True)
    if inspector.bug.symptom.kind == RUNTIME_ERROR:
        work = inspector.call(STOCK[inspector.compiler.ir].run, inspector.graph, ONCE)
    reply = inspector.ask(tracing.own_lines, work, (), lane=None)
    if not reply.is_ok:  # A crash takes its lines with it.
        return
    for path, line, _ in frames_in(reply.result["traceback"]):
        if path.endswith(_APPLIES_A_PASS):
            return
        functions = inspector.python.functions(path) if path in reply.result["lines"] else ()
        for function in (x for x in functions if x.holds(line)):
            yield function.suspect({line: 1}, f"The traceback goes through line {line}.")


def _running(inspector: Inspector, layer: Layer | None, culprit: str) -> list[Suspect]:
    """Ranks the user's functions that run in the stage at fault."""
    worker = WORKERS[inspector.compiler.ir]
    if culprit:
        return _ranked(inspector, inspector.follow, [INSIDE_OWN_STEPS], True, during=[culprit])
    if layer is Layer.IMPORT:
        return _ranked(inspector, worker.run_importer)
    if layer in (Layer.OPERATOR, Layer.SCHEDULE) and inspector.compiler.ir != TIR:
        steps = [name for name in inspector.bug.bad.required_names if is_own_step(name)]
        before = _ranked(inspector, inspector.follow, [], True, during=steps) if steps else []
        return [x for x in _ranked(inspector, worker.make_kernels) if x not in before]
    return []


def _ranked(
    inspector: Inspector, function: Any, *more: Any, during: Sequence[str] = ()
) -> list[Suspect]:
    @functools.cache
    def lines_of(graph: Graph) -> Lines:
        # A new process has no cache that would spare it the user's code.
        work = inspector.call(function, graph, *more)
        reply = inspector.ask(tracing.own_lines, work, during, lane=None)
        return reply.result["lines"] if reply.is_ok else {}

    operators = [node.op for node in inspector.graph.operators]
    return inspector.python.ranked(
        lines_of(inspector.graph),
        {},
        lambda: list(map(lines_of, inspector.near[:2])),
        operators,
    )


def _short(path: Path) -> str:
    """Returns a file's path from the folder that holds its package, or its name if it is in none."""
    root = next(folder for folder in path.parents if not (folder / "__init__.py").is_file())
    return path.relative_to(root).as_posix()
