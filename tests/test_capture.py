"""Reporters' scripts, run as they are."""

import shlex

import pytest
from support import TIMES_ZERO, is_alive, wait_until

import relayreduce

PRELUDE = """import sys
import numpy as np
import tvm
from tvm import relay
from tvm.contrib import graph_executor

x, w = relay.var("x", shape=[3]), relay.var("w", shape=[3])
module = tvm.IRModule.from_expr(relay.Function([x, w], relay.sin(x) * relay.const(0.0) + w))
data, params = np.float32([1, np.nan, 2]), {"w": np.random.rand(3).astype("float32")}

def run(level, module=module, **options):
    with tvm.transform.PassContext(opt_level=level, **options):
        library = relay.build(module, target="llvm", params=params)
    executor = graph_executor.GraphModule(library["default"](tvm.cpu()))
    executor.run(x=data)
    return executor.get_output(0).numpy()

"""
PADDING = """import numpy as np
import tvm
from tvm import relay
from tvm.relay import transform

open("runs", "a").write("once")
x = relay.var("x", shape=[1, 1, 2, 1])
cut = relay.nn.pad(x, [(0, 0), (0, 0), (-1, 0), (0, 0)])
out = relay.nn.conv2d(cut, relay.const(np.ones((1, 1, 1, 1), "float32")), padding=(1, 0, 0, 0))
module, data = tvm.IRModule.from_expr(-out), np.random.rand(1, 1, 2, 1).astype("float32")

def run(module):
    with tvm.transform.PassContext(opt_level=1):
        return relay.create_executor("graph", module).evaluate()(data).numpy()

steps = [transform.InferType(), transform.FoldExplicitPadding(), transform.FoldConstant(True)]
steps.append(transform.FastMath())  # its level is 4, so it is skipped
np.testing.assert_allclose(run(module), run(tvm.transform.Sequential(steps)(module)), atol=0.01)
"""
CLIP = """import numpy as np
import onnx
from tvm import relay

model = onnx.parser.parse_model('''<ir_version: 8, opset_import: ["": 13]>
    g (float[N, 2] x) => (float[N, 2] y) <float low = {0}> { a = Neg(x) y = Clip(a, low) }''')
module, params = relay.frontend.from_onnx(model, {"x": [3, 2]})
print(relay.create_executor("graph", module, params=params).evaluate()(np.ones((3, 2), "float32")))
"""
KERNEL = """import numpy as np
import tvm
from tvm import te

x = te.placeholder((16,), "int32")
y = te.compute((16,), lambda i: x[i] + (i * 20).astype("int8").astype("int32") // 3, name="y")
schedule = tvm.tir.Schedule(te.create_prim_func([x, y]))
schedule.split(schedule.get_loops("y")[0], [4, 4])
given, got = (tvm.nd.array(np.zeros(16, "int32")) for _ in "xy")
tvm.build(schedule.mod)(given, got)
np.testing.assert_array_equal(got.numpy(), (np.arange(16) * 20).astype("int8") // 3)
"""
UNSIZED = """import tvm
from tvm import te

x = te.placeholder((te.var("n"), 4))
y = te.compute(x.shape, lambda i, j: x[i, j] + 1)
schedule = te.create_schedule(y.op)
for axis in y.op.axis:
    schedule[y].parallel(axis)
"""


@pytest.fixture
def check(tmp_path):
    def checked(text, **options):
        (tmp_path / "show.py").write_text(text)
        return relayreduce.check(tmp_path / "show.py", **{"trust": True, "jobs": 1, **options})

    return checked


def test_a_pass_list_shrinks_and_the_plain_command_is_the_same_job(tmp_path):
    (tmp_path / "show.py").write_text(PADDING)
    result = relayreduce.shrink(tmp_path / "show.py", output=tmp_path / "out", trust=True, jobs=1)
    assert (tmp_path / "runs").read_text() == "once"
    assert (result.ops_after, result.culprit_passes) == (2, ["FoldExplicitPadding"])
    assert (result.report["good"], result.report["bad"]) == (
        "O1 graph",
        "O1 graph +FoldExplicitPadding",
    )
    (note,) = (note for note in result.report["notes"] if "relayreduce shrink" in note)
    program, *words = shlex.split(note.partition("relayreduce shrink")[2].removesuffix("--trust"))
    given = {flag[2:]: value for flag, value in zip(words[::2], words[1::2], strict=True)}
    assert given["bad"] == "O1 graph +FoldExplicitPadding '+FoldConstant=[true]'"
    given |= {name: float(given[name]) for name in ("rtol", "atol")}
    assert given["atol"] == 0.01
    again = relayreduce.shrink(program, jobs=1, **given)
    assert again.program == result.program


