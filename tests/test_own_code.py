"""The user's own passes, registrations and importers are in the loop, and are blamed for their own faults."""

import json
import subprocess
import sys
import textwrap

import numpy as np
import onnx
import pytest
from support import HEADER, cli, python_with, run_script

import relayreduce
from relayreduce import InputError

PROGRAM = (
    HEADER
    + """def @main(%x: Tensor[(2, 3), float32]) {
  %0 = sin(%x);
  %1 = sigmoid(%0);
  %2 = add(%1, %x);
  tanh(%2)
}
"""
)
HOUSE = """from tvm import relay


class Fuser(relay.ExprMutator):
    def visit_call(self, call):
        new = super().visit_call(call)
        if call.op == relay.op.get("sigmoid"):
            return relay.const(1.0) / (relay.const(1.0) + relay.exp(new.args[0]))
        return new


@relay.transform.function_pass(opt_level=0, name="HouseSigmoid")
def expand(function, mod, context):
    return Fuser().visit(function)


def idle(mod):
    return mod
"""
LEGALISING = """from tvm import relay


@relay.op.register_legalize("sigmoid", level=20)
def legalize_sigmoid(attrs, inputs, types):
    return relay.tanh(inputs[0]) * relay.const({})
"""
BUILDING = """import numpy as np
import tvm
from tvm import relay

x = relay.var("x", shape=(2, 3))
mod = tvm.IRModule.from_expr(relay.tanh(relay.sigmoid(relay.sin(x)) + x))


def run(mod):
    return relay.create_executor("graph", mod).evaluate()(np.ones((2, 3), "float32")).numpy()


"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "house.py").write_text(HOUSE)
    (tmp_path / "bug.relay").write_text(PROGRAM)


def shrunk(tmp_path, text, name="show.py", **options):
    (tmp_path / name.partition("::")[0]).write_text(text)
    return relayreduce.shrink(name, trust=True, jobs=1, output="out", **options)


def functions_of(result):
    return [suspect["function"] for suspect in result.report["suspects"][:3]]


def test_a_pass_of_a_file_is_a_word_of_a_side_and_its_folder_needs_trust(tmp_path):
    result = relayreduce.shrink("bug.relay", bad="O1 +house.py:expand", jobs=1, output="out")
    assert (result.verdict, result.culprit_passes, result.ops_after) == (
        "own-code",
        ["HouseSigmoid"],
        1,
    )
    assert result.report["suspects"][0]["file"] == "house.py"
    assert functions_of(result)[0] == "Fuser.visit_call"
    assert b"[Bug]" not in result.files["issue.md"] and "your own code" in result.report["headline"]
    (tmp_path / "house.py").rename(tmp_path / "mine.py")
    assert "AssertionError" in run_script(tmp_path / "out/repro.py").stderr
    with pytest.raises(InputError, match="--trust"):
        relayreduce.check("out")
    assert relayreduce.check("out", trust=True).fails
    (tmp_path / "mended").mkdir()
    (tmp_path / "mended/house.py").write_text(HOUSE.replace("exp(new", "exp(-new"))
    assert not relayreduce.check("out", trust=True, imports=["mended/house.py"]).fails


def test_an_import_registers_in_every_worker_and_no_cache_outlives_its_change(tmp_path):
    (tmp_path / "rules.py").write_text(LEGALISING.format("0.5"))
    sides = {"good": "O0", "bad": "O1", "jobs": 1}
    assert not relayreduce.check("bug.relay", **sides).fails
    result = relayreduce.shrink("bug.relay", imports=["rules.py"], **sides)
    assert (result.verdict, functions_of(result)[0]) == ("own-code", "legalize_sigmoid")
    mended = LEGALISING.replace("inputs[0]) * relay.const({})", "inputs[0] * h) * h + h")
    (tmp_path / "rules.py").write_text(f"{mended}h = relay.const(0.5)\n")
    assert not relayreduce.check("bug.relay", imports=["rules.py"], **sides).fails


def test_a_plain_check_does_not_call_an_error_of_own_code_a_bug(tmp_path):
    (tmp_path / "rules.py").write_text(LEGALISING.format("1 / 0"))
    headline = relayreduce.check("bug.relay", imports=["rules.py"], jobs=1).report["headline"]
    assert "not known whether that or TVM" in headline


def test_own_code_that_stays_idle_is_not_blamed_and_not_attached():
    program = HEADER + "def @main(%x: Tensor[(2), float32]) { multiply(%x, 0f) }"
    inputs = {"x": np.float32([1, np.nan])}
    result = relayreduce.shrink(program, inputs, good="O0", bad="O3", imports=["house.py"], jobs=1)
    assert result.verdict == "miscompile" and result.files["issue.md"].startswith(b"# [Bug]")
    assert b"house" not in result.files["repro.py"] and not result.report["imports"]


@pytest.mark.parametrize(
    ("side", "words"),
    [
        ("+absent.py:f", "no such Python file"),
        ("+house.py:absent", "has no pass or function absent"),
        ("+broken.py:f", r"broken.py:2: ZeroDivisionError"),
    ],
)
def test_a_wrong_own_step_is_refused_with_its_cause(tmp_path, side, words):
    (tmp_path / "broken.py").write_text("f = None\n1 / 0\n")
    with pytest.raises(InputError, match=words):
        relayreduce.check("bug.relay", bad=side, jobs=1)


def test_a_side_may_be_a_function(tmp_path):
    (tmp_path / "job.py").write_text(
        "import relayreduce\nfrom house import expand\n\n\ndef main():\n    twice = 2\n"
        "    result = relayreduce.shrink('bug.relay', bad=lambda mod: [expand(mod)] * twice and expand(mod), jobs=1)\n"
        "    print(result.verdict, result.culprit_passes, result.ops_after)\n\n\nmain()\n"
    )
    assert (
        subprocess.check_output([sys.executable, "job.py"], text=True)
        == "own-code ['HouseSigmoid'] 1\n"
    )


def test_a_triage_takes_imports(tmp_path):
    (tmp_path / "found").mkdir()
    (tmp_path / "bug.relay").rename(tmp_path / "found/1.relay")
    (tmp_path / "rules.py").write_text(LEGALISING.format("0.5"))
    done = cli(
        "triage", "found", "-j1", "--good", "O0", "--bad", "O1", "--import", "rules.py", "--json"
    )
    assert [group["verdict"] for group in json.loads(done.stdout)["groups"]] == ["own-code"]


def test_a_scripts_own_pass_is_repeated_from_its_own_lines(tmp_path):
    text = (
        BUILDING + HOUSE + "\n\nnp.testing.assert_allclose(run(expand(mod)), run(mod), rtol=1e-4)\n"
    )
    result = shrunk(tmp_path, text)
    line = text.splitlines().index("    def visit_call(self, call):") + 1
    first = result.report["suspects"][0]
    assert (first["file"], first["lines"][0], result.verdict) == ("show.py", line, "own-code")
    assert (
        b"class Fuser" in result.files["repro.py"] and b"relay.sin" not in result.files["repro.py"]
    )


def test_a_call_that_needs_the_running_script_is_reached_by_running_it_again(tmp_path):
    text = textwrap.dedent("""
        import pytest
        from house import expand


        def lowered(mod, passes):
            return passes[0](mod)


        @pytest.mark.parametrize("passes", [[expand]])
        def test_it(passes):
            np.testing.assert_allclose(run(lowered(mod, passes)), run(mod), rtol=1e-4)
    """)
    result = shrunk(tmp_path, BUILDING + text, "test_house.py")
    assert (result.verdict, result.ops_after) == ("own-code", 1)
    assert "own/whole/test_house.py" in result.files and "Fuser.visit_call" in functions_of(result)


def test_a_bug_of_tvm_behind_an_innocent_own_pass_is_filed_without_it(tmp_path):
    text = textwrap.dedent("""
        import numpy as np, tvm
        from tvm import relay

        def zeroed(function):
            return relay.Function(function.params, function.body * relay.const(0.0))

        x = relay.var("x", shape=(2,))
        mod = tvm.IRModule.from_expr(zeroed(relay.Function([x], relay.abs(x))))

        def run(level):
            with tvm.transform.PassContext(opt_level=level):
                return relay.create_executor("graph", mod).evaluate()(np.float32([1, np.nan])).numpy()

        np.testing.assert_allclose(run(3), run(0))
    """)
    result = shrunk(tmp_path, text)
    assert result.verdict == "miscompile" and b"zeroed" not in result.files["repro.py"]


def test_a_call_that_fails_on_any_program_is_not_filed(tmp_path):
    result = shrunk(tmp_path, BUILDING + "relay.analysis.extract_intermdeiate_expr(mod, 99)\n")
    assert result.verdict == "undecided" and b"[Bug]" not in result.files["issue.md"]


ILL_FORMING = """from tvm import relax


