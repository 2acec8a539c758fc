"""Identifies the build of a package by its files, since developers rebuild one version many times."""

from __future__ import annotations

import hashlib
import importlib.util
import os
from collections.abc import Iterable

from relayreduce.workers.remote.server import watch

_WITHOUT_CODE = ("__pycache__", "3rdparty", "src", "include")  # These folders hold no loaded code.


def files_under(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    paths = []
    for parent, inner, names in os.walk(folder, followlinks=True):
        inner[:] = [name for name in inner if name not in _WITHOUT_CODE]
        paths += [os.path.join(parent, name) for name in names if name.endswith(suffixes)]
    return [path for path in paths if os.path.isfile(path)]  # Editor locks are dangling links.


def digest_of_contents(paths: Iterable[str]) -> str:
    digest = hashlib.sha1()
    for path in sorted(paths):
        watch([path])
        with open(path, "rb") as file:
            for block in iter(lambda: file.read(1 << 20), b""):
                digest.update(block)
    return digest.hexdigest()[:16]


def digest_of_states(paths: Iterable[str]) -> str:
    """Digests files by their sizes and times, for files that are too large to read at every start."""
    return hashlib.sha1(repr(watch(sorted(paths))).encode()).hexdigest()[:16]


def files_of_package(name: str) -> list[str]:
    """Returns the Python files and libraries of a package, without importing the package."""
    spec = importlib.util.find_spec(name)
    folders = (spec and spec.submodule_search_locations) or ()
    return [path for f in folders for path in files_under(f, (".py", ".so", ".dylib", ".pyd"))]


def package_build(name: str) -> str:
    return digest_of_states(files_of_package(name))
