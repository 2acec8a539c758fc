"""Tells which files of a folder are programs, and which tensor files belong to each program."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path

from relayreduce.formats import keras, onnx
from relayreduce.formats.registry import SUFFIXES
from relayreduce.formats.source import Source

TENSOR_SUFFIXES = (".npz", ".npy", ".params", ".pkl")
_SURE_SUFFIXES = set(SUFFIXES) - {".py"}
_NO_GRAPHS = re.compile(r"(fingerprint|keras_metadata|(in|out)put_\d+)\.pb")
_PROGRAM_MARK = re.compile(
    rb'def @|@R\.function|@Ts?\.(prim_func|function)|#\[version = "|\bfree_var %'
)
_SAVED_MODULE = re.compile(rb'\W*\{\s*"root"\s*:')


def head_of(path: Path | None) -> bytes:
    try:
        with open(path or os.devnull, "rb") as file:
            return file.read(1 << 20)
    except OSError:
        return b""


def is_program(path: Path) -> bool:
    """Returns whether a file is certainly a program, judging by its suffix or its first bytes."""
    suffix = path.suffix.lower()
    if suffix in (*_SURE_SUFFIXES, *TENSOR_SUFFIXES):
        return suffix in _SURE_SUFFIXES and not _NO_GRAPHS.fullmatch(path.name)
    start = Source(path.name, head_of(path))
    is_saved_module = bool(_SAVED_MODULE.match(start.data))
    return is_saved_module or onnx.recognises(start) or keras.recognises(start)


def holds_program(path: Path) -> bool:
    """Returns whether a text file, such as a log or a script, contains a program."""
    is_text = path.suffix.lower() not in (*TENSOR_SUFFIXES, ".pyc")
    return is_text and bool(_PROGRAM_MARK.search(head_of(path).replace(b"\0", b"")))


def is_only_program(program: Path) -> bool:
    """Returns whether a folder holds no other program. Text files, mostly logs, count only with the same suffix."""

    def is_rival(path: Path) -> bool:
        is_alike = path.suffix.lower() == program.suffix.lower() and path.name != "repro.py"
        return path.is_file() and (is_program(path) or (is_alike and holds_program(path)))

    return not any(map(is_rival, (p for p in program.parent.iterdir() if p.name != program.name)))


def files_by_name(folder: Path) -> dict[str, Path]:
    """Returns a folder's files by name, with each suffix in lower case."""
    paths = sorted(folder.iterdir()) if os.access(folder, os.R_OK) else []
    return {path.stem + path.suffix.lower(): path for path in paths if os.path.isfile(path)}


def tensors_beside(
    program: Path, is_alone: Callable[[], bool], files: Mapping[str, Path] | None = None
) -> tuple[Path | None, Path | None]:
    """Finds a program's inputs and params files. A plain `inputs.npz` counts only if the folder has one program."""
    named, stem = files_by_name(program.parent) if files is None else files, program.stem

    def first(role: str, *others: str) -> Path | None:
        names = [*(f"{stem}{joint}{role}.npz" for joint in "._-"), *others]
        own = next((named[name] for name in names if name in named), None)
        return own or (named[f"{role}.npz"] if f"{role}.npz" in named and is_alone() else None)

    return first("inputs", f"{stem}.npz", f"{stem}.npy"), first("params", f"{stem}.params")
