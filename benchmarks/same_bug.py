"""Counts the results whose repro.py fails on the TVM with the bug and passes once it is mended.

The sets are `seeded` (one wrong token in TVM 0.19 or 0.27), `fixed` (real bugs of 0.25 that 0.27 does
not have) and `passes` (a second bug in a Relay pass that has a real one). Run it with a Python that
has TVM 0.19, onnx and onnxruntime.
"""

import argparse
import hashlib
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from tools import same_bug_models as models
from tools import same_bug_passes as passes

SEED_FAULTS = Path(__file__).absolute().parent / "tools/seed_faults.py"
FAULTS = Path(__file__).parent.parent / "corpora/same-bug/faults.json"
EACH = 10  # So many faults are drawn for each of the two layers of each of the two TVMs.


class Case(NamedTuple):
    name: str
    folder: Path
    broken: Path
    mended: Path
    bad_side: str = ""


def run(*words, seconds=900, **options):
    try:
        return subprocess.run(words, capture_output=True, text=True, timeout=seconds, **options)
    except subprocess.TimeoutExpired:
        return subprocess.CompletedProcess(words, 124, "", f"no end after {seconds} s")


def last_line(done) -> str:
    return (done.stderr.strip() or done.stdout.strip()).rpartition("\n")[2][:120]


def written(source, name, options) -> Path:
    folder = options.work / "cases" / name
    if not (folder / "inputs.npz").exists():
        source.write(name, folder)
    return folder


def broken(python, fault, options) -> Path:
    """An interpreter whose TVM has the fault. Its path does not give the fault away."""
    text = json.dumps(fault)
    home = options.work / "tvms" / hashlib.sha256(text.encode()).hexdigest()[:12]
    if not (home / "complete").exists():
        subprocess.run([python, SEED_FAULTS, "break", text, home], check=True)
        (home / "complete").touch()
    return home / "bin/python"


def seeded_cases(options) -> Iterator[Case]:
    pythons = {"0.19": Path(sys.executable), "0.27": options.python_27}
    networks = {name: written(models, name, options) for name in models.NETWORKS}
    file = FAULTS if options.seed is None else options.work / f"faults-{options.seed}.json"
    if not file.exists():
        # A draw that was stopped goes on from this file.
        partial = options.work / f"{file.stem}.partial"
        for python in pythons.values():
            draw = [python, SEED_FAULTS, "draw", partial, str(options.seed or 0), str(EACH)]
            subprocess.run([*draw, *networks.values()], check=True)
        shutil.move(partial, file)
    for name, fault in json.loads(file.read_text()).items():
        python = pythons[fault["release"]]
        yield Case(name, networks[fault["network"]], broken(python, fault, options), python)


def fixed_cases(options) -> Iterator[Case]:
    for name in models.FIXED:
        yield Case(name, written(models, name, options), options.python_25, options.python_27)


def pass_cases(options) -> Iterator[Case]:
    python = Path(sys.executable)
    for name, (fault, side, *_) in passes.PASSES.items():
        folder = written(passes, name, options)
        yield Case(name, folder, broken(python, fault, options), python, side)


SETS = {"seeded": seeded_cases, "fixed": fixed_cases, "passes": pass_cases}


def objection(case, *script, cwd=None) -> str:
    """Why the script does not show the case's bug, or nothing if it does."""
    if not run(case.broken, *script, seconds=300, cwd=cwd).returncode:
        return "passes on the broken TVM"
    done = run(case.mended, *script, seconds=300, cwd=cwd)
    return f"fails on the mended TVM ({last_line(done)})" if done.returncode else ""


def check(case, options) -> tuple[bool, str]:
    why = objection(case, SEED_FAULTS, "check", case.folder, case.bad_side or "O3")
    return not why, why or "the original shows the bug"


def shrink(case, options) -> tuple[bool, str]:
    out = options.work / "out" / case.name
    shutil.rmtree(out, ignore_errors=True)
    out.parent.mkdir(exist_ok=True)
    words = [*case.folder.glob("bug.*"), "--inputs", case.folder / "inputs.npz"]
    if case.bad_side:
        words += ["--params", case.folder / "params.npz", "--good", "O0", "--bad", case.bad_side]
    words += ["--python", case.broken, "-o", out, "-j1", "-q", "--max-time", "200"]
    start = time.monotonic()
    done = run(options.relayreduce, "shrink", *words)
    seconds = f"{time.monotonic() - start:.0f} s"
    out = out if (out / "repro.py").exists() else out / "ir"
    if done.returncode or not (out / "repro.py").exists():
        return False, f"NO RESULT, exit {done.returncode} ({last_line(done)}); {seconds}"
    why = objection(case, out / "repro.py", cwd=out)
    report = json.loads((out / "report.json").read_text())
    columns = [
        f"NOT THE SAME, {why}" if why else "same bug",
        report.get("verdict") or report["symptom"]["kind"],
        " ".join(operator["op"] for operator in report["operators"]),
        f"{report['checks']} checks",
        seconds,
    ]
    return not why, "; ".join(columns)


def main():
    def path(text):
        return Path(text).absolute()

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("work", type=path, help="holds the cases, the broken TVMs and the results")
    add("sets", nargs="*", default=list(SETS), help=f"some of {list(SETS)}")
    add("--python-0.25", dest="python_25", type=path, required=True, help="has onnxruntime too")
    add("--python-0.27", dest="python_27", type=path, required=True, help="has onnxruntime too")
    add("--relayreduce", default=Path(sys.executable).with_name("relayreduce"), metavar="EXE")
    add("--only", nargs="+", metavar="NAME", help="runs only these cases")
    add("--seed", type=int, help="draws fresh faults into WORK, in place of the stored ones")
    add("--prepare", action="store_true", help="only makes the cases")
    add("--check", action="store_true", help="judges the originals, with no reducer")
    options = parser.parse_intermixed_args()
    if unknown := set(options.sets) - set(SETS):
        parser.error(f"there is no set {min(unknown)}")
    os.environ.update(TOPHUB_LOCATION="NONE", ORT_DISABLE_TELEMETRY="1")
    sets = {name: list(SETS[name](options)) for name in options.sets}
    if unknown := set(options.only or []) - {case.name for x in sets.values() for case in x}:
        parser.error(f"there is no case {min(unknown)} in these sets")
    for name, cases in sets.items():
        cases, count = [case for case in cases if case.name in (options.only or [case.name])], 0
        if options.prepare:
            print(f"{name}: {len(cases)} cases are ready")
        elif cases:
            for case in cases:
                is_same, line = (check if options.check else shrink)(case, options)
                count += is_same
                print(f"  {case.name}: {line}", flush=True)
            print(f"{name}: the same bug in {count} of {len(cases)}", flush=True)


if __name__ == "__main__":
    main()
