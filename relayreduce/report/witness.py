"""Says what the witness shows, in `report.json` and in the sentences of the terminal and the issue."""

from __future__ import annotations

from collections.abc import Callable

from msgspec.structs import replace

from relayreduce.diagnosis.verdict import ROUNDING
from relayreduce.graph import Graph
from relayreduce.oracle.symptom import Symptom
from relayreduce.report.data import ReportData
from relayreduce.report.report import Operator, WitnessEntry
from relayreduce.report.wording import listed

_MOST_NAMED = 4


def operator_entry(graph: Graph, node_id: int) -> Operator:
    return Operator(graph[node_id].op or graph[node_id].kind.value, graph[node_id].place)


def witness_entry(data: ReportData) -> WitnessEntry | None:
    if (witness := data.bug.witness) is None:
        return None
    graph = witness.graph
    is_rounding = data.diagnosis.verdict.name == ROUNDING
    # The operators that are left in the result come first.
    nodes = sorted(graph.operators, key=lambda node: node.id not in data.graph.nodes)
    return WitnessEntry(
        [operator_entry(graph, node.id) for node in nodes],
        None if witness.wrong is None or is_rounding else operator_entry(graph, witness.wrong),
        witness.needs_special_values if witness.nudged_kinds else None,
        witness.original_passes,
        witness.alike,
    )


def public_witness(data: ReportData) -> WitnessEntry | None:
    """Returns the witness without its places in the original, and without its functions' names."""
    if (entry := witness_entry(data)) is None:
        return None
    own = set(data.form.rules.names(data.original))

    def public(operator: Operator) -> Operator:
        return Operator("call" if operator.op in own else operator.op, "")

    first_wrong = entry.first_wrong and public(entry.first_wrong)
    return replace(entry, operators=list(map(public, entry.operators)), first_wrong=first_wrong)


def named(operator: Operator) -> str:
    return f"{operator.op} ({operator.place})" if operator.place else operator.op


def witness_text(
    witness: WitnessEntry, symptom: Symptom, quoted: Callable[[str], str] = str
) -> str:
    """Returns sentences about the original program. `quoted` marks the user's own names as code."""
    operators = witness.operators
    wrong = witness.first_wrong
    if not operators:
        return "The original program fails without any of its operators."
    if wrong and symptom.is_wrong_result:
        found = f"the first wrong operator is {quoted(named(wrong))}"
        if (
            len(operators) > 1
        ):  # A pass may already have broken an operand, which is right as an output.
            found = f"a wrong result is first seen at {quoted(named(wrong))}, in a piece of {len(operators)} operators"
    elif len(operators) > _MOST_NAMED:
        found = f"a piece of {len(operators)} operators fails, which ends at {quoted(named(operators[-1]))}"
    else:
        names = listed([quoted(named(operator)) for operator in operators])
        found = f"{names} {'fail together' if len(operators) > 1 else 'fails'}"
    results = "that piece's results" if len(operators) > 1 else "its result"
    if witness.alike > 1:
        results = f"the results of its {witness.alike} {quoted(operators[0].op)} operators"
    outcome = "passes this comparison" if witness.original_passes else "still fails"
    proof = f" With the right values in place of {results}, the original {outcome}."
    return f"In the original program, {found}.{proof * (witness.original_passes is not None)}"
