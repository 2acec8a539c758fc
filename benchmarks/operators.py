"""Compares every operator of the reference with TVM, torch and onnxruntime, on drawn calls.

It exits with 1 if a disagreement has no class, if one that is classed as open would be filed as a
bug, or if a fault of TVM does not show on a stock build.
"""

import argparse
import collections
import contextlib
import re
import shelve
import sys

from differential.comparing import calls, compare_all, filed, not_on_stock
from differential.observing import observer


def show(tally, objections):
    for what, count in sorted(tally.counts.items()):
        print(f"{count:7} {what}")
    for known, cases in sorted(
        tally.classed.items(), key=lambda item: (item[0].kind, item[0].name)
    ):
        dialects = collections.Counter(case.call.name.split("/")[0] for case in cases)
        print(f"{len(cases):7} {known.kind}: {known.name} {dict(dialects)}. {known.reason}")
    for heading, cases in objections.items():
        print(f"{len(cases):7} disagreements {heading}", *cases, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", required=True, help="has TVM 0.27")
    parser.add_argument("--torch", required=True, help="is a Python that has torch")
    parser.add_argument("--first", type=int, default=0, help="is the first seed")
    parser.add_argument("--seeds", type=int, default=40, help="each gives a call of each operator")
    parser.add_argument("--only", default="", help="is a pattern of the operators to take")
    parser.add_argument("--keep", help="is a file for the others' results, to use them again")
    options = parser.parse_args()
    seeds = range(options.first, options.first + options.seeds)
    drawn = calls(seeds, re.compile(options.only).search)
    with (
        observer({"0.19": sys.executable, "0.27": options.python}, options.torch) as others,
        shelve.open(options.keep) if options.keep else contextlib.nullcontext({}) as kept,
    ):
        tally = compare_all(drawn, others, kept)
        objections = {
            "have no class": tally.unclassed,
            "are open, yet filed": filed(tally, others),
            "are TVM's, yet not on a stock build": not_on_stock(tally, others),
        }
    show(tally, objections)
    return int(any(objections.values()))


if __name__ == "__main__":
    sys.exit(main())
