"""Lists the stages of a build. Each can be measured as right, wrong or unknown, and says how it is blamed."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from relayreduce.descent.inspector import Inspector
from relayreduce.descent.messages import MACHINE_CODE, TE_SCHEDULE, Interpreted, WrongStage
from relayreduce.diagnosis.explain import diff_of
from relayreduce.diagnosis.location import Layer, Location
from relayreduce.graph import Kind
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.runs import PassRun
from relayreduce.oracle.sides import Side
from relayreduce.runners.frontend import RELAX, RELAY

MAKES_KERNELS = ("LegalizeOps", "Dispatch", "LowerTE", "LowerTensorExpr")
# From these passes on, a module holds devices, memory or kernels, which the reference does not evaluate.
_BEYOND_THE_REFERENCE = {
    RELAY: ("PlanDevices", "FuseOps"),
    RELAX: ("RewriteDataflowReshape", "ToNonDataflow"),
}


@dataclass(frozen=True)
class Stage:
    name: str
    measure: Callable[[], Answer]
    # This may be called once the stage before is right, and this one wrong.
    blame: Callable[[], Location]


def since_last_right(stages: Iterable[Stage]) -> tuple[list[Stage], Stage | None]:
    """Returns the first wrong stage, after the unknown ones that lie between it and the last right one."""
    unknown: list[Stage] = []
    for stage in stages:
        answer = stage.measure()
        if answer is Answer.WRONG:
            return unknown, stage
        unknown = [] if answer is Answer.RIGHT else [*unknown, stage]
    return unknown, None


def quoted(text: str) -> str:
    return f"`{text.replace('`', ' ')}`"


def graph_passes(inspector: Inspector) -> Iterator[Stage]:
    """Yields the passes of Relay or Relax that change the module. The reference evaluates what each makes."""
    ir = inspector.compiler.ir
    if ir not in _BEYOND_THE_REFERENCE:
        return
    runs = inspector.context.checker.passes_run(inspector.graph, inspector.bug.bad)
    changing = [run.name for run in runs if run.changed and not run.name.startswith(MAKES_KERNELS)]
    beyond = (at for at, name in enumerate(changing) if name.startswith(_BEYOND_THE_REFERENCE[ir]))
    within = changing[: next(beyond, None)]
    followed = inspector.modules_around(within) if within else []
    shown = [run for run in followed if run.changed and run.name in within]
    yield from measured_passes(inspector, shown)
    for name in changing[len(shown) :]:
        yield Stage(name, lambda: Answer.UNKNOWN, functools.partial(wrong_pass, inspector, name))


def wrong_pass(inspector: Inspector, name: str) -> Location:
    finding = f"The pass `{name}` is wrong: the reference gets the right result before it, and not after it."
    return inspector.in_pass(Layer.PASS, name, finding)


def measured_passes(inspector: Inspector, runs: Iterable[PassRun]) -> Iterator[Stage]:
    """Yields a stage for each pass that comes with its modules."""
    inputs = {name: x.array for name, x in inspector.graph.tensors(Kind.INPUT).items()}
    if inspector.compiler.ir == RELAX:
        inputs = {f"arr_{at}": array for at, array in enumerate(inputs.values())}

    @functools.cache
    def answer_for(module: str | None) -> Answer:
        return Answer.UNKNOWN if module is None else inspector.evaluated(module, inputs).answer

    def measure(before: str | None, after: str | None) -> Answer:
        """A module counts as wrong only if the reference finds the one before it right."""
        answer = answer_for(after)
        is_doubtful = answer is Answer.WRONG and answer_for(before) is not Answer.RIGHT
        return Answer.UNKNOWN if is_doubtful else answer

    for run in runs:
        yield Stage(
            run.name,
            functools.partial(measure, run.before, run.after),
            functools.partial(wrong_pass, inspector, run.name),
        )


def kernels(inspector: Inspector, run: Interpreted | None) -> Stage:
    """Returns the stage at which the kernels are written. The interpreter runs them before any schedule."""

    def measure() -> Answer:
        if run is None:
            return Answer.UNKNOWN
        return Answer.WRONG if run["fault"] else inspector.answer_for(run["outputs"])

    def blame() -> Location:
        assert run is not None
        graph = inspector.graph
        wrong = inspector.bug.witness.wrong if inspector.bug.witness else None
        nodes = [graph[wrong]] if wrong is not None and wrong in graph.nodes else graph.operators
        subject = " or ".join(dict.fromkeys(quoted(node.op) for node in nodes))
        seen = f"says {quoted(run['fault'])}" if run["fault"] else "gets a wrong result from it too"
        finding = (
            f"The kernel of {subject} is wrong as it is legalised, before any schedule or lowering: "
            f"the TIR interpreter {seen}."
        )
        suspects = [
            *inspector.kernel_suspects(),
            *inspector.cpp.of_kernel_writer(),
        ]
        return Location(Layer.OPERATOR, finding, "", suspects, "\n\n".join(run["kernels"]))

    return Stage("the kernels", measure, blame)


def lowering(inspector: Inspector, wrong: WrongStage) -> Iterator[Stage]:
    """Yields the schedules and passes of a kernel since the interpreter last found it right."""
    *unknown, last = wrong["names"]
    for name in unknown:
        yield Stage(
            name, lambda: Answer.UNKNOWN, functools.partial(_in_lowering, inspector, name, wrong)
        )
    answer = Answer.WRONG if wrong["is_measured"] else Answer.UNKNOWN
    yield Stage(last, lambda: answer, functools.partial(_in_lowering, inspector, last, wrong))


def kernel_layer(name: str, side: Side) -> Layer:
    """A schedule's primitives have names in lower case, and TIR's passes do not."""
    return Layer.SCHEDULE if side.is_scheduled and name.islower() else Layer.LOWERING


def _in_lowering(inspector: Inspector, name: str, wrong: WrongStage) -> Location:
    if name == MACHINE_CODE:
        finding = "The kernel is right after each pass that can be interpreted, and its machine code is wrong."
        return Location(
            Layer.CODEGEN, finding, "", inspector.cpp.of_code_generator(), wrong["before"]
        )
    seen = f"says {quoted(wrong['fault'])}" if wrong["fault"] else "gets a wrong result"
    diff = diff_of(name, wrong["before"], wrong["after"])
    if name == TE_SCHEDULE:
        finding = f"The kernel is right until its TE schedule is applied. Then the TIR interpreter {seen}."
        suspects = list(inspector.kernel_suspects(are_schedules=True))
        return Location(Layer.SCHEDULE, finding, "", suspects, diff)
    finding = f"The kernel is right before `{name}`, and after it the TIR interpreter {seen}."
    if kernel_layer(name, inspector.bug.bad) is Layer.LOWERING and inspector.bug.bad.is_scheduled:
        finding = f"The schedule is sound, and the fault lies in lowering. {finding}"
    return inspector.in_pass(kernel_layer(name, inspector.bug.bad), name, finding, diff)
