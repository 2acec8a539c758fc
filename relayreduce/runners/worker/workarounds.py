"""Works around TVM 0.19 emitting debug records that LLVM 21 or later rejects, even for sound programs."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from relayreduce.runners.debug_records import GENERATOR, WITHOUT_LETS
from relayreduce.runners.messages import PassOptions
from relayreduce.workers.remote.messages import BuildFaultError
from relayreduce.workers.remote.server import forget_log, logged, note

Result = TypeVar("Result")
_DEBUG_RECORD_FAULT = "#dbg_declare"
# Options are tried before `let`s are replaced, since they keep `repro.py` short.
_OPTIONS: list[dict[str, bool]] = [
    {},
    {"tir.disable_cse_tir": True},
    {"tir.disable_cse_tir": True, "tir.disable_vectorize": True},
]


def configured(options: PassOptions, config: dict[str, bool]) -> PassOptions:
    return {**options, "config": {**options.get("config", {}), **config}}


def _is_fault(error: Exception) -> bool:
    return _DEBUG_RECORD_FAULT in str(error) + logged()


@contextlib.contextmanager
def replacing_lets() -> Iterator[None]:
    """Has every module that meets the fault in this block compiled again, whoever builds it."""
    import tvm

    generate = tvm.get_global_func(GENERATOR, allow_missing=True)
    if generate is None or not hasattr(tvm, "register_func"):  # Newer TVMs lack the fault.
        yield
        return
    names: dict[str, Any] = {"tvm": tvm}
    exec(WITHOUT_LETS, names)

    def generate_or_retry(module: Any, target: Any) -> Any:
        try:
            return generate(module, target)
        except tvm.TVMError as error:
            if _DEBUG_RECORD_FAULT not in str(error):
                raise
        note({"replaces_lets": True})
        return names["without_lets"](module, target)

    tvm.register_func(GENERATOR, generate_or_retry, override=True)
    try:
        yield
    finally:
        tvm.register_func(GENERATOR, generate, override=True)


def with_workarounds(build: Callable[[PassOptions], Result], options: PassOptions) -> Result:
    for config in _OPTIONS:
        if config:  # The workaround is noted first, as an error that the fault hid needs it too.
            note({"workaround": config})
        try:
            return build(configured(options, config))
        except Exception as error:
            if not _is_fault(error):
                raise
            forget_log()
    note({"workaround": dict.fromkeys(_OPTIONS[-1], False)})
    try:
        with replacing_lets():
            return build(options)
    except Exception as error:
        if not _is_fault(error):
            raise
    raise BuildFaultError(
        f"LLVM rejects the {_DEBUG_RECORD_FAULT} records of this TVM build. "
        "A model, Relax or TIR can be checked with --tvm 0.27"
    )
