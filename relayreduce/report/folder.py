"""An output folder whose files change all at once, or not at all."""

from __future__ import annotations

import contextlib
import ctypes
import json
import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from relayreduce.errors import InputError, SetupError

_OWN_NAMES = {
    "inputs.npz",
    "params.npz",
    "repro.py",
    "issue.md",
    "graph.svg",
    "report.json",
    "attachments.zip",
    "others",
    "ir",
}
_OWN_PREFIXES = ("reduced.", ".journal-")


def _is_own(name: str) -> bool:
    return name in _OWN_NAMES or name.startswith(_OWN_PREFIXES)


def _exchange(first: Path, second: Path) -> bool:
    """Swaps two folders in one step, where the system and the file system can."""
    if sys.platform == "win32":
        return False
    library, paths, swap, here = ctypes.CDLL(None), (bytes(first), bytes(second)), 2, -100
    if hasattr(library, "renameat2"):
        return bool(library.renameat2(here, paths[0], here, paths[1], swap) == 0)
    return hasattr(library, "renamex_np") and bool(library.renamex_np(*paths, swap) == 0)


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """The lock lies beside the folder, since the folder itself is swapped."""
    lock_path = folder.with_name(f".{folder.name}.lock")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(lock_path).acquire(timeout=0)
    except Timeout:
        raise InputError(f"{folder}: another run is writing to it") from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write there ({error.strerror})") from None
    with lock:
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                lock_path.unlink()


class OutputFolder:
    def __init__(self, path: Path, job: str) -> None:
        self.path, self._job = path, job
        self._real = path.resolve()
        if not self._real.name:
            raise InputError(f"{path}: cannot be an output folder")
        self._staging = self._real.with_name(f".{self._real.name}.new")
        self._retired = self._real.with_name(f".{self._real.name}.old")

    def _job_inside(self) -> str | None:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
            return str(json.loads((self._real / "report.json").read_bytes())["job"])
        return None

    def holds_this_job(self) -> bool:
        return self._job_inside() == self._job

    @contextlib.contextmanager
    def claimed(self, force: bool, inputs: Sequence[Path]) -> Iterator[None]:
        with exclusive(self._real):
            self._recover()
            if self._real.exists() and not self._real.is_dir():
                raise InputError(f"{self.path}: is a file, not a folder")
            if self._real in (Path.cwd(), *Path.cwd().parents):
                raise InputError(
                    f"{self.path}: the output folder is replaced whole, so it cannot hold the current one"
                )
            for path in (path.resolve() for path in inputs):
                if path.is_relative_to(self._real) and _is_own(
                    path.relative_to(self._real).parts[0]
                ):
                    raise InputError(
                        f"{self.path}: writing there would replace the input {path.name}. Choose another with -o"
                    )
            names = sorted(os.listdir(self._real)) if self._real.exists() else []
            if names and not force and not self.holds_this_job():
                held = (
                    "the result of another job"
                    if self._job_inside()
                    else f"other files, such as {names[0]}"
                )
                raise InputError(
                    f"{self.path}: holds {held}. Choose another with -o, or give --force"
                )
            yield

    def _recover(self) -> None:
        """After a kill in the middle of a swap, the user's own files may lie in the folder swapped out."""
        if self._retired.exists() and not self._real.exists():
            self._retired.rename(self._real)
        for leftover in (self._staging, self._retired):
            if leftover.exists():
                for entry in leftover.iterdir():
                    if not _is_own(entry.name) and not os.path.lexists(self._real / entry.name):
                        entry.rename(self._real / entry.name)
                shutil.rmtree(leftover)

    def publish(self, files: Mapping[str, bytes]) -> None:
        try:
            self._recover()
            for name, data in files.items():
                path = self._staging / name
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(file.fileno())
            if not self._real.exists():
                self._staging.rename(self._real)
            elif not _exchange(self._staging, self._real):
                self._real.rename(self._retired)
                self._staging.rename(self._real)
        except OSError as error:
            raise SetupError(
                f"cannot write {self.path}: {error.strerror}. What it held before is intact"
            ) from None
        finally:
            with contextlib.suppress(OSError):
                self._recover()
