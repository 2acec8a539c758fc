"""Lets a worker import the main process's pytest, since `tvm.testing` needs it and no TVM wheel installs it."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import sys
from collections.abc import Mapping
from typing import Any


class _Lender:
    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._folders:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self._folders[name]])

    def find_distributions(self, context: Any) -> Any:
        """Finds the metadata of a lent package, since pytest asks for the versions of its dependencies."""
        if context.name not in self._folders:
            return ()
        there = type(context)(name=context.name, path=[self._folders[context.name]])
        return importlib.machinery.PathFinder.find_distributions(there)


def has_pytest() -> bool:
    return importlib.util.find_spec("pytest") is not None


def borrow(folders: Mapping[str, str]) -> None:
    sys.meta_path.append(_Lender(folders))
