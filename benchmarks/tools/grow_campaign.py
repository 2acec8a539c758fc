#!/usr/bin/env python3
"""Grow a night's findings from cores: many cases of each bug, mixed with healthy and broken files.

Usage: grow_campaign.py OUT_DIR CORE_DIR... [--cases N] [--ops N]
Writes OUT_DIR/findings, and OUT_DIR/truth.json with the core of each. It carries on where it stopped.
"""

from __future__ import annotations

import argparse
import functools
import json
from pathlib import Path

import grow
import numpy as np
from stock import Case, observe, relay, tvm

HEALTHY, BROKEN = "healthy", "broken"
DAMAGES = [
    lambda text: "",
    lambda text: text[: len(text) // 2],
    lambda text: text.replace("reshape(", "reshaep("),
    lambda text: "Segmentation fault (core dumped)\n",
]


def plan(cores: list[Path], count: int) -> list[Path | str]:
    kinds = [HEALTHY] * (count // 10) + [BROKEN] * (count // 20)
    kinds += [cores[at % len(cores)] for at in range(count - len(kinds))]
    return [kinds[at] for at in np.random.default_rng(0).permutation(count)]


def quick_to_check(folder: Path) -> Case:
    """The core, on sides that skip LLVM's optimiser, which is most of the cost of a draw."""
    core = Case.load(folder / "core.relay")
    core.facts.pop("float64", None)
    for side in ("good", "bad"):
        core.facts[side] |= {"target": "llvm -opt-level=0", "config": {"tir.disable_assert": True}}
    return core


def without_bug(core: Case, seed: int, ops: int) -> Case:
    """The program around the core, with the core's right outputs in its place."""
    outputs = observe(core, core.facts["good"]).outputs
    return grow.grow(core, seed, ops, 0, [np.nan_to_num(output) for output in outputs])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("cores", type=Path, nargs="+")
    parser.add_argument("--cases", type=int, default=200)
    parser.add_argument("--ops", type=int, default=24)
    args = parser.parse_args()
    # These change no build, and each fork inherits what they set up.
    compiler = relay.backend.te_compiler
    compiler.libinfo = functools.cache(compiler.libinfo)
    relay.build(tvm.IRModule.from_expr(relay.abs(relay.var("x", shape=[1]))), "llvm")
    tvm.te.placeholder((1,))

    truth = {}
    for number, kind in enumerate(plan(args.cores, args.cases)):
        folder, seed = args.out / "findings" / f"{number:03}", 1000 + 100 * number
        truth[folder.name] = Path(kind).name
        if folder.exists():
            continue
        core = quick_to_check(kind if isinstance(kind, Path) else args.cores[0])
        if isinstance(kind, Path):
            case = grow.first_draw_with_bug(core, range(seed, seed + 100, 2), args.ops, 0)
        else:
            case = without_bug(core, seed, args.ops)
        grow.write(case, folder)
        if kind == BROKEN:
            program = folder / "bug.relay"
            program.write_text(DAMAGES[number % len(DAMAGES)](program.read_text()))
    (args.out / "truth.json").write_text(json.dumps(truth, indent=1) + "\n")


if __name__ == "__main__":
    main()
