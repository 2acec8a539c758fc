import os
import sys

os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # or TVM downloads tuning logs

import numpy as np
import tvm
from tvm import relay
from tvm.contrib.graph_executor import GraphModule

INPUTS = {
    'x0': np.array(np.nan, "float32"),
}
PARAMS = {}
PROGRAM = '''\
#[version = "0.0.5"]
def @main(%x0: float32) {
  multiply(%x0, 0f)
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


def margins(good, bad, rtol, atol, exact_integers):
    """The error of each element, in units of the tolerance."""
    if good.dtype.kind == "U" or (exact_integers and good.dtype.kind in "biu"):
        return np.where(good == bad, 0.0, np.inf)
    with np.errstate(all="ignore"):
        left, right = good.astype(np.float64), bad.astype(np.float64)
        ratio = np.abs(left - right) / (atol + rtol * np.abs(left))
        is_same = (good == bad) | (np.isnan(left) & np.isnan(right))
        return np.where(is_same, 0.0, np.where(np.isnan(ratio), np.inf, ratio))


def assert_same(actual, expected, **tolerance):
    assert len(actual) == len(expected), f"{len(actual)} outputs, not {len(expected)}"
    for a, e in zip(actual, expected):
        is_alike = (a.shape, a.dtype) == (e.shape, e.dtype)
        assert is_alike and (margins(e, a, **tolerance) <= 1).all(), f"{a!r} instead of {e!r}"


def run_good(times=1):
    module = bind(relay.parse(PROGRAM), PARAMS)
    run = build_relay(module, graph_executor, opt_level=0)
    return run(INPUTS, times)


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
(expected,) = run_good()
assert_same(run_bad()[0], expected, rtol=1e-07, atol=0.0, exact_integers=False)
print("The bug does not show.")
