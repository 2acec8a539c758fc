"""Recognises frozen TensorFlow graphs and SavedModels."""

import re

from relayreduce.formats.pasted import decode
from relayreduce.formats.source import Source

SUFFIXES = (".pb", ".pbtxt")
_OPENING_BYTES = 1 << 16
_TEXT = re.compile(r"\s*(?:#.*\n\s*)*(?:node|library|versions)\s*(?::\s*)?[{<\[]")


def is_text(source: Source) -> bool:
    """Returns whether the source is a GraphDef in protobuf's text format."""
    return bool(_TEXT.match(decode(source.data[:_OPENING_BYTES]).text))


def recognises(source: Source) -> bool:
    is_binary = source.data[:1] == b"\n" and b"\x12\x0bPlaceholder" in source.data
    return source.suffix in SUFFIXES or is_binary or is_text(source)
