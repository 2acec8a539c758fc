"""Measures whole jobs beside one stock check of the same program, and beside other reducers.

The programs are made in WORK, once. Each measurement is kept there too, so a run that was stopped goes on.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cases import CORPORA, arguments_for, key_of
from measure import measured
from run import command_for

HERE = Path(__file__).resolve().parent
OURS = [sys.executable, "-I", "-m", "relayreduce"]
HUB, TOOLS = HERE / "suites/hub_models.py", HERE / "tools"
WRONG_CONVERTER = "0.27-importer-sqrt"
RIVALS = ("textbook", "polygraphy", "earlier")


class Job(NamedTuple):
    """A job's commands are keyed by who runs: `ours`, `-j 2`, `stock` or a rival. They write into `folder`."""

    folder: Path
    commands: dict[str, list]


def make(path, *command):
    if not path.exists():
        subprocess.run(list(map(str, command)), stdout=subprocess.DEVNULL)
    return path


def grown(options, core, name, *how):
    case = options.work / f"{name}-{core.name}"
    return make(case, sys.executable, TOOLS / "grow.py", core, case, "--seed", options.seed, *how)


def shrinking(folder, *arguments, jobs=1):
    return [*OURS, "shrink", *arguments, "-o", folder / "out", "-j", jobs]


def stock_check(case, python=sys.executable):
    return [python, HERE / "rivals.py", "stock-check", case, "", ""]


def relay_job(case, with_textbook=False):
    commands = {"ours": shrinking(case, *arguments_for(case)), "stock": stock_check(case)}
    if with_textbook:
        commands["textbook"] = command_for("textbook", case, case / "out", sys.executable, None)
    return Job(case, {who: command for who, command in commands.items() if command})


def minilm(options):
    case, home = options.work / "minilm", options.work / "broken-tvm"
    make(case, options.python_torch, HUB, "onnx", case)
    key = {"tvm": "0.27", "kind": "mismatch", "good": "onnxruntime", "bad": {"pipeline": "default"}}
    (case / "case.json").write_text(json.dumps(key))
    fault = json.loads((CORPORA / "same-bug/faults.json").read_text())[WRONG_CONVERTER]
    make(home, options.python, TOOLS / "seed_faults.py", "break", json.dumps(fault), home)
    python = home / "bin/python"
    commands = {
        "ours": shrinking(case, *arguments_for(case)[:3], "--python", python),
        "stock": stock_check(case, python),
        "polygraphy": command_for("polygraphy", case, case / "out", python, None),
    }
    yield Job(case, commands)


def resnet34(options):
    for name, *bug in (["resnet-34-bug", "add-alpha"], ["resnet-34-healthy"]):
        (case := options.work / name).mkdir(exist_ok=True)
        model, python = case / "model.pt2", options.python_torch
        make(model, python, HUB, "export", "resnet-34", model, *bug)
        ours = shrinking(case, model, "--python", python)
        yield Job(case, {"ours": ours, "stock": [python, HUB, "check", model]})


def given(options):
    for source in options.case:
        shutil.copytree(source, case := options.work / source.name, dirs_exist_ok=True)
        yield relay_job(case, with_textbook=True)


def small(options):
    rng = random.Random(options.seed)
    names = rng.sample(sorted(path.name for path in (CORPORA / "relay").iterdir()), options.count)
    for at, name in enumerate(names):
        case = grown(options, CORPORA / "cores" / name, "small", "--ops", rng.randint(30, 100))
        if case.exists():  # No draw may show the bug.
            yield relay_job(case, with_textbook=at < options.textbooks)


def resnet(options):
    how = "--resnet", 16, "--unchecked"
    job = relay_job(case := grown(options, CORPORA / "cores/layout-argmax-order", "resnet", *how))
    yield Job(case, job.commands | {"-j 2": shrinking(case, *arguments_for(case), jobs=2)})
    (core := options.work / "healthy").mkdir(exist_ok=True)
    text = '#[version = "0.0.5"]\ndef @main(%x: Tensor[(4), float32]) { abs(%x) }\n'
    (core / "core.relay").write_text(text)
    np.savez(core / "inputs.npz", x=np.ones(4, "float32"))
    key = {name: key_of(case)[name] for name in ("good", "bad")}
    (core / "case.json").write_text(json.dumps(key | {"best_ops": 1}))
    case = grown(options, core, "resnet", *how)
    yield Job(case, {"ours": shrinking(case, *arguments_for(case)[:3]), "stock": stock_check(case)})


def triage(options):
    night, names = options.work / "triage", sorted((CORPORA / "relay").iterdir())
    wrong = [CORPORA / "cores" / x.name for x in names if key_of(x)["kind"] == "mismatch"]
    cores = random.Random(options.seed).sample(wrong, 4)
    make(
        night / "truth.json",
        sys.executable,
        TOOLS / "grow_campaign.py",
        night,
        *cores,
        "--cases",
        40,
    )
    command = [*OURS, "triage", night / "findings", "-o", night / "out", "-j"]
    yield Job(night, {"ours": [*command, 1], "-j 2": [*command, 2]})


