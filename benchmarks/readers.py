"""Reads and writes back other people's programs, and counts those that come back the same.

Usage: readers.py CLONE WORK [SUITE...]
CLONE is a git clone of apache/tvm. The programs are made in WORK, once.
"""

import argparse
import collections
import json
import random
import subprocess
import sys
from pathlib import Path

from suites import onnx_models

import relayreduce
from relayreduce.formats.registry import read_program
from relayreduce.formats.source import Source
from relayreduce.options import Options
from relayreduce.workers import Workers
from relayreduce.workers.environments import python_with_tvm
from relayreduce.workers.host import Host

SCRIPTS = Path(__file__).parent / "suites"
COMMITS = {"0.19": "c4dc0c29ff", "0.27": "5d4dc87213"}
# By name: the TVM, the script that makes the programs, and their files.
MODULES = {
    "relay-saved": ("0.19", "relay_programs", "*.json"),
    "relay-astext": ("0.19", "relay_programs", "*.astext"),
    "relay-printed": ("0.19", "relay_programs", "*.print"),
    "relax-0.19": ("0.19", "relax_programs", "*.py"),
    "relax-0.27": ("0.27", "relax_programs", "*.py"),
}
SUITES = [*MODULES, "onnx", "check-0.19", "check-0.27"]
ROUTINE_NOTES = ("added the version header", "is the one that is run")


def python_of(release):
    with Workers() as workers:
        return sys.executable if release == "0.19" else python_with_tvm(release, workers, print)


def made(options, release, script):
    count = [str(options.modules)] if script == "relax_programs" else []
    out, tests = options.work / "-".join([script, release, *count]), options.work / f"tvm-{release}"
    if not out.exists():
        tests.mkdir(parents=True, exist_ok=True)
        archive = subprocess.check_output(
            ["git", "-C", options.clone, "archive", COMMITS[release], "tests/python"]
        )
        subprocess.run(["tar", "-x", "-C", tests], input=archive, check=True)
        out.mkdir()
        command = [python_of(release), SCRIPTS / f"{script}.py", tests, out, *count]
        subprocess.run(command, check=True, capture_output=True)
    return out


def written_back(path, workers, python):
    """The bytes or else the refusal, and the notes. TVM's tests call packed functions, so they are trusted."""
    notes = []
    host = Host(workers, Options(python=python, trust=True), notes.append)
    try:
        program = read_program(Source.read(path), host)
        data = program.form.file(program.graph)
    except relayreduce.RelayReduceError as error:
        return "refused", [str(error)]
    except Exception as error:
        return "traceback", [repr(error)]
    return data, [note for note in notes if not note.endswith(ROUTINE_NOTES)]


def outcome(data, notes, is_same):
    if isinstance(data, str):
        return data, notes
    return "equal" if is_same else "changed, with a note" if notes else "changed silently", notes


def modules(options, release, script, pattern):
    folder, python = made(options, release, script), python_of(release)
    paths = sorted(folder.glob(pattern))
    if (coverage := folder / "coverage.txt").exists():
        print(coverage.read_text())
    with Workers() as workers:
        results = [written_back(path, workers, python) for path in paths]
    pairs = []
    for path, (data, _) in zip(paths, results, strict=True):
        (written := Path(f"{path}.written")).write_bytes(b"" if isinstance(data, str) else data)
        # TVM's printer rounds floats, so a text may equal its own full print and not the module.
        twins = {".astext": [".json", ".astext"], ".print": [".json", ".astext"]}
        originals = [path.with_suffix(suffix) for suffix in twins.get(path.suffix, [path.suffix])]
        pairs.append([list(map(str, originals)), str(written)])
    verdicts = options.work / "same.json"
    command = [python, SCRIPTS / "same_module.py", verdicts]
    subprocess.run(command, input=json.dumps(pairs).encode(), check=True, capture_output=True)
    same = json.loads(verdicts.read_text())
    return {p.name: outcome(*result, s) for p, result, s in zip(paths, results, same, strict=True)}


def models(options):
    if not (folder := options.work / "onnx").exists():
        onnx_models.save_all(folder)
    return sorted(folder.glob("*/model.onnx"))


def onnx_written_back(options):
    outcomes = {}
    with Workers() as workers:
        for path in models(options):
            data, notes = written_back(path, workers, None)
            is_same = isinstance(data, bytes) and onnx_models.structure(
                data
            ) == onnx_models.structure(path.read_bytes())
            outcomes[path.parent.name] = outcome(data, notes, is_same)
    return outcomes


def checked(path, python):
    """A failure is right if stock TVM does not give the outputs that onnx's test expects."""
    try:
        result = relayreduce.check(
            path, path.with_name("test_data_set_0"), explain=True, python=python, jobs=1
        )
    except relayreduce.RelayReduceError as error:
        return "refused", [str(error)]
    except Exception as error:
        return "traceback", [repr(error)]
    symptom = [str(result.report["symptom"]), str(result.report.get("bad"))]
    if result.fails and result.verdict == "unsupported":
        return "unsupported", symptom
    stock_error = path.with_name("stock.txt").read_text()
    if result.fails == bool(stock_error):
        return "right", symptom
    kind = "false alarm" if result.fails else "missed"
    return kind, [*symptom, str(result.verdict), stock_error[-300:]]


def onnx_checked(options, python):
    paths = sorted(random.Random(0).sample(models(options), options.checks))
    command = [python, SCRIPTS / "onnx_on_stock.py", *(path.parent for path in paths)]
    subprocess.run(command, check=True, capture_output=True)
    return {path.parent.name: checked(path, python) for path in paths}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("suites", nargs="*", default=SUITES)
    parser.add_argument("--modules", type=int, default=300, help="how many Relax modules to read")
    parser.add_argument("--checks", type=int, default=40, help="how many models to check")
    options = parser.parse_args()
    for suite in options.suites:
        if suite in MODULES:
            outcomes = modules(options, *MODULES[suite])
        elif suite == "onnx":
            outcomes = onnx_written_back(options)
        else:
            outcomes = onnx_checked(options, python_of(suite.removeprefix("check-")))
        (options.work / f"{suite}.json").write_text(json.dumps(outcomes, indent=1))
        counts = collections.Counter(kind for kind, _ in outcomes.values()).most_common()
        print(
            f"{suite}: {len(outcomes)};",
            "; ".join(f"{k} {n} ({n / len(outcomes):.1%})" for k, n in counts),
            flush=True,
        )


if __name__ == "__main__":
    main()
