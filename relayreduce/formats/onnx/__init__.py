"""Recognises ONNX models, which are shrunk as ONNX so that a bug in the importer survives."""

import re

from relayreduce.formats.source import Source

SUFFIXES = (".onnx",)


def recognises(source: Source) -> bool:
    starts_as_model = re.match(rb"\x08[\x01-\x20][\x12\x1a\x22\x28\x32\x3a\x42]", source.data)
    return source.suffix in SUFFIXES or (bool(starts_as_model) and source.suffix != ".pb")
