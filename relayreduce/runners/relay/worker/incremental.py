"""Runs Relay's incremental check: optimises as a build would, then runs kernel by kernel from the store.

Candidates share most of their kernels, and so do the two sides. This check cannot see an executor's bugs. For control
flow it returns None, and the host turns to stock builds.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import tvm
from tvm import relay

from relayreduce.cache import Cache
from relayreduce.pieces import magnitude
from relayreduce.runners.messages import PassOptions, Payload, RelaySettings
from relayreduce.runners.relay.worker import plans, stock
from relayreduce.runners.relay.worker.build import apply_relay_passes, graph_executor
from relayreduce.runners.relay.worker.plans import Buffers, Plan, Step
from relayreduce.runners.relay.worker.rules import without_rule
from relayreduce.runners.relay.worker.shortcuts import NO_ASSERTS, QUICK_LLVM, InferOnce, shortcuts
from relayreduce.runners.worker.kernels import content_of, kernels_for, name_for
from relayreduce.runners.worker.outputs import array_of
from relayreduce.runners.worker.stages import PassedError, Stages
from relayreduce.runners.worker.workarounds import configured, with_workarounds
from relayreduce.workers.remote.messages import Arrays, Outputs, RefusedError
from relayreduce.workers.remote.server import note
from relayreduce.workers.remote.stand_ins import name_of

_KEPT_BYTES, _LEAST_PLAN_BYTES = 1 << 28, 1 << 18  # A plan's size is that of its constants.
_POISON = 0x5B  # New buffers hold this byte, so an element that no kernel writes is always wrong.
_plans = Cache[Plan](_KEPT_BYTES, lambda plan: max(plan.bytes, _LEAST_PLAN_BYTES))


class OutOfReachError(RefusedError):
    """Only a stock build can run this program faithfully."""


def _tensors_of(kind: Any) -> Buffers:
    if isinstance(kind, relay.TupleType):
        return [tensor for field in kind.fields for tensor in _tensors_of(field)]
    sizes = list(kind.shape)
    if not all(isinstance(size, tvm.tir.IntImm) for size in sizes):
        raise OutOfReachError
    return [(tuple(size.value for size in sizes), str(kind.dtype))]


def _fills(outputs: list[Any], buffers: Buffers) -> bool:
    """Returns whether a kernel's outputs match these buffers. A dynamic size matches any size."""
    return len(outputs) == len(buffers) and all(
        (len(out.shape), str(out.dtype)) == (len(shape), dtype)
        and all(getattr(size, "value", wanted) == wanted for size, wanted in zip(out.shape, shape))
        for out, (shape, dtype) in zip(outputs, buffers)
    )


def lower(function: Any, target: Any) -> Any:
    compiler = relay.backend.te_compiler.get()
    compiler.clear()  # An uncleared compiler confuses functions with close attributes.
    key = relay.backend.te_compiler.CCacheKey(function, target)
    return relay.backend._backend._TECompilerLower(compiler, key, "default")


def _library(functions: dict[str, Any], side: RelaySettings) -> Any:
    spelled = QUICK_LLVM if side["target"] == "llvm" else side["target"]
    target = tvm.target.Target(spelled, host=spelled)

    def build(options: PassOptions) -> Any:
        kernels = {}
        with tvm.transform.PassContext(**configured(options, NO_ASSERTS)), target:
            for name, function in functions.items():
                lowered = lower(function, target)
                buffers = _tensors_of(function.checked_type.ret_type)
                # This check of the output buffers replaces the kernel's disabled assertions.
                if len(lowered.funcs.functions) != 1 or not _fills(list(lowered.outputs), buffers):
                    raise OutOfReachError
                kernels[name] = lowered.funcs[lowered.prim_fn_var].with_attr("global_symbol", name)
            return tvm.build(tvm.IRModule(kernels), target=target)

    return with_workarounds(build, side["options"])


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


def _kernel_setting(side: RelaySettings) -> str:
    """Returns the settings of a side that can change a compiled kernel. No pass of TIR depends on the level."""
    options = side["options"]
    switched = options.get("disabled_pass", []) + options.get("required_pass", [])
    config = sorted(item for item in options.get("config", {}).items() if "FuseOps" not in item[0])
    return f"{side['target']}{[name for name in switched if 'tir.' in name]}{config}"


def _optimized(payload: Payload, side: RelaySettings, stages: Stages) -> Any:
    stages.enter("import")
    module = stock.module_of(payload, side)
    stages.enter("passes")

    def optimize(options: PassOptions) -> Any:
        changed = apply_relay_passes(module, side["passes"], **options)
        with tvm.transform.PassContext(**options, instruments=[InferOnce()]):
            once = relay.optimize(changed, side["target"])[0]
            return relay.optimize(once, side["target"])[0] if side["optimize_first"] else once

    with without_rule(side["without_rule"]):
        return with_workarounds(optimize, side["options"])


