"""Recognises Relay's text format."""

from relayreduce.formats.source import Source

SUFFIXES = (".relay",)


def recognises(source: Source) -> bool:
    """Accepts any file that no other format has taken, since Relay is pasted into all kinds of text."""
    return True
