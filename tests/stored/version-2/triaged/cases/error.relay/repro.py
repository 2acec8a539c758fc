import os
import sys

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs

import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule

INPUTS = {
    'x0': np.array([0.0], "float32").reshape(1, 1),
    'x1': np.array(0, "int32"),
}
PARAMS = {}
PROGRAM = '''\
#[version = "0.0.5"]
def @main(%x0: Tensor[(1, 1), float32], %x1: int32) {
  %0 = trilu(%x0, %x1, attrs_type_key="relay.attrs.TriluAttrs");
  add(%x0, %0)
}
'''


def bind(module, weights):
    if weights:
        module["main"] = relay.build_module.bind_params_by_name(module["main"], weights)
    return module


def array_of(tensor):
    array = tensor.numpy()
    if str(tensor.dtype) == "bfloat16":  # older TVMs return its bits, as uint16
        import ml_dtypes

        return array.view(ml_dtypes.bfloat16)
    return array


def graph_executor(module, target):
    library = relay.build(module, target)

    def run(inputs, times):
        executors = [GraphModule(library["default"](tvm.cpu())) for _ in range(times)]
        for executor in executors:
            for name, array in inputs.items():
                if executor.get_input_index(name) >= 0:  # an unused input is compiled away
                    executor.set_input(name, array)
            executor.run()
        return [[array_of(e.get_output(i)) for i in range(e.get_num_outputs())] for e in executors]

    return run


def build_relay(module, executor, target='llvm', optimize_first=False, **options):
    with tvm.transform.PassContext(**options):
        if optimize_first:
            module, _ = relay.optimize(module, target)
        return executor(module, target)


def run_bad(times=1):
    module = bind(relay.parse(PROGRAM), PARAMS)
    run = build_relay(module, graph_executor, opt_level=3)
    return run(INPUTS, times)


def run_cured(times=1):
    module = bind(relay.parse(PROGRAM), PARAMS)
    run = build_relay(module, graph_executor, opt_level=3, config={'relay.FuseOps.max_depth': 1})
    return run(INPUTS, times)


if "--workaround" in sys.argv:
    run_bad = run_cured
run_bad()
print("The bug does not show.")
