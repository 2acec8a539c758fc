"""Real bugs on real TVM, judged by tools that share no code with the package."""

import ast
import json
import re
import xml.etree.ElementTree as ElementTree

import numpy as np
import pygraphviz
import pytest
from support import (
    CORPORA,
    HEADER,
    ROOT,
    TIMES_ZERO,
    WITH_NAN,
    arguments_for,
    cli,
    judged,
    key_of,
    program_of,
    read,
    run_script,
    run_side,
    shrink_case,
)

import relayreduce
from relayreduce.oracle.runs import Mode
from relayreduce.report import markdown, picture
from relayreduce.runners.python_text import string_literal
from relayreduce.workers import Workers

BASELINE = json.loads((ROOT / "benchmarks/check-counts.json").read_text())


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * x.startswith("control/")) for x in BASELINE]
)
def test_a_case_ends_as_its_core_with_its_cause(name, tmp_path):
    case, key = CORPORA / name, key_of(CORPORA / name)
    result = shrink_case(case, tmp_path / "out")
    verdict = judged(case, tmp_path / "out")
    assert verdict["problem"] is None
    assert verdict["ops"] == result.ops_after <= key["best_ops"]
    assert verdict["elements"] <= 16
    assert result.kind == key["kind"]
    cures = [cure["passes"] for cure in result.report["cures"]]
    assert {name for passes in cures for name in passes} == set(key["culprit"])
    assert (result.verdict == "rounding") == key["rounding"]
    assert result.report["checks"] <= 1.5 * BASELINE[name]


