"""relayreduce is a test-case reducer for Apache TVM. `docs/api.md` describes `shrink`, `check` and `triage`."""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from relayreduce.errors import (
    InputError,
    NoFailureError,
    RelayReduceError,
    SetupError,
    UnfinishedError,
)

if TYPE_CHECKING:
    from relayreduce.api import Listener, Result, check, shrink, triage

if not hasattr(os, "fork"):
    raise ImportError("relayreduce forks its workers, so on Windows it needs WSL")

__version__ = "0.3.0"
__all__ = [
    "InputError",
    "Listener",
    "NoFailureError",
    "RelayReduceError",
    "Result",
    "SetupError",
    "UnfinishedError",
    "check",
    "shrink",
    "triage",
]


def __getattr__(name: str) -> Any:
    """Loads the API on first use, so that `--help` need not wait for numpy."""
    if name in __all__:
        return getattr(import_module("relayreduce.api"), name)
    raise AttributeError(f"module 'relayreduce' has no attribute {name!r}")
