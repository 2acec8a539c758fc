"""Reports as they come: what is attached to them, what they print, and what they are built for."""

import json
import pickle
import zipfile

import numpy as np
import pytest
import tvm
from support import HEADER, TIMES_ZERO, WITH_NAN, cli, read, run_side
from test_capture import PRELUDE
from tools.seed_faults import broken_python
from tvm import relay

import relayreduce
from relayreduce.campaign.cases import find_cases
from relayreduce.errors import InputError
from relayreduce.formats.pickles import pickled_inputs

ASSERTING = PRELUDE + "np.testing.assert_allclose(run(3), run(0))\n"
SOUND = PRELUDE.replace("np.nan", "3")
TYPO = """
>>> np.foo
Traceback (most recent call last):
  File "<stdin>", line 1, in <module>
AttributeError: module 'numpy' has no attribute 'foo'
>>> run(3)
array([0., 0., 0.])
>>> _.sum()
0.0
"""
UNBOUND = """import tvm
from tvm import te

x = te.placeholder((4,))
y = te.compute((4,), lambda i: x[i] + 1)
z = te.compute((4,), lambda i: y[i] * 2)
tvm.build(te.create_prim_func([x, z]), target="cuda")
"""
WITH_A_TABLE = """import numpy as np
import tvm
from tvm.script import tir as T

@T.prim_func
def main(a: T.Buffer((1,), "int32"), b: T.Buffer((1,), "int32")):
    b[0] = 1
    while a[0] > 0:
        b[0] = b[0] * 3
        a[0] = a[0] - 1

with tvm.transform.PassContext(config={"tir.Simplify": {"propagate_knowns_to_simplify_expressions": True}}):
    kernel = tvm.build(main)
a, b = tvm.nd.array(np.int32([2])), tvm.nd.array(np.int32([0]))
kernel(a, b)
np.testing.assert_array_equal(b.numpy(), 9)
"""


@pytest.fixture
def check(tmp_path):
    def checked(text, name="show.py", test="", **options):
        (tmp_path / name).write_text(text)
        return relayreduce.check(f"{tmp_path / name}{test}", trust=True, jobs=1, **options)

    return checked


def notebook(code):
    cells = [
        ("markdown", "import this"),
        ("code", "%%bash\nexit 1"),
        ("code", f"!pip list\n{code}"),
    ]
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": k, "source": [x]} for k, x in cells]})


def session(code):
    typed = (f"{'...' if line[:1] == ' ' else '>>>'} {line}" for line in code.splitlines())
    return "\n".join(["Python 3.8.10 (default)", *typed, "AssertionError: they differ"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("bug.IPYNB", notebook(ASSERTING)),
        ("session.txt", session(ASSERTING)),
        ("copied.txt", session(ASSERTING).replace(">>> ", "\x1b[1;35m>>>\x1b[0m\u00a0", 2)),
        ("timed.ipynb", notebook(PRELUDE + "np.abs?\n%time y = run(3)\ndisplay(y)")),
        ("typo.txt", session(PRELUDE) + TYPO),
        ("prints.py", PRELUDE + "print(run(3))"),
        ("exits.py", PRELUDE + "sys.exit(int(np.isnan(run(0)).sum() != np.isnan(run(3)).sum()))"),
        ("both.py", PRELUDE + "np.testing.assert_equal(np.isnan(run(0)[1]), True)\nprint(run(3))"),
        ("scalar.py", PRELUDE + "data[:] = np.nan\nnp.testing.assert_allclose(run(3), np.nan)"),
    ],
    ids=lambda value: value[:12],
)
def test_a_wrong_result_is_found_however_the_script_tells_of_it(check, name, text):
    assert check(text, name).kind == "mismatch"


def test_a_script_that_asserts_on_an_import_alone_has_its_shapes_compared(check, tmp_path):
    fault = {"release": "0.19", "file": "tvm/relay/frontend/onnx.py", "line": 2476, "column": 35}
    python = str(broken_python(fault | {"old": '"int64"', "new": '"int32"'}, tmp_path / "tvm"))
    text = """import onnx
from tvm import relay
model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["": 13]> g (float[2] x) => (float[2] y) {y = Neg(x)}')
assert not relay.frontend.from_onnx(model)
"""
    assert check(text, python=python).kind == "mismatch"
    assert check(text).verdict == "undecided"


def test_a_script_that_only_prints_passes_if_the_usual_sides_agree(check):
    assert "The usual sides agree" in check(SOUND + "print(run(3))").report["message"]


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ('np.testing.assert_equal(run(3), params["w"] * 1.0002)', "only by rounding"),
        ('assert (run(3) == params["w"] * 1.0002).all()', "The usual sides agree"),
        ('a = run(3)\nparams["w"] += 1\nnp.testing.assert_allclose(a, run(0))', "by chance"),
    ],
)
def test_numbers_that_differ_by_rounding_or_by_chance_are_called_that(check, ending, words):
    with pytest.raises(InputError, match=words):
        check(SOUND + ending)


def test_one_test_of_a_file_is_chosen_as_for_pytest(check):
    tests = (
        "def test_a():\n    1 / 0\ndef test_b():\n    np.testing.assert_allclose(run(3), run(0))"
    )
    assert check(PRELUDE + tests, test="::test_b").kind == "mismatch"
    with pytest.raises(InputError, match="no test test_c"):
        check(PRELUDE + tests, test="::test_c")


def test_generators_without_a_seed_draw_the_same_each_time(check, tmp_path):
    drawing = """import random, numpy as np
made = np.random.RandomState(), np.random.default_rng(), np.random.Generator(np.random.SFC64()), random.Random()
print([generator.random() for generator in made], file=open("drawn", "a"))
"""
    assert not check(drawing).fails and not check(drawing).fails
    first, second = (tmp_path / "drawn").read_text().splitlines()
    assert first == second and len(set(json.loads(first))) == 4


