import os
import sys

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs

import numpy as np
import tvm
import tvm.script
from tvm import relax

INPUTS = {
    'x0': np.array([0.0, 0.0], "float32"),
    'x1': np.array([0.0], "float32"),
}
PROGRAM = '''\
# from tvm.script import ir as I
# from tvm.script import relax as R

@I.ir_module
class Module:
    @R.function
    def main(x0: R.Tensor((2,), "float32"), x1: R.Tensor((1,), "float32")):
        with R.dataflow():
            v0 = R.add(x0, x1)
            v1 = R.matmul(x0, v0)
            R.output(v1)
        return v1
'''


def apply_passes(module, passes, **options):
    with tvm.transform.PassContext(**options):
        for name, arguments in passes:
            module = getattr(relax.transform, name)(*arguments)(module)
    return module


def entry_of(module):
    """`main`, or else the first by name of the public functions."""
    return min(
        (var.name_hint != "main", "global_symbol" not in (function.attrs or {}), var.name_hint)
        for var, function in module.functions.items()
        if isinstance(function, relax.Function)
    )[-1]


def argument_of(kind, arrays):
    """A tuple takes an array for each field. Shapes and scalars are given as arrays too."""
    name = type(kind).__name__
    if name.startswith("Tuple"):
        return tuple(argument_of(field, arrays) for field in kind.fields)
    array = next(arrays)
    if name.startswith("Shape"):
        return tvm.runtime.ShapeTuple(array.tolist())
    tensor = getattr(tvm.runtime, "tensor", None) or tvm.nd.array
    return array.item() if name.startswith("Prim") else tensor(array)


def array_of(tensor):
    array = tensor.numpy()
    if str(tensor.dtype) == "bfloat16":  # older TVMs return its bits, as uint16
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def flatten(value):
    if hasattr(value, "numpy"):
        return [array_of(value)]
    if isinstance(value, (bool, int, float)):
        return [np.asarray(value)]
    if type(value).__name__ in ("Shape", "ShapeTuple"):
        return [np.array(list(value), "int64")]
    return [array for item in getattr(value, "fields", value) for array in flatten(item)]


def on_the_vm(module, executable):
    entry = entry_of(module)
    kinds = [p.ty if hasattr(p, "ty") else p.struct_info for p in module[entry].params]

    def run_once(arrays):
        if any(type(kind).__name__.startswith(("Func", "DTensor")) for kind in kinds):
            return []  # no array stands for one, so the module is only built
        machine = relax.VirtualMachine(executable, tvm.cpu())
        return flatten(machine[entry](*[argument_of(kind, arrays) for kind in kinds]))

    return lambda inputs, times: [run_once(iter(inputs.values())) for _ in range(times)]


def build_relax(module, pipeline='default', target='llvm', **options):
    with tvm.transform.PassContext(**options):
        if pipeline == "zero":  # it optimises, but does not lower
            module = relax.get_pipeline("zero")(module)
        lowering = {"default": "default_build", "zero": "default_build", "none": None}.get(
            pipeline, pipeline
        )
        if pipeline == "target":
            lowering = relax.get_default_pipeline(tvm.target.Target(target))
        return on_the_vm(module, relax.build(module, tvm.target.Target(target), None, lowering))


def run_bad(times=1):
    module = tvm.script.from_source(PROGRAM)
    module = apply_passes(module, [('ExpandMatmulOfSum', [])])
    return build_relax(module)(INPUTS, times)


def run_cured(times=1):
    module = tvm.script.from_source(PROGRAM)
    return build_relax(module)(INPUTS, times)


if "--workaround" in sys.argv:
    run_bad = run_cured
run_bad()
print("The bug does not show.")
