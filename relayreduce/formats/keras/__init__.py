"""Recognises Keras 2 models, which are shrunk layer by layer."""

from relayreduce.formats.source import Source

SUFFIXES = (".h5", ".keras")


def recognises(source: Source) -> bool:
    data = source.data
    return data.startswith(b"\x89HDF") or (data.startswith(b"PK") and b"config.json" in data)
