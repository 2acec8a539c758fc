"""Finds an operator that has no defined result for the values that it gets, or says that none is known."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from relayreduce.diagnosis.hazards import (
    NO_STEP,
    fault_of,
    has_zero_step,
    hazards_in,
    never_ran,
    undefined,
    unexamined,
)
from relayreduce.diagnosis.probe import Probe, prefix_for
from relayreduce.diagnosis.redefined import redefined
from relayreduce.graph import Edit, Graph, Kind, Node, Region, Tensor, TensorType, leaf
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.model import post_order
from relayreduce.graph.operations import FailedAssertionError, UncheckedError, UndefinedError
from relayreduce.graph.scopes import main_level, operands_of, reached_by_main
from relayreduce.graph.tensor import Array, dtype_kind
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.symptom import COMPILE_ERROR, TEST
from relayreduce.reference.evaluator import Evaluation, Scope, arrays_in, name_sizes

_MOST_RECORDINGS = 200  # Each turn of a loop takes one, and so does each operand that was missed.


class _FoundError(Exception):
    """Ends an examination at an undefined operator."""

    def __init__(self, flaw: Flaw) -> None:
        self.flaw = flaw


class _Examination:
    """Shows each operator that can be undefined its operands, every time that it runs."""

    def __init__(self, probe: Probe) -> None:
        self._probe = probe
        self._recordings = iter(range(_MOST_RECORDINGS))
        self.doubts: list[Flaw] = []

    def _examine(self, graph: Graph, node: Node, operands: list[Array]) -> None:
        if (flaw := fault_of(self._probe, graph, node, operands)) is None:
            return
        if flaw.severity is Severity.UNDEFINED:
            raise _FoundError(flaw)
        self.doubts.append(flaw)

    def by_reference(self, graph: Graph, evaluation: Evaluation, hazards: set[int]) -> None:
        def watch(node: Node, operands: Sequence[Any]) -> None:
            if node.id in hazards:
                self._examine(graph, node, list(arrays_in(tuple(operands))))

        evaluation.watch = watch
        try:
            evaluation.outputs()
        except FailedAssertionError:
            raise _FoundError(
                undefined(graph[evaluation.current], "a false assertion", "")
            ) from None
        except UndefinedError as misfit:
            if evaluation.current in graph.nodes:
                node = graph[evaluation.current]
                raise _FoundError(
                    undefined(node, "shapes that do not fit", f": {misfit}")
                ) from None

    def by_recording(self, graph: Graph) -> None:
        """Takes the operands from the good side. A branch, a loop's body or a function is run alone."""
        hazards = {node.id for node in hazards_in(self._probe, graph)}
        for node in main_level(graph):
            try:
                if node.id in hazards:
                    self._examine(graph, node, self._values(graph, operands_of(graph, node)))
                self._enter(graph, node, hazards)
            except UncheckedError:
                self.doubts.append(unexamined(node, "could not be followed on these tensors"))
            except _FoundError as found:
                raise _FoundError(replace(found.flaw, node=node.id)) from None
        for node_id in hazards - reached_by_main(graph):
            self.doubts.append(
                unexamined(graph[node_id], "lies in a function that was not followed")
            )

    def _enter(self, graph: Graph, node: Node, hazards: set[int]) -> None:
        rules = self._probe.rules
        if (inlining := rules.inlined(node, graph)) is not None:
            self.by_recording(inlining.apply(self._alone(graph, [node.id], node.inputs)))
        elif any(self._may_be_hazard(graph, inner, hazards) for inner in _inside(graph, node)):
            operands = self._values(graph, operands_of(graph, node))
            rules.run_regions(node, operands, functools.partial(self._run, graph))

    def _may_be_hazard(self, graph: Graph, node: Node, hazards: set[int]) -> bool:
        """Some formats give the values in a region no types until it is run alone."""
        rules = self._probe.rules
        is_untyped = node.id not in self._probe.types(graph) and rules.operation(node) is not None
        return node.id in hazards or is_untyped or rules.inlined(node, graph) is not None

    def _run(self, graph: Graph, region: Region, arguments: Sequence[Array]) -> list[Array]:
        if len(arguments) != len(region.params) or next(self._recordings, None) is None:
            raise UncheckedError
        result = graph[region.result]
        results = result.inputs if result.kind is Kind.TUPLE else [result.id]
        used = {node.id for node in post_order(graph.nodes, results)}
        captured = [node.id for node in main_level(graph) if node.id in used]
        bound = zip(region.params, map(Tensor, arguments), strict=True)
        body = self._alone(graph, results, captured, [leaf(i, Kind.INPUT, x) for i, x in bound])
        self.by_recording(body)
        return self._values(body, results)

    def _alone(
        self, graph: Graph, outputs: Sequence[int], fed: Sequence[int], put: Sequence[Node] = ()
    ) -> Graph:
        """Returns the part that computes `outputs`, with recorded inputs for the values in `fed`."""
        values = self._probe.record(graph)
        computed = [
            i for i in fed if i in values and graph[i].inputs and i not in graph.constant_ids
        ]
        cuts = [leaf(i, Kind.INPUT, values[i]) for i in computed]
        return Edit(put=[*cuts, *put], outputs=outputs, unpin=frozenset(graph.main.effects)).apply(
            graph
        )

    def _values(self, graph: Graph, ids: Sequence[int]) -> list[Array]:
        values = dict(self._probe.record(graph))
        if (missing := [i for i in ids if i not in values]) and next(
            self._recordings, None
        ) is not None:
            # A later operator may be what keeps the whole program from running.
            values |= _recorded_in_any_dtype(self._probe, prefix_for(graph, missing))
        if not all(i in values for i in ids):
            raise UncheckedError
        return [values[i].array for i in ids]


