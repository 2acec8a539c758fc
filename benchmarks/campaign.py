"""Triages what `tools/grow_campaign.py` grew, and compares that with shrinking each case alone."""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

from measure import measured

COMMAND = [sys.executable, "-m", "relayreduce"]


def print_groups(summary, truth):
    print("| Listed as | Operators | Grown from |\n|---|---|---|")
    rows = [
        (", ".join(group["culprit_passes"]) or "no culprit", group["operators"], group["cases"])
        for group in summary["groups"]
    ]
    rows += [("rounding", group["operators"], group["cases"]) for group in summary["rounding"]]
    for apart in ("no_failure", "unreadable", "errors"):
        rows.append((apart, [], [entry["case"] for entry in summary[apart]]))
    for name, operators, cases in rows:
        origins = Counter(truth[case] for case in cases)
        counted = ", ".join(f"{count} {origin}" for origin, count in origins.most_common())
        print(f"| {name} | {' '.join(operators)} | {counted} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("grown", type=Path)
    parser.add_argument("--out", type=Path, default=Path("build/campaign"))
    parser.add_argument("--every", type=int, default=1, help="shrink only every Nth case alone")
    options = parser.parse_args()
    options.out.mkdir(parents=True)
    findings, triaged = options.grown / "findings", options.out / "triaged"
    truth = json.loads((options.grown / "truth.json").read_text())

    command = [*COMMAND, "triage", findings, "-o", triaged, "-j", 1, "-v"]
    together = measured(command, options.out / "triage.log")
    print_groups(json.loads((triaged / "triage.json").read_text()), truth)
    print(f"triage: {together['cpu']} CPU s; MB by quarter: {together['megabytes_by_quarter']}")

    # In the order of their cores, so that a sample holds each in proportion.
    sample, alone = sorted(truth, key=truth.get)[options.every // 2 :: options.every], 0
    for name in sample:
        case = [findings / name / "bug.relay", "--inputs", findings / name / "inputs.npz"]
        command = [*COMMAND, "shrink", *case, "-o", options.out / name, "-j", 1]
        alone += measured(command, options.out / f"{name}.log")["cpu"] * len(truth) / len(sample)
    print(f"alone: {alone:.0f} CPU s, from {len(sample)} of {len(truth)} cases")
    print(f"triage takes {together['cpu'] / alone:.2f} of that")


if __name__ == "__main__":
    main()
