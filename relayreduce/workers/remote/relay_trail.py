"""The passes that a Relay build runs."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import tvm
from tvm import relay

from . import relay_backend, relay_fast, tvm_common
from .pass_watcher import watcher

Json = dict[str, Any]
_DEVICE = r"virtual_device=VirtualDevice\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"  # three deep


def _text(module: Any) -> str:
    text = str(module.astext(show_meta_data=False))
    text = re.sub(r" ?/\* (ty|span)=.*?\*/|#\[version.*\n", "", text)
    text = re.sub(rf" \{{{_DEVICE}\}}|,? ?{_DEVICE}", "", text)
    return re.split(r"\n(?:attributes \{|/\* For debugging)", text)[0].strip()


def follow(make_module: Callable[[], Any], side: Json, shown: list[str], whole: bool) -> None:
    """With `whole`, follows the build to its end; otherwise only Relay's own passes."""

    def build(config: Json) -> None:
        watchers = [watcher(shown, whole, _text, tvm.ir.structural_hash)]
        module = make_module()
        if whole or side["executor"] != "graph" or side["optimize_first"]:
            relay_backend.build(module, side, config, watchers)
        else:
            with relay_backend.context(side, config, watchers):
                relay.optimize(module, side["target"])

    with relay_fast.shortcuts():
        tvm_common.with_workarounds(build)


def trail(program: Json, side: Json, shown: list[str], whole: bool) -> None:
    follow(lambda: relay_backend.bound(program), side, shown, whole)
