"""A confirmed failure, with all that the files of a report draw on."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.formats.base import Format
from relayreduce.graph import Graph
from relayreduce.oracle.bench import STEADINESS_RUNS, Finding
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.runner import Mode, Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom

SCHEMA = 1


@dataclass(frozen=True)
class Contents:
    form: Format
    bug: Bug
    graph: Graph
    original: Graph
    finding: Finding
    diagnosis: Diagnosis

    @property
    def symptom(self) -> Symptom:
        return self.finding.symptom or self.bug.symptom

    @cached_property
    def outcomes(self) -> tuple[Outcome, Outcome]:
        """Of the stock builds that confirmed it, which the bench still holds."""
        bug = self.bug
        bad = bug.bench.run(self.graph, bug.bad, Mode.FRESH, STEADINESS_RUNS)
        return bad if bug.good == bug.bad else bug.bench.run(self.graph, bug.good, Mode.FRESH), bad

    def as_built(self, side: Side) -> Side:
        """`side` with the options that this TVM needed to build the program at all."""
        for outcome in self.outcomes if not side.framework else ():
            for name, value in outcome.workaround.items():
                side = side.with_option(name, value)
        return side

    @cached_property
    def environment(self) -> dict[str, str]:
        good, bad = self.form.environment(self.bug.good), self.form.environment(self.bug.bad)
        differing = {
            f"good side's {k}": v
            for k, v in good.items()
            if k.startswith("tvm") and bad.get(k, v) != v
        }
        return good | bad | differing

    def role_of(self, node_id: int, in_original: bool = False) -> str:
        parting = self.diagnosis.parting_in_original if in_original else self.diagnosis.parting
        return (
            "origin"
            if node_id == parting.origin
            else "amplifier"
            if node_id == parting.amplifier
            else ""
        )
