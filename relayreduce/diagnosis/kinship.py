"""Tells whether two cases of a triage hold the same bug."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from relayreduce.diagnosis.location import Suspect
from relayreduce.diagnosis.verdict import UNSUPPORTED
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug, Path, culprits_of
from relayreduce.oracle.symptom import ERRORS, MISMATCH, Symptom

_FEWEST_FOR_A_STAND_IN = 3
_DTYPE = re.compile(r"(u?int|b?float)\d+|bool")
# These TVM source files only pass on errors that were raised elsewhere.
_PASSES_ON = re.compile(r"(type_solver|type_infer|diagnostic|library_module)\.cc")


def _settings_of(graph: Graph) -> tuple[str, ...]:
    """Lists a lone operator's attributes and unusual dtypes. A numeric attribute counts by its name alone."""
    if len(graph.operators) != 1 or graph.code:
        return ()
    attributes = graph.operators[0].attrs.items()
    named = {f"{k}={v}" if isinstance(v, str) else k for k, v in attributes if k[0] != "#"}
    dtypes = {leaf.value.type.dtype for leaf in graph.leaves if leaf.value}
    return tuple(sorted(named | dtypes - {"float32", "int32", "int64", "bool"}))


def _by_file(path: Path, suspects: Sequence[Suspect]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    """Returns the lines of the path that lie in the first suspect, or all while there is none."""
    lines = sorted(path)
    for suspect in suspects[:1]:
        first, last = suspect.lines or (0, 0)
        lines = [(file, n) for file, n in lines if file == suspect.file and first <= n <= last]
    by_file = itertools.groupby(lines, key=lambda line: line[0])
    return tuple((file, tuple(number for _, number in group)) for file, group in by_file)


@dataclass(frozen=True)
class BugKey:
    """Identifies a bug for grouping. Reports store the key under `kinship`, by the names of these fields."""

    cause: tuple[str, ...]  # A cause is the symptom's kind and signature, the verdict and culprits.
    operators: tuple[str, ...]
    place: str = ""  # The place is where TVM's sources raise the error.
    needs_special_values: bool | None = None  # Only a witness can tell this.
    settings: tuple[str, ...] = ()  # A lone operator has these attributes and unusual dtypes.
    # The first suspect counts if it is a function, since one file holds many bugs.
    suspect: str = ""
    # These lines of each file ran for the result.
    path: tuple[tuple[str, tuple[int, ...]], ...] = ()

    @staticmethod
    def of(bug: Bug, graph: Graph, suspects: Sequence[Suspect] = ()) -> BugKey:
        symptom = bug.confirming_symptoms[0]
        culprits = sorted(culprits_of(bug.cures))
        cause = (symptom.kind, symptom.signature, bug.verdict or "", *culprits)
        operators = tuple(sorted(node.op for node in graph.operators))
        suspect = "".join(f"{s.file}:{s.function}" for s in suspects[:1] if s.function and s.lines)
        key = BugKey(
            cause, operators, symptom.place, suspect=suspect, path=_by_file(bug.path, suspects)
        )
        if bug.witness is None or symptom.kind != MISMATCH:
            return key
        is_special = bug.witness.needs_special_values if bug.witness.nudged_kinds else None
        return replace(key, needs_special_values=is_special, settings=_settings_of(graph))

    def may_explain(self, symptom: Symptom) -> bool:
        return self.cause[:2] == (symptom.kind, symptom.signature)

    def is_like(self, other: BugKey) -> bool:
        """Returns whether two bugs share a cause, and the larger program contains the smaller one's operators.

        Among three or more operators one may differ, since it often only consumes a value and any other would do.
        Bugs with a first suspect are alike if they share it, whichever operators met it.
        """
        are_located = bool(self.suspect and other.suspect)
        if (are_located and self.suspect != other.suspect) or not self._shares_path_with(other):
            return False
        if self.cause[0] in ERRORS:
            # All missing operators have one table as their suspect, and each needs a fix of its own.
            has_one_fix = (
                are_located and self.place == other.place and UNSUPPORTED not in self.cause
            )
            return has_one_fix or self._is_same_error(other)
        if are_located and self.operators != other.operators:
            return self.cause[0] == other.cause[0]
        smaller, larger = sorted((self.operators, other.operators), key=len)
        missing = Counter(smaller) - Counter(larger)
        is_within = missing.total() <= (len(smaller) >= _FEWEST_FOR_A_STAND_IN)
        natures = {self.needs_special_values, other.needs_special_values} - {None}
        ours = set(self.settings)
        theirs = set(other.settings)
        has_same_needs = len(natures) <= 1 and (ours <= theirs or theirs <= ours)
        return self.cause == other.cause and is_within and has_same_needs

    def _shares_path_with(self, other: BugKey) -> bool:
        """Two programs that each run a line which the other does not may need two fixes."""
        ours = {(file, line) for file, lines in self.path for line in lines}
        theirs = {(file, line) for file, lines in other.path for line in lines}
        return ours <= theirs or theirs <= ours

    def _is_same_error(self, other: BugKey) -> bool:
        """Treats one failing check of TVM's as one bug, unless different passes lead to it."""
        kind, signature, verdict, *culprits = self.cause
        other_kind, other_signature, other_verdict, *other_culprits = other.cause
        passes_differ = culprits and other_culprits and set(culprits).isdisjoint(other_culprits)
        if (kind, verdict) != (other_kind, other_verdict) or passes_differ:
            return False
        if not (self.place and other.place):  # Some errors name no line of TVM's.
            return signature == other_signature
        # Errors with a verdict need equal signatures, so each unsupported operator or dtype gets its own group.
        is_same_check = not verdict and self._check == other._check
        return self.place == other.place and (signature == other_signature or is_same_check)

    @property
    def _check(self) -> list[str]:
        """Returns the words that identify TVM's check. Each missing feature needs a fix of its own."""
        words = self.cause[1].split()
        if Symptom(self.cause[0], message=self.cause[1]).says_unsupported:
            return words
        is_cpp_check = self.place.startswith("src/") and "Check failed" in self.cause[1]
        if is_cpp_check and not _PASSES_ON.search(self.place):
            return []
        own = {part for op in self.operators for part in re.split(r"[.:]+", op.lower())}
        return [word for word in words if word.lower() not in own and not _DTYPE.fullmatch(word)]
