"""Holds the code that lets TVM 0.19 compile any sound kernel with LLVM 21 or later.

TVM gives each `let` a debug record, which those LLVMs take only for a pointer or an integer. No
option prevents that in the builds that TVM starts on its own: for constant folding, for shape
functions and within importers. Workers run this text, and `repro.py` holds it.
"""

GENERATOR = "target.build.llvm"
WITHOUT_LETS = f'''\
def without_lets(mod, target, generate=tvm.get_global_func("{GENERATOR}")):
    """This is no part of the bug. LLVM 21+ rejects TVM's debug record of a float or vector `let`."""
    tir, substitute = tvm.tir, tvm.tir.stmt_functor.substitute

    def replace(let):
        dtype = let.var.dtype
        if "float" not in dtype and "x" not in dtype:
            return None
        if isinstance(let, tir.Let):
            return substitute(let.body, {{let.var: let.value}})
        cell = tir.decl_buffer([1], dtype)
        body = [tir.BufferStore(cell, let.value, [0]), substitute(let.body, {{let.var: cell[0]}})]
        return tir.Allocate(cell.data, dtype, [1], tir.const(True), tir.SeqStmt(body))

    for name, kernel in mod.functions.items():
        body = tir.stmt_functor.ir_transform(kernel.body, None, replace, ["tir.Let", "tir.LetStmt"])
        mod[name] = kernel.with_body(body)
    return generate(mod, target)'''
REGISTRATION = f'tvm.register_func("{GENERATOR}", without_lets, override=True)'
