"""Each move on a kernel, by the exact text that it proposes. No TVM judges them here."""

import ast
import re
import textwrap
from dataclasses import replace
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import CORPORA

from relayreduce.errors import InputError
from relayreduce.formats.pasted import Passage
from relayreduce.formats.relax.reader import read_module
from relayreduce.formats.relax.writer import Writer
from relayreduce.formats.relax_kernels.calls import CallRules
from relayreduce.formats.relax_kernels.format import as_text, with_kernels
from relayreduce.formats.tir.bare import BareRules, graph_of, kernel_of
from relayreduce.formats.tir.kernel import Kernel
from relayreduce.formats.tir.passes import KERNEL_PASSES
from relayreduce.formats.tir.rules import KERNEL, domain_in
from relayreduce.formats.tir.trace_text import read_trace
from relayreduce.graph import Domain, Edit, Kind, Node, TensorType, size_of
from relayreduce.graph.draws import drawn
from relayreduce.options import Options
from relayreduce.runners.tir.trace import Trace, trace_of

PASSES = {chosen.name.removeprefix("tir-"): chosen for chosen in KERNEL_PASSES}
NO_TVM = SimpleNamespace(
    host=SimpleNamespace(options=Options()),
    refusal=lambda *_: None,
    run=lambda *_, **__: {"allocated": {}},
)
VECTORS = 'A: T.Buffer((4,), "int32"), O: T.Buffer((4,), "int32")'


def kernel(body, signature=VECTORS):
    body = textwrap.indent(textwrap.dedent(body).strip(), "  ")
    text = f"@I.ir_module\nclass Module:\n @T.prim_func\n def main({signature}):\n{body}"
    return Kernel(ast.parse(text).body[0], "main")


def trace(text, is_trusted=False):
    return read_trace(Passage(textwrap.dedent(text)), "s", is_trusted, has_sblocks=True)


def with_tensors(graph, rules):
    types = {node.id: node.type for node in graph.leaves}
    return Edit(put=drawn(graph, graph.leaves, types, rules, 0, 0)).apply(graph)


def smaller(name, graph, rules):
    edits = PASSES[name].propose(SimpleNamespace(graph=graph, rules=rules))
    return [new for edit in edits if size_of(new := edit.apply(graph)) < size_of(graph)]


def proposals(name, start, steps=Trace()):  # noqa: B008
    rules = BareRules(NO_TVM)
    return smaller(name, with_tensors(graph_of(start, steps), rules), rules)


def kernels(name, start):
    return [kernel_of(graph) for graph in proposals(name, start)]


def test_what_no_pass_knows_is_written_back():
    odd = 'with T.attr(0, "odd", 1):\n    T.evaluate(T.mystery(A.data, x=[1, (2,)]))'
    assert kernel(odd) in kernels("statements", kernel(f"{odd}\nO[0] = 1"))


def test_a_loop_goes_with_its_last_statement():
    start = kernel("for i in range(4):\n    O[i] = 1\nO[0] = 2")
    assert kernels("statements", start)[-1] == kernel("O[0] = 2")


def test_a_statement_stays_while_its_variable_is_used():
    left = kernels("statements", kernel("d = A[0]\nO[0] = d"))
    assert left == [kernel("T.evaluate(0)"), kernel("d = A[0]")]


BLOCK = """
for i, k in T.grid(4, 4):
    with T.block("b"):
        vi, vk = T.axis.remap("SR", [i, k])
        T.where(i < 3)
        with T.init():
            O[vi] = 0
        O[vi] = O[vi] + A[vk]
"""


def test_a_loop_takes_its_axis_along():
    assert kernels("loops", kernel(BLOCK))[0] == kernel("""
        for k in range(4):
            with T.block("b"):
                vk = T.axis.remap("R", [k])
                T.where(0 < 3)
                with T.init():
                    O[0] = 0
                O[0] = O[0] + A[vk]
    """)


def test_a_block_becomes_the_conditions_that_it_stands_for():
    assert kernels("unwrap", kernel(BLOCK))[0] == kernel("""
        for i, k in T.grid(4, 4):
            if i < 3:
                if k == 0:
                    O[i] = 0
                O[i] = O[i] + A[k]
    """)


def test_under_a_schedule_a_reduction_keeps_its_start_and_its_sum():
    steps = trace('sch.unroll(sch.get_loops("b")[0])')
    for name, broken in (
        ("statements", BLOCK.replace("with T.init():\n            O[vi] = 0\n        ", "")),
        ("expressions", BLOCK.replace("O[vi] + ", "")),
    ):
        assert kernel(broken) in kernels(name, kernel(BLOCK))
        assert kernel(broken) not in map(kernel_of, proposals(name, kernel(BLOCK), steps))


