"""Describes the files of one triage case, and loads their content to send it to a worker."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from relayreduce.formats.source import Source, read_file
from relayreduce.formats.tensor_files import read_tensors
from relayreduce.graph import Tensor
from relayreduce.oracle.fuzzer_log import FuzzerLog


@dataclass(frozen=True)
class Bundle:
    """Holds the content of a case, so that running it needs no access to its files."""

    source: Source
    inputs: Mapping[str, Any] | None
    params: Mapping[str, Any] | None
    settings: Mapping[str, Any]
    fuzzer_log: FuzzerLog | None = None
    system: str = "tvm"
    loose_tensors: str = ""  # The inputs come from this file, and are drawn if they do not fit.


@dataclass(frozen=True)
class CaseFiles:
    name: str  # A case is named by its relative path, or by its folder if it is alone in there.
    program: Path
    inputs: Path | None = None
    params: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    read_log: Callable[[], FuzzerLog] | None = None
    log_files: tuple[Path, ...] = ()
    system: str = "tvm"  # The system is the compiler in which the fuzzer found the failure.
    has_loose_tensors: bool = False  # The inputs are not named after the program.

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.program, self.inputs, self.params) if path is not None]

    def load(self) -> Bundle:
        def tensors(path: Path | None) -> Mapping[str, Any] | None:
            if path is None:
                return None
            return {k: Tensor(v).array for k, v in read_tensors(path).items()}

        source = Source(self.name, read_file(self.program), self.program.absolute())
        inputs, params = tensors(self.inputs), tensors(self.params)
        log = self.read_log() if self.read_log else None
        loose = self.inputs.name if self.inputs and self.has_loose_tensors else ""
        return Bundle(source, inputs, params, self.settings, log, self.system, loose)


def first_of(folder: Path, *names: str) -> Path | None:
    return next((folder / name for name in names if (folder / name).is_file()), None)
