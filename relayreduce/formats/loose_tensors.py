"""Decides about tensor files that lie with a program, but are not named after it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from relayreduce.errors import InputError
from relayreduce.formats.neighbours import TENSOR_SUFFIXES, files_by_name
from relayreduce.formats.tensor_files import read_tensors

_MOST_NAMED = 20
_ROLE = re.compile(r"[._-](inputs|params)$")
_RESULTS = re.compile(
    r"(?i)(?<![a-z])(out(put)?|expect(ed)?|actual|golden|result|ref(erence)?)s?(?![a-z])"
)


def holders_among(paths: Iterable[Path]) -> list[Path]:
    """Returns the files of tensors, and the folders of ONNX's `input_N.pb`."""
    holders = set()
    for path in paths:
        if path.name.startswith(".") or not path.is_file():
            continue
        if path.suffix.lower() in TENSOR_SUFFIXES:
            holders.add(path)
        elif path.name == "input_0.pb":
            holders.add(path.parent)
    return sorted(holders)


def holders_beside(program: Path) -> list[Path]:
    folder = program.parent
    return holders_among(
        [*files_by_name(folder).values(), *folder.glob("test_data_set_*/input_0.pb")]
    )


def only_one(holders: Sequence[Path]) -> Path | None:
    """Returns the only holder, unless it is named as a result or cannot be read."""
    if len(holders) != 1 or _RESULTS.search(holders[0].stem):
        return None
    try:
        return holders[0] if read_tensors(holders[0]) else None
    except InputError:
        return None


def unclaimed(holders: Sequence[Path], program: Path) -> list[Path]:
    """Leaves out the holders that are named after another file of the program's folder."""
    others = set(files_by_name(program.parent).values()) - set(holders)
    stems = {path.stem for path in others} - {program.stem}

    def is_claimed(holder: Path) -> bool:
        return bool({holder.stem, _ROLE.sub("", holder.stem)} & stems)

    return [holder for holder in holders if not is_claimed(holder)]


def left_aside(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    listed = ", ".join(names[:_MOST_NAMED])
    return f"left aside the tensors in {listed}{rest}; --inputs and --params take such files"