@pytest.mark.parametrize(
    ("driver", "good", "bad"),
    [
        (
            "print(run(3, disabled_pass=['FastMath', 'NoPass'], config={'tir.disable_vectorize': True}), run(0))",
            "O0 graph",
            "O3 graph -FastMath tir.disable_vectorize=true",
        ),
        (
            "sys.exit(not np.allclose(run(2)[None], np.sin(data) * 0 + params['w'], equal_nan=True))",
            "O0 graph",
            "O2 graph",
        ),
        (
            "def test_it(tmp_path):\n"
            "    machine = tvm.runtime.vm.VirtualMachine(relay.vm.compile(module, 'llvm', params=params), tvm.cpu())\n"
            "    np.testing.assert_array_equal(run(0), machine.run(data).numpy())",
            "O0 graph",
            "O2 vm",
        ),
    ],
    ids=["prints", "compares with numpy", "is a test"],
)
def test_the_sides_are_what_the_script_did(check, driver, good, bad):
    report = check(PRELUDE + driver).report
    assert (report["symptom"]["kind"], report["good"], report["bad"]) == ("mismatch", good, bad)


def test_a_model_is_taken_before_its_import(check):
    report = check(CLIP).report
    assert (report["format"], report["good"], report["bad"]) == ("ONNX", "onnxruntime", "O2 graph")


def test_of_two_wrong_outputs_the_compared_one_is_kept(check):
    two = "relay.Tuple([relay.sin(x) * relay.const(0.0), relay.cos(x) * relay.const(0.0) + w])"
    driver = (
        f"two = tvm.IRModule.from_expr({two})\nnp.testing.assert_allclose(run(0, two), run(3, two))"
    )
    assert check(PRELUDE + driver).ops_before == 2


def test_a_kernel_is_taken_with_its_schedule_and_the_interpreter_stands_in_for_numpy(check):
    report = check(KERNEL).report
    assert (report["format"], report["good"]) == ("TIR", "interpreter")
    assert report["bad"] == "schedule pipeline=default"


@pytest.mark.parametrize("built", ["schedule, [x, y]", "tvm.lower(schedule, [x, y])"])
def test_a_schedule_of_te_is_taken_though_a_size_is_unknown(check, built):
    result = check(f"{UNSIZED}tvm.build({built}, target='llvm')")
    assert result.fails and "Nested parallel" in str(result.report["symptom"])


def test_a_script_that_passes_says_so_and_given_sides_win(check):
    passing = PRELUDE + "np.testing.assert_allclose(run(2), run(3))"
    assert "passes on TVM 0.19" in check(passing).report["message"]
    assert check(passing, good="O0").report["bad"] == "O3 graph"


@pytest.mark.parametrize(
    ("driver", "words"),
    [
        ("import helpers", r"show.py:18: .*No module named 'helpers'.*beside the script"),
        ("relay.build(module, 'cuda')", "Its target is cuda"),
        ("import ctypes; ctypes.string_at(0)", "it ends with SIGSEGV"),
        ("input()", "EOFError"),
        ("np.testing.assert_allclose(run(0), [5, 6, 7])", "no side gives the values"),
    ],
)
def test_a_failure_that_is_not_tvms_is_explained(check, driver, words):
    with pytest.raises(relayreduce.InputError, match=words):
        check(PRELUDE + driver)


def test_a_script_that_hangs_is_ended_with_what_it_started(check, tmp_path):
    text = "import subprocess\nchild = subprocess.Popen(['sleep', '600'])\n"
    with pytest.raises(relayreduce.InputError, match="Raise --timeout"):
        check(text + "open('pid', 'w').write(str(child.pid))\nchild.wait()", timeout=3)
    pid = int((tmp_path / "pid").read_text())
    wait_until(lambda: not is_alive(pid))


def test_nothing_runs_without_trust_and_a_program_in_the_text_is_still_read(check, tmp_path):
    with pytest.raises(relayreduce.InputError, match="--trust"):
        check(PADDING, trust=False)
    assert not (tmp_path / "runs").exists()
    text, inputs = f"import helpers\nhelpers.run('''{TIMES_ZERO}''')", {"x": [1, float("nan"), 2]}
    for trust, words in ((False, "With --trust"), (True, "No module named 'helpers'")):
        result = check(text, inputs=inputs, trust=trust)
        assert result.fails and any(words in note for note in result.report["notes"])


def test_a_wrong_argument_of_a_listed_pass_is_refused():
    for bad, words in (
        ("+FoldExplicitPading", "Did you mean FoldExplicitPadding"),
        ("+FastMath=[1]", "argument"),
    ):
        with pytest.raises(relayreduce.InputError, match=words):
            relayreduce.check(TIMES_ZERO, bad=bad, jobs=1)
