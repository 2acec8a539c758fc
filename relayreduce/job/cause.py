"""Makes sure that a small program fails for the reason that the original does."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from relayreduce.diagnosis import verdict
from relayreduce.graph import Graph
from relayreduce.job.kinship import Kinship
from relayreduce.job.problem import Guard
from relayreduce.job.pursuit import Pursuit
from relayreduce.oracle.cures import (
    Cure,
    culprits_of,
    find_cures,
    isolating_side,
    sufficient_passes,
)
from relayreduce.oracle.symptom import MISMATCH
from relayreduce.search.problem import State


class Cause:
    def __init__(self, pursuit: Pursuit, known: Sequence[Kinship]) -> None:
        self._pursuit, self._known = pursuit, known
        self._form, self._say = pursuit.setup.form, pursuit.setup.say
        self._verdicts: dict[object, str | None] = {}
        self.sufficient: tuple[str, ...] | None = None
        self.remarks: list[str] = []

    def settle(self, core: State) -> State:
        """Cures are found on the small program, where that is cheap, and tried on the original."""
        pursuit = self._pursuit
        bug, original = pursuit.bug, pursuit.original.graph
        pursuit.enter("finding the cure")
        pursuit.cures = find_cures(bug, core.graph)
        if not self.is_known(core.graph):
            self.sufficient = sufficient_passes(bug, core.graph, pursuit.cures)
        pursuit.enter("verifying on the original")
        if not self._explains_original(core.graph):
            found_small, pursuit.cures = pursuit.cures, find_cures(bug, original)
            if not pursuit.has_known_cures(core.graph):
                self._say(
                    "the first result had another cause than the original, so it is shrunk again"
                )
                core = pursuit.remove_operators(pursuit.cure_guards)
                found_small = find_cures(bug, core.graph)
            if found_small and not set(found_small) & set(pursuit.cures):
                self._note_several_bugs(found_small)
            self.sufficient = sufficient_passes(bug, core.graph, pursuit.cures)
        is_rounding = self.verdict_on(core.graph) == verdict.ROUNDING
        if is_rounding and verdict.persists_in_float64(self._form, bug, original):
            self._say(
                "the first result was mere rounding, which the original is not, so it is shrunk again"
            )
            core = pursuit.remove_operators(
                [*pursuit.cure_guards, lambda graph: self.verdict_on(graph) != verdict.ROUNDING]
            )
        pursuit.best = core
        return core

    def _explains_original(self, core: Graph) -> bool:
        """Each cure must heal it. And with all other passes off it must still fail, or it has more."""
        bug, original = self._pursuit.bug, self._pursuit.original.graph
        if core is original:
            return True
        if not self._pursuit.cures:
            return all(verdict.blames_importer(self._form, bug, g) for g in (core, original))
        tests = self._pursuit.cure_guards
        if self.sufficient is not None:
            tests.append(replace(bug, bad=isolating_side(bug, core, self.sufficient)).shows_in)
        return all(bug.bench.map(lambda test: test(original), tests))

    def _note_several_bugs(self, found_small: list[Cure]) -> None:
        needed = " and ".join(culprits_of(self._pursuit.cures))
        rest = (
            f"it takes {needed} off together" if needed else "no set of passes was found that does"
        )
        self.remarks.append(
            f"The original holds several bugs, and this is one of them: its cure does not heal the original; {rest}."
        )
        self._say(self.remarks[-1])
        self._pursuit.cures = found_small

    def verdict_on(self, graph: Graph) -> str | None:
        bug, cures, record = self._pursuit.bug, self._pursuit.cures, self._pursuit.recorder.values
        if bug.symptom.kind != MISMATCH or bug.on_stock:
            return None
        key = graph.digest, *cures
        if key not in self._verdicts:
            self._verdicts[key] = verdict.weigh(self._form, bug, graph, cures, record).name
        return self._verdicts[key]

    def is_known(self, graph: Graph) -> bool:
        if not self._known:
            return False
        bug = self._pursuit.bug
        symptom = (bug.on_stock or [bug.symptom])[0]
        kinship = Kinship.of(symptom, self._pursuit.cures, self.verdict_on(graph), graph)
        return any(map(kinship.is_like, self._known))

    def guards(self, core: Graph) -> list[Guard]:
        """What any smaller program must share with `core`."""
        guards: list[Guard] = [self._pursuit.is_confirmed, *self._pursuit.cure_guards]
        if (nature := self.verdict_on(core)) not in (None, verdict.UNDECIDED):
            guards.append(lambda graph: self.verdict_on(graph) == nature)
        return guards
