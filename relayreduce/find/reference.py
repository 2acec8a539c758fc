"""Decides when a difference from the reference counts. The reference is ours, so it is doubted first."""

from __future__ import annotations

from dataclasses import replace

from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.probe import operator_alone
from relayreduce.diagnosis.values import ErrorTable
from relayreduce.diagnosis.verdict import MISCOMPILE, weigh
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.oracle.symptom import MISMATCH, Symptom


def is_miscompile(context: Context, graph: Graph, side: Side, finding: Finding) -> bool:
    """Tells whether a side's difference from the reference is neither rounding nor undefined, nor in doubt."""
    if finding.symptom != Symptom(MISMATCH):
        return False
    mode = Mode.FAST if finding.is_incremental else Mode.STOCK
    bug = Bug(Side(REFERENCE), side, finding.symptom, mode, tolerance=context.checker.tolerance)
    probe = context.probe(bug)
    alone = [
        operator_alone(graph, i, probe.record(graph)) for i in ErrorTable(probe, graph).starts()[:4]
    ]
    pieces = [piece for piece in alone if piece is not None and probe.types(piece)]
    return any(
        weigh(Measurements(probe, piece)).name == MISCOMPILE
        for piece in [*pieces, replace(graph, is_as_given=False)]
    )
