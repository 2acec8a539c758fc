"""Kernels on real TVM. The default one is 0.19, whose spelling the corpus is brought into."""

from importlib import import_module

import numpy as np
import pytest
from support import CORPORA, read, run_script, run_side

import relayreduce
from relayreduce.errors import InputError
from relayreduce.graph import Edit
from relayreduce.graph.draws import drawn

random_kernels = import_module("suites.random_kernels")  # `support` has made it reachable

HEAD = '@T.prim_func\ndef main(A: T.Buffer((4,), "int32"), O: T.Buffer((4,), "int32")):\n'
COPY = (
    HEAD
    + "    for i in range(4):\n        with T.block('b'):\n            v = T.axis.S(4, i)\n            O[v] = A[v]\n"
)
LOWERED = """
@T.prim_func
def main(a: T.handle, O: T.Buffer((2, 4), "float32")):
    A = T.match_buffer(a, (2, 4))
    row = T.decl_buffer((4,))
    flat = T.decl_buffer((8,), data=O.data)
    row[0:4] = A[1, 0:4] * T.Broadcast(A[0, 3] - T.float32(2), 4)
    for i in range(8):
        flat[i] = T.round(row[i % 4])
"""


def for_0_19(case):
    text = (CORPORA / "tir" / case / "bug.py").read_text().replace("(s_tir=True)", "")
    return text.replace("sblock_alloc", "alloc").replace("sblock", "block").replace("tirx.", "tir.")


def test_a_kernel_ends_at_the_pass_that_breaks_it(tmp_path):
    inputs = CORPORA / "tir/shared-storage/inputs.npz"
    result = relayreduce.shrink(for_0_19("shared-storage"), inputs, output=tmp_path, jobs=1)
    assert (result.culprit_passes, result.verdict) == (["tir.StorageRewrite"], "miscompile")
    assert (result.report["good"], result.report["statements_after"]) == ("interpreter", 6)
    assert "AssertionError" in run_script(tmp_path / "repro.py").stderr


def test_a_schedule_ends_at_the_primitive_that_breaks_it():
    schedule = CORPORA / "tir/schedule-partition/schedule.txt"
    result = relayreduce.shrink(for_0_19("schedule-partition"), schedule=schedule, jobs=1)
    assert (result.culprit_passes, result.report["elements_after"]) == (["loop_partition"], 1)
    assert len(result.files["schedule.txt"].splitlines()) == 3


@pytest.mark.newer_tvm
def test_a_kernel_shrinks_with_the_relax_graph_around_it():
    case = CORPORA / "tir/kernel-shapes-under-relax/bug.py"
    report = relayreduce.shrink(case, tvm="0.27", jobs=1).report
    assert "Inconsistent buffers" in report["symptom"]["message"]
    assert (report["ops_after"], report["statements_after"], report["elements_after"]) == (2, 1, 2)


@pytest.mark.parametrize("text", [LOWERED, *map(random_kernels.kernel, (0, 1, 2, 3, 4))])
def test_the_interpreter_agrees_with_tvm(workers, text):
    inputs = {"a": np.float32([[0.5, 1.5, -2.5, 3]] * 2)}
    form, graph, _ = read(workers, text, inputs if text is LOWERED else None)
    missing = [node for node in graph.leaves if node.value is None]
    graph = Edit(put=drawn(graph, missing, form.types(graph), form.rules, 0, 0)).apply(graph)
    ours, theirs = (run_side(form, graph, side).runs[0] for side in ("interpreter", ""))
    for expected, actual in zip(ours, theirs, strict=True):
        rtol = 1e-5 * (expected.dtype.kind == "f")
        np.testing.assert_allclose(actual, expected, rtol, rtol, strict=True)


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        (
            HEAD + "    O[0] = A[A[1]]\n",
            {},
            r"at fault, not TVM: it reads A\[9\], out of the bounds",
        ),
        (HEAD + "    O[0] = T.call_extern('int32', 'getpid')\n", {}, "--trust"),
        (
            HEAD + "    for i in T.thread_binding(4, 'threadIdx.x'):\n        O[i] = 1\n",
            {},
            "--test",
        ),
        (COPY, {"schedule": "sch.compute_inline('b')"}, "TVM refuses `sch.compute_inline"),
        (COPY, {"bad": "schedule"}, "Give --schedule"),
        (COPY, {"bad": "-StorageRewite"}, "Did you mean StorageRewrite"),
        (COPY, {"bad": "interpreter"}, "only be the good side"),
    ],
)
def test_what_is_no_fault_of_tvms_is_refused_with_its_cause(text, options, words):
    with pytest.raises(InputError, match=words):
        relayreduce.check(text, {"A": np.int32([0, 9, 0, 0])}, jobs=1, **options)


def test_an_unsafe_primitive_may_change_the_result():
    kernel = """@T.prim_func
def main(A: T.Buffer((4,), "float32"), C: T.Buffer((4,), "float32")):
    B = T.alloc_buffer((4,), "float32")
    for i in range(4):
        with T.block("B"):
            v = T.axis.spatial(4, i)
            B[v] = A[v]
    for i in range(4):
        with T.block("C"):
            v = T.axis.spatial(4, i)
            C[v] = B[v]
"""
    schedule = 'b = sch.get_block("B")\nsch.unsafe_set_dtype(b, 0, "int8")\n'
    result = relayreduce.check(kernel, schedule=schedule, explain=True, jobs=1)
    assert result.fails and result.verdict == "undecided"