def loop(options):
    folder = options.work / "loop"
    looping = [sys.executable, "-I", HERE / "suites/fuzz_loop.py", folder]
    if not folder.exists():
        make(
            folder,
            sys.executable,
            TOOLS / "grow_sound.py",
            folder,
            "relay",
            170,
            "--seed",
            options.seed,
        )
        subprocess.run([*looping, "clean"], stderr=subprocess.DEVNULL, check=True)
    yield Job(folder, {who: [*looping, who] for who in ("ours", "stock")})


def scale(options):
    for ops in (640, 6450):  # These give about 500 and 5,000 operators.
        case = grown(
            options, CORPORA / "cores/scale-through-relu", ops, "--ops", ops, "--unchecked"
        )
        yield Job(case, {"ours": relay_job(case).commands["ours"]})


def measure(job, who, runs):
    """Brings the measurements of a command up to `runs`, and returns them."""
    kept, log, out = (job.folder / name for name in (f"{who}.json", f"{who}.log", "out"))
    costs = json.loads(kept.read_text()) if kept.exists() else []
    while len(costs) < runs:
        shutil.rmtree(out, ignore_errors=True)
        cost = measured(job.commands[who], log, out / "repro.py", needs_all_cores=who == "-j 2")
        costs.append(cost | {"result": result_in(out, log)})
        kept.write_text(json.dumps(costs))
    return costs


def result_in(out, log):
    """Returns the operators that are left, or a triage's number of groups."""
    if (out / "report.json").exists():
        return json.loads((out / "report.json").read_text())["ops_after"]
    if (out / "triage.json").exists():
        return len(json.loads((out / "triage.json").read_text())["groups"])
    if (out / "reduced.onnx").exists():
        import onnx

        return sum(x.op_type != "Constant" for x in onnx.load(out / "reduced.onnx").graph.node)
    if (out / "reduced.relay").exists():
        return json.loads(log.read_text().splitlines()[-1])["ops_after"]
    return None


def print_table(jobs):
    print(
        "| Job | Who | Exit | Result | CPU s | Wall s | MB | Stock checks | Until a first result |"
    )
    print("|---" * 9 + "|")
    ratios = []
    for job in jobs:
        costs = {who: measure(job, who, 0) for who in job.commands}
        medians = {
            who: {
                x: statistics.median(run[x] for run in runs) for x in ("cpu", "wall", "megabytes")
            }
            for who, runs in costs.items()
            if runs
        }
        for who, cost in medians.items():
            ends = ("/".join({str(run[x]) for run in costs[who]}) for x in ("exit", "result"))
            ratio = round(cost["cpu"] / medians["stock"]["cpu"], 2) if "stock" in medians else ""
            first = statistics.median(run["first_result"] or 0 for run in costs[who])
            early = round(first / medians["stock"]["cpu"], 2) if first and ratio else ""
            print("", job.folder.name, who, *ends, *cost.values(), ratio, early, "", sep=" | ")
            ratios += [ratio] * (who == "ours" and job.folder.name.startswith("small"))
    if ratios:
        print(f"Small: {statistics.geometric_mean(ratios):.2f} stock checks, at most {max(ratios)}")


def main():
    suites = {f.__name__: f for f in (minilm, resnet34, given, small, resnet, triage, loop, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("suites", nargs="*", default=list(suites), help=f"some of {list(suites)}")
    parser.add_argument("--python", help="has TVM 0.27, onnx and onnxruntime")
    parser.add_argument("--python-torch", help="has TVM 0.27, torch and transformers")
    parser.add_argument("--earlier", help="a Python with another release of relayreduce")
    parser.add_argument("--case", type=Path, action="append", default=[], help="a Relay case more")
    parser.add_argument("--seed", type=int, default=21)
    parser.add_argument("--count", type=int, default=8, help="of small programs")
    parser.add_argument("--textbooks", type=int, default=4, help="of those, for the textbook too")
    parser.add_argument("--runs", type=int, default=3, help="0 only makes the programs")
    parser.add_argument("--rival-runs", type=int, default=1)
    options = parser.parse_args()
    options.work = options.work.resolve()
    options.work.mkdir(parents=True, exist_ok=True)
    jobs = [job for name in options.suites for job in suites[name](options)]
    for job in jobs if options.earlier else ():
        job.commands["earlier"] = [options.earlier, *job.commands["ours"][1:]]
    for run in range(1, options.runs + 1):  # Rounds spread the machine's drift over all jobs.
        for job in jobs:
            for who in job.commands:
                measure(job, who, min(run, options.rival_runs) if who in RIVALS else run)
    print_table(jobs)


if __name__ == "__main__":
    main()
