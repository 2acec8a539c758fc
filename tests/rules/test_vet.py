"""What TVMScript may say without --trust."""

import ast

import pytest

from relayreduce.formats.tvmscript.vet import is_size, objections, rename_shadows


def module_with(statement, name="f", parameters="A"):
    text = (
        f"@I.ir_module\nclass Module:\n  @T.prim_func\n  def {name}({parameters}):\n    {statement}"
    )
    return ast.parse(text).body[0]


def refused(*parts):
    return [what for _, what in objections(module_with(*parts))]


@pytest.mark.parametrize(
    "statement",
    [
        "print(1)",
        "relax.shape",
        "[x for x in (A,)][0]",
        "T.a_name_of_a_later_release(1)",
        'R.call_packed("f", A)',
        "T.ir.evaluate(1)",
        "T.abs.func",
        "R.abs.__globals__",
        "R.nn",
        "min([A], key=T.abs)",
        "Axis.laneid()",
        # Functions that the parser would run or take apart.
        "T.prim_func(lambda: 0)",
        "@T.prim_func(T.abs)\n    def g(): pass",
        "@T.inline\n    def g(): pass",
        "@T.abs\n    def g(): pass",
        "@T.abs\n    @T.prim_func\n    def g(): pass",
        # A registered function, by its name.
        'R.Callable(derive_func="testing.nop")',
        'R.Callable(None, None, None, "testing.nop")',
        'R.Callable(**{"derive_func": "testing.nop"})',
        "c = R.Callable; c(None, None, None, A.dtype)",
        # Strings that are computed, or that TVM evaluates.
        'A("text")',
        'R.Tensor(("pri" + "nt" + "(1)",))',
        'R.Tensor((("%c",)[0] % 40,))',
        'R.Tensor(None, "pri").dtype + R.Tensor(None, "nt").dtype',
        'R.Tensor((b"n",))',
        'R.Tensor(("T.min(1, print(1))",))',
        'R.Tensor(shape=("[0 for T.abs in [1]]",))',
        'R.Shape({"print(1)": 0})',
        'R.Prim("int64", "print(1)")',
        'R.Tensor(("A._\uff3fclass_\uff3f",))',
        'T.Buffer(("T.ir.tir",))',
        'T.Buffer((T.comm_reducer("exec", [A]),))',
        'R.print(A, format="{0.real}")',
        # Any attribute of any object, under the name of the module.
        "T.comm_reducer(lambda Module: Module.f, [A])",
        "Module = A; cls = Module; cls.f",
        "cls.f; cls = Module",
        "cls = Module\n    @R.function\n    def cls(): pass\n    cls.f",
        'cls = Module; R.Tensor(("cls",)); cls.f',
        'cls = Module; R.Tensor(("R.Tuple(lambda cls=T.abs: cls.f)",))',
    ],
)
def test_what_is_not_listed_is_refused(statement):
    assert refused(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "T.axis.remap('SR', [i, j])",
        "A.vstore([0], T.float8_e4m3fn(A.vload([0], 'float32x4')).astype('int8'))",
        "B = T.Buffer(A.shape, A.dtype, data=A.data, layout=T.TileLayout(T.S[4 : 1 @ Axis.laneid]))",
        "B = T.Buffer((T.Cast('int64', n), 'n + 1'), 'float32', scope='shared.dyn')",
        "B: T.Buffer[(2,), 'float32'] = A",
        "for i in range(2, annotations={'pragma_unroll': 1}): pass",
        "with T.block('conv(1)__pad'): T.func_attr({'layout': 'NCHW[4c]'})",
        "assert A[0] > 0, ('RuntimeError', ['it (A) is not > 0'])",
        "T.Assert(A[0] > 0, 'A[0]: see (1')",
        "R.print(A, format='A is {} ({:>4})')",
        "R.assert_op(A, format=R.str('A.shape[0] is ({}).'))",
        "n = TypeVar('n'); R.DTensor((n,), 'int8', 'mesh[0]', 'S[0], R')",
        "R.Tensor(('unk__12', 'input * 2', 'T'), 'float32', 'llvm:0')",
        "g: R.Callable = R.match_cast(A, R.Tuple(R.Callable))",
        "while A[0]: break",
        "cls = Module; cls.f(Module.f)",
        "@R.function(private=True)\n    def g(x: R.Tensor(('T.min(n, 2)',))): return g(x)",
    ],
)
def test_what_the_printer_writes_is_let_through(statement):
    assert refused(f"{statement}\n    open") == ["the name open"]


def test_a_kernel_and_its_buffers_may_have_any_usual_name():
    module = module_with("R[0] = I[0] + input[0]; Module.max", "max", "I, R, input")
    assert rename_shadows(module) == {"I": "I_var", "R": "R_var", "input": "input_var"}
    assert not list(objections(module))


def test_a_size_calls_only_what_builds_ir():
    texts = ["n * 2", "T.max(n, 1)", "print(1)", "n.handle", "__builtins__", "(lambda: 0)"]
    assert list(filter(is_size, texts)) == texts[:2]
