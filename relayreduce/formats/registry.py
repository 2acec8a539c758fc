"""Tells the formats apart by content, since file names prove little. Each is imported on demand."""

from __future__ import annotations

import re
from importlib import import_module

from relayreduce.formats.base import Format, Host
from relayreduce.formats.pasted import decode
from relayreduce.formats.source import Source
from relayreduce.formats.tested import Tested

_SNIFFED_BYTES = 1 << 22
_FORMATS = {
    "relay": "RelayFormat",
    "relax": "RelaxFormat",
    "onnx": "OnnxFormat",
    "keras": "KerasFormat",
    "tensorflow": "TensorFlowFormat",
}


def _kind(source: Source) -> str:
    data, suffix = source.data, source.path.suffix if source.path else ""
    if data.startswith(b"\x89HDF") or (data.startswith(b"PK") and b"config.json" in data):
        return "keras"
    if suffix in (".pb", ".pbtxt") or (source.path and source.path.is_dir()):
        return "tensorflow"
    if suffix == ".onnx" or re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", data):
        return "onnx"
    text = decode(data[:_SNIFFED_BYTES] + data[_SNIFFED_BYTES:][-_SNIFFED_BYTES:]).text
    if re.match(r"\s*node \{", text) or (data[:1] == b"\n" and b"\x12\x0bPlaceholder" in data):
        return "tensorflow"
    return "relax" if "@R.function" in text else "relay"


def format_of(source: Source, host: Host) -> Format:
    kind = _kind(source)
    form: Format = getattr(import_module(f"relayreduce.formats.{kind}.format"), _FORMATS[kind])(
        host
    )
    return form if host.options.test is None else Tested(form, host.options.test)
