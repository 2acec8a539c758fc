"""Describes the witness, which is found before anything is edited, and proves it on the original."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.values import ErrorTable
from relayreduce.find.context import Context
from relayreduce.formats.base import Format
from relayreduce.graph import Graph, Kind
from relayreduce.graph.nudge import nudged
from relayreduce.graph.scopes import main_level
from relayreduce.job.removal import right_values
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Answer
from relayreduce.oracle.invariants import generality_of
from relayreduce.oracle.repair import after_repair
from relayreduce.oracle.symptom import MISMATCH, TEST
from relayreduce.oracle.witness import Generality, Witness
from relayreduce.pieces import LARGE_BYTES
from relayreduce.runners.frontend import PYTHON, TIR
from relayreduce.search.passes import Pass, around
from relayreduce.search.problem import State

_ALL_LEAVES = (Kind.INPUT, Kind.CONSTANT, Kind.LITERAL)
_FEWEST_TO_LOOK_AT = 4  # In a smaller program, trying each operator costs no more than one look.
_MOST_SUSPECTS = 4


def is_bulky(graph: Graph) -> bool:
    """Returns whether an input is large. Large weights do not count, since a network's inner values are smaller."""
    return any(x.array.nbytes > LARGE_BYTES for x in graph.tensors(Kind.INPUT).values())


def why_no_witness(form: Format, bug: Bug, original: Graph) -> str:
    """Returns an empty text for a bug that can have a witness."""
    if bug.is_garbage:
        return "the results change from run to run, as stray memory does, so no one operator can be shown to be wrong"
    if bug.rate < 1:
        return "the failure shows in some runs only"
    if bug.symptom.kind == TEST:
        return "only the test sees the failure"
    if form.name == PYTHON:
        return "a script has no operators to choose among"
    if form.name == TIR:
        return "a kernel is one piece, and has no operators to choose among"
    if is_bulky(original):
        return f"an input has over {LARGE_BYTES >> 20} MiB, so it was shrunk before any value was recorded"
    return ""


def suspects_pass(context: Context, bug: Bug, graph: Graph) -> list[Pass]:
    """Returns the search pass that tries the operators where one look at all values sees an error start.

    Relay's incremental check sums its kernels' results, which guides the windows without that look.
    """
    compiler = context.runners.compiler_of(bug.bad)
    is_traced = compiler is not None and compiler.traces_kernels and bug.good.is_tvm
    has_values = bug.symptom.is_wrong_result and bug.good != bug.bad and bug.rate == 1
    if not has_values or is_traced or len(graph.operators) < _FEWEST_TO_LOOK_AT:
        return []
    return [around(ErrorTable(context.probe(bug), graph).starts()[:_MOST_SUSPECTS])]


def witness_of(probe: Probe, state: State) -> Witness:
    graph = state.graph
    if probe.bug.symptom.kind != MISMATCH:
        return Witness(graph, graph.operators[0].id if len(graph.operators) == 1 else None)
    wrong = ErrorTable(probe, graph).first_wrong_operator(state.focus[0] if state.focus else 0)
    witness = Witness(graph, wrong)
    for kinds in (_ALL_LEAVES, (Kind.INPUT,)):
        if (moved := nudged(graph, kinds, probe.types(graph), probe.rules)) is not None:
            witness = Witness(
                graph, wrong, generality_of(probe.checker, probe.bug, graph, moved), kinds
            )
            if witness.generality is not Generality.SPECIAL:
                break
    return witness


def proven(context: Context, bug: Bug, original: Graph) -> Witness | None:
    """Runs the original with right values in place of the witness's results, on all sides where it failed.

    A network repeats its layers. So for a witness of one operator, every operator of that kind is replaced.
    """
    if (witness := bug.witness) is None or bug.is_of_a_piece:
        return witness
    pieces = [node for node in witness.graph.operators if node.id in original.nodes]
    replaced = {node.id for node in pieces}
    if len(pieces) == 1:
        replaced |= {node.id for node in main_level(original) if node.op == pieces[0].op}
    repair = right_values(context, bug, original, sorted(replaced))
    failures = [bug, *(replace(bug, good=good, bad=bad) for good, bad in bug.other_pairs)]
    answers = {after_repair(context.checker, failure, repair, original) for failure in failures}
    passes = False if Answer.WRONG in answers else None if Answer.UNKNOWN in answers else True
    return replace(witness, original_passes=passes, alike=len(replaced) if len(pieces) == 1 else 1)