CHAIN = """
X = T.alloc_buffer((4,), "int32")
for i in range(4):
    X[i] = A[i] + 1
for i in range(4):
    O[i] = X[i] * 2
"""


def test_a_kernel_is_cut_before_or_after_a_buffer():
    first, second = (
        "for i in range(4):\n    X[i] = A[i] + 1",
        "for i in range(4):\n    O[i] = X[i] * 2",
    )
    assert kernels("outputs", kernel(CHAIN))[0] == kernel(first, VECTORS.replace("O:", "X:"))
    assert kernels("cut", kernel(CHAIN)) == [kernel(second, VECTORS.replace("A:", "X:"))]


def test_tied_sizes_keep_their_border_and_tensors_follow():
    body = "for i in range({}):\n    O[i] = T.if_then_else(1 <= i and i < {}, A[i - 1], 0)"
    signature = 'A: T.Buffer(({},), "int32"), O: T.Buffer(({},), "int32")'
    new = proposals("sizes", kernel(body.format(14, 13), signature.format(12, 14)))[1]
    assert kernel_of(new) == kernel(body.format(4, 3), signature.format(2, 4))
    assert [tensor.array.shape for tensor in new.tensors(Kind.INPUT).values()] == [(2,), (4,)]


def test_a_symbol_takes_the_size_of_its_tensor():
    body = 'A = T.match_buffer(a, ({0},), "int32")\nfor i in range({0}):\n    A[i] = 0'
    start = kernel("n = T.int32()\n" + body.format("n"), "a: T.handle")
    assert kernels("static", start)[0] == kernel(body.format(3), "a: T.handle")


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        (
            "plain",
            'for i in T.parallel(4, annotations={"a": 1}):\n    O[i] = 1',
            "for i in range(4):\n    O[i] = 1",
        ),
        ("statements", "if A[0]:\n    O[0] = 1\nelse:\n    O[0] = 2", "if A[0]:\n    O[0] = 1"),
        ("hints", 'T.func_attr({"a": 1})\nO[0] = 1', "O[0] = 1"),
        ("unwrap", "d: T.let = A[0]\nO[0] = d + d", "O[0] = A[0] + A[0]"),
        ("unwrap", "if A[0] > 0:\n    O[0] = 1\nelse:\n    O[0] = 2", "O[0] = 2"),
        ("expressions", 'O[0] = T.Cast("int32", A[1] * 3)', "O[0] = A[1] * 3"),
        ("numbers", "O[T.int64(1)] = 7", "O[1] = 7"),
        ("ranks", "X = T.alloc_buffer((1, 4))\nX[0, 2] = 1", "X = T.alloc_buffer((4,))\nX[2] = 1"),
    ],
)
def test_moves(name, before, after):
    assert kernel(after) in kernels(name, kernel(before))


def test_a_wider_float_reaches_buffers_that_name_no_dtype():
    wide = kernel("X[0] = T.float32(1)", "X: T.Buffer((1,))").with_dtypes({"float32": "float64"})
    assert wide == kernel("X[0] = T.float64(1)", 'X: T.Buffer((1,), dtype="float64")')


def test_drawn_indices_are_in_range_and_drawn_divisors_positive():
    for body, domain in (
        ("O[A[0]] = 1", Domain(below=4)),
        ("O[0] = 6 // A[0]", Domain(positive=True)),
    ):
        assert domain_in(kernel(body), kernel(body).parameters[0]) == domain


@settings(max_examples=8)
@given(st.sampled_from(["narrow-cast", "guarded-division", "schedule-partition"]), st.randoms())
def test_any_walk_of_moves_leaves_python_whose_tensors_fit(case, rng):
    rules = BareRules(NO_TVM)
    start = Kernel(ast.parse((CORPORA / "tir" / case / "bug.py").read_text()).body[0], "main")
    graph = with_tensors(graph_of(start, Trace()), rules)
    for chosen in rng.sample(KERNEL_PASSES, 3):
        if edits := list(chosen.propose(SimpleNamespace(graph=graph, rules=rules))):
            graph = rng.choice(edits).apply(graph)
        reread = Kernel(ast.parse(kernel_of(graph).text).body[0], "main")
        assert [p.type for p in reread.parameters] == [n.value.type for n in graph.parameters]