def lose_a_binding(mod):
    function = mod["main"]
    (block,) = function.body.blocks
    kept = [binding for binding in block.bindings if "exp" not in str(binding.value)]
    body = relax.SeqExpr([relax.BindingBlock(kept)], function.body.body)
    mod["main"] = relax.Function(function.params, body, function.ret_struct_info, attrs=function.attrs)
    return mod
"""
RELAX = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((2, 3), "float32")):
        first = R.sin(x)
        second = R.exp(first)
        third = R.add(second, x)
        fourth = R.tanh(third)
        return fourth
"""


def test_a_pass_that_leaves_an_ill_formed_module_fails_by_that(tmp_path):
    (tmp_path / "lose.py").write_text(ILL_FORMING)
    result = relayreduce.shrink(
        RELAX, bad="+lose.py:lose_a_binding passes-only", jobs=1, output="out"
    )
    assert (result.kind, result.ops_after, result.verdict) == ("ill-formed", 1, "own-code")
    assert "not well formed" in run_script(tmp_path / "out/repro.py").stderr


def test_without_a_program_the_scripts_statements_are_cut(tmp_path):
    text = textwrap.dedent("""
        import json
        from tvm import te, tir

        def unused():
            return json.dumps([])

        sizes = [4, 8]
        A = te.placeholder((sizes[1],), name="A")
        B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
        sch = tir.Schedule(te.create_prim_func([A, B]))
        print(sch.mod)
        (loop,) = sch.get_loops(sch.get_block("B"))
        sch.split(loop, [2, 2])
        print("done")
    """)
    result = shrunk(tmp_path, text)
    kept = result.files["repro.py"].decode()
    assert "sch.split" in kept and not {"print", "json", "unused"} & set(
        kept.replace("(", " ").split()
    )
    assert (
        result.verdict == "undecided"
        and "ScheduleError" in run_script(tmp_path / "out/repro.py").stderr
    )
    with pytest.raises(InputError, match="--trust"):
        relayreduce.check("out")
    assert relayreduce.check("out", trust=True).fails


