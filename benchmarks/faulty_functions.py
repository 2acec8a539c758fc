"""Counts the cores of the corpus whose suspects hold the line that `corpora/faulty-functions.json` gives."""

import json
import sys
from pathlib import Path

from cases import key_of, side_words

import relayreduce

CORPORA = Path(__file__).parent.parent / "corpora"


def holds(suspect, label):
    first, last = suspect["lines"] or (0, 0)
    return suspect["file"] == label["file"] and first <= label["line"] <= last


def main():
    labels = json.loads((CORPORA / "faulty-functions.json").read_text())
    first = listed = 0
    for name, label in labels.items():
        if sys.argv[1:] and name not in sys.argv[1:]:
            continue
        core = CORPORA / "cores" / name
        sides = {side: side_words(key_of(core)[side]) for side in ("good", "bad")}
        suspects = relayreduce.shrink(core / "core.relay", **sides, jobs=1).report["suspects"][:3]
        hits = [holds(suspect, label) for suspect in suspects]
        first += any(hits[:1])
        listed += any(hits)
        print(
            name,
            hits,
            [suspect["function"] or suspect["file"] for suspect in suspects],
            label["function"],
            flush=True,
        )
    print(f"of {len(labels)}: first suspect {first}, among the first three {listed}")


if __name__ == "__main__":
    main()
