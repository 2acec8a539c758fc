"""Tells a TVM whose TVMScript we cannot read from a program that is wrong."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import tvm

from relayreduce.workers.remote.messages import BuildFaultError

Parser = Callable[[str, Any], Any]
# Every TVM from 0.19 to 0.27 takes these. A program that holds the key needs what the sample does.
_SAMPLES = {
    "R.function": """
@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor(("n", 2), "float32")):
        with R.dataflow():
            y = R.abs(x)
            R.output(y)
        return y
""",
    "T.prim_func": """
@I.ir_module
class Module:
    @T.prim_func
    def main(x: T.Buffer((2,), "float32")):
        for i in range(2):
            x[i] = T.float32(1)
""",
}


def unreadable(what: str) -> BuildFaultError:
    return BuildFaultError(f"relayreduce cannot read TVMScript with TVM {tvm.__version__}: {what}")


@functools.lru_cache(None)
def _error_on(parse: Parser, sample: str) -> str:
    try:
        parse(sample, None)
    except Exception as error:
        return f"{type(error).__name__}: {str(error).strip()[-200:]}"
    return ""


@contextlib.contextmanager
def blame_checked(parse: Parser, text: str) -> Iterator[None]:
    """Lets an error of the block stand for `text` only if `parse` takes a sound program like it."""
    try:
        yield
    except Exception:
        for key, sample in _SAMPLES.items():
            if key in text and (cause := _error_on(parse, sample)):
                raise unreadable(f"a sound sample of its own fails too ({cause})") from None
        raise
