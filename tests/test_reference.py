"""The reference gives what real TVM gives, finds what TVM gets wrong at every level, and knows what is undefined."""

import functools
import re

import numpy as np
import onnx
import pytest
from support import CORPORA, HEADER, program_of, python_with, read, run_script, run_side
from tools.seed_faults import broken_python

import relayreduce
from relayreduce.diagnosis.undefined import find_undefined
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.session import open_session
from relayreduce.formats.source import Source
from relayreduce.options import Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import Symptom
from relayreduce.runners.selection import Runners

RNG = np.random.default_rng(0)
TENSORS = {
    "x": RNG.uniform(-1, 1, (2, 4, 5, 6)).astype("float32"),
    "m": RNG.uniform(0.1, 0.9, (4, 4)).astype("float32"),
    "v": RNG.uniform(0.1, 1, 4).astype("float32"),
    "w": RNG.uniform(-1, 1, (4, 2, 3, 2)).astype("float32"),
    "n": np.int32([-7, 5, 3, 2]),
    "i": np.int64([[2, 0], [1, 3]]),
}
UNARY = "abs acos asin asinh atan atanh ceil cos cosh erf exp floor isfinite isinf isnan log negative round rsqrt"
UNARY += (
    " sigmoid sign sin sinh sqrt tan tanh nn.relu nn.softmax nn.log_softmax zeros_like ones_like"
)
BINARY = "add subtract multiply divide floor_divide mod floor_mod maximum minimum equal not_equal less greater_equal"
CONV = "strides=[2, 1], padding=[1, 0, 2, 1], dilation=[1, 2], groups=2"
POOL = "pool_size=[3, 3], strides=[2, 3], padding=[1, 1, 0, 0]"
# A line is the same in both languages, but for Relay's % and Relax's R.
SHARED = [
    *(f"{name}(%m)" for name in UNARY.split()),
    *(f"{name}(%m, %v)" for name in [*BINARY.split(), "power"]),
    *(f"{name}(%n, abs(%n))" for name in ["bitwise_xor", "left_shift", "right_shift"]),
    *(f"{name}(%n, add(abs(%n), abs(%n)))" for name in BINARY.split()[3:7]),
    *(f"{name}(%x, axis=[1, -1], keepdims=True)" for name in ["sum", "prod", "mean", "max", "min"]),
    f"nn.conv2d(%x, %w, {CONV})",
    'nn.conv2d(%x, %w, data_layout="NHWC", kernel_layout="HWIO", groups=2, padding=[0, 1])',
    "nn.conv2d_transpose(%x, %w, strides=[2, 3], padding=[1, 0, 2, 1], output_padding=[1, 2])",
    f"nn.max_pool2d(%x, {POOL}, ceil_mode=True)",
    f'nn.max_pool2d(%x, {POOL}, layout="NHWC", dilation=[1, 2])',
    f"nn.avg_pool2d(%x, {POOL}, ceil_mode=True)",
    f"nn.avg_pool2d(%x, {POOL}, ceil_mode=True, count_include_pad=True)",
    "nn.adaptive_avg_pool2d(%x, output_size=[1, 3])",
    'image.resize2d(%x, size=[7, 4], roi=[0.0, 0.0, 0.0, 0.0], method="cubic", cubic_alpha=-0.75)',
    'image.resize2d(%x, size=[3, 9], roi=[0.0, 0.0, 0.0, 0.0], layout="NHWC", coordinate_transformation_mode="align_corners")',
    'image.resize2d(%x, size=[10, 4], roi=[0.0, 0.0, 0.0, 0.0], method="nearest_neighbor", rounding_method="", coordinate_transformation_mode="asymmetric")',
    "take(%x, %i, axis=2)",
    "gather_nd(%m, %i)",
    "scatter_elements(%m, %i, take(%v, %i), axis=1)",
    "repeat(%m, repeats=2, axis=1)",
    "squeeze(sum(%x, axis=[1], keepdims=True), axis=[1])",
    "split(%x, indices_or_sections=[1, 4], axis=3)",
    "where(less(%m, %v), %m, %v)",
]
RELAY = [
    "argmax(%x, axis=[1], exclude=True)",
    'argsort(%m, axis=0, is_ascend=False, dtype="int32")',
    'topk(%m, k=2, ret_type="both", dtype="int32")',
    "adv_index((%x, zeros_like(%i), %i))",
    'cumsum(%m, axis=1, exclusive=True, attrs_type_key="relay.attrs.ScanopAttrs")',
    "variance(%x, mean(%x, axis=[2], keepdims=True), axis=[2], unbiased=True)",
    "strided_slice(%x, begin=[1, -1], end=[4, -9], strides=[2, -2], axes=[1, 3])",
    'strided_slice(%m, begin=[1, 2], end=[2, -1], strides=[1], slice_mode="size", axes=None)',
    "nn.pad(%m, 2f, pad_width=[[1, -1], [0, 2]])",
    'nn.pad(%m, 0f, pad_width=[[1, 2], [3, 0]], pad_mode="reflect")',
    "%0 = nn.batch_norm(%x, %v, %v, %v, %v, center=False); %0.0",
    "nn.group_norm(%x, %v, %v, num_groups=2)",
    "nn.instance_norm(%x, %v, %v)",
    "nn.layer_norm(%m, %v, %v)",
    "nn.lrn(%x, size=3, alpha=0.5f)",
    "nn.dense(%m, exp(%m), units=4)",
    "nn.bias_add(%x, %v)",
    "nn.prelu(%x, %v)",
    "nn.depth_to_space(%x, block_size=2)",
    "nn.global_max_pool2d(%x)",
    "nn.space_to_depth(reshape(%x, newshape=[2, 5, 4, 6]), block_size=2)",
    "slice_like(%x, %w, axes=[1, -1])",
    'nn.upsampling(%x, scale_h=2.0, scale_w=3.0, method="nearest_neighbor")',
    'image.grid_sample(%x, reshape(%x, newshape=[2, 2, 6, 10]), padding_mode="border")',
    "reshape(%x, newshape=[0, -1, 3])",
    "expand_dims(%m, axis=-2, num_newaxis=2)",
    'one_hot(%i, 3f, 1f, depth=4, axis=1, dtype="float32")',
    "clip(%x, a_min=-0.5f, a_max=0.25f)",
    "gather(%m, concatenate((%i, %i)), axis=1)",
]
RELAX = [
    *(f"{name}(%x)" for name in ["nn.gelu", "nn.gelu_tanh", "nn.silu", "square", "flatten", "std"]),
    "argmin(%x, 2)",
    "clip(%x, -0.5, 0.25)",
    "strided_slice(%x, [1, 3], [1, -1], [4, -9], [2, -2])",
    "nn.batch_norm(%x, %v, %v, %v, %v, 1)[0]",
    "nn.group_norm(%x, %v, %v, 2, 1, [2, 3])",
    "nn.layer_norm(%m, %v, %v, axes=[-1])",
    "nn.rms_norm(%m, %v, axes=[-1])",
    "matmul(%m, permute_dims(%m))",
    "linear(%m, %m, %v)",
    'einsum((%m, %v), "ij,j->i")',
    "reshape(%x, shape([8, 30]))",
    "tile(%m, [2, 1, 2])",
    "triu(%m, 1)",
    'dequantize(quantize(%m, const(0.01), const(3, "int8")), const(0.01), const(3, "int8"))',
    'full((2, 3), const(2.5), "float32")',
    "collapse_sum_to(%x, (4, 1, 6))",
]
ONLY_NEW = [
    'maximum(%v, const("-inf", "float32"))',
    "nn.selu(%x)",
    "nn.softplus(%x, 2.0, 1.0)",
    'nn.pad(%m, [1, 2, 3, 0], "reflect")',
    "nn.instance_norm(%x, %v, %v, 1, [2, 3])",
    "nn.batch_norm(%x, %v, %v, %v, %v, 1, training=False)[0]",
    "index_tensor(%m, (%i, %i))",
    "stack((%m, %m), 1)",
    "outer(%v, %v)",
    "flip(%x, 2)",
]


