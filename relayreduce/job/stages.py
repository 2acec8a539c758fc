"""Holds the stages that make the program smaller. Each stage takes a `Reduction` and returns one."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from relayreduce.descent.descend import locate
from relayreduce.descent.inspector import WORKERS, Inspector
from relayreduce.diagnosis.explain import Diagnosis, explain
from relayreduce.diagnosis.location import Layer, Location
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.verdict import IMPORTER, MISCOMPILE, NO_BUGS, ROUNDING, UNDECIDED, weigh
from relayreduce.errors import NoFailureError, SetupError
from relayreduce.find.context import Context
from relayreduce.find.find import find
from relayreduce.find.first import Failing
from relayreduce.find.outcome import NotFound, state_of
from relayreduce.find.session import Notes
from relayreduce.find.tensors import bytes_of_values
from relayreduce.graph import Graph, Kind, size_of
from relayreduce.job.lowering import imported_failure
from relayreduce.job.problem import guarded_search
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.witness import find_witness, look_past_garbage, why_no_witness
from relayreduce.oracle import cures, same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.same_bug import Guards
from relayreduce.oracle.symptom import MISMATCH, NONDETERMINISTIC, Symptom
from relayreduce.pieces import LARGE_BYTES
from relayreduce.runners.messages import Imported
from relayreduce.search.passes import Pass, for_bulk, for_garbage

_MOST_OPERATORS_TO_CONFIRM, _MOST_ELEMENTS_TO_LOCATE = 150, 100_000


def limit_candidates(context: Context, found: Reduction) -> None:
    original = found.original.graph
    value_bytes = sum(bytes_of_values(original, context.form).values())
    context.checker.limit_candidates(found.bug, original, value_bytes)


def _is_bulky(start: Reduction) -> bool:
    """Returns whether an input is large. Large weights do not count, since a network's inner values are smaller."""
    inputs = start.best.graph.tensors(Kind.INPUT).values()
    return not start.bug.is_garbage and any(x.array.nbytes > LARGE_BYTES for x in inputs)


def structural_search(
    context: Context, progress: Progress, start: Reduction, passes: Sequence[Pass], in_force: Guards
) -> Reduction:
    structural = [chosen for chosen in passes if chosen.is_structural]
    is_stock_asked = in_force or start.bug.mode is not Mode.FAST
    guards = same_bug.stock_guard(context.checker, start.bug) if is_stock_asked else {}
    start = replace(start, bug=replace(start.bug, witness=None))
    if _is_bulky(start):  # Large inputs shrink first, or each recorded value would be as large.
        structural = [*for_bulk(passes), *structural]
    elif not why_no_witness(context, start.bug):
        start = find_witness(context, progress, start, passes, guards, in_force)
    return guarded_search(
        context, progress, "removing operators", start, structural, guards, in_force
    )


def remove_operators(
    context: Context, progress: Progress, found: Reduction, passes: Sequence[Pass]
) -> Reduction:
    """Removes operators, and returns a program in which stock builds show the bug."""
    if found.bug.symptom.kind == NONDETERMINISTIC and found.bug.rate == 1:
        found = look_past_garbage(context, progress, found)
    small = structural_search(context, progress, found, passes, {})
    if found.bug.mode is not Mode.FAST:
        return small
    bug = _allowing_for_garbage(context, small)
    small = replace(small, bug=replace(bug, witness=None) if bug.is_garbage else bug)
    found, on_stock = (
        replace(found, bug=small.bug),
        same_bug.stock_guard(context.checker, small.bug),
    )
    if same_bug.meets(on_stock, small.best.graph):
        return small
    progress.detail("stock builds see something else in that; going back")
    # A large original is too costly to confirm on stock builds, so a window of it is confirmed instead.
    if len(found.original.graph.operators) > _MOST_OPERATORS_TO_CONFIRM:
        windows = [chosen for chosen in passes if chosen.name == "windows"]
        if (start := structural_search(context, progress, found, windows, on_stock)) is not found:
            return structural_search(context, progress, start, passes, on_stock)
    elif same_bug.meets(on_stock, found.original.graph):
        return structural_search(context, progress, found, passes, on_stock)
    progress.notes.say("the incremental check misjudges this failure, so stock builds take over")
    outcome = find(context, found.question, is_stock=True)
    progress.notes.say(*outcome.notes)
    if isinstance(outcome, NotFound):
        raise outcome.error()
    found = Reduction.of(outcome)
    if (finding := same_bug.confirmed(context.checker, found.bug, small.best.graph)) is not None:
        return replace(found, best=state_of(small.best.graph, finding))
    return structural_search(context, progress, found, passes, {})