def test_a_failed_assertion_keeps_every_statement_that_ran(tmp_path):
    text = BUILDING + "mod = relay.transform.SimplifyExpr()(mod)\nassert 'cos' in mod.astext()\n"
    kept = shrunk(tmp_path, text).program
    assert "SimplifyExpr" in kept and "def run" not in kept


MODEL = """<ir_version: 8, opset_import: ["" : 17]>
main (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add (x, w) }"""


def test_every_importer_takes_options():
    model = onnx.parser.parse_model(MODEL)
    assert not relayreduce.check(model, bad="O0 importer.freeze_params=false", jobs=1).fails
    with pytest.raises(relayreduce.RelayReduceError, match="unexpected keyword argument 'thaw'"):
        relayreduce.check(model, bad="O0 importer.thaw=true", jobs=1)


def test_a_model_that_only_tvm_takes_is_taken_and_its_failure_is_in_doubt():
    text = '<ir_version: 8, opset_import: ["" : 17]>\nmain (float[2] x) => (float[2] y) '
    model = onnx.parser.parse_model(text + "<float zero = {0}> { y = Mul <odd = 1> (x, zero) }")
    result = relayreduce.check(model, {"x": np.float32([1, np.nan])}, good="O0", bad="O3", jobs=1)
    assert result.fails and result.verdict == "undecided"


