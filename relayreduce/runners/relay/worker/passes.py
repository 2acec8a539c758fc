"""Lists the passes that a Relay build runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from relayreduce.runners.messages import PassOptions, Payload, RelaySettings
from relayreduce.runners.relay.worker import stock
from relayreduce.runners.relay.worker.build import apply_relay_passes, graph_executor
from relayreduce.runners.relay.worker.shortcuts import shortcuts
from relayreduce.runners.worker.pass_watcher import follow_listed, watcher
from relayreduce.runners.worker.workarounds import with_workarounds
from relayreduce.workers.remote.stand_ins import name_of


def _fingerprint(module: Any) -> int:
    """Hashes only the functions, since TVM cannot hash the attributes that a module has while it is lowered."""
    return sum(map(tvm.ir.structural_hash, module.functions.values()))


def follow(
    payload: Payload,
    side: RelaySettings,
    shown: list[str],
    whole: bool,
    text: Callable[[Any], str] = stock.readable,
) -> None:
    """Reports the passes of a build: all of them with `whole`, and otherwise only Relay's own."""

    def build(options: PassOptions) -> None:
        module = stock.module_of(payload, side)
        apply = functools.partial(apply_relay_passes, **options)
        module = follow_listed(module, side["passes"], apply, shown, text, _fingerprint)
        if side["passes_only"]:
            return
        options = {**options, "instruments": [watcher(shown, whole, text, _fingerprint)]}
        if whole or side["executor"] != name_of(graph_executor) or side["optimize_first"]:
            stock.build(module, side, options)
        else:
            with tvm.transform.PassContext(**options):
                relay.optimize(module, side["target"])

    with shortcuts():
        with_workarounds(build, side["options"])


def names() -> list[str]:
    """Returns the names of all passes that a PassContext can switch, as the passes report them."""
    seen = set()

    @tvm.instrument.pass_instrument
    class Lister:
        def run_before_pass(self, _: Any, info: Any) -> None:
            seen.add(str(info.name))

    with tvm.transform.PassContext(opt_level=4, instruments=[Lister()]):
        relay.build(stock.trivial_module(), "llvm")
        relay.vm.compile(stock.trivial_module(), "llvm")
    return sorted(seen)


def constructors() -> list[str]:
    """Returns the names of all passes that can be run before a build."""
    return [name for name in dir(relay.transform) if name[0].isupper()]