def in_relay(line):
    used = {name: x for name, x in TENSORS.items() if f"%{name}" in line}
    params = ", ".join(
        f"%{k}: Tensor[{x.shape}, {x.dtype}]".replace(",)", ")") for k, x in used.items()
    )
    body = re.sub(r"(?<!%)(\d\.\d+)\b", r"\1f", line)
    return f"{HEADER}def @main({params}) {{ {body} }}", used


def in_relax(line):
    used = {name: x for name, x in TENSORS.items() if f"%{name}" in line}
    params = ", ".join(f'{k}: R.Tensor({x.shape}, "{x.dtype}")' for k, x in used.items())
    body = re.sub(r"(?<![\w.])([a-z][\w.]*)\(", r"R.\1(", line).replace("%", "")
    return f"@R.function\ndef main({params}):\n    y = {body}\n    return y", used


def assert_as_tvm(workers, text, inputs, side, **options):
    form, graph, _ = read(workers, text, inputs, {}, **options)
    evaluation = Runners(form.host, form, graph).own_reference.evaluation(graph)
    ours, theirs = evaluation.outputs(), run_side(form, graph, side, Mode.FAST)
    assert (evaluation.unchecked, theirs.failure) == ({}, None)
    assert compare(ours, theirs.runs[0], Tolerance(1e-4, 1e-5)).margin <= 1


