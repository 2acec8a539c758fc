"""Recognises Relax modules that are written as TVMScript."""

from relayreduce.formats.source import Source

SUFFIXES = (".py",)


def recognises(source: Source) -> bool:
    return "@R.function" in source.text.text
