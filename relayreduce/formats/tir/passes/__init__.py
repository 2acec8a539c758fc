"""Lists the search passes for kernels. A pass may propose an invalid kernel, since the interpreter checks each one."""

from __future__ import annotations

from functools import partial
from typing import Any

from relayreduce.formats.tir.passes import buffers, expressions, names, sizes, statements, steps
from relayreduce.formats.tir.passes.change import Move, edits
from relayreduce.search.passes import PASSES, STRAND, Pass
from relayreduce.search.rescue import Rescue


def _of(name: str, summary: str, move: Move, **flags: Any) -> Pass:
    return Pass(f"tir-{name}", f"in a kernel, {summary}", partial(edits, move=move), **flags)


_SOME = Rescue(2, 0)

# fmt: off
KERNEL_PASSES = (
    _of("hints", "drop attributes and declared regions", statements.drop_hints, is_structural=True),
    _of("large", "shrink large extents first", sizes.cap_if_large, is_structural=True),
    _of("steps", "drop steps of the schedule", steps.drop, is_structural=True),
    _of("outputs", "make a buffer the only output", buffers.outputs, is_structural=True),
    _of("cut", "make a buffer an input", buffers.cut, is_structural=True),
    _of("statements", "drop statements and other functions", statements.drop, is_structural=True),
    _of("unused", "drop unused buffers and parameters", statements.drop_unused, is_structural=True),
    _of("static", "fix symbolic sizes", sizes.make_static),
    _of("cap", "shrink all extents at once", sizes.cap, rescue=_SOME),
    _of("unwrap", "write a block, a branch or a variable as what it holds", statements.unwrap),
    _of("loops", "replace a loop by one iteration", statements.unloop),
    _of("plain", "make loops serial, and drop keywords", statements.plain),
    _of("expressions", "replace an expression by an operand or a number", expressions.simplify),
    _of("factors", "shrink the factors of the schedule", steps.shrink),
    _of("sizes", "shrink extents and shapes", sizes.shrink),
    _of("crop", "keep the one slice of a buffer that is used", buffers.crop),
    _of("ranks", "drop axes of size 1", sizes.drop_axes),
    _of("numbers", "shrink numbers", expressions.shrink_numbers),
    _of("names", "replace names that tell what it is for", names.rename, is_cosmetic=True),
)
# fmt: on

ALONE = (*KERNEL_PASSES, *(p for p in PASSES if p.name in ("dtypes", "values")))
_AFTER_CAP = [p.name for p in PASSES].index("cap") + 1
UNDER_RELAX = (*PASSES[:_AFTER_CAP], STRAND, *KERNEL_PASSES, *PASSES[_AFTER_CAP:])