@pytest.mark.parametrize("line", SHARED + RELAY)
def test_an_operator_of_relay_means_what_it_does_in_tvm(workers, line):
    assert_as_tvm(workers, *in_relay(line), "O0")


@pytest.mark.newer_tvm
@pytest.mark.parametrize("line", SHARED + RELAX + ONLY_NEW)
def test_an_operator_of_relax_means_what_it_does_in_tvm(workers, line):
    assert_as_tvm(workers, *in_relax(line), "pipeline=default", python=new_python())


@functools.cache
def new_python():
    return python_with("0.27")


@pytest.mark.parametrize(
    "case",
    [*sorted(CORPORA.glob("relay/*")), *sorted(CORPORA.glob("control/[iu]*"))],
    ids=lambda case: case.name,
)
def test_every_operator_of_the_corpus_has_a_meaning(workers, case):
    form, graph, _ = read(
        workers,
        program_of(case).read_bytes(),
        case / "inputs.npz",
        case / "params.npz" if (case / "params.npz").exists() else None,
    )
    evaluation = Runners(form.host, form, graph).own_reference.evaluation(graph)
    assert evaluation.outputs()
    assert [
        lack for lack in evaluation.unchecked if not re.search("NaN|equal elements", lack)
    ] == []


@pytest.fixture
def wrong_clip(tmp_path):
    """An interpreter whose TVM clips wrongly at every level."""
    fault = {"release": "0.19", "file": "tvm/topi/math.py", "line": 647, "column": 33}
    return str(broken_python(fault | {"old": "min", "new": "max"}, tmp_path / "tvm"))


def test_an_operator_that_is_wrong_at_every_level_is_found(wrong_clip, tmp_path):
    text, inputs = in_relay("exp(add(clip(nn.dense(%m, %m), a_min=0.0, a_max=0.5), sin(%v)))")
    result = relayreduce.shrink(text, inputs, python=wrong_clip, output=tmp_path / "out", jobs=1)
    assert (result.report["good"], result.verdict) == ("reference", "miscompile")
    assert [operator["op"] for operator in result.report["operators"]] == ["clip"]
    assert b"relayreduce's numpy reference" in result.files["issue.md"]
    assert run_script(tmp_path / "out/repro.py", python=wrong_clip).returncode
    assert not run_script(tmp_path / "out/repro.py").returncode


def test_the_reference_is_the_good_side_of_a_script_that_compares_with_numpy(wrong_clip):
    script = """import numpy as np, tvm
from tvm import relay
x, data = relay.var("x", shape=[3]), np.float32([1, 2, 3])
main = relay.create_executor("graph", tvm.IRModule.from_expr(relay.clip(x, 0, 2))).evaluate()
np.testing.assert_allclose(main(data).numpy(), data.clip(0, 2), rtol=1e-4)
"""
    result = relayreduce.check(script, python=wrong_clip, trust=True, jobs=1)
    assert (result.kind, result.report["good"]) == ("mismatch", "reference")


def test_an_operator_that_it_lacks_takes_tvms_value_and_is_named(wrong_clip):
    text, inputs = in_relay("clip(nn.l2_normalize(%m, eps=0.1, axis=[1]), a_min=0.0, a_max=0.1)")
    assert (
        "left unchecked: nn.l2_normalize"
        in relayreduce.check(text, inputs, jobs=1).report["message"]
    )
    assert relayreduce.check(text, inputs, python=wrong_clip, jobs=1).fails


NEAREST = 'image.resize2d(%%x, size=[1, %d], roi=[0f, 0f, 0f, 0f], method="nearest_neighbor", rounding_method="round_prefer_%s")'


