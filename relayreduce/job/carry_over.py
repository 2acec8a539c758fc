"""Carries a small Relay program over to a release that has only Relax, and looks for its failure there."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from relayreduce.errors import InputError
from relayreduce.find.case import Case
from relayreduce.find.context import Context, Subject, subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NothingFoundError
from relayreduce.find.session import Notes
from relayreduce.formats.relay.rules import RelayRules
from relayreduce.formats.relay.to_relax import NoCounterpartError, RelaxProgram, to_relax
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Graph, Kind, Tensor
from relayreduce.graph.draws import RANGES, drawn
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.options import Options
from relayreduce.oracle.compare import Outputs, Tolerance, compare
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.reference.evaluator import Evaluation

_VM_CODE_GENERATOR = "codegen_vm.cc"  # It meets any operator that has no legalisation.
_FUSING = "+LegalizeOps +AnnotateTIROpPattern +FoldConstant +FuseOps +FuseTIR"
# Relax does the work of each of these passes of Relay with these.
_TWINS = {
    "FuseOps": _FUSING,
    "FoldConstant": "+FoldConstant",
    "EliminateCommonSubexpr": "+EliminateCommonSubexpr",
    "DeadCodeElimination": "+DeadCodeElimination",
    "SimplifyInference": "+DecomposeOpsForInference",
    **dict.fromkeys(
        ["CombineParallelDense", "CombineParallelBatchMatmul"], "+CombineParallelMatmul"
    ),
    **dict.fromkeys(
        ["AlterOpLayout", "ConvertLayout"], '+ConvertLayout=[{"relax.nn.conv2d": ["NHWC", "OHWI"]}]'
    ),
}


def failure_as_relax(
    context: Context, graph: Graph, passes: Sequence[str], options: Options
) -> Failing:
    """Tries the default build, and then the twin of each of the `passes` that the bug needs. Raises if all pass."""
    subject = in_relax(context, graph, options)
    passed = None
    for words in dict.fromkeys(["pipeline=default", *filter(None, map(_TWINS.get, passes))]):
        relax, question = subject
        bad = relax.runners.complete(Side.parse(words))
        asked = replace(question, pairs=relax.runners.pairs(None, bad)[:1], bad=bad)
        try:
            failing = first_failure(iter([(relax, asked)]), Notes())
        except NothingFoundError as error:
            passed = error
            continue
        symptom = failing.found.bug.symptom
        if symptom.on_both_sides and _VM_CODE_GENERATOR in symptom.place:
            raise InputError(f"Relax has no kernel for {_names(graph)} with these attributes")
        return failing
    assert passed is not None
    raise passed


def in_relax(context: Context, graph: Graph, options: Options) -> Subject:
    """Returns the program in Relax, on the TVM of `options`, if the reference gives equal values for both forms."""
    program = _written(context, graph)
    plain = replace(
        options, good=None, bad=None, releases=(), imports=(), entry=None, pick=None, all=False
    )
    case = Case(
        Source("the program in Relax", program.text.encode()), program.inputs, program.constants
    )
    try:
        subject = next(subjects_of(case, plain, context.session, lambda note: None))
    except InputError as error:
        raise InputError(
            f"Relax does not take {_names(graph)} with these operands and attributes ({error})"
        ) from None
    answers = set(_agreements(context, graph, subject[0], subject[1].graph))
    if answers != {True}:
        outcome = "gives other values" if answers else "has no values"
        raise InputError(
            f"no counterpart of {_names(graph)} is confirmed, as the reference {outcome} for the program in Relax"
        )
    return subject


def _names(graph: Graph) -> str:
    return ", ".join(dict.fromkeys(f"`{node.op}`" for node in graph.operators))


def _written(context: Context, graph: Graph) -> RelaxProgram:
    rules = context.form.rules
    assert isinstance(rules, RelayRules)
    try:
        return to_relax(
            graph,
            rules,
            context.form.types(graph),
            context.recorder.recorded(Side(REFERENCE), graph),
        )
    except NoCounterpartError as lack:
        raise InputError(f"Relax has no counterpart of {lack}") from None


def _agreements(relay: Context, graph: Graph, relax: Context, twin: Graph) -> Iterator[bool]:
    """Tells for the program's own tensors, and for drawn ones, whether the forms agree where both have values."""
    inputs = [node for node in graph.leaves if node.kind is Kind.INPUT and node.value]
    fixed = [replace(node, type=node.value.type, value=None) for node in inputs if node.value]
    draws = (
        drawn(graph, fixed, relay.form.types(graph), relay.form.rules, 0, at)
        for at in range(len(RANGES))
    )
    for tensors in (inputs, *draws):
        variant = Edit(
            put=[graph[node.id].holding(node.value) for node in tensors if node.value]
        ).apply(graph)
        if (expected := _evaluated(relay, variant)) is None:
            continue
        arrays = _written(relay, variant).inputs
        held = [
            node.holding(Tensor(arrays[node.name]))
            for node in twin.parameters
            if node.name in arrays
        ]
        if (actual := _evaluated(relax, Edit(put=held).apply(twin))) is not None:
            yield compare(expected, actual, Tolerance()).margin <= 1


def _evaluated(context: Context, graph: Graph) -> Outputs | None:
    """Returns the reference's own values, with none that it has taken from TVM."""

    def refuse(*_: object) -> None:
        raise UncheckedError

    with contextlib.suppress(UncheckedError, UndefinedError):
        return Evaluation(graph, context.form.rules, context.form.types(graph), refuse).outputs()
    return None
