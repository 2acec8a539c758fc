"""Defines the content of `report.json`. `docs/output.md` explains each key."""

from __future__ import annotations

import json
from collections.abc import Sequence
from enum import Enum
from typing import Any

import msgspec
from msgspec import Struct

from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.location import Layer, Suspect
from relayreduce.oracle.symptom import Symptom

SCHEMA = 2  # The schema number changes only if a key is removed or changes its meaning.
FORMAT_VERSION = 3  # The version covers all stored data; `folder/migrate.py` opens earlier ones.
IN_RELAX = "relax"  # A Relay result that is carried over has this form, and lies in this subfolder.


class Status(str, Enum):
    REDUCED = "reduced"
    PARTIAL = "partial"
    OUT_OF_TIME = "out-of-time"
    INTERRUPTED = "interrupted"
    DUPLICATE = "duplicate"
    FAILS = "fails"
    NO_FAILURE = "no-failure"


class Operator(Struct):
    op: str
    place: str


class Amplifier(Operator):
    gain: int | None


class Origin(Struct):
    origin: Operator | None
    amplifier: Amplifier | None


class CureEntry(Struct):
    action: str
    passes: list[str]
    side: str
    heals_original: bool


class WitnessEntry(Struct):
    operators: list[Operator]
    first_wrong: Operator | None
    needs_special_values: bool | None
    original_passes: bool | None
    alike: int


class Condition(Struct, omit_defaults=True):
    """Says whether the bug shows after one change to the result."""

    change: str
    shows: bool
    dtype: str = ""  # A change of dtype names the new one here too.
    attribute: str = ""  # A change that resets an attribute names it here too.


class ReleaseOutcome(str, Enum):
    FAILS = "fails"
    FAILS_OTHERWISE = "fails in another way"
    PASSES = "passes"
    UNREADABLE = "cannot be read"
    UNCHECKED = "could not be checked"

    @property
    def is_an_answer(self) -> bool:
        return self not in (ReleaseOutcome.UNREADABLE, ReleaseOutcome.UNCHECKED)


class Release(Struct):
    """Says what one TVM makes of a result."""

    tvm: str
    outcome: ReleaseOutcome
    message: str = ""
    form: str = ""  # This is `relax` for a Relay result that was carried over.
    issue: str = ""  # This file of the output folder is an issue for that TVM.


class PassCount(Struct):
    checks: int = 0
    gains: int = 0
    invalid: int = 0  # These candidates were ill-typed, or broke an invariant that needs no run.


class InvariantCount(Struct):
    checks: int = 0
    refusals: int = 0


class Counts(Struct):
    """Says what each search pass and each invariant did in a job."""

    passes: dict[str, PassCount] = {}
    invariants: dict[str, InvariantCount] = {}


class Other(Struct):
    folder: str
    symptom: str


class BugSummary(Struct):
    """Summarises one bug in a list of bugs. A whole report can also be decoded as a summary."""

    status: Status
    symptom: Symptom
    culprit_passes: list[str]
    verdict: str | None
    ops_after: int
    elements_after: int
    kinship: BugKey
    folder: str = "."
    message: str = ""
    operators: list[str] = []
    count: int = 1  # The original has the bug in this many places.
    suspect: Suspect | None = None
    releases: list[Release] = []


class BlockerEntry(Struct):
    """Describes one way in which one kind of operator of a model fails."""

    op: str
    count: int
    place: str  # This is the first place that has it.
    message: str
    suspect: Suspect | None


class WorkaroundEntry(Struct):
    """Says how a whole model was rewritten, and whether stock TVM then gives the framework's values."""

    passes: bool
    steps: list[str]
    file: str  # There is a file only if it passes.
    remaining: list[str]  # Each of these failures stays.
    errors_against_float32: dict[str, float]


def rank(bugs: Sequence[BugSummary]) -> tuple[int, int, int, bool]:
    """Returns a sort key for the results of one job, with the best result first."""
    first = bugs[0]
    return -len(bugs), first.ops_after, first.elements_after, first.status is not Status.REDUCED


class Report(Struct, kw_only=True):
    schema: int = SCHEMA
    format_version: int = FORMAT_VERSION
    status: Status
    headline: str
    format: str
    entry: str
    symptom: Symptom
    good: str
    bad: str
    rtol: float
    atol: float
    exact_integers: bool
    rate: float
    ops_before: int
    ops_after: int
    statements_before: int
    statements_after: int
    elements_before: int
    elements_after: int
    checks: int
    seconds: float
    culprit_passes: list[str]
    hiding_passes: list[str]
    layer: Layer | None
    location: str
    suspects: list[Suspect]
    cures: list[CureEntry]
    sufficient_passes: list[str] | None
    pass_diffs: dict[str, str]
    verdict: str | None
    evidence: list[str]
    origin: Operator | None
    amplifier: Amplifier | None
    original: Origin
    operators: list[Operator]
    witness: WitnessEntry | None
    why_no_witness: str
    conditions: list[Condition]
    releases: list[Release]
    environment: dict[str, str]
    notes: list[str]
    kinship: BugKey
    is_as_recorded: bool
    imports: list[str] = []  # The sides need these files of the output folder.
    job: str = ""
    others: list[Other] = []
    steps: list[dict[str, float]] = []
    counts: Counts = msgspec.field(default_factory=Counts)
    bugs: list[BugSummary] | msgspec.UnsetType = msgspec.UNSET  # Only `--all` lists bugs.
    has_no_other_bug: bool | msgspec.UnsetType = msgspec.UNSET
    blockers: list[BlockerEntry] = []
    workaround: WorkaroundEntry | None = None

    def summary(self, folder: str = ".") -> BugSummary:
        sizes = self.ops_after, self.elements_after
        cause = self.symptom, self.culprit_passes, self.verdict
        return BugSummary(
            self.status,
            *cause,
            *sizes,
            self.kinship,
            folder,
            self.symptom.message,
            list(dict.fromkeys(operator.op for operator in self.operators)),
            suspect=next(iter(self.suspects), None),
            releases=self.releases,
        )

    @property
    def all_bugs(self) -> list[BugSummary]:
        return [self.summary(), *(self.bugs or [])[1:]]


class StoredBug(Struct):
    folder: str
    on: Release
    releases: list[Release]


class NoFailure(Struct, kw_only=True):
    schema: int = SCHEMA
    status: Status = Status.NO_FAILURE
    symptom: Symptom | None = None
    message: str
    ops_before: int = 0
    ops_after: int = 0
    compared: list[dict[str, str]] = []
    rtol: float | None = None
    atol: float | None = None
    environment: dict[str, str] = {}
    releases: list[Release] = []


class FolderReport(NoFailure, kw_only=True):
    """Says whether the bugs of an output folder still show. `symptom` is that of the first one that does."""

    bugs: list[StoredBug]


def json_text(content: Any) -> str:
    """Encodes with `json`, as msgspec refuses the lone surrogates that stand for odd bytes in a file's name."""
    return json.dumps(msgspec.to_builtins(content), indent=1) + "\n"
