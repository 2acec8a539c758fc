"""Says what the witness shows, in `report.json` and in the sentences of the terminal and the issue."""

from __future__ import annotations

from collections.abc import Callable

from relayreduce.diagnosis.verdict import ROUNDING
from relayreduce.graph import Graph
from relayreduce.oracle.symptom import Symptom
from relayreduce.report.data import ReportData
from relayreduce.report.report import Operator, WitnessEntry

_MOST_NAMED = 6


def operator_entry(graph: Graph, node_id: int) -> Operator:
    return Operator(graph[node_id].op or graph[node_id].kind.value, graph[node_id].place)


def witness_entry(data: ReportData) -> WitnessEntry | None:
    if (witness := data.bug.witness) is None:
        return None
    graph, is_rounding = witness.graph, data.diagnosis.verdict.name == ROUNDING
    return WitnessEntry(
        [operator_entry(graph, node.id) for node in graph.operators],
        None if witness.wrong is None or is_rounding else operator_entry(graph, witness.wrong),
        witness.needs_special_values if witness.nudged_kinds else None,
        witness.original_passes,
        witness.alike,
    )


def named(operator: Operator) -> str:
    return f"{operator.op} ({operator.place})" if operator.place else operator.op


def witness_text(
    witness: WitnessEntry, symptom: Symptom, quoted: Callable[[str], str] = str
) -> str:
    """Returns sentences about the original program. `quoted` marks the user's own names as code."""
    operators, wrong = witness.operators, witness.first_wrong
    if not operators:
        return "The original program fails without any of its operators."
    subject = "that piece is"
    if len(operators) == 1:
        count = "both" if witness.alike == 2 else f"all {witness.alike}"
        many = f"{count} {quoted(operators[0].op)} operators are"
        subject = many if witness.alike > 1 else "that is"
    if wrong and symptom.is_wrong_result:
        piece = f", in a piece of {len(operators)} operators" * (len(operators) > 1)
        sentences = [
            f"The first wrong operator of the original program is {quoted(named(wrong))}{piece}."
        ]
    elif len(operators) == 1:
        sentences = [f"In the original program it is {quoted(named(operators[0]))} that fails."]
    else:
        listed = ", ".join(quoted(named(operator)) for operator in operators[:_MOST_NAMED])
        more = f" and {len(operators) - _MOST_NAMED} more" * (len(operators) > _MOST_NAMED)
        sentences = [f"In the original program, the piece that fails is {listed}{more}."]
    if witness.original_passes:
        sentences.append(f"The original passes once {subject} right.")
    elif witness.original_passes is not None:
        sentences.append(
            f"The original still fails once {subject} right, so that is not its only problem."
        )
    return " ".join(sentences)
