"""Blames the first stage of a build that is measured as wrong after one that is measured as right."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from relayreduce.descent import stages
from relayreduce.descent.inspector import Evaluated, Inspector
from relayreduce.descent.own_code import raised_by_own_code, with_own_code
from relayreduce.descent.stages import MAKES_KERNELS, Stage, quoted, since_last_right
from relayreduce.descent.suspects import best_of
from relayreduce.diagnosis.location import Layer, Location, OwnCode, Suspect
from relayreduce.errors import NoAnswerError
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import culprits_of
from relayreduce.oracle.compare import FORM
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.runs import Mode, PassRun
from relayreduce.oracle.symptom import COMPILE_ERROR, ILL_FORMED, TIMEOUT
from relayreduce.runners.frontend import RELAY, TIR
from relayreduce.runners.messages import Imported

InImportedForm = Callable[[Imported], Location | None]
_RELAY_FUSION = "FuseOps"  # It only groups operators, and TE writes one kernel for each group.
_MAKES_THE_SIGNATURE = "MakePackedAPI"  # It rejects a kernel that uses an undefined variable.
_IN_CODE_GENERATOR = re.compile(r"src/(target|backend)/.*(llvm|codegen|intrin)")
_IN_VM_CODE_GENERATOR = "codegen_vm.cc"


def locate(inspector: Inspector, origin: int | None, in_imported_form: InImportedForm) -> Location:
    """Finds the layer at fault. `in_imported_form` does so for the module that a model is imported as.

    An error may follow from the wrong shape or dtype of an earlier operator, which is then the `origin`.
    """
    symptom = inspector.bug.symptom
    if symptom.kind == TIMEOUT and symptom.signature == "run":
        return _untold("the program never ends")
    try:
        if raised := raised_by_own_code(inspector):
            found = raised
        elif inspector.context.form.frontend.framework is None:
            found = _below_the_importer(inspector)
        elif origin is not None:
            found = _wrong_form(inspector, origin)
        elif symptom.stage == "import":
            found = _failing_import(inspector)
        else:
            found = _of_model(inspector, in_imported_form)
        found = with_own_code(inspector, _with_shape_functions(inspector, found))
    except NoAnswerError:
        return replace(_untold("a worker of relayreduce gave no answer"), is_complete=False)
    is_own = found.own_code is OwnCode.AT_FAULT
    ordered = sorted(found.suspects, key=lambda suspect: not (suspect.is_tried or is_own))
    return replace(found, suspects=best_of(ordered))


def _with_shape_functions(inspector: Inspector, found: Location) -> Location:
    """A shape function is likeliest if the VM gives a wrong shape, or stops at one. It runs in no other stage."""
    bug = inspector.bug
    if found.layer not in (None, Layer.OPERATOR) or not inspector.context.form.is_dynamic(
        inspector.graph
    ):
        return found
    functions = inspector.shape_functions()
    difference = same_bug.look(inspector.context.checker, bug, inspector.graph).difference
    is_of_shapes = bug.symptom.ends_a_run or (difference is not None and FORM in difference.traits)
    at = 0 if is_of_shapes else 2
    return replace(found, suspects=[*found.suspects[:at], *functions, *found.suspects[at:]])


def _untold(reason: str, suspects: Sequence[Suspect] = ()) -> Location:
    return Location(None, f"The layer at fault could not be told, as {reason}.", "", suspects)


def _fails_to_build(inspector: Inspector) -> bool:
    symptom = inspector.bug.symptom
    return symptom.kind in (COMPILE_ERROR, ILL_FORMED) or symptom.signature == "compile"


def _import(inspector: Inspector) -> tuple[Imported, Evaluated]:
    """Measures the import. An importer may use TOPI, which is another layer, so it is also tried without."""
    module = inspector.compiler.imported(inspector.graph, inspector.bug.bad)
    seen = inspector.evaluated(module["source"], module["inputs"], module["params"])
    plain = None if seen.answer is Answer.RIGHT else inspector.imported_without_topi()
    if plain is not None and plain != module["source"]:
        again = inspector.evaluated(plain, module["inputs"], module["params"])
        if again.answer is not Answer.UNKNOWN or again.unchecked:
            return {**module, "source": plain}, again
    return module, seen


def _of_model(inspector: Inspector, in_imported_form: InImportedForm) -> Location:
    module, seen = _import(inspector)
    if seen.answer is Answer.WRONG:
        finding = (
            "The import is wrong: the reference, which runs none of TVM's kernels, gets no right result "
            "from the imported module either."
        )
        return Location(Layer.IMPORT, finding, "", inspector.importer_suspects(), module["text"])
    # A pass or a failing build tells of itself, so it needs no reference for the import.
    if seen.answer is Answer.UNKNOWN and not (inspector.bug.cures or _fails_to_build(inspector)):
        lack = (
            f"check {quoted(seen.unchecked[0])} here"
            if seen.unchecked
            else "evaluate the imported module"
        )
        either = [*inspector.importer_suspects()[:2], *inspector.kernel_suspects()]
        found = _untold(
            f"the reference cannot {lack}. It may be the importer or an operator", either
        )
        return replace(found, ir=module["text"])
    found = in_imported_form(module) or _below_the_importer(inspector)
    if found.lacks_kernel:  # TVM may lack only the form of the operator that the importer chose.
        emitting = [
            replace(s, why="It emits that operator.") for s in inspector.importer_suspects()[:1]
        ]
        found = replace(found, suspects=[*found.suspects[:1], *emitting, *found.suspects])
    is_right = seen.answer is Answer.RIGHT and not seen.unchecked
    return replace(found, finding=f"The import is right. {found.finding}") if is_right else found


def _wrong_form(inspector: Inspector, origin: int) -> Location:
    """An import is wrong at the first value whose shape or dtype is not the model's, wherever that is noticed."""
    why = "It converts the operator that the error follows from."
    suspects = [replace(suspect, why=why) for suspect in inspector.importer_suspects(origin)[:2]]
    telling, _ = inspector.python.frames(inspector.failing_build()[1])
    op = quoted(inspector.graph[origin].op)
    finding = f"The import of {op} gives another shape or dtype than the model has, and the error follows from that."
    return Location(Layer.IMPORT, finding, "", [*suspects, *telling])


