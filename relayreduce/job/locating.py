"""Locates the fault of a result. A model's bug below the importer is found again in its imported form."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import replace

from relayreduce.descent.descend import locate
from relayreduce.descent.inspector import WORKERS, Inspector, subject_in
from relayreduce.descent.script import in_script
from relayreduce.descent.suspects import best_of
from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.diagnosis.location import Layer, Location, OwnCode
from relayreduce.diagnosis.verdict import (
    IMPORTER,
    MISCOMPILE,
    NO_BUGS,
    OWN_CODE,
    UNDECIDED,
    UNSUPPORTED,
    Verdict,
)
from relayreduce.errors import InputError, NoFailureError
from relayreduce.find.context import Context
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NotComparedError
from relayreduce.find.session import Notes
from relayreduce.graph import Graph, size_of
from relayreduce.job.first_wrong import first_wrong_part, suspects_of
from relayreduce.job.progress import Progress, Reduction
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.runners.frontend import PYTHON
from relayreduce.runners.messages import Imported, is_own_step
from relayreduce.workers.remote.messages import OWN_CODE as OWN_CODE_KEY

_MOST_ELEMENTS = 100_000


def _imported_failure(
    context: Context, bug: Bug, graph: Graph, imported: Imported
) -> Failing | None:
    """Returns the failure of the module that a model is imported as, if that fails in the same way."""
    if (plain := context.baseline(bug, graph)) is None:
        return None
    is_within_tvm = context.runners.compiler_of(bug.good) is context.runners.compiler_of(bug.bad)
    good = bug.good if is_within_tvm else plain
    if context.probe(bug).blames_importer(graph):
        # No build of TVM is right, so none is a good side.
        good = Side(REFERENCE) if bug.symptom.is_wrong_result else bug.bad
    module = imported["source"], imported["inputs"], imported["params"]
    with contextlib.suppress(NoFailureError, InputError, NotComparedError):
        lowered = first_failure(subject_in(context, bug.bad, *module, good), Notes())
        return lowered if same_bug.is_same_in_imported_form(bug, lowered.found.bug) else None
    return None


def located(
    context: Context,
    progress: Progress,
    result: Reduction,
    diagnosis: Diagnosis,
    examine: Callable[[Failing], Location],
) -> Diagnosis:
    """Adds the location to a diagnosis. `examine` locates the failure of a model's imported form."""
    bug = result.bug
    graph = result.best.graph
    verdict = diagnosis.verdict
    compiler = context.runners.compiler_of(bug.bad)
    if context.form.name == PYTHON:
        location = in_script(context, bug, graph)
        is_own = location.own_code is OwnCode.AT_FAULT
        return replace(
            diagnosis, verdict=Verdict(OWN_CODE) if is_own else verdict, location=location
        )
    # No layer is blamed for what TVM lacks or may rightly reject, but the error still has a place.
    only_has_place = verdict.name in (UNSUPPORTED, UNDECIDED) and bug.symptom.is_error
    has_no_layer = verdict.name in (*NO_BUGS, UNDECIDED) and not (
        verdict.is_tvms_choice or only_has_place
    )
    if compiler is None or compiler.ir not in WORKERS or has_no_layer:
        return diagnosis

    def location_in(program: Graph) -> Location:
        def in_imported_form(module: Imported) -> Location | None:
            with contextlib.suppress(NoFailureError):
                if lowered := _imported_failure(context, bug, program, module):
                    return found if (found := examine(lowered)).finding else None
            return None

        inspector = Inspector(context, compiler, bug, program, progress.passing_like(program))
        if only_has_place:
            return Location(suspects=locate(inspector, None, lambda module: None).suspects)
        origin = diagnosis.divergence.origin if bug.symptom.is_error and program is graph else None
        return locate(inspector, origin, in_imported_form)

    progress.enter("locating the fault", result)
    location = location_in(graph)
    is_of_import = location.layer is Layer.IMPORT or only_has_place
    if (
        is_of_import
        and bug.compares_import
        and context.form.rules.is_model
        and location.own_code is OwnCode.UNKNOWN
    ):
        with progress.optional("the first operator that is wrong by itself"):
            if part := first_wrong_part(context, bug, graph):
                location = replace(
                    location,
                    suspects=best_of([*suspects_of(context, part)[:1], *location.suspects]),
                )
    if only_has_place:
        return replace(diagnosis, location=location)
    # The search may have ended at an edge, such as a tie, that the reference leaves open and the witness is clear of.
    piece = bug.witness.graph if bug.witness else graph
    if location.layer is None and piece is not graph and size_of(piece).elements <= _MOST_ELEMENTS:
        if (again := location_in(piece)).layer:  # Its IR would show the user's names and values.
            location = replace(again, ir="")
    is_below_import = location.layer not in (None, Layer.IMPORT)
    if verdict.name == IMPORTER and (is_below_import or not location.is_complete):
        verdict = replace(verdict, name=MISCOMPILE if bug.symptom.is_wrong_result else None)
    if bug.bad.has_own_pipeline and location.lacks_kernel and not bug.symptom.on_both_sides:
        finding = "Your pipeline leaves an operator without a kernel, and the good side's does not."
        location = Location(None, finding, own_code=OwnCode.AT_FAULT)
    if location.own_code is OwnCode.AT_FAULT:
        verdict = Verdict(OWN_CODE, verdict.evidence if verdict.name == MISCOMPILE else ())
    elif doubt := _doubt(bug, location, progress, OWN_CODE_KEY in compiler.environment(bug.bad)):
        verdict = Verdict(UNDECIDED, (doubt, *verdict.evidence))
    return replace(diagnosis, verdict=verdict, location=location)


def _doubt(bug: Bug, location: Location, progress: Progress, has_own_code: bool) -> str:
    """Returns a reason why the fault may lie in how the user calls TVM, or an empty text."""
    if location.own_code is OwnCode.TAKES_PART:
        return "Your own code runs for the result, though it was not seen to be at fault."
    if has_own_code and location.own_code is OwnCode.UNKNOWN:
        return "Your own code is loaded, and its part in the failure could not be measured."
    is_own_call = bug.bad.passes_only and any(map(is_own_step, bug.bad.required))
    if is_own_call and not progress.has_seen_one_pass:
        return "The call was not seen to work on any program, so its other arguments may be wrong."
    if bug.bad.has_own_pipeline and bug.symptom.is_error:
        return "The passes are a pipeline of your own, which may lack a step or have them in a wrong order."
    if location.culprit.startswith("unsafe_") and bug.symptom.is_wrong_result:
        return f"TVM does not promise that {location.culprit} keeps the result."
    is_asked_for = location.culprit in bug.bad.required_names
    if is_asked_for and bug.symptom.is_error and " must " in bug.symptom.message:
        return f"{location.culprit} states a requirement, which the program may not meet."
    return ""
