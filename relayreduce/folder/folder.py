"""Manages an output folder. The folder lists what relayreduce wrote there, and nothing else is ever removed."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from relayreduce.errors import InputError, SetupError
from relayreduce.folder import migrate, swap
from relayreduce.formats.registry import SUFFIXES

JOURNAL_PREFIX = ".journal-"
_LIST, _LOCK = ".relayreduce-files", ".relayreduce-lock"
_EARLIER = "earlier"
_USUAL_FILES = """inputs.npz params.npz repro.py issue.md graph.svg report.json attachments.zip"""


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _json_object(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError, TypeError):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    return {}


def names_in(folder: Path) -> list[str]:
    return sorted(set(os.listdir(folder)) - {_LOCK})


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Locks a folder, creating it if need be. A folder that was created here is removed again if it stays empty."""
    try:
        made = [path for path in (folder, *folder.parents) if not os.path.lexists(path)]
        if not made and not folder.is_dir():
            raise InputError(f"{folder}: is a file, not a folder")
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / _LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder}: another run is writing to it") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    try:
        yield
    finally:
        # The file goes while it is still locked, or it might by then be the lock of the next run.
        with lock, contextlib.suppress(OSError):
            (folder / _LOCK).unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            for path in made:
                path.rmdir()


class OutputFolder:
    def __init__(self, path: Path, job: str = "") -> None:
        self.path, self._job = path, job

    @property
    def report(self) -> dict[str, Any]:
        """Returns the content of the folder's `report.json`, or an empty dict if there is none."""
        with contextlib.suppress(OSError):
            return _json_object(self.path / "report.json")
        return {}

    @property
    def holds_results(self) -> bool:
        """Tells whether relayreduce wrote this folder. A fuzzer's may have files of the same names."""
        return "job" in self.report or "groups" in _json_object(self.path / "triage.json")

    def holds_this_job(self) -> bool:
        return self.report.get("job") == self._job

    @contextlib.contextmanager
    def claimed(self, force: bool, inputs: Sequence[Path]) -> Iterator[None]:
        with exclusive(self.path):
            self.settle()
            usual = [*_USUAL_FILES.split(), *(f"reduced{suffix}" for suffix in SUFFIXES)]
            at_risk = {os.path.realpath(self.path / name) for name in [*usual, *self._written()]}
            for path in (path for path in inputs if os.path.realpath(path) in at_risk):
                raise InputError(
                    f"{self.path}: writing there would replace the input {path.name}. Choose another with -o"
                )
            is_undecided = migrate.is_earlier_result(self.report)  # Old job ids cannot be compared.
            if names_in(self.path) and not (force or is_undecided or self.holds_this_job()):
                raise self.refusal()
            yield

    def refusal(self) -> InputError:
        held = "the result of another job"
        if "job" not in self.report:
            held = f"other files, such as {names_in(self.path)[0]}"
        return InputError(f"{self.path}: holds {held}. Choose another with -o, or give --force")

    def keep_earlier(self) -> str:
        """Copies the result into a subfolder, which then belongs to the user, and returns the subfolder's name."""
        free = self._free_name(_EARLIER)
        with self._writing():
            for name in (name for name in self._written() if not name.startswith(".")):
                (self.path / free / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.path / name, self.path / free / name)
        return free

    def settle(self) -> None:
        """Completes or undoes a publication that was cut short."""
        with self._writing():
            swap.settle(self.path)

    def publish(self, files: Mapping[str, bytes]) -> list[str]:
        """Replaces the last result. Returns the new names of the user's files that were in the way."""
        self.settle()
        with self._writing():
            written = self._written()
            in_the_way = self._in_the_way(files, written)
            moved = [self._move_aside(name, name in files) for name in in_the_way]
            listed = json.dumps({name: _digest(data) for name, data in files.items()}, indent=1)
            swap.swap(self.path, {**files, _LIST: listed.encode()}, written - files.keys())
        return moved

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SetupError(
                f"cannot write {self.path}: {error.strerror}. Any earlier result in it is unharmed"
            ) from None

    def _is_plain_file(self, name: str) -> bool:
        steps = [Path(name), *list(Path(name).parents)[:-1]]
        return (self.path / name).is_file() and not any((self.path / s).is_symlink() for s in steps)

    def _written(self) -> set[str]:
        """Returns the files that are still as relayreduce wrote them. A file that the user has edited is theirs."""
        listed = _json_object(self.path / _LIST)
        if not (self.path / _LIST).exists():
            listed = dict.fromkeys(migrate.unlisted_files(self.path, _json_object))
        return {
            name
            for name, digest in listed.items()
            if swap.is_inside(name) and self._is_plain_file(name)
            if name.startswith(JOURNAL_PREFIX)  # A journal grows, so its digest is not compared.
            or digest in (None, _digest((self.path / name).read_bytes()))
        }

    def _in_the_way(self, files: Mapping[str, bytes], written: set[str]) -> list[str]:
        folders = {parent for name in files for parent in list(Path(name).parents)[:-1]}
        no_folders = [
            str(name)
            for name in sorted(folders)
            if (self.path / name).is_symlink() or (self.path / name).is_file()
        ]
        return no_folders + [
            name
            for name in files
            if name not in written and os.path.lexists(self.path / name)
            if not any(Path(name).is_relative_to(other) for other in no_folders)
        ]

    def _free_name(self, stem: str) -> str:
        names = (f"{stem}{count or ''}" for count in itertools.count())
        return next(name for name in names if not os.path.lexists(self.path / name))

    def _move_aside(self, name: str, is_replaced: bool) -> str:
        free = self._free_name(f"{name}.bak")
        with contextlib.suppress(OSError):  # Not every file system has hard links.
            if is_replaced and self._is_plain_file(name):
                # A hard link keeps the file in the old result until the swap.
                os.link(self.path / name, self.path / free)
                return free
        (self.path / name).rename(self.path / free)
        return free
