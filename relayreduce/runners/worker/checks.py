"""Runs one check of a side: builds the program, unless a recent build is cached, and runs it."""

from __future__ import annotations

import os
import zlib
from collections.abc import Callable
from typing import Any

from relayreduce.cache import Cache
from relayreduce.pieces import LARGE_BYTES
from relayreduce.runners.messages import ONCE, Built, Payload, Runs
from relayreduce.runners.worker.poison import run_poisoned
from relayreduce.workers.remote.messages import Arrays, Outputs, perform
from relayreduce.workers.remote.server import note


def build_and_run(
    build: Callable[[], Built], builds: Cache[Built], key: str, payload: Payload, runs: Runs
) -> list[Outputs]:
    note({"phase": "compile"})
    built = builds.fetch(key, build)
    note({"phase": "run"})
    os.ftruncate(2, 0)
    inputs = payload["inputs"]
    repeats = runs["count"]
    if runs["poison"] and (once := run_poisoned(lambda: built(inputs, 1), runs["poison"])):
        return once
    if repeats == 1 or sum(array.nbytes for array in inputs.values()) <= LARGE_BYTES:
        return built(inputs, repeats)
    return _one_by_one(built, inputs, repeats)


def _one_by_one(built: Built, inputs: Arrays, repeats: int) -> list[Outputs]:
    """Returns the first run and the first that differs. Executors run in turn, as together they would fill memory."""

    def checksums(outputs: Outputs) -> list[int]:
        return [zlib.crc32(array.reshape(-1).view("u1")) for array in outputs]

    (first,) = built(inputs, 1)
    expected = checksums(first)
    for _ in range(repeats - 1):
        if checksums(later := built(inputs, 1)[0]) != expected:
            return [first, later]
        del later
    return [first]


def run_framework(payload: Payload, build: Callable[[Any], Built]) -> list[Outputs]:
    return build_and_run(lambda: build(perform(payload["load"])), Cache(1), "", payload, ONCE)


def bytes_of(*parts: Any) -> bytes:
    """Returns the bytes of a file that was sent to the worker as arrays."""
    return b"".join(part.data for part in parts)
