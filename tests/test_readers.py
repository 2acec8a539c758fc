"""What stock TVM reads is read, and written back as the same program."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from support import HEADER, read, run_script, run_side

import relayreduce

X = "%x: Tensor[(2, 3), float32]"
SAVE_MODULES = """
import ml_dtypes, numpy as np, tvm
from tvm import relay

def save(name, module):
    for suffix, text in dict(json=tvm.ir.save_json(module), astext=module.astext(), print=str(module)).items():
        open(f"{name}.{suffix}", "w").write(text)

module = tvm.IRModule()
prelude = relay.prelude.Prelude(module)
x = relay.var("x", shape=[2])
cons, nil = module.get_type("List")[1:]
module["main"] = relay.Function([x], module.get_global_var("hd")(cons(relay.abs(x), nil())))
save("prelude", module)
n = tvm.te.size_var("n")
save("sizes", tvm.IRModule.from_expr(relay.var("a", shape=[n]) + relay.var("b", shape=[n])))
half = tvm.nd.empty([1], "bfloat16").copyfrom(np.array([0x4040], "uint16"))
save("bfloat16", tvm.IRModule.from_expr(relay.cast(relay.Constant(half), "float32")))
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    subprocess.run([sys.executable, "-c", SAVE_MODULES], cwd=folder, check=True)
    return lambda name: (folder / name).read_bytes()


@pytest.mark.parametrize("suffix", ["json", "astext", "print"])
def test_only_what_main_calls_of_the_prelude_is_kept(workers, saved, suffix):
    form, graph, notes = read(workers, saved(f"prelude.{suffix}"), {"x": np.float32([1, -2])})
    assert list(graph.functions) == ["hd"] and any("prelude" in note for note in notes)
    assert run_side(form, graph, "O0").runs[0][0].tolist() == [1, 2]


@pytest.mark.parametrize("suffix", ["json", "print"])
def test_sizes_that_are_one_variable_stay_so(workers, saved, suffix):
    form, graph, _ = read(workers, saved(f"sizes.{suffix}"))
    first, second = (node.type.shape for node in read(workers, form.file(graph))[1].parameters)
    assert first == second != ("?",)


def test_a_bfloat16_constant_stays_one(workers, saved):
    form, graph, _ = read(workers, saved("bfloat16.json"))
    (constant,) = read(workers, form.file(graph))[1].leaves
    assert (constant.value.type.dtype, constant.value.array.tolist()) == ("bfloat16", [3])


@pytest.mark.parametrize(
    ("body", "kept"),
    [
        ("let %y: Tensor[(?, 3), float32] = %x; %y", ": Tensor[(?, 3), float32] = %x"),
        ("let %unused = exp(%x); %x", "exp(%x)"),
        ("trilu(%x, 0)", "TriluAttrs"),
        (
            'nn.contrib_dense_pack(%x, ones(shape=[1, 3, 2], dtype="float32"), units=None, weight_layout="NC2n")',
            "meta[",
        ),
        ("cumsum(%x, axis=1)", "axis=1"),
        ("nn.adaptive_avg_pool1d(expand_dims(%x, axis=0), output_size=[1])", "output_size=[1]"),
    ],
)
def test_relay_is_written_as_it_came(workers, body, kept):
    form, graph, _ = read(workers, f"def @main({X}) {{ {body} }}")
    assert kept in form.text(graph)
    assert read(workers, form.file(graph))[1].structure == graph.structure


def test_an_internal_error_of_type_inference_is_a_bug(workers):
    body = "negative(strided_slice(abs(%x), begin=[], end=[], strides=[], axes=[]))"
    form, graph, _ = read(workers, f"{HEADER}def @main({X}) {{ {body} }}", {"x": np.ones((2, 3))})
    assert [node.op for node in graph.operators if node.id in form.types(graph)] == ["abs"]
    assert run_side(form, graph, "O0").failure.kind == "compile-error"


def test_an_ill_typed_program_gets_all_of_tvms_explanation(workers):
    text = """def @main(%x: Tensor[(1, 1, 2, 2), float32], %w: Tensor[(2, 1, 1, 1), float32]) {
      nn.conv2d_transpose(%x, %w, channels=2, kernel_size=[1, 1])
    }"""
    with pytest.raises(relayreduce.InputError) as refusal:
        read(workers, text)
    assert "1, 2, 1, 1" in str(refusal.value) and "2, 1, 1, 1" in str(refusal.value)


def test_relax_runs_with_a_tuple_a_shape_and_a_scalar_and_without_main(workers):
    text = """
@R.function
def forward(t: R.Tuple(R.Tensor((2,), "float32"), R.Tensor((2,), "float32")), s: R.Shape(["n"]), k: R.Prim("int64")):
    return (R.add(t[0], t[1]), s)
"""
    inputs = {"t_0": [1.0, 2], "t_1": [3.0, 4], "s": [3], "k": 7}
    form, graph, _ = read(workers, text, inputs)
    assert graph.entry == "forward"
    (outputs,) = run_side(form, graph, "pipeline=default").runs
    assert [array.tolist() for array in outputs] == [[4, 6], [3]]


@pytest.mark.parametrize(
    ("source", "target", "verdict"),
    [
        ("bfloat16", "float", None),
        ("float", "float8e4m3fn", "unsupported"),
        ("float", "int4", "unsupported"),
    ],
)
def test_a_dtype_that_numpy_lacks_is_neither_refused_nor_a_bug(source, target, verdict):
    code = onnx.TensorProto.DataType.Value(target.upper())
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        main ({source}[3] x) => ({target}[3] y) {{ y = Cast<to = {code}>(x) }}"""
    )
    result = relayreduce.check(model, explain=True, jobs=1)
    assert (result.fails, result.verdict) == (verdict is not None, verdict)


def test_the_reference_stands_in_where_onnxruntime_has_no_kernel(tmp_path):
    model = onnx.parser.parse_model(
        """<ir_version: 8, opset_import: ["": 13]>
        main (int16[2] x) => (int16[2] y) <int16 top = {1}> { y = Clip(x, "", top) }"""
    )
    result = relayreduce.shrink(model, {"x": np.int16([0, 5])}, output=tmp_path, jobs=1)
    assert result.report["good"] == "onnx.reference"
    assert any("stands in for 'onnxruntime'" in note for note in result.report["notes"])
    assert "AssertionError" in run_script(tmp_path / "repro.py").stderr
