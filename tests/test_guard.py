"""Without --trust a file runs nothing outside itself. What would run makes a marker file."""

import ast
import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from support import HEADER, read, run_side

from relayreduce import InputError
from relayreduce.errors import NoAnswerError
from relayreduce.formats.pickles import pickled_inputs
from relayreduce.formats.tir.bare import kernel_of
from relayreduce.graph import Edit, Tensor
from relayreduce.runners.relay.worker import startup
from relayreduce.workers import Runtime, request

NEWER = pytest.param("0.27", marks=pytest.mark.newer_tvm)
ONES = {"x": np.ones(2, "float32")}
MODULE = """@I.ir_module
class Module:
    @T.prim_func
    def copy(A: T.Buffer((2,), "float32"), B: T.Buffer((2,), "float32")):
        {kernel}
        for i in range(2):
            B[i] = T.exp(A[i])

    @R.function
    def main(x: R.Tensor((2,), "float32")):
        m = Module
        y = R.call_tir(m.copy, (x,), R.Tensor((2,), "float32"))
        {main}
        return y
"""


@pytest.fixture
def marker(tmp_path):
    yield tmp_path / "marker"
    assert not (tmp_path / "marker").exists()


def module(kernel="T.evaluate(0)", main="y = R.abs(y)"):
    return MODULE.format(kernel=kernel, main=main)


def creating(path, release):
    arguments = ["creat", str(path), 0o600]
    if release:
        return f'T.Call("tirx.call_extern", {arguments}, ret_ty="int32")'
    return f'T.Call("int32", "tir.call_extern", {arguments})'


def saved(*nodes):
    """A metadata table, as TVM 0.19 saves it, with these under the key `k`."""
    table = [
        {"type_key": ""},
        {"type_key": "Map", "keys": ["k"], "data": [2]},
        {"type_key": "Array", "data": list(range(3, 3 + len(nodes)))},
        *({"type_key": kind, "repr_str": str(text)} for kind, text in nodes),
    ]
    attrs = {"tvm_version": "0.19.0"}
    return json.dumps({"root": 1, "nodes": table, "b64ndarrays": [], "attrs": attrs})


def test_python_is_refused_with_its_line(workers):
    with pytest.raises(InputError, match=r"bug:13: the name open .*--trust"):
        read(workers, module(main="open(x)"))


@pytest.mark.parametrize("release", [None, NEWER])
def test_a_call_of_c_runs_only_with_trust(workers, tmp_path, release):
    text = module(f"T.evaluate({creating(tmp_path / 'made', release)})")
    with pytest.raises(InputError, match=r"a call of tirx?\.call_extern.*--trust"):
        read(workers, text, tvm=release)
    assert not (tmp_path / "made").exists()
    form, graph, _ = read(workers, text, ONES, tvm=release, trust=True)
    assert run_side(form, graph, "pipeline=default").failure is None
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize("release", [None, NEWER])
@pytest.mark.parametrize(
    ("kernel", "words"),
    [
        ('T.func_attr({"target": T.target("c")})', "the target c"),
        ('T.func_attr({"target": T.target({"kind": "llvm", "cl-opt": ["-stats"]})})', "cl-opt"),
        ('T.func_attr({"global_symbol": "testing.nop"})', "named 'testing.nop'"),
        ('T.func_attr({"system_lib_prefix": "testing."})', "system_lib_prefix"),
        ('T.attr(0, "pragma_import_llvm", "a.ll")', "pragma_import_llvm"),
        ('T.attr(0, "coproc_uop_scope", "getpid")', "coproc_uop_scope"),
        ('T.func_attr({"global_symbol": "getpid"}); Module.copy(A.data, B.data)', "C function"),
    ],
)
def test_other_ways_to_foreign_code_need_trust(workers, release, kernel, words):
    with pytest.raises(InputError, match=f"{words}.*--trust"):
        read(workers, module(kernel), tvm=release)


@pytest.mark.parametrize("release", [None, NEWER])
def test_tvm_evaluates_no_string_that_a_module_computes(workers, marker, release):
    code = f"open({str(marker)!r}, 'w')"
    main = f"t = R.Tensor(None, {code!r}); s = t.dtype\n        @R.function\n"
    main += "        def g(z: R.Tensor((s,), 'float32')):\n            return z"
    with pytest.raises(InputError, match=r"the computed string.*--trust"):
        read(workers, module(main=main), tvm=release)


