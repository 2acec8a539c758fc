"""Recognises TIR kernels in TVMScript, whether alone, with a schedule, or called from Relax."""

import re

from relayreduce.formats.source import Source

SUFFIXES = (".py",)
# The spellings of TVMs after 0.27 are recognised too, so that the refusal can name them.
_KERNEL = re.compile(r"@Ts?\.(?:prim_func|function)\b")


def recognises(source: Source) -> bool:
    return bool(_KERNEL.search(source.text.text))
