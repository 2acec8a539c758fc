"""Measures the shrinking of kernels, the interpreter, and a text reducer beside them.

Usage: kernels.py CLONE WORK [SUITE...]
CLONE is a git clone of apache/tvm. Programs and results are kept in WORK.
"""

import argparse
import collections
import json
import random
import subprocess
import sys
from pathlib import Path

import readers
from measure import measured
from suites import random_kernels

import relayreduce
from relayreduce.find.tensors import supply
from relayreduce.formats.registry import read_program
from relayreduce.formats.source import Source
from relayreduce.graph import Edit
from relayreduce.graph.draws import RANGES, drawn
from relayreduce.options import Options
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.finding import judge
from relayreduce.oracle.runs import Effort, Mode
from relayreduce.oracle.sides import Side
from relayreduce.runners.selection import Runners
from relayreduce.workers import Workers
from relayreduce.workers.host import Host

HERE = Path(__file__).resolve().parent
CORPUS = HERE.parent / "corpora" / "tir"
SIDES = {
    "kernel-under-relax": [
        "--good",
        "tirx.disable_storage_rewrite=true",
        "--bad",
        "pipeline=default",
    ]
}
RIVALS_CASES = ("guarded-division", "shared-storage", "narrow-cast")
RANDOM_KERNELS = 200


def shrunk(case, options):
    out = options.work / f"{case.name}.reduced"
    files = [("--inputs", case / "inputs.npz"), ("--schedule", case / "schedule.txt")]
    command = [sys.executable, "-m", "relayreduce", "shrink", case / "bug.py", "-j1", "-o", out]
    command += [word for pair in files if pair[1].exists() for word in pair] + SIDES.get(
        case.name, []
    )
    subprocess.run(["rm", "-rf", out], check=True)
    cost = measured(
        [*command, "--python", readers.python_of("0.27")], options.work / f"{case.name}.log"
    )
    report = json.loads((out / "report.json").read_text())
    keys = "statements_before statements_after elements_after checks culprit_passes verdict"
    return {key: report[key] for key in keys.split()} | {
        key: cost[key] for key in ("cpu", "megabytes")
    }


def compared(workers, python, text, inputs=None):
    """How the interpreter and a stock build get on with a kernel, on the first valid tensors."""
    host = Host(workers, Options(python=python, trust=True), lambda note: None)
    try:
        program = read_program(Source("the kernel", text.encode()), host)
        form, blank = program.form, supply(program, inputs, None, host.say).graph
    except relayreduce.RelayReduceError as error:
        return "refused", str(error)
    missing = [node for node in blank.leaves if node.value is None]
    for attempt in range(len(RANGES)):
        graph = Edit(put=drawn(blank, missing, form.types(blank), form.rules, 0, attempt)).apply(
            blank
        )
        if not (flaws := form.rules.flaws(graph, None)) or not flaws[0].is_fatal:
            break
    if flaws:
        kind = (
            "undefined"
            if flaws[0].is_fatal
            else "unchecked"
            if flaws[0].kind == "unchecked"
            else "doubtful"
        )
        return kind, flaws[0].text
    runners = Runners(host, form, graph)
    sides = Side("interpreter"), runners.complete(Side())
    symptom = judge(
        *(runners.run(graph, side, Effort(Mode.STOCK, 60)) for side in sides), Tolerance()
    ).symptom
    return ("agree", "") if symptom is None else (symptom.kind, symptom.message)


def sampled(paths, count):
    paths = sorted(paths)
    return sorted(random.Random(0).sample(paths, min(count or len(paths), len(paths))))


def agreement(options, release, kind):
    python, folder = readers.python_of(release), options.work / f"{kind}-{release}"
    if kind == "tests":
        paths = sampled(readers.made(options, release, "tir_tests").glob("*.py"), options.sample)
    else:
        folder.mkdir(exist_ok=True)
        for seed in range(RANDOM_KERNELS) if kind == "random" else ():
            text = random_kernels.kernel(seed)
            if release != "0.19":
                text = text.replace("prim_func", "prim_func(s_tir=True)").replace(
                    "T.block", "T.sblock"
                )
                text = text.replace("T.alloc_buffer", "T.sblock_alloc_buffer")
            (folder / f"{seed}.py").write_text(text)
        if kind == "legalised":
            subprocess.run(
                [python, HERE / "suites/legalised_kernels.py", folder],
                check=True,
                capture_output=True,
            )
        paths = sampled(folder.glob("*.py"), options.sample)
    with Workers() as workers:
        return {path.name: compared(workers, python, path.read_text()) for path in paths}


def rival(case, options):
    """picire on the lines, and what our interpreter says of its result."""
    python, out = readers.python_of("0.27"), options.work / f"{case.name}.picire.py"
    packages = subprocess.check_output(
        [sys.executable, "-c", "import picire; print(picire.__path__[0])"], text=True
    )
    command = [python, HERE / "tools/picire_kernel.py", Path(packages.strip()).parent, case, out]
    cost = measured(command, options.work / f"{case.name}.picire.log")
    with Workers() as workers:
        validity = compared(workers, python, out.read_text(), case / "inputs.npz")
    return {"lines": len(out.read_text().splitlines()), "cpu": cost["cpu"], "result": validity}


def results_of(suite, options):
    kind, _, release = suite.partition("-")
    if kind == "corpus":
        return {case.name: shrunk(case, options) for case in sorted(CORPUS.glob(f"{release}*"))}
    if kind == "picire":
        return {name: rival(CORPUS / name, options) for name in RIVALS_CASES}
    if kind == "written":
        return readers.modules(options, release, "tir_tests", "*.py")
    return agreement(options, release, kind)


def main():
    kinds = ("legalised", "random", "written", "tests")
    suites = [
        "corpus",
        "picire",
        *(f"{kind}-{release}" for kind in kinds for release in readers.COMMITS),
    ]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("suites", nargs="*", default=suites, help="corpus-NAME runs one case")
    parser.add_argument("--sample", type=int, help="take only so many kernels of each suite")
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for suite in options.suites:
        results = results_of(suite, options)
        (options.work / f"{suite}.json").write_text(json.dumps(results, indent=1))
        if suite.startswith(("corpus", "picire")):
            print(*(f"{name}: {result}" for name, result in results.items()), sep="\n", flush=True)
        else:
            counts = collections.Counter(kind for kind, _ in results.values())
            print(f"{suite}: {len(results)}; {dict(counts.most_common())}", flush=True)


if __name__ == "__main__":
    main()