def _failing_import(inspector: Inspector) -> Location:
    """Ranks the converter first, though the error may be raised only after it has returned."""
    telling, generic = inspector.python.frames(inspector.failing_build()[1])
    ran = inspector.importer_suspects()
    own = [frame for frame in telling if any(frame.function == s.function for s in ran[:2])]
    operators = [node.op for node in inspector.graph.operators]
    own[:0] = [frame for frame in telling if inspector.python.is_namesake(frame, operators)]
    below = [frame for frame in telling if "/frontend/" not in frame.file]
    if inspector.bug.symptom.says_unsupported and not any(
        inspector.python.is_namesake(s, operators) for s in (*own, *ran)
    ):
        own[:0] = inspector.converter_tables()
    suspects = [*own[:2], *ran[:1], *below[:2], *own, *ran, *generic]
    return Location(Layer.IMPORT, "The error is raised while the model is imported.", "", suspects)


def _below_the_importer(inspector: Inspector) -> Location:
    """The kernels are measured first, since no pass before them is at fault if they are right."""
    if _fails_to_build(inspector):
        return _failing_build(inspector)
    run = inspector.interpreted(follows=False)
    kernels = stages.kernels(inspector, run)
    if kernels.measure() is Answer.RIGHT:
        return _below_the_kernels(inspector)
    unknown, wrong = since_last_right([*stages.graph_passes(inspector), kernels])
    needed = _needed_among(inspector, unknown)
    if wrong is None:
        reason = (run and run["unchecked"]) or "the kernels could not be interpreted"
        return _untold(reason, [*_suspects_in(inspector, needed), *_of_few_kernels(inspector)])
    if wrong is not kernels:
        return wrong.blame()
    if inspector.compiler.ir == RELAY:
        if needed == [_RELAY_FUSION]:
            return _untold("only the fused kernel is wrong, and it is so before any schedule")
        needed = [name for name in needed if name != _RELAY_FUSION]
    if needed:
        finding = (
            f"The result is right without the pass `{needed[-1]}`. With it, the program is wrong before any "
            "kernel is scheduled or lowered: the TIR interpreter sees that too."
        )
        return inspector.in_pass(Layer.PASS, needed[-1], finding)
    if (
        not (run and run["kernels"] and run["returns_kernel_results"])
        or inspector.compiler.ir == TIR
    ):
        return _untold(
            "the result stays wrong with interpreted kernels, but no kernel is seen to be wrong"
        )
    return kernels.blame()


