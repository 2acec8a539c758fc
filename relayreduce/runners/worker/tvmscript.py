"""Holds what the workers of Relax and of TIR kernels have in common."""

from __future__ import annotations

import contextlib
import importlib
from typing import Any

import tvm

_PREAMBLE = ("#", "from __future__ import")
structural_hash = (
    getattr(tvm.ir, "structural_hash", None) or importlib.import_module("tvm_ffi").structural_hash
)


def warm_up() -> None:
    """Has TVM raise once. Its first backtrace loads all symbols, and forked workers save that."""
    with contextlib.suppress(Exception):
        tvm.ir.Op.get("")


def quick_target(target: Any) -> Any:
    """Turns off LLVM's optimiser, which is half of a build and changes no result without fast-math flags."""
    return {"kind": "llvm", "opt-level": 0} if target == "llvm" else target


def readable(module: Any) -> str:
    lines = module.script().splitlines()
    return "\n".join(line for line in lines if not line.startswith(_PREAMBLE)).strip()


def kernel_check() -> Any:
    """Returns TVM's check that a kernel is well formed. From 0.27 on, only that of `s_tir` knows blocks."""
    packages = (getattr(tvm, name, None) for name in ("s_tir", "tirx", "tir"))
    analyses = (
        importlib.import_module(f"{package.__name__}.analysis") for package in packages if package
    )
    return next(x.verify_well_formed for x in analyses if hasattr(x, "verify_well_formed"))
