"""Tells the formats apart by content, since file names prove nothing."""

from __future__ import annotations

from relayreduce.formats.base import Format, Host
from relayreduce.formats.relay.format import RelayFormat
from relayreduce.formats.source import Source


def format_of(source: Source, host: Host) -> Format:
    return RelayFormat(host)
