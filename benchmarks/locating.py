"""Measures the CPU that locating adds to a job, in stock checks of that job's case."""

import argparse
import contextlib
import os
import statistics
import sys
import tempfile
from pathlib import Path

import psutil
from cases import key_of, program_of, side_words
from measure import measured

import relayreduce
from relayreduce.job import pipeline


def cpu_of_tree():
    total, me = 0.0, psutil.Process()
    for process in (me, *me.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def time_outermost(module, name, seconds):
    """Adds the CPU of each call of a function to `seconds[name]`, and counts a call within a call once."""
    function = getattr(module, name)

    def timed(*arguments):
        setattr(module, name, function)
        before = cpu_of_tree()
        try:
            return function(*arguments)
        finally:
            seconds[name] += cpu_of_tree() - before
            setattr(module, name, timed)

    setattr(module, name, timed)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", type=Path)
    parser.add_argument("--relax-python", help="has TVM 0.27")
    options, seconds, shares = parser.parse_args(), {}, []
    time_outermost(pipeline, "located", seconds)
    with tempfile.TemporaryDirectory() as scratch:
        os.environ |= {"XDG_CACHE_HOME": scratch, "TVM_NUM_THREADS": "1"}
        for case in options.cases:
            key = key_of(case)
            python = options.relax_python if key.get("tvm") == "0.27" else sys.executable
            sides = {name: side_words(key[name]) for name in ("good", "bad")}
            seconds["located"] = 0
            relayreduce.shrink(
                program_of(case), case / "inputs.npz", **sides, python=python, jobs=1
            )
            check = [python, Path(__file__).with_name("rivals.py"), "stock-check", case, "", ""]
            stock = measured(check, Path(scratch, "log"))["cpu"]
            shares.append(seconds["located"] / stock)
            print(
                f"{case.name}: {seconds['located']:.2f} s; a stock check takes {stock} s",
                flush=True,
            )
    print(f"median {statistics.median(shares):.2f} stock checks, at most {max(shares):.2f}")


if __name__ == "__main__":
    main()
