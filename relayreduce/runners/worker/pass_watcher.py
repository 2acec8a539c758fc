"""Watches which passes a build runs, using TVM's own pass instruments."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import tvm

from relayreduce.runners.messages import INSIDE_OWN_STEPS, is_own_step
from relayreduce.runners.worker.steps import instrumented
from relayreduce.workers.remote.server import note

_LOW_LEVEL = ("tir.", "tirx.", "s_tir.")
running: list[str] = []  # These watched passes have started and not ended.


def watcher(
    shown: list[str] | None,
    whole: bool,
    text: Callable[[Any], str],
    fingerprint: Callable[[Any], int],
) -> Any:
    """Returns an instrument that reports each pass as it starts and ends, so that the list survives a crash.

    The passes in `shown` come with their modules, and all do if it is None.
    """
    fingerprints: list[int] = []

    def is_followed(name: str) -> bool:
        is_wanted = whole or not name.startswith(_LOW_LEVEL)
        return is_wanted and name not in ("InferType", "sequential")

    @tvm.instrument.pass_instrument
    class Watcher:
        def run_before_pass(self, module: Any, info: Any) -> None:
            name = str(info.name)
            if is_followed(name):
                fingerprints.append(fingerprint(module))
                running.append(name)
                note({"enter": (name, text(module) if shown is None or name in shown else None)})

        def run_after_pass(self, module: Any, info: Any) -> None:
            name = str(info.name)
            if is_followed(name):
                running.pop()
                changed = fingerprints.pop() != fingerprint(module)
                note({"leave": (changed, text(module) if shown is None or name in shown else None)})

    return Watcher()


def follow_listed(
    module: Any,
    passes: list[tuple[str, list[Any]]],
    apply: Callable[[Any, list[tuple[str, list[Any]]]], Any],
    shown: list[str],
    text: Callable[[Any], str],
    fingerprint: Callable[[Any], int],
) -> Any:
    """Applies a side's own passes, and reports each one directly, as a pass may have another name inside TVM."""
    for name, arguments in passes:
        note({"enter": (name, text(module) if name in shown else None)})
        running.append(name)
        before = fingerprint(module)
        with contextlib.ExitStack() as stack:
            if INSIDE_OWN_STEPS in shown and is_own_step(name):
                stack.enter_context(instrumented(watcher(None, True, text, fingerprint)))
            module = apply(module, [(name, arguments)])
        running.pop()
        note({"leave": (before != fingerprint(module), text(module) if name in shown else None)})
    return module
