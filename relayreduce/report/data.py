"""Holds a confirmed failure, with all the data that the files of a report need."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from relayreduce.diagnosis.explain import Diagnosis
from relayreduce.diagnosis.location import OwnCode
from relayreduce.formats.base import Format
from relayreduce.graph import Graph
from relayreduce.graph.tensor import Array
from relayreduce.oracle.bug import Bug, Cure, culprits_of
from relayreduce.oracle.compare import Bounds, Outputs, compare
from relayreduce.oracle.runs import Outcome
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.report.report import Condition, Release, ReleaseOutcome
from relayreduce.runners.messages import GOOD_SIDES, SOURCES, is_own_step, of_good_side, release_of
from relayreduce.workers.remote.messages import OWN_CODE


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
    conditions: Sequence[Condition] = ()
    releases: Sequence[Release] = ()
    is_finished: bool = True  # An unfinished result still holds the user's names and values.

    @property
    def is_regression(self) -> bool:
        """Returns whether the sides run on two TVMs."""
        return any(GOOD_SIDES + key in self.environment for key in ("tvm", "tvm_build", SOURCES))

    @property
    def is_fixed_later(self) -> bool:
        """Returns whether the good side's TVM is a later release, so that the bug is no regression."""
        good = of_good_side(self.environment).get("tvm", "")
        return release_of(good) > release_of(self.environment.get("tvm", ""))

    @property
    def fixed_in(self) -> str:
        """Returns the newest release that was tried, if it is later than the job's and lacks the bug."""
        if tried := [release for release in self.releases if release.outcome.is_an_answer]:
            is_later = release_of(tried[-1].tvm) > release_of(self.environment["tvm"])
            is_fixed = tried[-1].outcome is ReleaseOutcome.PASSES and not tried[-1].form
            return tried[-1].tvm if is_later and is_fixed else ""
        return of_good_side(self.environment)["tvm"] if self.is_fixed_later else ""

    @cached_property
    def _runs(self) -> tuple[Outputs, Outputs] | None:
        """Returns the good side's outputs, and those of the bad side's most wrong run."""
        good, bad = (outcome.runs for outcome in self.outcomes)
        if not (self.symptom.is_wrong_result and good and bad):
            return None
        return good[0], max(bad, key=lambda run: compare(good[0], run, self.bug.tolerance).margin)

    @cached_property
    def wrong_output(self) -> int | None:
        """Returns the position of the most wrong output, or None if the number of outputs differs."""
        if self._runs is None or len(self._runs[0]) != len(self._runs[1]):
            return None
        return compare(*self._runs, self.bug.tolerance).output

    @property
    def compared(self) -> tuple[Array, Array]:
        """Returns the expected and the actual value of the most wrong output, or else the numbers of outputs."""
        good, bad = self._runs or ((), ())
        if (at := self.wrong_output) is None:
            return np.array(len(good)), np.array(len(bad))
        return good[at], bad[at]

    @property
    def differs_in_form(self) -> bool:
        expected, actual = self.compared
        return (expected.shape, expected.dtype) != (actual.shape, actual.dtype)

    @property
    def culprits(self) -> list[str]:
        return self.diagnosis.location.culprits(self.bug.cures)

    @property
    def hiding_passes(self) -> list[str]:
        """Returns the passes of the cures that are not at fault, which is known only with a layer."""
        if self.diagnosis.location.layer is None:
            return []
        return [
            name
            for name in culprits_of(self.bug.cures)
            if name not in self.culprits and not is_own_step(name)
        ]

    @property
    def needs_own_code(self) -> bool:
        """Tells whether a side names code of the user's, or any is loaded and was not seen to stay idle."""
        names = (
            x for side in (self.bug.good, self.bug.bad) for x in (*side.required, side.importer)
        )
        is_idle = self.diagnosis.location.own_code is OwnCode.IDLE
        return any(map(is_own_step, names)) or (OWN_CODE in self.environment and not is_idle)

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
    return f"The original holds several bugs, and this is one of them: its workaround does not heal the original{rest}."
