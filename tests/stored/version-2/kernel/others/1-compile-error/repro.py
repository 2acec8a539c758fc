import os
import sys

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs

import numpy as np
import tvm
import tvm.script

INPUTS = {
    'O': np.array([0], "int32"),
}
PROGRAM = '''\
# from tvm.script import ir as I
# from tvm.script import tir as T

@I.ir_module
class Module:
    @T.prim_func
    def main(O: T.Buffer((1,), "int32")):
        O[0] = T.Cast("int8", 140) // 3
'''


def array_of(tensor):
    array = tensor.numpy()
    if str(tensor.dtype) == "bfloat16":  # older TVMs return its bits, as uint16
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def build_kernel(module, entry, pipeline='default', target='llvm', **options):
    """The outputs of a run are all the kernel's buffers."""
    function = module[entry].with_attr("global_symbol", entry)
    module = tvm.IRModule(
        {**module.functions, module.get_global_var(entry): function}, attrs=module.attrs
    )
    with tvm.transform.PassContext(**options):
        if hasattr(tvm, "compile"):
            kernel = tvm.compile(module, tvm.target.Target(target), tir_pipeline=pipeline)[entry]
        else:
            kernel = tvm.build(module, target=tvm.target.Target(target))[entry]
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    is_buffer = [
        p in getattr(function, "buffer_map", ()) or hasattr(getattr(p, "ty", None), "shape")
        for p in function.params
    ]

    def run_once(arrays):
        if len(arrays) < len(is_buffer):
            return []  # no array stands for a bare pointer, so the kernel is only built
        arguments = [tensor(x) if is_it else x.item() for x, is_it in zip(arrays, is_buffer)]
        kernel(*arguments)
        return [array_of(x) for x in arguments if hasattr(x, "numpy")]

    return lambda inputs, times: [run_once(list(inputs.values())) for _ in range(times)]


def run_bad(times=1):
    module = tvm.script.from_source(PROGRAM)
    return build_kernel(module, 'main')(INPUTS, times)


run_bad()
print("The bug does not show.")
