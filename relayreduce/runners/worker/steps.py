"""Makes the passes and importers that a side names, be they TVM's or the user's own."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import tvm

from relayreduce.runners.messages import ImportChoice, is_own_step
from relayreduce.workers.remote import own_code
from relayreduce.workers.remote.messages import (
    IllFormedError,
    Outputs,
    RefusedError,
)
from relayreduce.workers.remote.server import forget_log, logged, note

Listed = Sequence[tuple[str, list[Any]]]


def listed_pass(package: Any, name: str, arguments: Sequence[Any]) -> Callable[[Any], Any]:
    if not is_own_step(name):
        if not hasattr(package, name):  # A pipeline runs passes that have no constructor.
            raise RefusedError(f"{package.__name__} has no pass {name}")
        return getattr(package, name)(*arguments)  # type: ignore[no-any-return]
    step = own_code.named(name, arguments)

    def apply(module: Any) -> Any:
        result = step(module.clone())  # The module may be cached, and the step may change it.
        if not isinstance(result, tvm.IRModule):
            raise RefusedError(f"{name} returns {type(result).__name__}, and no module")
        return result

    return apply


def imported_by(
    importer: Callable[..., Any], choice: ImportChoice, *given: Any, **usual: Any
) -> Any:
    """Calls TVM's importer with the side's options, or else the user's own with the model alone."""
    if is_own_step(choice["name"]):
        return own_code.named(choice["name"])(given[0])
    keywords = {**usual, **choice["options"]}
    try:
        inspect.signature(importer).bind(*given, **keywords)
    except TypeError as error:
        raise RefusedError(f"{importer.__name__}: {error}") from None
    return importer(*given, **keywords)


def with_weights(imported: Any) -> tuple[Any, Mapping[str, Any]]:
    """Relay's importers return their weights too, which the user's own may not."""
    return imported if isinstance(imported, tuple) else (imported, {})


@contextlib.contextmanager
def instrumented(instrument: Any) -> Iterator[None]:
    """Adds an instrument to each PassContext in the block, since the user's code may open its own."""
    start = tvm.transform.PassContext.__init__

    def with_instrument(context: Any, *given: Any, **named: Any) -> None:
        start(
            context,
            *given,
            **{**named, "instruments": [*(named.get("instruments") or ()), instrument]},
        )

    with mock.patch.object(tvm.transform.PassContext, "__init__", with_instrument):
        yield


def only_passes(
    module: Any, passes: Listed, apply: Callable[[Any, Any], Any], check: Callable[[Any], Any]
) -> list[Outputs]:
    """Applies the passes, and raises if one makes an ill-formed module of a well-formed one."""
    note({"stage": "passes"})
    note({"is_only_built": True})
    was_well_formed = _complaint(module, check) is None
    for step in passes:
        module = apply(module, [step])
        if was_well_formed and (complaint := _complaint(module, check)) is not None:
            raise IllFormedError(complaint)
    return [[]]


def _complaint(module: Any, check: Callable[[Any], Any]) -> str | None:
    """TVM's checks raise, or return False and print why."""
    forget_log()
    try:
        if check(module) is not False:
            return None
        lines = logged().strip().splitlines()[:1]
    except Exception as error:
        lines = str(error).strip().splitlines()[-1:]
    return "".join(lines).rpartition("Warning: ")[2].strip()
