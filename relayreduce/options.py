"""Defines the options of a job, and the listener through which a job reports its progress."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from relayreduce.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each field means the same as the command-line option of that name."""

    good: str | None = None
    bad: str | None = None
    rtol: float | None = None
    atol: float | None = None
    target: str = "llvm"
    python: str | None = None
    tvm: str | None = None
    imports: Sequence[str | Path] = ()
    releases: Sequence[str] = ()
    jobs: int | None = None
    seed: int = 0
    timeout: float | None = None
    max_time: float | None = None
    repeat: int = 1
    stock: bool = False
    skip: Sequence[str] = ()
    pick: int | None = None
    entry: str | None = None
    force: bool = False
    trust: bool = False
    all: bool = False
    dims: Mapping[str, int] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    custom_layers: str | None = None
    schedule: str | Path | None = None
    test: str | Callable[[Path], bool | None] | None = None

    def __post_init__(self) -> None:
        for name in ("rtol", "atol"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise InputError(f"--{name} must be a finite number, 0 or more")
        for name in ("jobs", "timeout", "max_time", "repeat", "pick"):
            if getattr(self, name) is not None and not 0 < getattr(self, name) < 1e9:
                raise InputError(f"--{name.replace('_', '-')} must be more than 0, and finite")
        if isinstance(self.imports, (str, Path)):
            raise InputError("imports must be a list of files")
        if self.python and self.tvm:
            raise InputError("give --python or --tvm, not both")
        if self.test is not None and (self.good or self.bad):
            raise InputError("--test replaces the sides, so give no --good or --bad with it")

    @property
    def job_count(self) -> int:
        if self.jobs is not None:
            return self.jobs
        from joblib import cpu_count  # joblib knows container quotas, but is slow to import.

        return int(cpu_count())


class Listener:
    """Receives a job's events; override the methods you need. All calls come from the thread that started the job."""

    def note(self, text: str) -> None:
        """Receives a note on something that was chosen or repaired for the user."""

    def detail(self, text: str) -> None:
        """Receives a detailed message, which the command line shows with `-v`."""

    def progress(self, phase: str, operators: int, checks: int) -> None:
        """Receives the job's progress after each check and each search step."""

    def gained(self) -> None:
        """Called whenever the program has become smaller."""

    def case_done(self, done: int, total: int, bugs: int) -> None:
        """Receives a triage's progress as each case ends."""
