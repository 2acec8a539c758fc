"""Measures the repro.py of each output folder under the given ones, and runs it on stock TVM."""

import argparse
import ast
import json
import statistics
import subprocess
import sys
from pathlib import Path


def lines_of(text):
    return sum(bool(line.strip()) for line in text.splitlines())


def data_lines(text):
    """Counts the lines of the statements that hold the program and its tensors."""
    names = {"SOURCE", "model", "graph", "meta", "inputs", "params", "expected"}
    held = set()
    for node in ast.walk(ast.parse(text)):
        is_data = isinstance(node, ast.Assign) and (
            ast.unparse(node.targets[0]) in names or "relay.parse(" in ast.unparse(node.value)
        )
        if (is_data and "run(" not in ast.unparse(node)) or isinstance(node, ast.ClassDef):
            held.update(
                text.splitlines()[at] and at for at in range(node.lineno - 1, node.end_lineno)
            )
    return len(held - {""})


def problems_of(folder, python):
    def code(*command):
        return subprocess.run(command, cwd=folder, capture_output=True).returncode

    if code(sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "repro.py"):
        yield "ruff objects"
    if code(python, "-m", "pytest", "-p", "no:cacheprovider", "repro.py") in (0, 2, 4, 5):
        yield "pytest does not fail"
    cures = json.loads((folder / "report.json").read_text())["cures"]
    if cures and code(python, "repro.py", "--workaround"):
        yield "the workaround fails"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--relax-python", required=True, help="has TVM 0.27 and pytest")
    options = parser.parse_args()
    totals, extras = [], []
    for report in sorted(path for x in options.folders for path in x.rglob("report.json")):
        is_old = json.loads(report.read_text())["environment"]["tvm"].startswith("0.19")
        text = report.with_name("repro.py").read_text()
        totals.append(lines_of(text))
        extras.append(totals[-1] - data_lines(text))
        problems = problems_of(report.parent, sys.executable if is_old else options.relax_python)
        print(report.parent, totals[-1], extras[-1], *problems, sep="; ", flush=True)
    print(f"{len(totals)} scripts have a median of {statistics.median(totals)} lines.")
    print(f"At most {max(extras)} lines hold neither the program nor its tensors.")


if __name__ == "__main__":
    main()
