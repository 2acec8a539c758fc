"""Recognises Relax modules that hold TIR kernels, which shrink together with the graph."""

from relayreduce.formats import relax, tir
from relayreduce.formats.source import Source

SUFFIXES = (".py",)


def recognises(source: Source) -> bool:
    return relax.recognises(source) and tir.recognises(source)
