"""Defines a case: the user's program, with its tensors and sides as far as they are given."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.find.tensors import Tensors
from relayreduce.formats.neighbours import is_only_program, tensors_beside
from relayreduce.formats.source import Source
from relayreduce.options import Options
from relayreduce.oracle.fuzzer_log import FuzzerLog
from relayreduce.oracle.sides import Side


@dataclass(frozen=True)
class Case:
    source: Source
    inputs: Tensors | None = None
    params: Tensors | None = None
    good: Side | None = None
    bad: Side | None = None
    fuzzer_log: FuzzerLog | None = None
    found_beside: tuple[Path, ...] = ()  # These tensor files were found next to the program.

    @staticmethod
    def of(
        source: Source, inputs: Tensors | None, params: Tensors | None, options: Options
    ) -> Case:
        good, bad = (None if t is None else Side.parse(t) for t in (options.good, options.bad))
        return Case(source, inputs, params, good, bad)

    def with_tensors_beside(self) -> Case:
        """Without `--inputs`, the tensors that lie beside the program are taken, as in a triage."""
        if (path := self.source.path) is None or self.inputs is not None or not path.exists():
            return self
        inputs, params = tensors_beside(path, lambda: is_only_program(path))
        params = params if self.params is None else None
        found = tuple(filter(None, (inputs, params)))
        return replace(self, inputs=inputs, params=params or self.params, found_beside=found)

    @property
    def files(self) -> list[Path]:
        """Returns the existing files that reading this case may open."""
        named = [Path(t) for t in (self.inputs, self.params) if isinstance(t, (str, os.PathLike))]
        beside = [path.parent / "params.npz" for path in named[:1] if self.params is None]
        paths = [*filter(None, [self.source.path]), *named, *beside]
        return [path for path in paths if os.path.exists(path)]
