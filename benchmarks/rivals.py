"""Drives the other reducers, and the stock check that is the unit of cost for networks.

Usage: rivals.py NAME CASE_DIR OUT_DIR PYTHON_WITH_THE_CASES_TVM
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from cases import key_of, program_of

sys.path.insert(0, str(Path(__file__).parent / "tools"))


def stock_check(case, out, python):
    if program_of(case).suffix == ".onnx":
        import judge_model as judge

        form, inputs = judge.Onnx(), dict(judge.np.load(case / "inputs.npz"))
        for side in ("good", "bad"):
            form.run(program_of(case), inputs, key_of(case)[side])
        return 1
    import stock

    loaded = stock.Case.load(program_of(case))
    for side in ("good", "bad"):
        stock.execute(loaded, loaded.facts[side])
    return 1


def picire(case, out, python):
    """Delta debugging over the lines of the text, in one process that forks for each build."""
    import picire
    import stock

    loaded, calls = stock.Case.load(program_of(case)), []
    lines = program_of(case).read_text().splitlines(keepends=True)

    def test(kept, _):
        calls.append(kept)
        try:
            module = stock.relay.parse("".join(lines[at] for at in kept))
            module["main"]
        except (stock.tvm.TVMError, ValueError):
            return picire.Outcome.PASS
        candidate = loaded.with_program(module, loaded.inputs, loaded.params)
        good, bad = (stock.observe(candidate, loaded.facts[side]) for side in ("good", "bad"))
        fails = good.kind == bad.kind == "ok" and not stock.agree(good, bad)
        return picire.Outcome.FAIL if fails else picire.Outcome.PASS

    kept = picire.DD(test)(list(range(len(lines))))
    shutil.copytree(case, out)
    (out / "reduced.relay").write_text("".join(lines[at] for at in kept))
    return len(calls)


def polygraphy(case, out, python):
    """`debug reduce` as its manual advises: values of all tensors first, then a check command."""
    import numpy as np
    import onnx
    import onnxruntime
    from polygraphy.json import save_json

    out.mkdir(parents=True)
    shutil.copy(program_of(case), out / "failing.onnx")
    model, values = onnx.load(program_of(case)), dict(np.load(case / "inputs.npz"))
    inner = [name for node in model.graph.node for name in node.output]
    del model.graph.output[:]
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inner)
    results = onnxruntime.InferenceSession(model.SerializeToString()).run(inner, values)
    np.savez(out / "inputs.npz", **values, **dict(zip(inner, results, strict=True)))
    tool = [sys.executable, Path(sys.executable).with_name("polygraphy"), "debug", "reduce"]
    check = [python, Path(__file__).resolve(), "polygraphy-check", case, out, python]
    save_json([values], out / "inputs.json")
    given = [program_of(case), "--load-inputs", "inputs.json", "-o", "reduced.onnx"]
    # It gives up on operands that are left out. Its result is then the last model that failed.
    if subprocess.run([*tool, *given, "--check", *check], cwd=out).returncode:
        shutil.copy(out / "failing.onnx", out / "reduced.onnx")
    return len((out / "calls").read_text())


def polygraphy_check(case, out, python):
    """Exits 1 where the bug shows, which is what Polygraphy takes for a failure."""
    import judge_model as judge

    with (out / "calls").open("a") as calls:
        calls.write(".")
    key, form = key_of(case), judge.Onnx()
    judge.import_module("tvm.relay" if key["tvm"] == "0.19" else "tvm.relax")
    path, inputs = out / "polygraphy_debug.onnx", dict(judge.np.load(out / "inputs.npz"))
    only_symptom = key | {"cures": [], "culprit": []}
    problem = judge.why_not_the_bug(
        only_symptom, [], lambda side: judge.observe(form.run, path, inputs, side)
    )
    if problem is None:
        shutil.copy(path, out / "failing.onnx")
    sys.exit(problem is None)


if __name__ == "__main__":
    name, case_folder, out_folder, interpreter = sys.argv[1:]
    rival = globals()[name.replace("-", "_")]
    print(json.dumps({"oracle_calls": rival(Path(case_folder), Path(out_folder), interpreter)}))
