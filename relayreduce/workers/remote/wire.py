"""Encodes messages between host and worker as JSON frames, with arrays as .npy. Pickle is never used."""

from __future__ import annotations

import base64
import importlib
import io
import json
import os
import struct
import tempfile
from collections.abc import Callable
from typing import IO, Any

import numpy as np

from relayreduce.pieces import LARGE_BYTES
from relayreduce.workers.remote.stand_ins import FunctionName

INLINE_BYTES = 1 << 14  # Larger arrays than this travel as files.
_HEADER = struct.Struct("<Q")


def storable(array: Any) -> Any:
    """Returns an array that .npy can hold. A dtype that numpy lacks is stored as a record field of that name."""
    if array.dtype.kind == "O":
        return array.astype(str)
    is_foreign = array.dtype.isbuiltin == 2
    return array.view([(array.dtype.name, f"u{array.dtype.itemsize}")]) if is_foreign else array


def restored(array: Any) -> Any:
    if len(array.dtype.names or ()) != 1:
        return array
    ml_dtypes = importlib.import_module("ml_dtypes")
    return array.view(getattr(ml_dtypes, array.dtype.names[0], array.dtype))


def inline(array: Any) -> dict[str, str]:
    buffer = io.BytesIO()
    np.save(buffer, storable(array), allow_pickle=False)
    return {"$npy": base64.b64encode(buffer.getvalue()).decode()}


def handed_over(array: Any, folder: str) -> dict[str, str]:
    """Encodes an array for a single reader. A large array goes into a file, which that reader deletes."""
    if array.nbytes <= INLINE_BYTES:
        return inline(array)
    descriptor, path = tempfile.mkstemp(".npy", dir=folder)
    with os.fdopen(descriptor, "wb") as file:
        np.save(file, storable(array), allow_pickle=False)
    return {"$once": path}


def mapped(path: str) -> Any:
    """Returns an array whose pages are read when they are needed, and shared with other processes."""
    return restored(np.asarray(np.load(path, mmap_mode="c")))


def _revive(item: dict[str, Any]) -> Any:
    if "$function" in item:
        return FunctionName(*item["$function"])
    if "$npy" in item:
        return restored(np.load(io.BytesIO(base64.b64decode(item["$npy"]))))
    if "$shared" in item:
        return mapped(item["$shared"])
    if "$once" in item:
        is_large = os.path.getsize(item["$once"]) > LARGE_BYTES
        array = mapped(item["$once"]) if is_large else restored(np.load(item["$once"]))
        os.unlink(item["$once"])
        return array
    return item


def frame(message: Any, encode: Callable[[Any], Any] | None = None) -> bytes:
    body = json.dumps(message, default=encode).encode()
    return _HEADER.pack(len(body)) + body


def send(stream: IO[bytes], data: bytes) -> None:
    stream.write(data)
    stream.flush()


def receive(stream: IO[bytes]) -> Any:
    """Returns the next message. Raises EOFError once the other end is gone."""
    header = stream.read(_HEADER.size)
    if len(header) < _HEADER.size:
        raise EOFError
    (length,) = _HEADER.unpack(header)
    body = stream.read(length)
    if len(body) < length:
        raise EOFError
    return json.loads(body, object_hook=_revive)
