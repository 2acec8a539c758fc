"""Checks each Relay program of a folder in one process, as a fuzzer's loop does.

Usage: fuzz_loop.py FOLDER ours | stock | clean. The stock loop builds and runs each program at levels 0 and 3.
`clean` keeps the first hundred programs on which those two agree, and deletes the others.
"""

import multiprocessing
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
    results = []
    for level in (0, 3):
        module = relay.parse(program.read_text())
        with tvm.transform.PassContext(opt_level=level):
            result = relay.create_executor("graph", module, params=params).evaluate()(**inputs)
        results.append([x.numpy() for x in ([result] if hasattr(result, "numpy") else result)])
    for good, bad in zip(*results, strict=True):
        np.testing.assert_allclose(bad, good, rtol=1e-3, atol=1e-3)


def keep_clean(programs):
    import tvm.relay  # noqa: F401  # Each forked process then has it.

    kept = 0
    for program in programs:
        process = multiprocessing.get_context("fork").Process(target=on_stock_tvm, args=[program])
        if kept < 100:
            process.start()
            process.join()
        if process.exitcode == 0:
            kept += 1
        else:
            program.unlink()


if __name__ == "__main__":
    programs = sorted(Path(sys.argv[1]).glob("*.relay"))
    if sys.argv[2] == "clean":
        keep_clean(programs)
    else:
        for program in programs:
            (with_relayreduce if sys.argv[2] == "ours" else on_stock_tvm)(program)