def _needed_among(inspector: Inspector, unknown: Sequence[Stage]) -> list[str]:
    """Returns the unmeasured stages without which the failure goes. It was seen to stay without each other one."""
    needed = culprits_of(cure for cure in inspector.bug.cures if not cure.enables)
    return [stage.name for stage in unknown if stage.name in needed]


def _suspects_in(inspector: Inspector, passes: Sequence[str]) -> list[Suspect]:
    """Returns the two likeliest places of each pass, the last pass first."""
    return [suspect for name in reversed(passes) for suspect in inspector.pass_suspects(name)[:2]]


def _of_few_kernels(inspector: Inspector) -> list[Suspect]:
    operators = {node.op for node in inspector.graph.operators}
    return (
        list(inspector.kernel_suspects())
        if len(operators) <= 2 and inspector.compiler.ir != TIR
        else []
    )


def _lowering_stages(inspector: Inspector) -> list[Stage]:
    run = inspector.interpreted(follows=True)
    return (
        list(stages.lowering(inspector, run["wrong_stage"])) if run and run["wrong_stage"] else []
    )


def _below_the_kernels(inspector: Inspector) -> Location:
    """Follows the kernels, which are right as they are written, through their schedules and lowering."""
    bug = inspector.bug
    unknown, wrong = since_last_right(_lowering_stages(inspector))
    if wrong is not None and not unknown:
        return wrong.blame()
    if unknown:
        needed = _needed_among(inspector, [*unknown, *filter(None, [wrong])])
        reason = f"the interpreter cannot run the kernel after `{unknown[0].name}`; until then it is right"
        return _untold(reason, _suspects_in(inspector, needed))
    by_kernel = same_bug.look(
        inspector.context.checker, replace(bug, mode=Mode.FAST), inspector.graph
    )
    if inspector.compiler.ir == RELAY and by_kernel.is_incremental and by_kernel.is_healthy:
        finding = (
            "Each kernel is right, and so is the program when they are called one by one. "
            "The executor is at fault."
        )
        return Location(
            Layer.RUNTIME, finding, "", inspector.cpp.of_executor(str(bug.bad.executor))
        )
    return _untold(
        "the interpreted kernels give the right result, and no stage of their build is seen to be wrong"
    )


