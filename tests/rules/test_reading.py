"""Readers and writers keep what they do not understand. Neither needs TVM for ONNX or TVMScript."""

import ast
from dataclasses import replace

import ml_dtypes
import numpy as np
import onnx
import pytest
import toy
from hypothesis import given
from hypothesis import strategies as st
from onnx import helper, numpy_helper

from relayreduce import InputError
from relayreduce.formats.onnx.inference import infer
from relayreduce.formats.onnx.parameters import with_given_sizes, with_tensor_inputs
from relayreduce.formats.onnx.reader import read_model
from relayreduce.formats.onnx.rules import OnnxRules
from relayreduce.formats.onnx.writer import Writer
from relayreduce.formats.pasted import Passage
from relayreduce.formats.relax import writer as relax
from relayreduce.formats.relax.reader import read_module
from relayreduce.formats.relax.tree import relax_functions
from relayreduce.formats.relay import repair
from relayreduce.formats.tensor_files import npz_bytes, read_tensors
from relayreduce.formats.tvmscript.respell import in_todays_spelling
from relayreduce.graph import Edit
from relayreduce.graph.tensor import round_to_digits
from relayreduce.graph.type_cache import TypeCache
from relayreduce.search.driver import Search
from relayreduce.search.passes import PASSES
from relayreduce.search.problem import State

OPSETS = '<ir_version: 10, opset_import: ["": 18, "local": 1, "com.microsoft": 1]>'


def model(text):
    return onnx.parser.parse_model(OPSETS + text)


def written(graph, declared=None):
    result = Writer(graph, infer(graph, declared or {})).model()
    onnx.checker.check_model(result, full_check=True)
    return result


def written_back(proto):
    return written(*read_model(proto))


def test_a_node_that_no_output_needs_stays():
    proto = model("g (float[2, 2] x) => (float[2, 2] y) { unused = Det(x) y = Abs(x) }")
    assert {node.op_type for node in written_back(proto).graph.node} == {"Det", "Abs"}


def test_a_setting_stays_in_the_graph_that_holds_it():
    proto = model(
        """g (bool c, float[2] x) => (float[2] y) <int64[1] to = {2}> {
          y = If(c) <then_branch = t () => (float[2] a) { a = Reshape(x, to) },
                     else_branch = e () => (float[2] b) { b = Neg(x) }>
        }"""
    )
    assert len(written_back(proto).graph.initializer) == 1


def test_a_skipped_output_stays_skipped():
    proto = model(
        """g (float[1, 1, 1] x, float[1, 3, 1] w) => (float[1, 1, 1] y)
        { "", y = GRU<hidden_size = 1>(x, w, w) }"""
    )
    assert list(map(bool, written_back(proto).graph.node[0].output)) == [False, True]


def test_an_initializer_is_only_the_default_of_its_input():
    proto = model("g (float[1] x, float[1] w) => (float[1] y) <float[1] w = {2}> { y = Add(x, w) }")
    graph, notes = read_model(proto)[0], []
    assert [info.name for info in written(graph).graph.input] == ["x", "w"]
    fed = with_tensor_inputs(graph, {"w": np.float32([3])}, notes.append)
    assert [node.name for node in fed.parameters] == ["x", "w"] and "default" in notes[0]


def test_a_size_may_be_named_as_inference_would_name_it():
    graph, _ = read_model(model("g (float[unk__12] x) => (float[unk__12] y) { y = Abs(x) }"))
    assert with_given_sizes(graph, {"unk__12": 4}).parameters[0].type.shape == (4,)


def test_the_declared_type_of_a_foreign_operator_is_known():
    graph, declared = read_model(
        model(
            """g (float[2] x) => (float[2] y) <float[2] inner>
            { inner = com.microsoft.Gelu(x) y = Abs(inner) }"""
        )
    )
    assert str(infer(graph, declared)[graph.operators[0].id]) == "float32[2]"


