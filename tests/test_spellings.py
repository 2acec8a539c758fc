"""TVMScript as other Pythons and later TVMs spell it, and TVMs whose TVMScript we cannot read."""

import sys

import pytest
from support import python_with, read, run_side

import relayreduce
from relayreduce import InputError, SetupError
from relayreduce.capture.script import Script
from relayreduce.formats import type_parameters
from relayreduce.formats.source import Source
from relayreduce.workers import Workers

# TVM 0.27 prints this under Python 3.12 and later.
WITH_TYPE_PARAMETERS = """from __future__ import annotations

@I.ir_module
class Module:
    @T.prim_func(private=True, s_tir=True)
    def twice[n](A: T.Buffer((n,), "float32"), B: T.Buffer((n * T.int64(2),), "float32")):
        for i in range(n * T.int64(2)):
            B[i] = A[i // T.int64(2)]

    @R.function
    def main[m, n](x: R.Tensor((n, m), dtype="float32")) -> R.Tensor((n * m * 2,), dtype="float32"):
        cls = Module

        @R.function
        def inner[q](z: R.Tensor((q,), dtype="float32")) -> R.Tensor((q,), dtype="float32"):
            return z

        flat: R.Tensor((n * m,), dtype="float32") = R.reshape(x, R.shape([n * m]))
        y = R.call_tir(cls.twice, (flat,), out_ty=R.Tensor((n * m * 2,), dtype="float32"))
        return y
"""
LONE_KERNEL = """@T.prim_func(s_tir=True)
def main[
    rows: int,
](A: T.Buffer((rows, 2), "float32"), B: T.Buffer((rows + T.int64(1),), "float32")):
    for i in range(rows):
        B[i] = A[i, 0]
"""
RELAX = """@R.function
def main(x: R.Tensor((2,), "float32")):
    return R.exp(x)
"""
KERNEL = """@T.prim_func
def main(A: T.Buffer((2,), "float32")):
    A[0] = A[1]
"""


@pytest.mark.newer_tvm
@pytest.mark.parametrize(
    ("text", "inputs", "last"),
    [
        (WITH_TYPE_PARAMETERS, {"x": [[1, 2]]}, [1, 1, 2, 2]),
        (LONE_KERNEL, {"A": [[1, 2]], "B": [0, 7]}, [1, 7]),
    ],
    ids=["module", "kernel"],
)
def test_sizes_as_type_parameters_are_read_without_trust(workers, text, inputs, last):
    form, graph, notes = read(workers, text, inputs, python=python_with("0.27"))
    assert not [note for note in notes if "not quite" in note]
    assert "](" not in form.text(graph)
    side = "+LambdaLift" if "R.function" in text else "pipeline=default"
    outcome = run_side(form, graph, side)
    assert outcome.runs[0][-1].tolist() == last


def test_type_parameters_go_and_the_lines_stay():
    assert type_parameters.names_in(WITH_TYPE_PARAMETERS) == {"m", "n", "q"}
    assert type_parameters.removed(LONE_KERNEL).splitlines()[4] == "    for i in range(rows):"


def test_a_script_with_type_parameters_is_a_script_under_every_python():
    text = f"import tvm\n{LONE_KERNEL}tvm.compile(main)\n"
    assert Script.of(Source("bug.py", text.encode())) is not None


def test_a_type_parameter_with_code_in_its_bound_is_refused(workers):
    with pytest.raises(InputError, match=r"not valid Python|more than TVMScript needs"):
        read(workers, RELAX.replace("main(", "main[n: print()]("))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (KERNEL.replace("T.prim_func", "Ts.function"), "1: `Ts.function`"),
        (KERNEL.replace("T.prim_func", "T.function"), "1: `T.function`"),
        (KERNEL.replace("T.Buffer", "T.Tensor"), "2: `T.Tensor`"),
        (f'n = T.dynamic("n")\n{RELAX}', "1: `T.dynamic`"),
    ],
)
def test_a_later_spelling_is_named(workers, text, name):
    with pytest.raises(InputError, match=f"bug:{name} .* after 0.27, and TVM 0.19.* has no such"):
        read(workers, text)


def changed_tvm(tmp_path, code):
    """Returns a Python whose TVM, a real one, has had `code` run on it."""
    starter = tmp_path / "starter.py"
    starter.write_text(
        "import runpy, sys, tvm.relax, tvm.script\n"
        f"{code}\n"
        "del sys.argv[0]\n"
        "runpy.run_path(sys.argv[0], run_name='__main__')\n"
    )
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{starter}" "$@"\n')
    python.chmod(0o755)
    return str(python)


@pytest.mark.slow
@pytest.mark.parametrize("trust", [False, True])
def test_a_tvm_that_has_renamed_its_tvmscript_is_blamed_and_not_the_program(tmp_path, trust):
    python = changed_tvm(tmp_path, "del tvm.script.parser.tir.Buffer")
    with pytest.raises(SetupError, match=r"cannot read TVMScript with TVM 0.19.* a sound sample"):
        relayreduce.check(KERNEL, python=python, trust=trust, jobs=1)
    with pytest.raises(SetupError, match="cannot read TVMScript"):
        relayreduce.check(KERNEL, good=f"python={python}", bad="pipeline=default", trust=trust)


@pytest.mark.slow
def test_a_later_spelling_is_our_limit_on_a_tvm_that_has_it(tmp_path):
    python = changed_tvm(tmp_path, "tvm.script.parser.tir.function = tvm.script.tir.prim_func")
    with pytest.raises(SetupError, match="cannot read that spelling yet"):
        relayreduce.check(KERNEL.replace("prim_func", "function"), python=python)


@pytest.mark.slow
def test_a_parser_that_brings_names_of_its_own_needs_trust(tmp_path):
    code = (
        "parse = tvm.script.from_source\n"
        "tvm.script.from_source = lambda t, n=None: parse(t, n and {**n, 'tvm': tvm})"
    )
    python = changed_tvm(tmp_path, code)
    with Workers() as workers:
        with pytest.raises(SetupError, match=r"a name that it was not given.*Give --trust"):
            read(workers, RELAX, python=python)
        form, graph, _ = read(workers, RELAX, {"x": [0, 0]}, python=python, trust=True)
        assert run_side(form, graph, "pipeline=default").runs[0][0].tolist() == [1, 1]