def test_a_converter_that_the_script_patches_in_is_in_the_loop(tmp_path):
    text = textwrap.dedent(f"""
        from unittest import mock
        import onnx
        from tvm import relay
        from tvm.relay.frontend import onnx as frontend

        def convert_add(inputs, attr, params):
            return relay.add(inputs[0], inputs[2])

        def load(model):
            with mock.patch.object(frontend.Add, "_impl_v1", convert_add):
                return relay.frontend.from_onnx(model)

        relay.build(load(onnx.parser.parse_model({MODEL!r}))[0], "llvm")
    """)
    result = shrunk(tmp_path, text)
    assert (result.report["format"], result.verdict) == ("ONNX", "own-code")
    assert functions_of(result)[0] == "convert_add"


def test_a_lambda_is_own_code(tmp_path):
    text = textwrap.dedent("""
        import numpy as np
        import tvm
        from tvm import relax, topi
        from tvm.script import ir as I, relax as R

        @I.ir_module
        class Module:
            @R.function
            def main(x: R.Tensor((3,), "float32")):
                return R.sin(x)

        def run(mod):
            machine = relax.VirtualMachine(relax.build(mod, "llvm"), tvm.cpu())
            return machine["main"](tvm.nd.array(np.float32([1, 2, 3]))).numpy()

        own = {"relax.sin": lambda builder, call: builder.call_te(topi.cos, call.args[0])}
        np.testing.assert_allclose(run(relax.transform.LegalizeOps(own)(Module)), run(Module))
    """)
    result = shrunk(tmp_path, text)
    assert (result.verdict, functions_of(result)[0]) == ("own-code", "<lambda>")


def test_a_lowering_pass_in_the_scripts_context_stays_in_the_loop(tmp_path):
    script = """
        @tvm.tir.transform.prim_func_pass(opt_level=0)
        def cosines(func, mod, ctx):
            def swap(call):
                return tvm.tir.cos(call.args[0]) if call.op.name == "tir.sin" else None

            return func.with_body(tvm.tir.stmt_functor.ir_transform(func.body, None, swap, ["tir.Call"]))


        def with_passes(passes):
            with tvm.transform.PassContext(config={"tir.add_lower_pass": passes}):
                return run(mod)


        np.testing.assert_allclose(with_passes([(1, cosines)]), with_passes([]), rtol=1e-4)
    """
    (tmp_path / "lower.py").write_text(BUILDING + textwrap.dedent(script))
    report = relayreduce.shrink("lower.py", trust=True, jobs=1).report
    assert (report["verdict"], report["layer"]) == ("own-code", "lowering")
    assert [operator["op"] for operator in report["operators"]] == ["sin"]
    assert report["suspects"][0]["function"] in ("swap", "cosines")


@pytest.mark.newer_tvm
def test_a_good_tvm_makes_any_failed_check_a_failure(tmp_path):
    script = "import tvm\n\nprint('hello')\nnames = dir(tvm)\nassert 'compile' in names\n"
    (tmp_path / "check.py").write_text(script)
    with pytest.raises(InputError):
        relayreduce.shrink("check.py", trust=True)
    result = relayreduce.shrink("check.py", trust=True, good=f"python={python_with('0.27')}")
    assert "hello" not in result.program and "assert 'compile' in names" in result.program
    assert result.verdict is None
    with pytest.raises(InputError):
        relayreduce.shrink("check.py", trust=True, good=f"python={sys.executable}")


OWN_PIPELINE = """+LegalizeOps +ToNonDataflow +RemovePurityChecking +CallTIRRewrite +LowerAllocTensor
    +LowerRuntimeBuiltin +VMShapeLower +AttachGlobalSymbol pipeline=none"""
SORTING = """@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        y = R.abs(x)
        z = R.sort(y)
        return z
"""


def test_a_pipeline_of_the_users_that_lacks_a_pass_is_no_bug_of_tvms():
    report = relayreduce.shrink(SORTING, bad=OWN_PIPELINE, jobs=1).report
    assert (report["verdict"], report["ops_after"]) == ("own-code", 1)
    assert "without a kernel" in report["location"] and "+VMShapeLower" in report["bad"]
    with pytest.raises(InputError, match="nothing lowers the module"):
        relayreduce.check(SORTING, bad="+LegalizeOps pipeline=none", jobs=1)
