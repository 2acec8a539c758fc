"""What makes two findings the same bug."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

from relayreduce.graph import Graph
from relayreduce.oracle.cures import Cure, culprits_of
from relayreduce.oracle.symptom import COMPILE_ERROR, RUNTIME_ERROR, Symptom

_FEWEST_FOR_A_STAND_IN = 3


@dataclass(frozen=True)
class Kinship:
    cause: tuple[str, ...]  # the kind of symptom, its signature, the verdict and the culprits
    operators: tuple[str, ...]

    @staticmethod
    def of(symptom: Symptom, cures: list[Cure], verdict: str | None, graph: Graph) -> Kinship:
        cause = (symptom.kind, symptom.signature, verdict or "", *sorted(culprits_of(cures)))
        return Kinship(cause, tuple(sorted(node.op for node in graph.operators)))

    @staticmethod
    def from_json(saved: dict[str, Any]) -> Kinship:
        return Kinship(tuple(saved["cause"]), tuple(saved["operators"]))

    def may_explain(self, symptom: Symptom) -> bool:
        return self.cause[:2] == (symptom.kind, symptom.signature)

    def is_like(self, other: Kinship) -> bool:
        """One cause, and the smaller program's operators are in the larger.

        An error's signature says enough by itself. And of three operators or more, one may differ:
        it is often there only to consume a value, and any other would do.
        """
        if self.cause != other.cause or self.cause[0] in (COMPILE_ERROR, RUNTIME_ERROR):
            return self.cause == other.cause
        smaller, larger = sorted((self.operators, other.operators), key=len)
        missing = Counter(smaller) - Counter(larger)
        return missing.total() <= (len(smaller) >= _FEWEST_FOR_A_STAND_IN)
