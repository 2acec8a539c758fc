"""Defines a case: the user's program, with its tensors and sides as far as they are given."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.find.tensors import Tensors
from relayreduce.formats import loose_tensors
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
    found_beside: tuple[str, ...] = ()  # These tensor files were found next to the program.
    left_aside: tuple[str, ...] = ()  # So were these, but they are not taken.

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
        holders = loose_tensors.holders_beside(path)
        if holders and not (inputs or params or self.params) and is_only_program(path):
            inputs = loose_tensors.only_one(holders)
        return self.with_found(inputs, params, loose_tensors.unclaimed(holders, path), str)

    def with_found(
        self,
        inputs: Path | None,
        params: Path | None,
        holders: Sequence[Path],
        name_of: Callable[[Path], str],
    ) -> Case:
        """Takes the found tensors that the user's own do not replace, and remembers the rest."""
        inputs = inputs if self.inputs is None else None
        params = params if self.params is None else None
        case = replace(self, inputs=inputs or self.inputs, params=params or self.params)
        found = [name_of(path) for path in (inputs, params) if path is not None]
        taken = {path.resolve() for path in case.files}
        others = [name_of(path) for path in holders if path.resolve() not in taken]
        return replace(case, found_beside=tuple(found), left_aside=tuple(others))

    @property
    def files(self) -> list[Path]:
        """Returns the existing files that reading this case may open."""
        named = [Path(t) for t in (self.inputs, self.params) if isinstance(t, (str, os.PathLike))]
        beside = [path.parent / "params.npz" for path in named[:1] if self.params is None]
        paths = [*filter(None, [self.source.path]), *named, *beside]
        return [path for path in paths if os.path.exists(path)]
