"""Runs a program with its kernels interpreted, and follows each kernel through the stages of its build."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import tvm

from relayreduce.descent.messages import MACHINE_CODE, Interpreted, WrongStage
from relayreduce.runners.messages import NOT_CHECKED, KernelSettings, PassOptions, Payload
from relayreduce.runners.tir.worker import stock
from relayreduce.runners.tir.worker.build import apply_kernel_passes, build_kernel
from relayreduce.runners.tir.worker.schedule import apply_steps
from relayreduce.runners.worker.outputs import array_of
from relayreduce.runners.worker.tvmscript import readable, structural_hash
from relayreduce.runners.worker.workarounds import with_workarounds
from relayreduce.workers.remote.messages import Outputs, perform

Stages = list[tuple[str, Any]]  # Each stage has a name, and the `PrimFunc` after it.
Build = Callable[[Stages], Callable[[Outputs], Outputs]]
"""A build adds the stages that it goes through to the list, and returns the machine code as a function of arrays."""
_CHANGES_THE_SIGNATURE = "MakePackedAPI"


def watched(options: PassOptions, stages: Stages) -> PassOptions:
    """Returns options under which each TIR pass adds its result to `stages`."""

    @tvm.instrument.pass_instrument
    class Collector:
        def run_after_pass(self, module: Any, info: Any) -> None:
            functions = list(module.functions.values())
            is_kernel = [type(function).__name__ for function in functions] == ["PrimFunc"]
            if is_kernel and str(info.name) != "sequential":
                stages.append((str(info.name), functions[0]))

    return {**options, "instruments": [Collector()]}


def prim_func_build(function: Any, target: Any, pipeline: str, options: PassOptions) -> Build:
    def build(stages: Stages) -> Callable[[Outputs], Outputs]:
        module = tvm.IRModule({"main": function})
        built = with_workarounds(
            lambda tried: build_kernel(module, "main", pipeline, target, **watched(tried, stages)),
            options,
        )
        return lambda arrays: built({str(at): x for at, x in enumerate(arrays)}, 1)[0]

    return build


class _StoppedError(Exception):
    """A kernel gave no result in the interpreter, so the program cannot go on."""


@dataclass
class Interpreter:
    rtol: float
    atol: float
    _calls: dict[str, tuple[Any, Build, Outputs, Outputs]] = field(default_factory=dict)
    _written: set[bytes] = field(default_factory=set)
    _fault: str = ""
    _unchecked: str = ""

    def call(self, function: Any, build: Build, arrays: Outputs) -> Outputs:
        meaning = stock.meaning_of(function, arrays)
        text = readable(function)
        results = meaning["outputs"]
        self._calls.setdefault(text, (function, build, arrays, results or []))
        if results is None:
            self._fault = meaning["fault"][1] if meaning["fault"] else ""
            self._unchecked = (
                ""
                if self._fault
                else next(iter(meaning["doubts"].values())).removeprefix(NOT_CHECKED)
            )
            raise _StoppedError
        self._written.update(result.tobytes() for result in results)
        return results

    def kernel(self, function: Any, build: Build) -> Callable[..., None]:
        """Returns a function that takes TVM's tensors and writes to them, as the compiled kernel does."""

        def run(*arguments: Any) -> None:
            arrays = [array_of(x) if hasattr(x, "numpy") else np.array(x) for x in arguments]
            tensors = [(x, old) for x, old in zip(arguments, arrays) if hasattr(x, "numpy")]
            for (tensor, old), new in zip(tensors, self.call(function, build, arrays)):
                if old.tobytes() != new.tobytes():
                    tensor.copyfrom(new)

        return run

    def result_of(self, program: Callable[[], Outputs], follows: bool) -> Interpreted:
        """With `follows`, also looks for the stage that changes what a kernel computes."""
        outputs = None
        try:
            outputs = program()
        except Exception:
            if not (self._fault or self._unchecked):
                raise
        calls = self._calls.values() if follows and outputs is not None else ()
        return Interpreted(
            outputs=outputs,
            fault=self._fault,
            unchecked=self._unchecked,
            kernels=list(self._calls),
            returns_kernel_results=all(x.tobytes() in self._written for x in outputs or ()),
            wrong_stage=next(filter(None, (self._wrong_stage(*call) for call in calls)), None),
        )

    def _agree(self, right: Outputs, results: Iterable[Any]) -> bool:
        def is_close(old: Any, new: Any) -> bool:
            if old.dtype.kind in "biu":
                return np.array_equal(new, old)
            return np.allclose(new.astype("f8"), old.astype("f8"), self.rtol, self.atol, True)

        return all(map(is_close, right, results))

    def _wrong_stage(
        self, function: Any, build: Build, arrays: Outputs, right: Outputs
    ) -> WrongStage | None:
        def wrong(names: list[str], after: str, fault: str, is_measured: bool = True) -> WrongStage:
            # By now, `function` is the last form of the kernel that was seen to be right.
            return WrongStage(
                names=names,
                is_measured=is_measured,
                before=readable(function),
                after=after,
                fault=fault,
            )

        stages: Stages = []
        machine_code = None
        seen = structural_hash(function)
        with contextlib.suppress(Exception):  # A failing build has gone through some stages too.
            machine_code = build(stages)
        unchecked: list[str] = []
        last = function
        for name, after in stages:
            if name.endswith(_CHANGES_THE_SIGNATURE):
                break
            if (digest := structural_hash(after)) == seen:
                continue
            seen = digest
            meaning = stock.meaning_of(after, arrays)
            if meaning["outputs"] is None and meaning["fault"] is None:
                unchecked, last = [*unchecked, name], last if unchecked else after
            elif meaning["fault"] or not self._agree(right, meaning["outputs"] or ()):
                fault = meaning["fault"][1] if meaning["fault"] else ""
                return wrong([*unchecked, name], readable(after), fault)
            else:
                function = after
                unchecked = []
        if machine_code is None and unchecked:
            return wrong([unchecked[0], MACHINE_CODE], readable(last), "", is_measured=False)
        if machine_code is None or self._agree(right, machine_code(arrays)):
            return None
        return wrong([*unchecked, MACHINE_CODE], "", "")


def interpreted(
    payload: Payload, side: KernelSettings, bounds: Sequence[float], follows: bool
) -> Interpreted:
    """Interprets a program that is a kernel. Its schedule primitives and listed passes are its first stages."""
    given = perform(payload["load"])
    entry = side["entry"]
    interpreter = Interpreter(bounds[0], bounds[1])

    def build(stages: Stages) -> Callable[[Outputs], Outputs]:
        def around(primitive: str, module: Any, is_done: bool) -> None:
            stages.extend([(primitive, module[entry])] if primitive and is_done else [])

        module = apply_steps(given, entry, side["steps"], around) if side["steps"] else given
        for step in side["passes"]:
            module = apply_kernel_passes(module, [step], **side["options"])
            stages.append((step[0], module[entry]))
        rest = prim_func_build(module[entry], side["target"], side["pipeline"], side["options"])
        return rest(stages)

    arrays = list(payload["inputs"].values())
    return interpreter.result_of(lambda: interpreter.call(given[entry], build, arrays), follows)
