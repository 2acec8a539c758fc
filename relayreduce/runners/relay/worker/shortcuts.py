"""Speeds up Relay's passes without changing what they do. `--stock` and confirmations take no shortcuts."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from typing import Any

import tvm

from relayreduce.runners.worker import kernels

# Assertions on arguments are half of a small kernel's code.
NO_ASSERTS = {"tir.disable_assert": True}
# LLVM's optimiser is half of a compile, and without fast-math flags it changes no result.
QUICK_LLVM = "llvm -opt-level=0"
_BUILD_FOLDED = "relay.backend.build"
_features: dict[tuple[str, str], bool] = {}


@contextlib.contextmanager
def _cached_folding() -> Iterator[None]:
    stock_build = tvm.get_global_func(_BUILD_FOLDED)

    def cached_build(module: Any, target: Any, *rest: Any) -> Any:
        if dict(target.attrs).keys() - {"mtriple"}:  # Constant folding always uses plain LLVM.
            return stock_build(module, target, *rest)
        name = kernels.name_for(tvm.ir.save_json(module), str(target))
        if (library := kernels.find(name)) is not None:
            return library
        with tvm.transform.PassContext(config=NO_ASSERTS):
            return kernels.keep([name], stock_build(module, tvm.target.Target(QUICK_LLVM), *rest))

    tvm.register_func(_BUILD_FOLDED, cached_build, override=True)
    try:
        yield
    finally:
        tvm.register_func(_BUILD_FOLDED, stock_build, override=True)


@contextlib.contextmanager
def _remembered_features() -> Iterator[None]:
    """Caches TVM's queries of CPU features, since TVM sets up LLVM's description of the CPU anew for each one."""
    api = tvm.target._ffi_api
    if (ask := getattr(api, "target_has_feature", None)) is None:
        yield
        return

    def has_feature(feature: str, target: Any) -> bool:
        key = feature, str(tvm.target.Target.current() if target is None else target)
        if key not in _features:
            _features[key] = ask(feature, target)
        return _features[key]

    api.target_has_feature = has_feature
    try:
        yield
    finally:
        api.target_has_feature = ask


@tvm.instrument.pass_instrument
class InferOnce:
    """Skips re-inferring an unchanged function's types, as TVM would before each of some 80 mostly idle rewrites."""

    def __init__(self) -> None:
        self._typed, self._inferring = None, ""

    def should_run(self, module: Any, info: Any) -> bool:
        self._inferring = ""
        if info.name != "InferType":
            return True
        # A pattern rewrite puts its function beside main, under the name `_tmp`.
        name = "_tmp" if tvm.ir._ffi_api.Module_ContainGlobalVar(module, "_tmp") else "main"
        if name == "main" and [v.name_hint for v in module.get_global_vars()] != [name]:
            return True
        if module[name].same_as(self._typed):
            return False
        self._inferring = name
        return True

    def run_after_pass(self, module: Any, info: Any) -> None:
        if self._inferring:
            self._typed, self._inferring = module[self._inferring], ""


@contextlib.contextmanager
def shortcuts() -> Iterator[None]:
    is_stock = os.environ["RELAYREDUCE_STOCK"]
    with contextlib.ExitStack() as stack:
        for shortcut in () if is_stock else (_cached_folding, _remembered_features):
            stack.enter_context(shortcut())
        yield
