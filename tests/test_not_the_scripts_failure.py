"""A failure that the script never had is not given in its place."""

import pytest

import relayreduce

TEXT_BESIDE_A_MISTAKE = """
import tvm
from tvm import relay

TEXT = '''#[version = "0.0.5"]
def @main(%x: Tensor[(3), int32]) { cos(%x) }'''


def test_parses():
    assert relay.parse(TEXT)


def test_mistaken():
    assert len(relay.var("x").name_hint) == 2
"""
STRUCTURAL = """
import tvm
from tvm import relay

x = relay.var("x", shape=(4,))
before = tvm.IRModule.from_expr(relay.sqrt(relay.negative(relay.abs(x))) * relay.const(0.0))
after = relay.transform.DeadCodeElimination()(relay.transform.InferType()(before))
tvm.ir.assert_structural_equal(after, tvm.IRModule.from_expr(x))
"""
REGISTERED = """
import numpy as np
import tvm
from tvm import relax
from tvm.script import ir as I, relax as R

tvm.register_func("own.copy", lambda x, out: out.copyfrom(x))


@I.ir_module
class Module:
    @R.function
    def main(x: R.Tensor((4,), "float32")):
        return R.call_dps_packed("own.copy", (x,), R.Tensor((4,), "float32"))


vm = relax.VirtualMachine(relax.build(Module, "llvm"), tvm.cpu())
print(vm["main"](tvm.nd.array(np.ones(4, "float32"))))
"""


@pytest.mark.parametrize(
    ("script", "test", "options"),
    [
        (TEXT_BESIDE_A_MISTAKE, "::test_mistaken", {}),
        (TEXT_BESIDE_A_MISTAKE, "", {}),
        (STRUCTURAL, "", {}),
        (REGISTERED, "", {}),
        (REGISTERED, "", {"bad": "pipeline=default"}),
    ],
    ids=["a named test", "all tests", "structural", "registered", "registered, with a side"],
)
def test_no_other_failure_is_shrunk(tmp_path, script, test, options):
    (tmp_path / "test_it.py").write_text(script)
    with pytest.raises((relayreduce.InputError, relayreduce.NoFailureError)):
        relayreduce.shrink(f"{tmp_path / 'test_it.py'}{test}", trust=True, jobs=1, **options)