def new_plan(
    payload: Payload,
    side: RelaySettings,
    stages: Stages,
    make: Callable[[dict[str, Any]], dict[str, Any]],
) -> Plan:
    """`make` turns the fused functions into kernels."""
    body, setting = _optimized(payload, side, stages)["main"].body, _kernel_setting(side)
    steps: list[Step] = []
    numbers: dict[int, int] = {}
    functions: dict[str, Any] = {}
    constants: list[Any] = []

    def step_for(expression: Any) -> tuple[str, Any]:
        if isinstance(expression, relay.Var):
            return "input", (expression.name_hint, str(expression.checked_type.dtype))
        if isinstance(expression, relay.Constant):
            constants.append(expression.data)
            return "constant", len(constants) - 1
        if isinstance(expression, relay.TupleGetItem):
            return "item", expression.index
        if isinstance(expression, relay.Tuple):
            return "tuple", None
        function = expression.op
        if not function.attrs or "Primitive" not in function.attrs:
            raise OutOfReachError
        name = name_for(content_of(function.astext(), tvm.ir.structural_hash(function)), setting)
        functions[name], result = function, function.checked_type.ret_type
        action = "kernel of several" if isinstance(result, relay.TupleType) else "kernel"
        return action, (name, _tensors_of(result))

    stack: list[tuple[Any, list[Any] | None]] = [(body, None)]
    while stack:
        expression, operands = stack.pop()
        if expression.handle.value in numbers:
            continue
        if operands is None:
            operands = _operands(expression)
            stack += [(expression, operands), *((operand, None) for operand in reversed(operands))]
        else:
            numbers[expression.handle.value] = len(steps)
            steps.append((*step_for(expression), [numbers[x.handle.value] for x in operands]))
    stages.enter("kernels")
    return Plan(steps, make(functions), constants)


def _plan(payload: Payload, side: RelaySettings, stages: Stages) -> Plan:
    name = plans.name_of_plan(payload, side)
    if name is None or (plan := plans.load(name)) is None:
        with shortcuts():
            build = functools.partial(_library, side=side)
            plan = new_plan(payload, side, stages, functools.partial(kernels_for, build=build))
        if name is not None:
            plans.save(name, plan)
    return plan


def _leaves(value: Any) -> list[Any]:
    return [x for item in value for x in _leaves(item)] if isinstance(value, list) else [value]


def _poisoned(shape: tuple[int, ...], dtype: str) -> Any:
    buffer, width = tvm.nd.empty(shape, dtype), (tvm.DataType(dtype).bits + 7) // 8
    ctypes.memset(buffer.handle.contents.data, _POISON, int(np.prod(shape)) * width)
    return buffer


def _input(array: Any, dtype: str) -> Any:
    """Converts an input to the declared dtype as executors do, since an importer may change the model's dtype."""
    is_other = array.dtype.name != dtype and array.dtype.kind in "biuf" and dtype in np.sctypeDict
    return tvm.nd.array(array.astype(dtype) if is_other else array)


def evaluate(plan: Plan, inputs: Arrays, watch: Callable[[Any], None] | None) -> list[Any]:
    values: list[Any] = []
    last_use = {used: at for at, step in enumerate(plan.steps) for used in step[2]}
    for at, (action, detail, used) in enumerate(plan.steps):
        operands = [values[number] for number in used]
        if action == "input":
            values.append(_input(inputs[detail[0]], detail[1]))
        elif action == "constant":
            values.append(plan.constants[detail])
        elif action == "item":
            values.append(operands[0][detail])
        elif action == "tuple":
            values.append(operands)
        else:
            results = [_poisoned(*buffer) for buffer in detail[1]]
            plan.kernels[detail[0]](*_leaves(operands), *results)
            values.append(results[0] if action == "kernel" else results)
            for result in results if watch else ():
                watch(result.numpy())  # type: ignore[misc]
        for number in used:
            if last_use[number] == at:
                values[number] = None
        operands = results = []
    return [array_of(value) for value in _leaves(values[-1])]


def _digest(plan: Plan, side: RelaySettings) -> str:
    """Only the graph executor runs the plan as it is. The others optimise further."""
    is_final = name_of(side["executor"]) == name_of(graph_executor)
    return plan.digest if is_final and plan.is_small else ""


def optimised_digest(payload: Payload, side: RelaySettings) -> str:
    """Runs only the passes, and compiles no kernel."""
    with shortcuts():
        return _digest(new_plan(payload, side, Stages(), lambda functions: {}), side)


def run(
    payload: Payload,
    side: RelaySettings,
    traced: bool,
    last_stage: str,
    is_first_look: bool = False,
) -> list[Outputs] | None:
    note({"phase": "compile"})
    try:
        key = f"{payload['key']}{side}"
        plan = _plans.fetch(key, lambda: _plan(payload, side, Stages(last_stage)))
    except OutOfReachError:
        return None
    except PassedError:
        return []
    if is_first_look:
        note({"optimised": _digest(plan, side)})
    note({"phase": "run"})
    trace: list[tuple[int, float]] = []

    def watch(array: Any) -> None:
        trace.append((array.size, magnitude(array)))

    outputs = evaluate(plan, payload["inputs"], watch if traced else None)
    if traced:
        note({"trace": trace})
    return [outputs]