@pytest.mark.parametrize(
    ("body", "x", "says"),
    [
        ("sum(%x)", np.ones(3000, "float16"), "may round a long sum"),
        (
            'cumsum(%x, attrs_type_key="relay.attrs.ScanopAttrs")',
            np.ones(5000, "float16"),
            "may round a long sum",
        ),
        ("floor_mod(%x, 0.1f)", np.ones(1, "f"), "rounding of the quotient"),
        (NEAREST % (17, "floor"), np.arange(14, dtype="f")[None, None, None], "equally near"),
        (NEAREST % (11, "ceil"), np.arange(26, dtype="f")[None, None, None], "equally near"),
        (NEAREST % (4, "floor"), np.arange(8, dtype="f")[None, None, None], "'reference' with"),
        (NEAREST % (4, "ceil"), np.arange(8, dtype="f")[None, None, None], "'reference' with"),
    ],
)
def test_rounding_alone_is_no_failure_against_the_reference(body, x, says):
    text = f"def @main(%x: Tensor[({', '.join(map(str, x.shape))}), {x.dtype}]) {{ {body} }}"
    result = relayreduce.check(text, {"x": x}, {}, bad="O0", jobs=1)
    assert not result.fails and says in result.report["message"]


def test_a_normalisation_that_an_ulp_upsets_is_no_failure_against_the_reference():
    text = "def @main(%x: Tensor[(1, 1, 3), float32], %g: Tensor[(1), float32]) { nn.instance_norm(%x, %g, %g) }"
    inputs = {"x": np.full((1, 1, 3), 5e9, "f"), "g": np.ones(1, "f")}
    result = relayreduce.check(text, inputs, {}, bad="O0", jobs=1)
    assert not result.fails and "may lose the result's digits" in result.report["message"]


def test_the_reference_is_only_a_good_side_of_tvms_own_languages():
    with pytest.raises(relayreduce.InputError, match="can only be the good side"):
        relayreduce.check(*in_relay("abs(%v)"), bad="reference")
    with pytest.raises(relayreduce.InputError, match="reference does not run ONNX"):
        relayreduce.check(CORPORA / "onnx/onnx27-pow-int/bug.onnx", good="reference")


LOOP = """def @main(%n: int32) {
  let %f = fn (%i: int32, %p: int32) -> int32 { if (less(%i, 1)) { %p } else { %f(subtract(%i, 1), multiply(%p, 1000)) } };
  %f(%n, 1)
}"""
ONNX = '<ir_version: 8, opset_import: ["": 16]> main '
BRANCH = """(bool c, int32[1] x) => (int32[1] y) { y = If(c) <
    else_branch = b () => (int32[1] z) { z = Neg(x) }, then_branch = a () => (int32[1] z) { z = Mul(x, x) }> }"""
SCATTER = "(float[3] x, int64[2, 1] i, float[2] u) => (float[3] y) { y = ScatterND(x, i, u) }"
BIG, TWO = np.int32([2**20]), np.float32([1, 2])


