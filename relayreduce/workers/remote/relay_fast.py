"""The incremental check: optimise as a build would, then run kernel by kernel from a cache.

Candidates share most of their kernels, and so do the two sides. This sees neither bugs of an
executor nor control flow; it then answers None, and the host turns to stock builds.
"""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relay

from . import relay_backend, tvm_common
from .server import note
from .stages import PassedError, Stages

Json = dict[str, Any]
_KEPT_PLANS = 1024
_KEPT_BYTES = 1 << 28  # of the constants in plans
_POISON = 0x5B  # in fresh buffers, so that an element that no kernel writes is wrong every time
_BUILD_FOLDED = "relay.backend.build"
# Checks of arguments are half of a small kernel's code. `_compile` makes them once instead.
_NO_ASSERTS = {"tir.disable_assert": True}
# LLVM's optimiser is half of a compile, and without fast-math flags it changes no result.
_QUICK_LLVM = "llvm -opt-level=0"


class OutOfReachError(Exception):
    """Only a stock build can run this program faithfully."""


class Kernel(NamedTuple):
    function: Any
    results: list[tuple[tuple[int, ...], str]]


class Plan(NamedTuple):
    steps: list[tuple[str, Any, list[int]]]  # what to do, with what, on which earlier steps
    last_use: dict[int, int]
    constant_bytes: int


_kernels: dict[tuple[int, str], Kernel] = {}
_folded: dict[tuple[int, str], Any] = {}
_plans: dict[str, Plan] = {}


@contextlib.contextmanager
def _plain_repr() -> Iterator[None]:
    """Makes TVM print expressions with its plain printer for a while.

    Layout inference formats its rules as TVMScript for a log line that it then drops, which is
    most of the time that optimising a convolution takes. TVM has no switch for it, but it uses the
    plain printer for whatever is not in the script printer's table, a std::vector.
    """
    symbols = (f"_ZN3tvm16TVMScriptPrinter6vtable{abi}Ev" for abi in ("B5cxx11", ""))
    library = tvm._ffi.base._LIB
    table = next((getattr(library, name) for name in symbols if hasattr(library, name)), None)
    if table is None:
        yield
        return
    table.restype = ctypes.POINTER(ctypes.c_size_t * 2)
    bounds = table().contents
    begin, end = bounds
    if 0 < end - begin < 1 << 16:
        bounds[1] = begin
    try:
        yield
    finally:
        bounds[1] = end


@contextlib.contextmanager
def shortcuts() -> Iterator[None]:
    """Speeds the passes up without changing what they do."""
    stock_build = tvm.get_global_func(_BUILD_FOLDED)

    def cached_build(module: Any, target: Any, *rest: Any) -> Any:
        if dict(target.attrs).keys() - {"mtriple"}:  # folding always takes plain LLVM
            return stock_build(module, target, *rest)
        key = tvm.ir.structural_hash(module), str(target)
        if key not in _folded:
            with tvm.transform.PassContext(config=_NO_ASSERTS):
                _folded[key] = stock_build(module, tvm.target.Target(_QUICK_LLVM), *rest)
        return _folded[key]

    tvm.register_func(_BUILD_FOLDED, cached_build, override=True)
    try:
        with _plain_repr():
            yield
    finally:
        tvm.register_func(_BUILD_FOLDED, stock_build, override=True)


def _tensors_of(kind: Any) -> list[tuple[tuple[int, ...], str]]:
    if isinstance(kind, relay.TupleType):
        return [tensor for field in kind.fields for tensor in _tensors_of(field)]
    sizes = list(kind.shape)
    if not all(isinstance(size, tvm.tir.IntImm) for size in sizes):
        raise OutOfReachError
    return [(tuple(size.value for size in sizes), str(kind.dtype))]


def _fills(outputs: list[Any], buffers: list[tuple[tuple[int, ...], str]]) -> bool:
    """Whether a kernel writes just these buffers. A size that it leaves open is the buffer's."""
    return len(outputs) == len(buffers) and all(
        (len(out.shape), str(out.dtype)) == (len(shape), dtype)
        and all(getattr(size, "value", wanted) == wanted for size, wanted in zip(out.shape, shape))
        for out, (shape, dtype) in zip(outputs, buffers)
    )


def _compile(functions: dict[tuple[int, str], Any], side: Json) -> None:
    """All in one module, since each module costs as much as two small kernels."""
    name = _QUICK_LLVM if side["target"] == "llvm" else side["target"]
    target = tvm.target.Target(name, host=name)
    expected = {key: _tensors_of(f.checked_type.ret_type) for key, f in functions.items()}

    def build(config: Json) -> None:
        compiler, module, names = relay.backend.te_compiler.get(), tvm.IRModule(), {}
        compiler.clear()
        with relay_backend.context(side, {**_NO_ASSERTS, **config}), target:
            for key, function in functions.items():
                lowered = relay.backend._backend._TECompilerLower(
                    compiler, relay.backend.te_compiler.CCacheKey(function, target), "default"
                )
                if not _fills(list(lowered.outputs), expected[key]):
                    raise OutOfReachError
                module.update(lowered.funcs)
                names[key] = lowered.prim_fn_var.name_hint
            library = tvm.build(module, target=target)
        _kernels.update({key: Kernel(library[name], expected[key]) for key, name in names.items()})

    tvm_common.with_workarounds(build)