def test_the_command_finds_the_sides_and_its_report_stands_alone(tmp_path):
    case = CORPORA / "cores/scale-through-relu"
    done = cli("shrink", case / "core.relay", "--inputs", case / "inputs.npz", "-j2", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "culprit    BackwardFoldScaleAxis" in done.stdout
    assert "good side 'O0 graph', bad side 'O3 graph'" in done.stderr

    out = tmp_path / "core.reduced"
    issue = (out / "issue.md").read_text()
    headings = [
        "Expected behavior",
        "Actual behavior",
        "Environment",
        "Steps to reproduce",
        "Triage",
    ]
    assert re.findall("(?m)^### (.*)", issue) == headings
    assert "--- before BackwardFoldScaleAxis" in issue
    assert str(tmp_path) not in issue
    (tmp_path / "pasted.py").write_text(re.search("(?s)```python\n(.*?)```", issue)[1])
    assert "AssertionError" in run_script(tmp_path / "pasted.py").stderr
    assert run_script(out / "repro.py", "--workaround").returncode == 0

    again = relayreduce.shrink(out / "reduced.relay", out / "inputs.npz", jobs=1)
    assert again.files["reduced.relay"] == (out / "reduced.relay").read_bytes()
    assert again.files["inputs.npz"] == (out / "inputs.npz").read_bytes()


def test_a_bug_of_the_executor_falls_back_to_stock_builds():
    case = CORPORA / "cores/graph-nested-tuple"
    result = relayreduce.shrink(
        case / "core.relay", case / "inputs.npz", good="O1 vm", bad="O1 graph"
    )
    assert (result.kind, result.ops_after) == ("mismatch", 0)


def test_a_crash_is_an_observation_and_explain_names_its_pass():
    result = relayreduce.check(
        CORPORA / "cores/combine-dense-cycle/core.relay", good="O0", bad="O4", explain=True, jobs=1
    )
    assert (result.kind, result.culprit_passes) == ("crash", ["CombineParallelDense"])


def test_garbage_is_told_from_a_plain_mismatch():
    case = CORPORA / "cores/fuse-cast-garbage"
    assert relayreduce.check(case / "core.relay", case / "inputs.npz").kind == "nondeterministic"


def test_a_hang_is_an_observation():
    endless = "def @f(%i: int32) -> int32 { if (less(%i, 1)) { @f(%i) } else { %i } }\ndef @main(%i: int32) { @f(%i) }"
    result = relayreduce.check(endless, {"i": 0}, {}, good="O1 vm", bad="O1 vm", timeout=4)
    assert result.kind == "timeout"


def test_rounding_is_told_with_its_origin():
    case = CORPORA / "cores/scale-rounding"
    report = relayreduce.check(case / "core.relay", case / "inputs.npz", explain=True).report
    assert (report["verdict"], report["origin"]["op"]) == ("rounding", "multiply")


@pytest.mark.parametrize("bad", ["O3", "O3 debug"])
def test_the_debug_record_fault_of_this_tvm_build_is_not_the_users_bug(bad):
    text = "def @main(%x: Tensor[(1, 1, 3, 3), float32]) { image.resize2d(%x, size=[5, 5], roi=[0f, 0f, 0f, 0f]) }"
    assert not relayreduce.check(text, params={}, good="O0", bad=bad).fails


def test_a_users_test_replaces_the_sides(tmp_path):
    (tmp_path / "sees.sh").write_text('test -f "$2" && grep -q multiply "$1"\n')
    result = relayreduce.shrink(TIMES_ZERO, WITH_NAN, test=f"sh {tmp_path / 'sees.sh'}", jobs=1)
    assert (result.kind, result.ops_after, "multiply" in result.program) == ("test", 1, True)
    lax = relayreduce.shrink(TIMES_ZERO, WITH_NAN, test=lambda path: True, jobs=1)
    assert any(note.startswith("warning") for note in lax.report["notes"])


def test_a_flaky_bug_is_measured_and_kept():
    rng = np.random.default_rng(0)

    def sometimes(path):
        return "multiply" in path.read_text() and rng.random() < 0.5

    result = relayreduce.shrink(TIMES_ZERO, WITH_NAN, test=sometimes, repeat=8, jobs=1)
    assert (result.ops_after, "multiply" in result.program) == (1, True)
    assert 0.2 <= result.report["rate"] <= 0.8


def test_markup_stays_text_in_each_kind_of_file():
    nasty = "'''\"\\N```\n<b>&amp;</b> | \x07\n"
    assert ast.literal_eval(string_literal(nasty)) == nasty
    assert markdown.block(nasty).startswith("````\n")
    canvas = pygraphviz.AGraph()
    canvas.add_node("n", label=picture._text('<b>&amp;\\N"</b>'))
    assert '<b>&amp;\\N"</b>' in "".join(
        ElementTree.fromstring(canvas.draw(format="svg", prog="dot")).itertext()
    )


@pytest.mark.parametrize(
    "case",
    [*sorted(CORPORA.glob("cores/*")), *sorted(CORPORA.glob("relay/*"))],
    ids=lambda case: f"{case.parent.name}/{case.name}",
)
@pytest.mark.slow
def test_the_incremental_check_is_bit_equal_with_stock_builds(workers, case):
    program, _, inputs, _, good, _, bad = arguments_for(case)
    form, graph, _ = read(workers, program.read_bytes(), inputs)
    falls_back = key_of(case)["kind"] == "nondeterministic" or not graph.operators
    for side in [good] if falls_back else [good, bad]:
        fast, stock = (run_side(form, graph, side, mode) for mode in (Mode.FAST, Mode.STOCK))
        assert fast.is_incremental
        assert fast.failure == stock.failure
        assert [x.tobytes() for run in fast.runs for x in run] == [
            x.tobytes() for run in stock.runs for x in run
        ]


def test_the_diff_of_a_pass_holds_no_devices():
    result = relayreduce.shrink(TIMES_ZERO, WITH_NAN, good="O0", bad="O1", jobs=1)
    assert "\n def @main(%x0: float32) -> float32 {\n" in result.report["pass_diffs"]["FuseOps"]


def test_a_build_stops_once_it_is_past_the_stage_of_the_error(workers):
    case = CORPORA / "cores/layout-squeeze"
    form, graph, _ = read(workers, program_of(case).read_bytes(), case / "inputs.npz")
    assert run_side(form, graph, "O3", Mode.FAST).failure.stage == "passes"
    stopped = run_side(form, graph, "O1", Mode.FAST, last_stage="passes")
    assert stopped.failure is None and not stopped.runs


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["missing.relay"], 2, "No such file"),
        (["ok.relay", "--bad", "O3 -FoldConstants"], 2, "Did you mean FoldConstant?"),
        (["ok.relay", "--bad", "target=cuda"], 2, "cuda"),
        (["ok.relay", "--skip", "nothing"], 2, "no such pass"),
        (["ok.relay", "--python", "/no/python"], 3, "cannot run"),
        (["ok.relay", "--good", "O0", "--bad", "O1"], 1, "the sides agree"),
    ],
)
def test_errors_are_short_and_have_their_exit_code(tmp_path, arguments, code, message):
    (tmp_path / "ok.relay").write_text(HEADER + "def @main(%x: float32) { abs(%x) }")
    done = cli("shrink", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr, "Traceback" in done.stderr) == (
        code,
        True,
        False,
    )
    assert [path.name for path in tmp_path.iterdir()] == ["ok.relay"]


@pytest.mark.parametrize("side", ["pipeline=default", "-StaticPlanBlockMemory"])
def test_one_run_on_poisoned_memory_shows_what_no_kernel_has_written(workers, side):
    text = """@I.ir_module
class Module:
    @T.prim_func
    def half(x: T.Buffer((64,), "uint8"), y: T.Buffer((64,), "uint8")):
        for i in range(32):
            y[i] = x[i]

    @R.function
    def main(x: R.Tensor((64,), "uint8")):
        y = R.call_tir(Module.half, (x,), R.Tensor((64,), "uint8"))
        z = R.maximum(y, x)
        return z
"""
    form, graph, _ = read(workers, text, {"x": np.zeros(64, "uint8")})
    for poison in (0x5B, 0x5C):  # The VM's pool must not hand out the first run's buffer again.
        (run,) = run_side(form, graph, side, repeats=8, poison=poison).runs
        assert run[0].tolist() == [0] * 32 + [poison] * 32


def test_a_parallel_kernel_is_still_run_many_times(monkeypatch):
    monkeypatch.setenv("TVM_NUM_THREADS", "2")
    text = """@T.prim_func
def main(y: T.Buffer((65536,), "float32")):
    for i in T.parallel(65536):
        y[i] = T.exp(y[i])
"""
    with Workers() as workers:
        form, graph, _ = read(workers, text, {"y": np.zeros(65536, "float32")})
        assert len(run_side(form, graph, "pipeline=default", repeats=8, poison=0x5B).runs) == 8
