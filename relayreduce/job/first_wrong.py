"""Follows a wrong import to the first operator that is wrong by itself, through the framework's decompositions."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.blockers.look import Blocker
from relayreduce.blockers.mending import Mender
from relayreduce.blockers.splice import with_inputs_of
from relayreduce.descent.descend import locate
from relayreduce.descent.inspector import Inspector
from relayreduce.diagnosis.location import Suspect
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.sides import Pair

_MOST_OPERATORS = 40


def suspects_of(context: Context, blocker: Blocker) -> list[Suspect]:
    compiler = context.runners.compiler_of(blocker.bug.bad)
    assert compiler is not None
    inspector = Inspector(context, compiler, blocker.bug, blocker.shown_by.graph, ())
    origin = blocker.node.id if blocker.loses_shape else None
    return list(locate(inspector, origin, lambda module: None).suspects)


def first_wrong_part(context: Context, bug: Bug, graph: Graph) -> Blocker | None:
    """Returns the first operator that fails alone, if TVM's importer meets several or others than the program has."""
    parts = graph
    if bug.bad.importer is None and (decomposed := context.form.decomposed(graph)) is not None:
        parts = with_inputs_of(graph, decomposed) or graph
    ops = [node.op for node in parts.operators]
    if len(ops) > _MOST_OPERATORS or (
        len(ops) == 1 and ops == [node.op for node in graph.operators]
    ):
        return None
    blockers = Mender(context, Pair(bug.good, bug.bad)).look(replace(parts, is_as_given=False))
    return next((blocker for blocker in blockers if not blocker.is_rounding), None)