def _allowing_for_garbage(context: Context, small: Reduction) -> Bug:
    """Requires a mismatch to stay nondeterministic on stock builds, if both the result and the original are.

    A large original is too costly to check, so then either symptom is accepted.
    """
    bug, original, unsteady = small.bug, small.original.graph, Symptom(NONDETERMINISTIC)
    garbage = replace(bug, stock_symptoms=(unsteady,))
    if bug.symptom.kind != MISMATCH or not same_bug.confirmed(
        context.checker, garbage, small.best.graph
    ):
        return bug
    if len(original.operators) > _MOST_OPERATORS_TO_CONFIRM:
        return replace(bug, stock_symptoms=(bug.symptom, unsteady))
    return garbage if same_bug.confirmed(context.checker, garbage, original) else bug


def verdict_on(context: Context, bug: Bug, graph: Graph) -> str | None:
    """Returns the name of the verdict. Errors and nondeterministic results get only the cheap verdict rules."""
    is_thorough = bug.symptom.kind == MISMATCH and not bug.stock_symptoms
    return weigh(Measurements(context.probe(bug), graph), is_thorough).name


def shrink_tensors(
    context: Context, progress: Progress, small: Reduction, passes: Sequence[Pass]
) -> Reduction:
    bug = small.bug
    # The incremental check is tried again, since the control flow or executor that ruled it out may be gone.
    if (
        bug.mode is Mode.STOCK
        and not context.options.stock
        and bug.symptom.kind != NONDETERMINISTIC
    ):
        finding = same_bug.look(
            context.checker, fast := replace(bug, mode=Mode.FAST), small.best.graph
        )
        bug = fast if finding.is_incremental and finding.symptom == bug.symptom else bug
    guards = same_bug.guards(context.checker, bug, functools.partial(verdict_on, context, bug))
    chosen = for_garbage(passes) if bug.is_garbage else passes
    # Rounding has no wrong operator to hold on to, and shows only on lucky values.
    start = replace(small, bug=replace(bug, witness=None) if bug.verdict == ROUNDING else bug)
    phase = "shrinking shapes and values"
    return replace(guarded_search(context, progress, phase, start, chosen, guards, {}), bug=bug)


def drop_needless_tvm_passes(context: Context, progress: Progress, small: Reduction) -> Reduction:
    """Updates the bug to what stock builds see in the result, and drops each `+Pass` that it does not need."""
    progress.enter("diagnosing", small)
    bug, graph = small.bug, small.best.graph
    finding = same_bug.confirmed(context.checker, bug, graph)
    if finding is not None and finding.symptom != bug.symptom:
        bug = replace(bug, symptom=Symptom(NONDETERMINISTIC), mode=Mode.STOCK, witness=None)
    return replace(small, bug=cures.with_fewest_steps(context.checker, bug, graph))


def diagnose(
    context: Context, progress: Progress, result: Reduction, examine: Callable[[Failing], Location]
) -> Diagnosis:
    """Gives the verdict and locates the fault. `examine` locates the failure of a model's imported form."""
    bug, graph = result.bug, result.best.graph
    diagnosis = explain(context.probe(bug), graph, result.original.graph)
    verdict, compiler = diagnosis.verdict, context.runners.compiler_of(bug.bad)
    if compiler is None or compiler.ir not in WORKERS or verdict.name in (*NO_BUGS, UNDECIDED):
        return diagnosis

    def located(program: Graph) -> Location:
        def in_imported_form(module: Imported) -> Location | None:
            with contextlib.suppress(NoFailureError, SetupError):
                if lowered := imported_failure(context, bug, program, module, Notes()):
                    return found if (found := examine(lowered)).finding else None
            return None

        return locate(
            Inspector(context, compiler, bug, program, progress.passing_like(program)),
            diagnosis.divergence.origin if bug.symptom.is_error and program is graph else None,
            in_imported_form,
        )

    progress.enter("locating the fault", result)
    location, piece = located(graph), bug.witness.graph if bug.witness else graph
    # The search may have ended at an edge, such as a tie, that the reference leaves open and the witness is clear of.
    if (
        location.layer is None
        and piece is not graph
        and size_of(piece).elements <= _MOST_ELEMENTS_TO_LOCATE
    ):
        if (again := located(piece)).layer:  # Its IR would show the user's names and values.
            location = replace(again, ir="")
    if verdict.name == IMPORTER and location.layer not in (None, Layer.IMPORT):
        verdict = replace(verdict, name=MISCOMPILE if bug.symptom.is_wrong_result else None)
    return replace(diagnosis, verdict=verdict, location=location)