@pytest.mark.parametrize(
    ("text", "inputs", "kind"),
    [
        (LOOP, {"n": np.int32(3)}, None),
        (LOOP, {"n": np.int32(4)}, "signed overflow"),
        ("def @main(%x: Tensor[(1), int8]) { multiply(%x, %x) }", {"x": np.int8([100])}, None),
        ("def @main(%x: Tensor[(1), uint64]) { subtract(%x, add(%x, %x)) }", {"x": np.uint64([1])}, "an unsigned wrap"),
        ("def @main(%x: Tensor[(?), float32], %y: Tensor[(?), float32]) { add(%x, %y) }", {"x": TWO, "y": np.ones(3, "f")}, "shapes that do not fit"),
        ("def @main(%x: Tensor[(1, 2), float32], %w: Tensor[(1, 1), float32]) { nn.dense(%x, %w, units=None) }", {"x": TWO[None], "w": np.ones((1, 1), "f")}, "shapes that do not fit"),
        (*in_relay("adv_index((%m, %i, add(%i, %i)))"), "an index out of range"),
        (*in_relay("scatter_elements(%m, zeros_like(%i), take(%v, %i), axis=1)"), "two updates"),
        (*in_relay('scatter_elements(%m, zeros_like(%i), take(%v, %i), axis=1, reduction="add")'), None),
        (*in_relax("gather_nd(%m, add(%i, %i))"), "an index out of range"),
        (*in_relax("dynamic_strided_slice(%v, const([0], 'int64'), const([3], 'int64'), const([0], 'int64'))"), "a step of 0"),
        (ONNX + BRANCH, {"c": np.array(False), "x": BIG}, None),
        (ONNX + BRANCH, {"c": np.array(True), "x": BIG}, "signed overflow"),
        (ONNX + SCATTER, {"x": np.ones(3, "f"), "i": np.int64([[2], [-1]]), "u": TWO}, "two updates"),
        (ONNX + "(float[2] x, int64[1] s) => (float[N] y) <int64[1] a = {0}> { y = Slice(x, a, a, a, s) }", {"x": TWO, "s": np.int64([0])}, "a step of 0"),
    ],
)  # fmt: skip
def test_what_a_program_leaves_open_is_found_wherever_it_lies(text, inputs, kind):
    data = (
        onnx.parser.parse_model(text).SerializeToString()
        if text.startswith(ONNX)
        else text.encode()
    )
    options = Options(jobs=1)
    with open_session(options, relayreduce.Listener()) as session:
        case = Case.of(Source("bug", data), inputs, {}, options)
        context, question = next(subjects_of(case, options, session, print))
        bug = Bug(*question.pairs[0], Symptom("runtime-error"), Mode.FAST)
        found = find_undefined(context.probe(bug), question.graph)
    assert (found and found.kind[: len(kind or "")]) == kind


KERNEL = (
    '@T.prim_func\ndef main(A: T.Buffer((1,), "{0}"), B: T.Buffer((1,), "{0}")):\n    B[0] = {1}'
)


@pytest.mark.parametrize(
    ("dtype", "value", "number", "flaw"),
    [
        ("int16", "A[0] * A[0]", 300, None),
        ("uint64", "A[0] * A[0]", 2**40, "an unsigned wrap"),
        ("int32", "T.clz(A[0])", 1, None),
        ("int32", "T.clz(A[0])", 0, "leading zeros of 0"),
        ("int32", "T.Select(A[0] < 1, A[A[0]], 0)", 5, "do not guard"),
        ("int32", "T.if_then_else(A[0] < 1, A[A[0]], 0)", 5, None),
    ],
)
def test_what_a_kernel_leaves_open(workers, dtype, value, number, flaw):
    inputs = dict.fromkeys("AB", np.array([number], dtype))
    form, graph, _ = read(workers, KERNEL.format(dtype, value), inputs)
    assert [flaw in found.text for found in form.rules.flaws(graph, None)] == [True] * bool(flaw)


def test_what_onnx_defines_is_not_excused_and_what_it_leaves_open_is(workers):
    def rules_of(text, opset):
        model = onnx.parser.parse_model(ONNX.replace("16", str(opset)) + text)
        form, graph, _ = read(workers, model.SerializeToString())
        return form.rules, graph, graph.operators[0]

    shift = '(uint32[1] x) => (uint32[1] y) { y = BitShift <direction = "LEFT"> (x, x) }'
    for opset, is_open in ((16, True), (28, False)):
        rules, _, node = rules_of(shift, opset)
        assert (rules.operation(node) is not None) == is_open
    dropout = (
        "(float[1] x) => (float[1] y) <float r = {0.5}, bool t = {%d}> { y = Dropout(x, r, t) }"
    )
    for trains in (False, True):
        rules, graph, node = rules_of(dropout % trains, 16)
        assert rules.is_random(node, graph) == trains
    top = "(float[3] x) => (float[2] y) <int64[1] k = {2}> { y, i = TopK <sorted = %d> (x, k) }"
    for is_sorted in (False, True):
        rules, graph, _ = rules_of(top % is_sorted, 16)
        assert bool(rules.flaws(graph, None)) != is_sorted


def test_a_side_that_was_taken_as_good_gives_way_if_it_is_wrong_itself(wrong_clip):
    text, _ = in_relay("(multiply(negative(%v), 0f), clip(%m, a_min=0.0, a_max=0.5))")
    inputs = {"m": TENSORS["m"], "v": np.float32([1, np.nan, 2, 3])}
    assert relayreduce.check(text, inputs, jobs=1).report["good"] == "O0 graph"
    assert relayreduce.check(text, inputs, python=wrong_clip, jobs=1).report["good"] == "reference"
