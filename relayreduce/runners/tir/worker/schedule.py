"""Applies the steps of a schedule trace, which the main process has vetted."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import tvm

from relayreduce.runners.messages import Refusal, Step
from relayreduce.workers.remote.messages import BuildFaultError

# These errors mean that a step has a wrong argument. TVM's internal checks raise none of them.
_MISUSE = (TypeError, ValueError, IndexError, NameError, AttributeError)


class RefusedStepError(BuildFaultError):
    """Signals that TVM refused a schedule step, which is not a TVM bug."""

    def __init__(self, refusal: Refusal) -> None:
        super().__init__(refusal["reason"])
        self.refusal = refusal


def start_schedule(module: Any, entry: str) -> tuple[Any, Any]:
    """Returns a schedule, seeded for steps that sample, and TVMScript's `T`."""
    is_new = hasattr(tvm, "s_tir")
    sch = (tvm.s_tir if is_new else tvm.tir).Schedule(module, seed=1)
    sch.work_on(entry)
    return sch, import_module("tvm.script.tirx" if is_new else "tvm.script.tir")


def _reason(error: Exception) -> str:
    """Returns the line of an error that gives the reason, since a `ScheduleError` prints the whole module first."""
    lines = str(error).strip().splitlines() or [""]
    return next((line for line in lines if line.startswith("Error message")), lines[-1])


def _apply(position: int, code: str, names: dict[str, Any]) -> None:
    def refuse(reason: str, results: int | None = None) -> RefusedStepError:
        reason = f"TVM refuses `{code}`: {reason}"
        return RefusedStepError(Refusal(position=position, results=results, reason=reason))

    step: Any = ast.parse(code).body[0]
    try:
        result = eval(ast.unparse(step.value), names)
    except Exception as error:
        if type(error) in _MISUSE or "ScheduleError" in f"{type(error)}{error}":
            raise refuse(_reason(error)) from None
        raise
    for target in getattr(step, "targets", ()):
        if isinstance(target, ast.Name):
            names[target.id] = result
        elif not hasattr(result, "__len__"):
            raise refuse("it gives no list")
        elif len(result) != len(target.elts):
            raise refuse(f"it gives {len(result)} results", len(result))
        else:
            names.update(zip((name.id for name in target.elts), result))


def apply_steps(
    module: Any,
    entry: str,
    steps: Sequence[Step],
    around: Callable[[str, Any, bool], None] = lambda primitive, module, is_done: None,
) -> Any:
    sch, script = start_schedule(module, entry)
    names = {"sch": sch, "T": script, "tvm": tvm, "__builtins__": {}}
    for position, step in enumerate(steps):
        around(step["primitive"], sch.mod, False)
        _apply(position, step["code"], names)
        around(step["primitive"], sch.mod, True)
    return sch.mod
