#!/usr/bin/env python3
"""Write inputs.npz and params.npz for a convolutional network whose weights are too large to keep.

Usage: make_weights.py CASE_DIR OUT_DIR
Copies the case to OUT_DIR. Main's first parameter is the input; the others get seeded weights.
"""

from __future__ import annotations

import shutil
import sys
from pathlib import Path

import numpy as np
from stock import Case  # before tvm
from tvm import relay

GAMMA, VARIANCE = 1, 4  # argument positions of nn.batch_norm


def main(case_dir: Path, out_dir: Path) -> None:
    function = Case.load(case_dir / "bug.relay").module["main"]
    nodes: list[relay.Expr] = []
    relay.analysis.post_order_visit(function, nodes.append)
    norms = [n for n in nodes if isinstance(n, relay.Call) and n.op.name == "nn.batch_norm"]
    positive = {call.args[i].name_hint for call in norms for i in (GAMMA, VARIANCE)}
    rng = np.random.default_rng(0)

    def draw(param: relay.Var, is_input: bool) -> np.ndarray:
        shape = [int(size) for size in param.checked_type.shape]
        if is_input:
            return rng.uniform(-1, 1, shape)
        if param.name_hint in positive:
            return rng.uniform(0.9, 1.1, shape)
        return rng.normal(size=shape) * (np.sqrt(2 / np.prod(shape[1:])) if shape[1:] else 0.05)

    first, *rest = function.params
    out_dir.mkdir(parents=True, exist_ok=True)
    for name in ("bug.relay", "case.json"):
        shutil.copyfile(case_dir / name, out_dir / name)
    np.savez(out_dir / "inputs.npz", **{first.name_hint: draw(first, True).astype("float32")})
    np.savez(
        out_dir / "params.npz", **{p.name_hint: draw(p, False).astype("float32") for p in rest}
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