def test_a_call_that_only_an_edit_wakes_is_never_built(workers, marker):
    size = f"T.Cast('int64', {creating(marker, None)}) if a is x else 1"
    text = module(main=f"a = R.abs(x); y = (a, R.prim_value({size}))")
    form, graph, _ = read(workers, text, ONES)
    (a,) = (node for node in graph.operators if node.op == "abs")
    bypassing = [
        replace(user, inputs=tuple(a.inputs[0] if i == a.id else i for i in user.inputs))
        for user in graph.users[a.id]
    ]
    failure = run_side(form, Edit(put=bypassing).apply(graph), "pipeline=default").failure
    assert failure.is_no_finding
    assert "call_extern" in failure.message


@pytest.mark.parametrize("release", [None, NEWER])
def test_a_kernel_is_checked_after_an_edit_too(workers, marker, release):
    """The parser decides this condition, so the call is not in the module that it first makes."""
    call = f"T.evaluate({creating(marker, release)} if 1 > 2 else 0)"
    form, graph, _ = read(workers, module(call).partition("    @R.function")[0], tvm=release)
    kernel = kernel_of(graph)
    woken = replace(kernel, module=ast.parse(kernel.text.replace("1 > 2", "2 > 1")).body[0])
    tensors = [Tensor(ONES["x"])] * 2
    fault = form.interpreter.run(woken.load(form.host), kernel.entry, tensors)["fault"]
    assert "a call of" in fault[1]


def test_the_module_is_vetted_as_it_is_written_too(workers):
    """The writer calls the module `cls`, which here would give a way to any attribute."""
    main = "y = R.layout_transform(y, lambda cls: (cls, m.copy)[:1])"
    with pytest.raises(InputError, match=r"cls\.copy.*--trust"):
        read(workers, module(main=main))


@pytest.mark.parametrize("kind", ["EnvFunc", "runtime.String"])
def test_the_metadata_of_tvmscript_holds_only_tensors(workers, marker, kind):
    table = saved((kind, "runtime.SaveParamsToFile"), ("runtime.String", marker))
    text = module(main="save = metadata['k'][0]; save({}, metadata['k'][1])")
    with pytest.raises(InputError, match=r"(registered function|metadata of the type).*--trust"):
        read(workers, f'metadata = tvm.ir.load_json("""{table}""")\n{text}')


@pytest.mark.parametrize("node", [("EnvFunc", "testing.nop"), ("Op", "tir.call_extern")])
def test_saved_relay_names_no_foreign_code(workers, node):
    lead = f"{HEADER}def @main(%x: float32) {{ %x }}\n#[metadata]\n"
    only_the_parser_takes = saved(node).replace('"tvm_version"', '"other"')
    for text in (saved(node), lead + saved(node), lead + only_the_parser_takes):
        with pytest.raises(InputError, match=f"{node[1]}.*--trust"):
            read(workers, text)


def test_a_name_in_saved_relay_cannot_start_a_metadata_section(workers):
    text = f"{HEADER}def @main(%x: float32) {{ %x }} def @other(mark=1) {{ 0 }}"
    saving = f"__import__('tvm').ir.save_json(__import__('tvm').relay.parse({text!r}))"
    module = workers.call(Runtime(startup.start), request(eval, saving), 60).result
    assert read(workers, module)[1].functions
    name = f"f() {{ 0 }} #[metadata] {saved(('EnvFunc', 'testing.nop'))}"
    _, graph, _ = read(workers, module.replace('"other"', json.dumps(name)))
    assert all(name.isidentifier() for name in graph.functions)
    with pytest.raises(InputError, match=r"a name.*--trust"):
        read(workers, module.replace('"mark"', json.dumps(name)))


def test_what_a_worker_runs_cannot_read_its_requests(workers):
    """Relay's `debug` operator starts a debugger, which takes commands from stdin."""
    with pytest.raises(NoAnswerError, match="EOFError"):
        workers.call(Runtime(startup.start), request(input), 60)


@pytest.mark.parametrize("name", [b"numpy\ndtype", b"_codecs\nencode", b"collections\nOrderedDict"])
def test_a_pickle_cannot_point_numpy_at_an_address(name):
    secret = np.arange(4)
    state = pickle.dumps({"__array_interface__": secret.__array_interface__}, 2)[2:-1]
    with pytest.raises(InputError, match="more than arrays"):
        pickled_inputs(b"\x80\x02c" + name + b"\n" + state + b"b.", "inputs")
