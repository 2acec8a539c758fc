"""The options of a job, and how a job tells of its progress."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from relayreduce.errors import InputError


@dataclass(frozen=True, kw_only=True)
class Options:
    """Each is the command line's option of the same name."""

    good: str | None = None
    bad: str | None = None
    rtol: float | None = None
    atol: float | None = None
    target: str = "llvm"
    python: str | None = None
    tvm: str | None = None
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
        if self.python and self.tvm:
            raise InputError("give --python or --tvm, not both")
        if self.test is not None and (self.good or self.bad):
            raise InputError("--test replaces the sides, so give no --good or --bad with it")

    @property
    def job_count(self) -> int:
        if self.jobs is not None:
            return self.jobs
        from joblib import cpu_count  # it knows of a container's quota, but is slow to import

        return int(cpu_count())


class Listener:
    """Override what you want to hear of. All calls come from the thread that started the job."""

    def note(self, text: str) -> None:
        """Something that was chosen or repaired for the user."""

    def detail(self, text: str) -> None:
        """What `-v` shows."""

    def progress(self, phase: str, operators: int, checks: int) -> None:
        """Called after each check and each step."""

    def gained(self) -> None:
        """Called whenever the program has become smaller."""

    def case_done(self, done: int, total: int, bugs: int) -> None:
        """Called by triage as each case ends."""
