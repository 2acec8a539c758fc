"""Changes one thing at a time in a result, and notes whether the bug still shows."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.undefined import all_flaws
from relayreduce.diagnosis.verdict import NO_BUGS
from relayreduce.find.context import Context
from relayreduce.formats.base import Format
from relayreduce.graph import Edit, Graph, Kind, Node, Tensor
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.tensor import dtype_kind
from relayreduce.job.progress import Progress, Reduction
from relayreduce.job.search import BugProblem
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Answer, Finding
from relayreduce.oracle.symptom import COMPILE_ERROR, TEST, TIMEOUT
from relayreduce.report.report import Condition
from relayreduce.search.passes import attributes, bindings, ranks, shapes
from relayreduce.search.problem import Facts, State
from relayreduce.search.retype import retype

_FLOATS = ("float32", "float64", "float16")
_INTEGERS = ("int32", "int64")
_MOST_OPERATORS, _MOST_OF_A_KIND = 12, 4
# What the search has not tried costs a check. A job gets a few of those, and more if it was long.
_FREE_CHECKS, _CHECKS_PER_FURTHER_ONE = 3, 25


class _Change(NamedTuple):
    text: str
    graph: Graph
    dtype: str = ""
    attribute: str = ""


def _name(graph: Graph, node: Node) -> str:
    if node.is_parameter:
        return f"`{node.name.replace('`', ' ')}`"
    return (
        f"the constant of `{graph.users[node.id][0].op}`"
        if graph.users[node.id]
        else "the constant"
    )


def _difference(before: Graph, after: Graph) -> str:
    """Says how the nodes of `after` differ, naming only the first one that does."""
    for old in (node for node in before if node.id in after.nodes):
        new = after[old.id]
        if old.is_leaf and old.kind is not new.kind:
            return (
                f"{_name(before, old)} is {'an input' if new.kind is Kind.INPUT else 'a constant'}"
            )
        if old.value and new.value and old.value.type != new.value.type:
            return f"{_name(before, old)} has the shape {list(new.value.array.shape)}"
        for key, value in old.attrs.items():
            if key not in new.attrs and key[0] != "#":
                return f"`{old.op}` has its default `{key}`"
            if key in new.attrs and new.attrs[key] != value and key[0] != "#":
                spelled = (
                    str(new.attrs[key]).replace(",)", ")").translate(str.maketrans("()", "[]"))
                )
                return f"`{old.op}` has `{key}={spelled}`"
    return ""


def _dtype_changes(facts: Facts, needs_values: bool) -> Iterator[_Change]:
    """Yields the result itself first. A wrong float result is not tried on integers, which would lose its values."""
    graph = facts.graph
    first = next((n for n in (*graph.parameters, *graph.leaves) if n.value is not None), None)
    if first is None or first.value is None or (dtype := first.value.type.dtype) == "bool":
        return
    held = {leaf.value.type.dtype for leaf in graph.leaves if leaf.value}
    if len({name for name in held if "float" in name}) > 1:  # No one dtype is the program's.
        return
    yield _Change(f"{_name(graph, first)} is {dtype}", graph, dtype)
    others = [*_INTEGERS, *_FLOATS]
    if "float" in dtype:
        others = [*_FLOATS] if needs_values else [_FLOATS[0], _INTEGERS[0], *_FLOATS[1:]]
    for other in (other for other in others if other != dtype):
        changed = Edit(put=with_dtypes(graph, {dtype: other}, facts.rules)).apply(graph)
        yield _Change(f"{_name(graph, first)} is {other}", changed, other)


def _larger(facts: Facts) -> Iterator[Edit]:
    """Doubles the last axis of each input."""
    inputs = [(n, n.value.array) for n in facts.graph.leaves if n.kind is Kind.INPUT and n.value]
    doubled = [node.holding(Tensor(np.tile(array, 2))) for node, array in inputs]
    if doubled and (outcome := retype(facts, doubled)).stuck_at is None:
        yield Edit(put=outcome.nodes)


def _one_node_changes(facts: Facts) -> Iterator[_Change]:
    graph = facts.graph
    for propose in (
        attributes.reset,
        bindings.propose,
        attributes.propose,
        shapes.propose,
        ranks.propose,
        _larger,
    ):
        changes = {}
        is_of_shapes = propose in (shapes.propose, ranks.propose, _larger)
        for edit in propose(facts):
            after = edit.apply(graph)
            altered = [n for n in after if n.id in graph.nodes and n.label != graph[n.id].label]
            lost = [key for n in altered for key in graph[n.id].attrs if key not in n.attrs]
            if (is_of_shapes or (len(altered) == 1 and len(lost) <= 1)) and (
                text := _difference(graph, after)
            ):
                # Of the values of one attribute and the shapes of one tensor, the nearest to the result comes last.
                changes[text.partition("=")[0].partition(" has the shape")[0]] = _Change(
                    text, after, attribute="" if is_of_shapes else "".join(lost)
                )
        yield from itertools.islice(changes.values(), 1 if is_of_shapes else _MOST_OF_A_KIND)


def find_conditions(
    context: Context, progress: Progress, result: Reduction, diagnosis: Diagnosis
) -> list[Condition]:
    bug = result.bug
    graph = result.best.graph
    is_steady = bug.rate == 1 and not bug.is_garbage and bug.symptom.kind not in (TEST, TIMEOUT)
    if not is_steady or diagnosis.verdict.name in NO_BUGS or len(graph.operators) > _MOST_OPERATORS:
        return []
    progress.enter("finding when it shows", result)
    problem = BugProblem(context, bug, progress)
    conditions = []
    spare = _FREE_CHECKS + len(progress.checked) // _CHECKS_PER_FURTHER_ONE
    with progress.optional("some conditions"):
        for change in _changes(Facts(problem, result.best), context.form, bug):
            finding = (
                result.best.evidence
                if change.graph is graph
                else progress.finding_for(bug, change.graph)
            )
            if finding is None and spare and context.form.types(change.graph):
                spare -= 1
                finding = same_bug.look(context.checker, bug, change.graph)
            answer = (
                Answer.UNKNOWN
                if finding is None
                else _answer(context.probe(bug), result.best, change, finding)
            )
            if answer is not Answer.UNKNOWN:
                conditions.append(
                    Condition(change.text, answer is Answer.WRONG, change.dtype, change.attribute)
                )
    return conditions


def _changes(facts: Facts, form: Format, bug: Bug) -> list[_Change]:
    graph = facts.graph
    changes = list(_dtype_changes(facts, bug.symptom.is_wrong_result))
    changes[3:3] = [
        _Change(f"the model has {form.dialect(x)}", x) for x in form.in_other_dialects(graph)
    ]
    return (
        [*changes, *_one_node_changes(facts)] if graph.is_dataflow and not graph.code else changes
    )


def _answer(probe: Probe, result: State, change: _Change, finding: Finding) -> Answer:
    """A changed program is right only if it passes although it kept what may make its values special."""
    if change.graph is result.graph:
        return Answer.WRONG
    if finding.symptom == probe.bug.symptom:
        return Answer.UNKNOWN if all_flaws(probe, change.graph) else Answer.WRONG
    if not finding.is_healthy or _is_hidden_by_tolerance(result.evidence, finding):
        return Answer.UNKNOWN
    if probe.bug.symptom.kind == COMPILE_ERROR:
        return Answer.RIGHT
    if not change.dtype:
        is_special = probe.bug.witness is None or probe.bug.witness.needs_special_values
        return (
            Answer.UNKNOWN
            if is_special and _loses_values(result.graph, change.graph)
            else Answer.RIGHT
        )
    extreme = _with_same_extremes(result.graph, change.graph)
    if extreme.digest == change.graph.digest:
        return Answer.UNKNOWN if _loses_values(result.graph, change.graph) else Answer.RIGHT
    again = same_bug.look(probe.checker, probe.bug, extreme)
    if again.symptom == probe.bug.symptom and not all_flaws(probe, extreme):
        return Answer.WRONG
    return Answer.RIGHT if again.is_healthy else Answer.UNKNOWN


def _is_hidden_by_tolerance(before: Finding, after: Finding) -> bool:
    """A coarser dtype has a wider tolerance, within which the error may be as large as it was."""
    if before.difference is None or after.difference is None:
        return False
    error = before.difference.margin * before.difference.bounds.rtol
    return after.difference.margin * after.difference.bounds.rtol > error / 10


def _loses_values(before: Graph, after: Graph) -> bool:
    """Tells whether a tensor no longer holds one of its values, as after a slice or a narrowing cast."""
    for node in before.leaves:
        new = after.nodes.get(node.id, node).value
        if node.value and new and dtype_kind(new.type.dtype) != "U":
            old_values = np.unique(node.value.array.astype(np.float64))
            if not np.array_equal(
                old_values, np.unique(new.array.astype(np.float64)), equal_nan=True
            ):
                return True
    return False


def _limits(dtype: str) -> Any:
    return ml_dtypes.finfo(dtype) if dtype_kind(dtype) == "f" else ml_dtypes.iinfo(dtype)  # type: ignore[no-untyped-call]


def _with_same_extremes(before: Graph, after: Graph) -> Graph:
    """Gives each element that was its dtype's least or greatest that role in the new dtype."""
    put = []
    for node in after.leaves:
        old = before[node.id].value
        if old and node.value and old.type.dtype != node.value.type.dtype:
            array = node.value.array.copy()
            array[old.array == _limits(old.type.dtype).min] = _limits(array.dtype.name).min
            array[old.array == _limits(old.type.dtype).max] = _limits(array.dtype.name).max
            put.append(node.holding(Tensor(array)))
    return Edit(put=put).apply(after)
