"""What a job returns."""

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
    """The reduced program, as text for people to read."""
    folder: Path | None = None
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """The files of the output folder by name, whether or not one was written."""
    command: str = ""
    """The command for the folder's `repro.py`, where that needs another Python than this one."""

    @cached_property
    def report(self) -> Mapping[str, Any]:
        """The content of `report.json`, as plain values."""
        return dict(json.loads(json_text(self.content)))

    @property
    def fails(self) -> bool:
        return self.content.symptom is not None

    @property
    def status(self) -> str:
        return str(self.content.status.value)

    @property
    def kind(self) -> str | None:
        """The kind of the symptom, such as `mismatch`."""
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