TILING = """
    # from tvm import tir
    def apply_trace(sch: tir.Schedule) -> None:
      b0 = sch.get_block(name="b", func_name="main")
      l1, l2 = sch.get_loops(block=b0)
      v3, v4 = sch.sample_perfect_tile(loop=l1, n=2, decision=[2, 2])
      l5, l6 = sch.split(loop=l1, factors=[v3, v4])
      sch.reorder(l5, l2, l6)
      sch.unroll(loop=l2)
"""


def test_a_step_takes_along_what_needs_it_and_what_only_it_needs():
    assert trace(TILING).without([3]).primitives == ["unroll"]
    assert len(trace(TILING).without([3]).lines) == 3


def test_samples_become_numbers_and_a_loop_stands_in_for_its_parts():
    lines = [trace_of(graph).lines for graph in proposals("steps", kernel(BLOCK), trace(TILING))]
    assert "l5, l6 = sch.split(loop=l1, factors=[2, 2])" in [
        x.replace("(l5, l6)", "l5, l6") for x in lines[0]
    ]
    assert any("sch.reorder(l2, l1)" in steps for steps in lines)


def test_a_trace_is_mended_for_a_block_with_fewer_loops():
    def refusal(steps):
        is_wrong = "l1" in steps.lines[1]
        return {"position": 1, "results": 1, "reason": ""} if is_wrong else None

    assert trace(TILING).mended(refusal).lines[2:] == ("sch.unroll(loop=l2)",)


@pytest.mark.parametrize(
    "line",
    [
        "import os",
        "sch.unroll(loop=print(1))",
        "sch.unroll(loop=l9)",
        "sch.unroll(loop=sch.mod)",
        "sch.show()",
        "sch = sch.get_loops('b')",
        "sch.split('b', [2 ** 9])",
        "sch.transform_layout('b', 0, lambda T: T.min(1))",
        "sch.tensorize('b', 'dot')",
        "sch.annotate('b', 'pragma_import_c', 'int x;')",
        "sch.annotate('b', 'pragma_import' + '_c', 'int x;')",
    ],
)
def test_a_trace_that_is_more_than_data_is_refused_by_its_line(line):
    with pytest.raises(InputError, match=r"^s:2: "):
        trace(f"sch.enter_postproc()\n{line}")


def test_index_maps_are_data_and_trust_allows_intrinsics():
    assert trace(
        "sch.transform_layout('b', ('write', 0), lambda i: (i // T.int64(2), i % 2))"
    ).lines
    assert trace("sch.tensorize('b', 'dot')", is_trusted=True).primitives == ["tensorize"]


def under_relax():
    module = ast.parse((CORPORA / "tir/kernel-shapes-under-relax/bug.py").read_text()).body[0]
    graph = read_module(module, {}, set(), 1)
    return graph, with_kernels(graph, dict.fromkeys(graph.nodes, TensorType((4, 8), "float32")))


def test_a_relax_program_keeps_its_digest_and_its_kernels_count():
    plain, graph = under_relax()
    assert (graph.digest, Writer(as_text(graph)).module()) == (plain.digest, Writer(plain).module())
    assert (plain.statements, graph.statements) == (0, 11)


def test_all_calls_of_a_kernel_change_together_with_their_types():
    text = Writer(as_text(smaller("cap", under_relax()[1], CallRules(NO_TVM))[0])).module()
    assert (text.count("def center"), text.count('out_ty=R.Tensor((1, 1), "float32")')) == (1, 2)


def test_a_call_with_other_shapes_gets_a_kernel_of_its_own():
    graph = under_relax()[1]
    call = next(node for node in graph if KERNEL in node.attrs)
    shapes = ([TensorType(shape, "float32")] for shape in ((4, 8), (4, 2)))
    (attrs,) = CallRules(NO_TVM).refit(call, *shapes)
    text = Writer(as_text(Edit(put=[replace(call, attrs=attrs)]).apply(graph))).module()
    assert 'def center_1(x: T.Buffer((4, 2), "float32"), y: T.Buffer((4, 2)' in text
    assert "cls.center," in text and "cls.center_1," in text


def test_a_tuple_that_nothing_uses_is_written_as_a_binding():
    plain = under_relax()[0]
    user = Node(plain.next_id, Kind.TUPLE, inputs=(plain.main.result,))
    edit = Edit(put=[user], outputs=[plain.leaves[0].id], pin=[user.id])
    assert re.search(r"v\d+ = \(v\d+,\)", Writer(edit.apply(plain)).module())