def _operands(expression: Any) -> list[Any]:
    if isinstance(expression, relay.Call) and isinstance(expression.op, relay.Function):
        return list(expression.args)
    if isinstance(expression, relay.Tuple):
        return list(expression.fields)
    if isinstance(expression, relay.TupleGetItem):
        return [expression.tuple_value]
    if isinstance(expression, (relay.Var, relay.Constant)):
        return []
    raise OutOfReachError


def _plan(make_module: Callable[[], Any], side: Json, stages: Stages) -> Plan:
    with shortcuts():
        stages.enter("import")
        module = make_module()
        stages.enter("passes")

        def optimize(config: Json) -> Any:
            with relay_backend.context(side, config):
                once = relay.optimize(module, side["target"])[0]
                return relay.optimize(once, side["target"])[0] if side["optimize_first"] else once

        body = tvm_common.with_workarounds(optimize)["main"].body
    low_level = [name for name in side["disabled_pass"] + side["required_pass"] if "tir." in name]
    options = sorted(item for item in side["config"].items() if "FuseOps" not in item[0])
    setting = f"{side['target']}{low_level}{options}"
    steps: list[tuple[str, Any, list[int]]] = []
    numbers: dict[int, int] = {}
    missing: dict[tuple[int, str], Any] = {}
    stack: list[tuple[Any, list[Any] | None]] = [(body, None)]
    while stack:
        expression, operands = stack.pop()
        if expression.handle.value in numbers:
            continue
        if operands is None:
            operands = _operands(expression)
            stack += [(expression, operands), *((operand, None) for operand in reversed(operands))]
            continue
        if isinstance(expression, relay.Call):
            function = expression.op
            action, detail = "kernel", (tvm.ir.structural_hash(function), setting)
            if not function.attrs or not function.attrs.get("Primitive"):
                raise OutOfReachError
            if detail not in _kernels:
                missing[detail] = function
            if isinstance(function.checked_type.ret_type, relay.TupleType):
                action = "kernel of several"
            steps.append((action, detail, [numbers[operand.handle.value] for operand in operands]))
        else:
            steps.append((*_step(expression), [numbers[x.handle.value] for x in operands]))
        numbers[expression.handle.value] = len(steps) - 1
    stages.enter("kernels")
    if missing:
        _compile(missing, side)
    held = sum(
        4 * int(np.prod(detail.shape)) for action, detail, _ in steps if action == "constant"
    )
    return Plan(steps, {used: at for at, step in enumerate(steps) for used in step[2]}, held)


def _step(expression: Any) -> tuple[str, Any]:
    if isinstance(expression, relay.Var):
        return "input", expression.name_hint
    if isinstance(expression, relay.Constant):
        return "constant", expression.data
    if isinstance(expression, relay.TupleGetItem):
        return "item", expression.index
    return "tuple", None


def _leaves(value: Any) -> list[Any]:
    return [x for item in value for x in _leaves(item)] if isinstance(value, list) else [value]


def _poisoned(shape: tuple[int, ...], dtype: str) -> Any:
    buffer, width = tvm.nd.empty(shape, dtype), (tvm.DataType(dtype).bits + 7) // 8
    ctypes.memset(buffer.handle.contents.data, _POISON, int(np.prod(shape)) * width)
    return buffer


def _evaluate(plan: Plan, inputs: Json, watch: Callable[[Any], None] | None) -> list[Any]:
    values: list[Any] = []
    for at, (action, detail, used) in enumerate(plan.steps):
        operands = [values[number] for number in used]
        if action == "input":
            values.append(tvm.nd.array(inputs[detail]))
        elif action == "constant":
            values.append(detail)
        elif action == "item":
            values.append(operands[0][detail])
        elif action == "tuple":
            values.append(operands)
        else:
            kernel = _kernels[detail]
            results = [_poisoned(*result) for result in kernel.results]
            kernel.function(*_leaves(operands), *results)
            values.append(results[0] if action == "kernel" else results)
            for result in results if watch else ():
                watch(result.numpy())  # type: ignore[misc]
        for number in used:
            if plan.last_use[number] == at:
                values[number] = None
    return [value.numpy() for value in _leaves(values[-1])]


def run_module(
    make_module: Callable[[], Any],
    key: str,
    side: Json,
    inputs: Json,
    traced: bool,
    last_stage: str,
) -> Any:
    note(phase="compile")
    if key not in _plans:
        while (
            len(_plans) >= _KEPT_PLANS
            or sum(p.constant_bytes for p in _plans.values()) > _KEPT_BYTES
        ):
            del _plans[next(iter(_plans))]
        try:
            _plans[key] = _plan(make_module, side, Stages(last_stage))
        except OutOfReachError:
            return None
        except PassedError:
            return []
    note(phase="run")
    trace: list[tuple[int, float]] = []

    def watch(array: Any) -> None:  # a summary that no change of layout affects
        trace.append((array.size, float(np.abs(array.astype(np.float64)).sum())))

    outputs = _evaluate(_plans[key], inputs, watch if traced else None)
    if traced:
        note(trace=trace)
    return [outputs]


def run(program: Json, side: Json, traced: bool, last_stage: str = "") -> Any:
    key = f"{program['key']}{side}"
    return run_module(
        lambda: relay_backend.bound(program), key, side, program["inputs"], traced, last_stage
    )
