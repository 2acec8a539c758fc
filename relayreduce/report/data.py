"""Holds a confirmed failure, with all the data that the files of a report need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.formats.base import Format
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug, Cure, culprits_of
from relayreduce.oracle.compare import Bounds
from relayreduce.oracle.runs import Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom


@dataclass(frozen=True)
class ReportData:
    form: Format
    bug: Bug
    graph: Graph
    original: Graph
    symptom: Symptom  # The symptom and the outcomes are those that stock builds see.
    bounds: Bounds  # The bounds are the tolerance of the output that differs.
    environment: Mapping[str, str]
    cured_sides: Mapping[Cure, Side]
    diagnosis: Diagnosis
    entry: str = ""  # The entry names the failing function, if a module has several.
    why_no_witness: str = ""
    outcomes: tuple[Outcome, Outcome] = (Outcome(), Outcome())

    @property
    def remarks(self) -> list[str]:
        if self.bug.cures_of_original is None:
            return []
        return [several_bugs(self.bug.cures_of_original)]

    def role_of(self, node_id: int, in_original: bool = False) -> str:
        found = self.diagnosis.divergence_in_original if in_original else self.diagnosis.divergence
        return {found.amplifier: "amplifier", found.origin: "origin"}.get(node_id, "")


def several_bugs(cures_of_original: tuple[Cure, ...]) -> str:
    needed = " and ".join(culprits_of(cures_of_original))
    rest = f"; it takes {needed} off together" if needed else ""
    return f"The original holds several bugs, and this is one of them: its cure does not heal the original{rest}."
