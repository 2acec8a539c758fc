"""Tells whose an output folder is, and which release of relayreduce wrote a cache."""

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

# These change how long a job takes or where it goes, but not what it finds.
_INCIDENTAL = ("jobs", "force", "max_time")


@functools.cache
def own_build() -> str:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha1(b"".join(map(Path.read_bytes, sources))).hexdigest()[:16]


def content_of(path: Path) -> object:
    """Returns None for what is no regular file: reading a pipe would empty it."""
    if not os.path.isfile(path):
        return None
    if path.stat().st_size > MAX_TENSOR_BYTES:  # It would take too long to read.
        return path.stat().st_size, path.stat().st_mtime_ns
    digest = hashlib.sha1(usedforsecurity=False)
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


def shaping_options(options: Options, ignored: Iterable[str] = ()) -> dict[str, object]:
    """The options that differ from their defaults, each in one spelling.

    So a release that gains an option gives the same ids and stamps as before.
    """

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
    given["skip"] = sorted(set(options.skip))
    return {name: value for name, value in given.items() if value != usual[name]}


def job_id(program: bytes, tensors: Iterable[object], options: Options) -> str:
    """Hashes what the user gave, and never our reading of it. Each of `tensors` is a path or arrays.

    The TVM is no part of it, so that a fix can be tried into the same folder.
    """

    def content(item: object) -> object:
        if isinstance(item, Mapping):
            arrays = ((str(k), v.numpy() if hasattr(v, "numpy") else v) for k, v in item.items())
            with contextlib.suppress(
                ValueError, TypeError
            ):  # Reading them will tell what is wrong.
                return [(key, Tensor(array).digest) for key, array in arrays]
        with contextlib.suppress(OSError):
            return content_of(Path(item)) if isinstance(item, (str, os.PathLike)) else None
        return None

    shaping = shaping_options(options, ignored=("python", "tvm", "all", "trust"))
    shaping |= {"test": "a function"} if callable(options.test) else {}
    return digest_of(hashlib.sha1(program).hexdigest(), list(map(content, tensors)), shaping)
