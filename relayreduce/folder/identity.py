"""Computes the id of the job that owns an output folder, and that of the release that wrote a cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
from collections.abc import Iterable, Mapping
from dataclasses import fields
from pathlib import Path

from relayreduce.graph import Tensor
from relayreduce.graph.model import digest_of
from relayreduce.limits import MAX_TENSOR_BYTES
from relayreduce.options import Options
from relayreduce.oracle.sides import Side
from relayreduce.own_files import with_neighbours
from relayreduce.workers.host import own_files_of

# These options change how long a job takes or where it writes, but not what it finds.
_INCIDENTAL = ("releases", "jobs", "force", "max_time")


@functools.cache
def own_build() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha1(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def content_of(path: Path) -> object:
    """Returns a digest of a file, or None if it is not a regular file, since reading a pipe would empty it."""
    if not os.path.isfile(path):
        return None
    if path.stat().st_size > MAX_TENSOR_BYTES:  # A huge file would take too long to read.
        return path.stat().st_size, path.stat().st_mtime_ns
    digest = hashlib.sha1(usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def shaping_options(options: Options, ignored: Iterable[str] = ()) -> dict[str, object]:
    """Returns the non-default options in canonical form, so that adding an option changes no id or stamp."""

    def spelled(name: str, value: object) -> object:
        if name in ("good", "bad") and isinstance(value, str):
            return str(Side.parse(value))
        if name in ("schedule", "custom_layers") and value is not None:
            return content_of(Path(str(value))) or str(value)
        if isinstance(value, (list, tuple, Mapping)):
            return dict(sorted(value.items())) if isinstance(value, Mapping) else list(value)
        return float(value) if isinstance(value, (int, float)) else value

    names = [f.name for f in fields(Options) if f.name not in (*_INCIDENTAL, *ignored)]
    given, usual = ({n: spelled(n, getattr(o, n)) for n in names} for o in (options, Options()))
    own_files = with_neighbours(own_files_of(options))
    given["imports"] = [(name, content_of(path)) for name, path in own_files.items()]
    given["skip"] = sorted(set(options.skip))
    return {name: value for name, value in given.items() if value != usual[name]}


def job_id(program: bytes, tensors: Iterable[object], options: Options) -> str:
    """Hashes what the user gave, never relayreduce's reading of it. Each of `tensors` is a path or arrays.

    The id leaves out the TVM, so that a fix can be tried with the same output folder.
    """

    def content(item: object) -> object:
        if isinstance(item, Mapping):
            arrays = ((str(k), v.numpy() if hasattr(v, "numpy") else v) for k, v in item.items())
            # Invalid tensors are reported later, when they are read.
            with contextlib.suppress(ValueError, TypeError):
                return [(key, Tensor(array).digest) for key, array in arrays]
        with contextlib.suppress(OSError):
            return content_of(Path(item)) if isinstance(item, (str, os.PathLike)) else None
        return None

    shaping = shaping_options(options, ignored=("python", "tvm", "all", "trust"))
    if own_files := own_files_of(options):  # A mended file can be tried with the same folder too.
        shaping["imports"] = list(map(os.path.basename, own_files))
    shaping |= {"test": "a function"} if callable(options.test) else {}
    return digest_of(hashlib.sha1(program).hexdigest(), list(map(content, tensors)), shaping)