def test_an_option_that_is_a_table_becomes_a_word_of_the_side(check):
    assert "propagate_knowns_to_simplify_expressions" in check(WITH_A_TABLE).report["bad"]


def test_a_build_for_a_gpu_is_taken_as_far_as_its_code_generator(check):
    with pytest.raises(InputError, match="no pass of this build schedules the kernel"):
        check(UNBOUND)
    with pytest.raises(InputError, match="the rest needs a device"):
        relayreduce.check(TIMES_ZERO, WITH_NAN, target="cuda", bad="O1", jobs=1)


def test_a_kernel_that_does_not_parse_back_is_said_to_be_malformed(check):
    script = """import tvm
from tvm import tir
n, out = tir.Var("n", "int32"), tir.decl_buffer((1,), "int32")
tvm.build(tir.PrimFunc([n, out], tir.LetStmt(n, tir.Select(n > 2, 7, n), tir.BufferStore(out, n, [0]))))
"""
    with pytest.raises(InputError, match="not well formed") as refusal:
        check(script)
    assert "--tvm" not in str(refusal.value) and "program.py" not in str(refusal.value)


def test_what_a_script_loads_from_a_subfolder_is_no_case_of_its_own(tmp_path):
    for folder in ("data", "other"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "m.relay").write_text(TIMES_ZERO)
    (tmp_path / "run.py").write_text("import tvm\ntvm.relay.parse(open('data/m.relay').read())")
    cases = find_cases(tmp_path, tmp_path / "out", is_trusted=True).cases
    assert [case.name for case in cases] == ["run.py", "other"]


def test_a_zip_and_a_second_argument_bring_their_tensors(tmp_path):
    np.savez(tmp_path / "tensors.npz", **WITH_NAN)
    with zipfile.ZipFile(tmp_path / "Report.ZIP", "w") as archive:
        archive.writestr("files/bug.RELAY", TIMES_ZERO)
        archive.writestr("../escaped.log", "")
        archive.write(tmp_path / "tensors.npz", "files/inputs.npz")
    assert relayreduce.check(tmp_path / "Report.ZIP", jobs=1).kind == "mismatch"
    with zipfile.ZipFile(tmp_path / "Report.ZIP", "a") as archive:
        archive.writestr("other.relay", TIMES_ZERO)
    with pytest.raises(InputError, match="several programs"):
        relayreduce.check(tmp_path / "Report.ZIP")
    (tmp_path / "bug.relay").write_text(TIMES_ZERO)
    assert cli("check", "bug.relay", "tensors.npz", "-j1", cwd=tmp_path).returncode == 0


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_array_is_read_in_any_memory_order(protocol):
    whole = np.arange(24.0).reshape(2, 3, 4)
    arrays = {"c": whole, "f": whole.T, "k": whole.transpose(1, 2, 0), "part": whole[:, ::-2]}
    np.testing.assert_equal(pickled_inputs(pickle.dumps(arrays, protocol), "them"), arrays)


def awkward_modules():
    x, y = (relay.var(name, shape=(2, 3)) for name in "xy")
    typed = relay.transform.InferType()
    dotted = tvm.IRModule({"my.abs": relay.Function([y], relay.abs(y)).with_attr("a.b", 1)})
    dotted = typed(dotted)
    dotted["main"] = relay.Function([x], dotted.get_global_var("my.abs")(x))
    least = relay.strided_slice(x, [1], [np.int64(-(2**63))], [-1])
    half = relay.maximum(relay.cast(least, "float16"), relay.const(-np.inf, "float16"))
    plain = typed(tvm.IRModule.from_expr(relay.reshape(relay.sum(relay.tanh(x) * x), [1])))
    gradient = tvm.IRModule.from_expr(relay.transform.gradient(plain["main"]))
    return [
        *map(
            typed,
            [dotted, tvm.IRModule.from_expr(half), relay.transform.FuseOps()(plain), gradient],
        )
    ]


@pytest.mark.parametrize("save", [tvm.ir.save_json, tvm.IRModule.astext])
@pytest.mark.parametrize("at", range(4))
def test_relay_that_tvm_builds_is_read_and_written(workers, at, save):
    module, x = awkward_modules()[at], np.float32([[1, -2, 3], [0.5, 0, -1]])
    form, graph, _ = read(workers, save(module), {"x": x})
    form, graph, _ = read(workers, form.file(graph), {"x": x})
    expected = [abs(x), x[::-1], [(np.tanh(x) * x).sum()], (np.tanh(x) * x).sum()][at]
    np.testing.assert_allclose(run_side(form, graph, "O0 debug").runs[0][0], expected, 1e-5)


def test_a_pad_that_reflects_more_than_its_axis_has_is_wrong():
    call = 'nn.pad(%x, 0f, pad_width=[[3, 3]], pad_mode="reflect")'
    program = f"{HEADER}def @main(%x: Tensor[(2), float32]) {{ {call} }}"
    assert relayreduce.check(program, {"x": np.float32([1, 2])}, jobs=1).fails


def test_a_large_constant_of_relax_is_no_part_of_the_text_that_is_parsed(workers):
    weights = np.arange(300, dtype="float32")
    text = f"""@R.function
def main(x: R.Tensor((300,), "float32")):
    return R.add(x, R.const({weights.tolist()}, "float32"))"""
    form, graph, _ = read(workers, text, {"x": weights})
    assert "299" not in form.written_payload(graph)["load"]["arguments"][0]
    np.testing.assert_array_equal(run_side(form, graph, "O0").runs[0][0], 2 * weights)
