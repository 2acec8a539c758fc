"""Stores keys and values in an append-only file, so that a kill loses at most one line."""

from __future__ import annotations

import contextlib
import json
import threading
from collections import UserDict
from pathlib import Path
from typing import Any


class Journal(UserDict[str, Any]):
    """A journal stays in memory until it is given a file to append to."""

    def __init__(self) -> None:
        super().__init__()
        self._path: Path | None = None
        self._lock = threading.Lock()
        self.loaded: set[str] = set()  # These keys were loaded from a file.
        self.has_replayed = False  # A journal has replayed once a loaded key has been read.

    def load(self, path: Path) -> None:
        with contextlib.suppress(OSError), path.open("rb") as file:
            for line in file:
                with contextlib.suppress(ValueError, TypeError):  # A kill may cut a line short.
                    key, value = json.loads(line)
                    self.data[key] = value
                    self.loaded.add(key)

    def forget_loaded(self) -> None:
        with self._lock:
            while self.loaded:
                self.data.pop(self.loaded.pop())

    def __getitem__(self, key: str) -> Any:
        self.has_replayed |= key in self.loaded
        return self.data[key]

    def dump(self) -> bytes:
        with self._lock:
            return b"".join(_line(key, value) for key, value in self.data.items())

    def append_to(self, path: Path | None) -> None:
        with self._lock:
            self._path = path

    def __setitem__(self, key: str, value: Any) -> None:
        with self._lock:
            self.data[key] = value
            if self._path is not None:
                # A lost line costs one check on resuming, which is no reason to stop the job.
                with contextlib.suppress(OSError), self._path.open("ab") as file:
                    file.write(_line(key, value))


def _line(key: str, value: Any) -> bytes:
    return json.dumps([key, value]).encode() + b"\n"
