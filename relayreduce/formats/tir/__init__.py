"""Recognises TIR kernels in TVMScript, whether alone, with a schedule, or called from Relax."""

from relayreduce.formats.source import Source

SUFFIXES = (".py",)


def recognises(source: Source) -> bool:
    return "@T.prim_func" in source.text.text
