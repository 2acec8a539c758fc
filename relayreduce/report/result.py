"""Defines the result that a job returns to its caller."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from relayreduce.report.report import NoFailure, Report, json_text


@dataclass(frozen=True)
class Result:
    content: Report | NoFailure
    program: str = ""
    """The program is the reduced program, as text for people to read."""
    folder: Path | None = None
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The files are those of the output folder by name, whether or not a folder was written."""
    command: str = ""
    """The command runs the folder's `repro.py`, and is set only if that needs a different Python."""

    @cached_property
    def report(self) -> Mapping[str, Any]:
        """Returns the content of `report.json`, as plain values."""
        return dict(json.loads(json_text(self.content)))

    @property
    def fails(self) -> bool:
        return self.content.symptom is not None

    @property
    def status(self) -> str:
        return str(self.content.status.value)

    @property
    def kind(self) -> str | None:
        """Returns the kind of the symptom, such as `mismatch`."""
        return None if self.content.symptom is None else self.content.symptom.kind

    @property
    def ops_before(self) -> int:
        return self.content.ops_before

    @property
    def ops_after(self) -> int:
        return self.content.ops_after

    @property
    def culprit_passes(self) -> list[str]:
        return list(self.content.culprit_passes) if isinstance(self.content, Report) else []

    @property
    def verdict(self) -> str | None:
        return self.content.verdict if isinstance(self.content, Report) else None