def _inside(graph: Graph, node: Node) -> Iterator[Node]:
    """Yields the operators that only the regions of `node` run."""
    if members := [member for region in node.regions for member in region.members]:
        outside = {outer.id for outer in main_level(graph)}
        inner = post_order(graph.nodes, members)
        yield from (each for each in inner if each.is_operator and each.id not in outside)


def _recorded_in_any_dtype(probe: Probe, graph: Graph) -> dict[int, Tensor]:
    """Records floats such as bfloat16, which no side returns, in float32 and rounds them."""
    kinds = {i: kind for i, kind in probe.types(graph).items() if isinstance(kind, TensorType)}
    dtypes = {tensor.dtype for kind in kinds.values() for tensor in tensors_in(kind)}
    unusual = [name for name in dtypes if dtype_kind(name) == "f" and np.dtype(name).isbuiltin != 1]
    if not unusual:
        return dict(probe.record(graph))
    wide = Edit(put=with_dtypes(graph, dict.fromkeys(unusual, "float32"), probe.rules)).apply(graph)
    values = probe.record(wide) if probe.types(wide) else {}
    with np.errstate(all="ignore"):
        return {i: Tensor(x.array.astype(kinds[i].dtype)) for i, x in values.items() if i in kinds}


def examine(probe: Probe, graph: Graph) -> Flaw | None:
    """Returns the first undefined operator, else one that could not be examined, and else None."""
    kind = probe.bug.symptom.kind
    if kind == TEST:
        return None
    for node in graph.operators:
        if has_zero_step(probe, node):
            return undefined(node, NO_STEP, "")
    if (flaw := redefined(probe, graph)) is not None:
        return flaw
    if probe.bug.symptom.ends_a_run and (flaw := _misfit_input(graph)) is not None:
        return flaw
    examination = _Examination(probe)
    try:
        _run_examination(examination, probe, graph)
    except _FoundError as found:
        return found.flaw
    # A program that does not compile never computes its operands.
    return None if kind == COMPILE_ERROR else next(iter(examination.doubts), None)


def _misfit_input(graph: Graph) -> Flaw | None:
    """Finds a tensor that gives a symbolic size another value than an earlier one has."""
    sizes = Scope()
    for node in graph.leaves:
        try:
            name_sizes(node.type, node.value and node.value.array, sizes)
        except UndefinedError as misfit:
            kind = "inputs that do not fit each other"
            return Flaw(kind, f"{kind}: {misfit}", Severity.UNDEFINED, node.id)
    return None


def _run_examination(examination: _Examination, probe: Probe, graph: Graph) -> None:
    symptom = probe.bug.symptom
    if probe.evaluation is not None:
        hazards = {node.id for node in hazards_in(probe, graph)}
        if not (hazards or symptom.ends_a_run or _binds_open_shapes(graph)):
            return
        try:
            return examination.by_reference(graph, probe.evaluation(graph), hazards)
        except UncheckedError:
            # The program may ask for the error, unless the reference or some build runs it to its end.
            if symptom.ends_a_run and symptom.on_both_sides and not probe.bug.cures:
                examination.doubts.append(never_ran())
    examination.by_recording(graph)


def _binds_open_shapes(graph: Graph) -> bool:
    """Tells whether a bound tensor settles sizes that the type checker has not seen."""
    kinds = (node.type for node in graph.leaves if node.kind is Kind.CONSTANT)
    return any(isinstance(kind, TensorType) and not kind.is_static for kind in kinds)


def find_undefined(probe: Probe, graph: Graph) -> Flaw | None:
    flaw = examine(probe, graph)
    return flaw if flaw is not None and flaw.severity is Severity.UNDEFINED else None


def all_flaws(probe: Probe, graph: Graph) -> list[Flaw]:
    """Returns the flaws that the format finds and that of `examine`, at the cost of a recording."""
    flaws = list(probe.flaws(graph))
    found = None if any(flaw.is_fatal for flaw in flaws) else examine(probe, graph)
    return flaws if found is None else [*flaws, found]


def defined_part(probe: Probe, graph: Graph) -> Graph | None:
    """Returns `graph` with an input in place of each undefined result, or None if one is no computed tensor."""
    while (found := find_undefined(probe, graph)) is not None:
        kind = probe.types(graph).get(found.node)
        value = probe.record(graph).get(found.node)
        if not isinstance(kind, TensorType) or not graph[found.node].inputs:
            return None
        value = value or Tensor(np.ones([abs(size) for size in kind.known_shape], kind.dtype))
        graph = Edit(put=[leaf(found.node, Kind.INPUT, value)]).apply(graph)
    return graph