def test_a_sparse_initializer_stays_sparse():
    proto = model("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    parts = numpy_helper.from_array(np.float32([5]), "w"), numpy_helper.from_array(np.int64([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [3]))
    graph, _ = read_model(proto)
    assert graph.leaves[1].value.array.tolist() == [0, 5, 0]
    again, _ = read_model(Writer(graph, infer(graph, {})).model())
    assert again.content_digest == graph.content_digest


def test_an_overload_is_inlined_with_the_defaults_of_its_attributes():
    function = """<domain: "local", overload: "{}", opset_import: ["": 18]>
        Leaky <slope: float = {}> (a) => (b) {{ b = LeakyRelu<alpha: float = @slope>(a) }}"""
    graph, _ = read_model(
        model(
            "g (float[2] x) => (float[2] y) { y = local.Leaky:steep(x) }"
            + function.format("flat", 0.25)
            + function.format("steep", 0.5)
        )
    )
    assert written(graph).graph.node[0].overload == "steep"
    (edit,) = OnnxRules().expand(graph.operators[0], graph, dict)
    assert [node.attrs for node in edit.apply(graph).operators] == [{"alpha": 0.5}]


def test_a_sequence_is_built_from_tensors_and_its_type_is_readable():
    graph, _ = read_model(model("g (seq(float[2]) q) => (int64 y) { y = SequenceLength(q) }"))
    assert str(graph.parameters[0].type) == "seq(float[2])"
    fed = written(with_tensor_inputs(graph, {"q_0": np.ones(2)}, lambda note: None))
    assert [info.name for info in fed.graph.input] == ["q_0"]
    assert [node.op_type for node in fed.graph.node] == ["SequenceConstruct", "SequenceLength"]


def test_an_output_has_a_type_even_where_inference_finds_none():
    graph, declared = read_model(
        model(
            """g (float[6] x, int64[2] sizes) => (float[?] p, float[?] q)
            { p, q = Split(x, sizes) }"""
        )
    )
    cache = TypeCache(lambda candidate: infer(candidate, declared))
    cache.of(graph)
    first = Edit(put=[replace(graph[graph.outputs[0]], carried={})], outputs=graph.outputs[:1])
    smaller = first.apply(graph)
    onnx.checker.check_model(Writer(smaller, cache.of(smaller)).model(), full_check=True)


def test_a_folder_of_tensor_protos_is_read_in_order(tmp_path):
    for at in range(11):
        proto = numpy_helper.from_array(np.int64(at))
        (tmp_path / f"input_{at}.pb").write_bytes(proto.SerializeToString())
    assert read_tensors(tmp_path) == {f"arr_{at}": at for at in range(11)}
    (tmp_path / "input_0.pb").write_bytes(b"\xff")
    with pytest.raises(InputError, match=r"input_0\.pb: not a TensorProto"):
        read_tensors(tmp_path)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_a_dtype_that_numpy_lacks_survives_a_file(tmp_path, name):
    array = np.array([1, -2], getattr(ml_dtypes, name))
    (tmp_path / "x.npz").write_bytes(npz_bytes({"x": array}))
    loaded = read_tensors(tmp_path / "x.npz")["x"]
    assert (loaded.dtype, loaded.tolist()) == (array.dtype, [1, -2])


def tvmscript(signature, *lines):
    body = "".join(f"\n        {line}" for line in lines)
    return f"@I.ir_module\nclass Module:\n    @R.function(pure=False)\n    def {signature}:{body}"


X = 'x: R.Tensor((2,), "float32")'
SCRIPTS = {
    "annotation": (f"main({X})", "v0: R.Tensor(ndim=1) = R.abs(x)", "return v0"),
    "effect": (f"main({X})", "v0 = R.print(x)", "return x"),
    "alias": (f"main({X})", "v0 = x", "return v0"),
    "infix": (f"main({X})", "v0 = x + x", "return v0"),
    "tuple in place": (f"main({X})", "v0 = R.concat((x, x))", "return (v0, x)"),
    "bound tuple": (f"main({X})", "v0 = (x, x)", "v1 = R.concat(v0)", "return v1"),
    "named cls": ('main(cls: R.Tensor((2,), "float32"))', "return cls"),
    "no main": (f"forward({X})", "return x"),
    "device": ('main(x: R.Tensor((2,), "float32", "llvm:0"))', "return x"),
    "tuple parameter": ('main(t: R.Tuple(R.Tensor((), "int32"), R.Shape([2])))', "return t"),
    "scalar parameter": ('main(n: R.Prim("int64"))', "return n"),
    "local function": (
        f"main({X})",
        "@R.function",
        'def inner(v0: R.Tensor((2,), "float32")):',
        "    return (v0, x)",
        "v1 = inner(x)",
        "return v1",
    ),
}


@pytest.mark.parametrize("name", SCRIPTS)
def test_tvmscript_is_written_as_it_came(name):
    module = ast.parse(tvmscript(*SCRIPTS[name])).body[0]
    entry = min(relax_functions(module), key=lambda function: function != "main")
    text = relax.Writer(read_module(module, {}, set(), 1, entry)).module()
    assert ast.unparse(ast.parse(text)) == ast.unparse(module)


def test_old_spellings_become_those_of_today():
    old = ast.parse("class M:\n @T.prim_func\n def f(): T.block('b'); R.call_tir(f, out_sinfo=s)")
    text = ast.unparse(in_todays_spelling(old.body[0]))
    assert all(word in text for word in ("s_tir=True", "T.sblock('b')", "out_ty=s"))


def test_a_printed_arange_gets_its_bounds_from_its_operands():
    attributes = (
        "start=meta[relay.Constant][0], stop=meta[relay.Var][0], step=meta[relay.Constant][1]"
    )
    text = f'def @main(%n: float32) {{ arange(1f /* ty=float32 */, %n, 0.5f, {attributes}, dtype="") }}'
    repaired = next(repair.readings(Passage(text), "bug"))()
    assert "start=meta[Rebuilt][0], stop=%n, step=meta[Rebuilt][1]" in repaired.passage.text
    assert [c.array.item() for c in repaired.constants] == [1, 0.5] and not repaired.lost_constants


@pytest.mark.parametrize(
    ("printed", "points"),
    [
        ("meta[runtime.BoxInt][0]", "3"),
        ("[meta[runtime.BoxInt][0], meta[runtime.BoxInt][1]]", "[1, 3]"),
    ],
)
def test_a_printed_split_gets_its_sections_from_its_type(printed, points):
    parts = ", ".join(f"Tensor[(?, {size}), float32]" for size in (1, 2, 1))
    call = f"split(%x, indices_or_sections={printed}, axis=-1) /* ty=({parts}) */"
    repaired = next(repair.readings(Passage(f"def @main(%x: float32) {{ {call} }}"), "bug"))()
    assert f"indices_or_sections={points}, axis=-1)" in repaired.passage.text


@given(st.integers(-999, 999), st.integers(-300, 300), st.sampled_from([1, 1.0001]))
def test_rounding_gives_the_number_that_its_digits_spell(digits, power, noise):
    number = float(f"{digits}e{power}")
    assert round_to_digits(np.array(number * noise), 3) == number


def test_a_pass_that_raises_costs_only_its_edit():
    def broken(facts):
        raise KeyError("lost")

    faults, problem = [], toy.Toy(toy.has("sin"))
    problem.on_fault = lambda name, error: faults.append(name)
    passes = [replace(PASSES[0], name="broken", propose=broken), *PASSES]
    result = Search(problem, State(toy.chain(["abs", "sin", "neg"]))).run(passes)
    assert toy.ops(result.graph) == ["sin"] and set(faults) == {"broken"}
