"""Checks each Relay program of a folder in one process, as a fuzzer's loop does.

Usage: fuzz_loop.py FOLDER ours | stock. The stock loop builds and runs each program at levels 0 and 3.
"""

import contextlib
import sys
from pathlib import Path

import numpy as np


def tensors_of(program):
    return [dict(np.load(program.with_suffix(suffix))) for suffix in (".npz", ".params.npz")]


def with_relayreduce(program):
    import relayreduce

    relayreduce.check(program, *tensors_of(program), jobs=1)


def on_stock_tvm(program):
    import tvm
    from tvm import relay

    inputs, params = tensors_of(program)
    for level in (0, 3):
        module = relay.parse(program.read_text())
        with contextlib.suppress(tvm.TVMError), tvm.transform.PassContext(opt_level=level):
            relay.create_executor("graph", module, params=params).evaluate()(**inputs)


if __name__ == "__main__":
    check = with_relayreduce if sys.argv[2] == "ours" else on_stock_tvm
    for program in sorted(Path(sys.argv[1]).glob("*.relay")):
        check(program)