def _failing_build(inspector: Inspector) -> Location:
    """Blames the stage that fails, unless one before it has made a wrong module or may have."""
    if inspector.bug.symptom.kind == ILL_FORMED:
        return _ill_formed(inspector) or _untold("the module did not become ill formed again")
    running, traceback = inspector.failing_build()
    running = [
        name for name in running if not name.startswith("_")
    ]  # Such a pass only wraps others.
    telling, generic = inspector.python.frames(traceback)
    if inspector.bug.bad.required[1:] and (ill_formed := _ill_formed(inspector)):
        return ill_formed
    needed = [name for name in running if name in culprits_of(inspector.bug.cures)]
    name = (needed or running or [""])[-1]
    is_kernel = inspector.compiler.ir == TIR
    earlier: Sequence[Stage] = ()
    # A pass that fails may only trip over what another one has made.
    has_other_cure = set(culprits_of(inspector.bug.cures)) - set(needed)
    if (not needed or has_other_cure) and not is_kernel:
        earlier = list(stages.graph_passes(inspector))
    elif not needed and inspector.bug.cures:
        earlier = _lowering_stages(inspector)
    unknown, wrong = since_last_right(earlier)
    # The interpreter also runs kernels that later stages may rightly reject, so it clears no pass of an error.
    cleared = set() if is_kernel else {x.name for x in earlier} - {x.name for x in unknown}
    if inspector.compiler.ir == RELAY:
        cleared.add(_RELAY_FUSION)
    disabled = culprits_of(cure for cure in inspector.bug.cures if not cure.enables)
    doubted = [] if needed else [x for x in disabled if x not in cleared]
    if wrong is not None:
        found = wrong.blame()
    elif doubted and (ill_formed := _ill_formed(inspector)):
        found = ill_formed
    elif doubted:
        where = f"`{name}`" if name else "the code generator"
        reason = f"{where} rejects what `{doubted[-1]}` makes, and either may be wrong"
        found = _untold(
            reason,
            [
                *_suspects_in(inspector, doubted[-1:]),
                *_suspects_in(inspector, [name] if name else []),
            ],
        )
    else:
        found = _failing_stage(inspector, name, [*telling, *generic[:1]])
    if found.lacks_kernel:
        return replace(found, suspects=[*found.suspects, *telling])
    first = found.suspects[:1] if wrong or found.layer is None else []
    likeliest = [*first, *telling[:2], *found.suspects[:2]]
    return replace(found, suspects=[*likeliest, *telling, *found.suspects, *generic[:1]])


def _ill_formed(inspector: Inspector) -> Location | None:
    """Blames the first listed pass after which the module is ill formed."""
    bad = inspector.bug.bad
    for count, name in enumerate(bad.required_names, 1):
        unbuilt = replace(bad, required=bad.required[:count], passes_only=True)
        failure = inspector.context.checker.run(inspector.graph, unbuilt, Mode.STOCK).failure
        if failure is not None and failure.kind == ILL_FORMED:
            finding = (
                f"TVM's own check accepts the module before `{name}`, and rejects it afterwards."
            )
            layer = Layer.LOWERING if inspector.compiler.ir == TIR else Layer.PASS
            return inspector.in_pass(layer, name, finding)
    return None


def _failing_stage(inspector: Inspector, name: str, frames: Sequence[Suspect]) -> Location:
    """Gives the layer of the pass that is running, or else that of the frames which raise."""
    files = " ".join(frame.file for frame in frames)
    if inspector.context.form.breaks_inference:
        return Location(
            Layer.OPERATOR,
            "The operators' own type inference fails.",
            "",
            inspector.operator_files(),
        )
    if name.startswith(MAKES_KERNELS):
        is_schedule = any(
            "/schedule" in frame.file or "schedule" in frame.function for frame in frames
        )
        finding = f"The build fails as the operator is {'scheduled' if is_schedule else 'legalised'}, in `{name}`."
        layer = Layer.SCHEDULE if is_schedule else Layer.OPERATOR
        return Location(layer, finding, "", list(inspector.kernel_suspects(is_schedule)))
    if PassRun(name, True).only_checks or name.endswith(_MAKES_THE_SIGNATURE):
        return _untold(
            f"`{name}` only rejects a kernel that was made before it", _of_few_kernels(inspector)
        )
    if name:
        is_graph_pass = inspector.compiler.ir != TIR and not re.match(r"(s_)?tirx?\.", name)
        layer = Layer.PASS if is_graph_pass else stages.kernel_layer(name, inspector.bug.bad)
        return inspector.in_pass(layer, name, f"The build fails in `{name}`.")
    if _IN_VM_CODE_GENERATOR in files:
        finding = (
            "No legalisation turns an operator into a kernel, so the VM's code generator meets it."
        )
        suspects = [*inspector.kernel_suspects(), *inspector.legalisations_of_siblings()]
        return Location(Layer.OPERATOR, finding, "", suspects, lacks_kernel=True)
    if _IN_CODE_GENERATOR.search(files):
        return Location(Layer.CODEGEN, "All passes end, and the build fails as it generates code.")
    return _untold("no pass is running when the build fails")
