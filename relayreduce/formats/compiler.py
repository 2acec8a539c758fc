"""What building with Relay and with Relax have in common, whichever format the program came in."""

from __future__ import annotations

import difflib
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from relayreduce.errors import InputError, SetupError
from relayreduce.formats.base import READING_SECONDS, Host, Pair, outcome_of, passes_of
from relayreduce.oracle.runner import Effort, Mode, Outcome, PassRun
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import gist
from relayreduce.workers import Reply, Runtime

Program = Mapping[str, Any]  # as a worker takes it; "key" names all of it but the inputs' values
_DEFAULT_SETTINGS: list[object] = ["graph", "llvm", "default", [], {}, None]


class Compiler(ABC):
    ir: str
    plumbing: frozenset[str]
    imports: str
    build_function: str
    """Source for `repro.py` that defines `compile_module(module, inputs, **side)`."""

    def __init__(self, host: Host, backend: str) -> None:
        self.host, self._backend = host, backend

    @abstractmethod
    def settings(self, side: Side) -> dict[str, Any]:
        """`side` as workers and scripts take it."""

    @abstractmethod
    def complete(self, side: Side, needs_vm: bool = False) -> Side: ...

    @abstractmethod
    def pairs(self, good: Side | None, bad: Side | None) -> list[Pair]: ...

    @abstractmethod
    def switch(self, side: Side, name: str, on: bool) -> Side: ...

    @abstractmethod
    def unoptimised(self, side: Side) -> Side: ...

    @abstractmethod
    def why_unusable(self, python: str, cause: str) -> str | None:
        """For a TVM that is there, but lacks this compiler."""

    def runtime(self, side: Side | None = None) -> Runtime:
        runtime = Runtime(self.host.backend or self._backend, self.host.python_for(side))
        greeting = self.host.workers.greeting(runtime)
        if greeting.status == "ok":
            return runtime
        python, cause = runtime.python, gist(greeting.message, greeting.log)
        if "named 'tvm'" in cause and sys.platform == "win32" and python == sys.executable:
            raise SetupError(
                "there is no TVM wheel with Relay for Windows. Use WSL, or --python with your own TVM"
            )
        if "named 'tvm'" in cause or "named 'numpy'" in cause:
            raise SetupError(
                f"{python} has no TVM. Use --tvm 0.19 (Relay), --tvm 0.27 (Relax) or --python"
            )
        if "named 'onnx'" in cause:
            raise SetupError(
                f"{python} has no onnx, which TVM's importer needs: {python} -m pip install onnx"
            )
        raise SetupError(
            self.why_unusable(python, cause) or f"TVM does not start under {python}: {cause}"
        )

    def environment(self, side: Side | None) -> dict[str, str]:
        return dict(self.host.workers.greeting(self.runtime(side)).result)

    def ask(self, function: str, side: Side | None = None, /, **arguments: Any) -> Reply:
        return self.host.workers.call(self.runtime(side), function, arguments, READING_SECONDS)

    def run(
        self, functions: tuple[str, str], program: Program, side: Side, effort: Effort
    ) -> Outcome:
        """`functions` names the worker's incremental check, if one may apply, and its stock one."""
        call, (fast, stock) = self.host.workers.call, functions
        arguments = {"program": program, "side": self.settings(side)}
        hints = [(program["key"], side), side, side.level]
        if effort.mode is Mode.FAST and fast:
            extent = {"traced": effort.traced, "last_stage": effort.last_stage}
            reply = call(self.runtime(side), fast, arguments | extent, effort.seconds, "", hints)
            if reply.status != "ok" or reply.result is not None:
                return outcome_of(reply, is_incremental=True)
        lane = None if effort.mode is Mode.FRESH else "stock"
        repeated = arguments | {"repeats": effort.repeats}
        return outcome_of(call(self.runtime(side), stock, repeated, effort.seconds, lane, hints))

    def trail(
        self,
        function: str,
        program: Program,
        side: Side,
        seconds: float,
        shown: Sequence[str],
        whole: bool,
    ) -> list[PassRun]:
        arguments = {
            "program": program,
            "side": self.settings(side),
            "shown": list(shown),
            "whole": whole,
        }
        return passes_of(
            self.host.workers.call(self.runtime(side), function, arguments, seconds, "", [side])
        )

    def script_arguments(self, side: Side) -> dict[str, Any]:
        given = self.settings(side).items()
        return {
            name: value
            for name, value in given
            if value is not False and value not in _DEFAULT_SETTINGS
        }


def require_known(names: set[str], known: Sequence[str], side: Side) -> None:
    for name in sorted(names - set(known)):
        close = difflib.get_close_matches(name, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise InputError(f"side '{side}': this TVM's build has no pass {name}.{hint}")
