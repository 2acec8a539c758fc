"""Works around TVM 0.19 emitting debug records that LLVM 21 or later rejects, even for sound programs."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

from relayreduce.runners.messages import PassOptions
from relayreduce.workers.remote.messages import BuildFaultError
from relayreduce.workers.remote.server import forget_log, logged, note

Result = TypeVar("Result")
_DEBUG_RECORD_FAULT = "#dbg_declare"
_WORKAROUNDS: list[dict[str, bool]] = [
    {},
    {"tir.disable_cse_tir": True},
    {"tir.disable_cse_tir": True, "tir.disable_vectorize": True},
]


def configured(options: PassOptions, config: dict[str, bool]) -> PassOptions:
    return {**options, "config": {**options.get("config", {}), **config}}


def with_workarounds(build: Callable[[PassOptions], Result], options: PassOptions) -> Result:
    for config in _WORKAROUNDS:
        if config:  # The workaround is noted first, as an error that the fault hid needs it too.
            note({"workaround": config})
        try:
            return build(configured(options, config))
        except Exception as error:
            if _DEBUG_RECORD_FAULT not in str(error) + logged():
                raise
            forget_log()
    raise BuildFaultError("LLVM rejects the #dbg_declare records of this TVM build")
