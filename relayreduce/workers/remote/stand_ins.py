"""Lets the host name a worker's functions, and mypy check each call, without importing them.

In the host, `from ....worker import module` gives a stand-in, and `module.function` is a name that
can travel. In a worker, the same line imports the module.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any


@dataclass(frozen=True)
class FunctionName:
    module: str
    name: str

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return getattr(import_module(self.module), self.name)(*arguments, **keywords)


def name_of(function: Callable[..., Any]) -> FunctionName:
    is_name = isinstance(function, FunctionName)
    return function if is_name else FunctionName(function.__module__, function.__name__)  # type: ignore[return-value]


class _Names:
    def __init__(self, make: Callable[[str], Any]) -> None:
        self._make = make

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):  # Tools probe modules for names with an underscore.
            raise AttributeError(name)
        return self._make(name)


def modules_of(package: str) -> Callable[[str], Any]:
    """Returns the `__getattr__` of a package that only workers import."""
    return _Names(
        lambda module: _Names(lambda name: FunctionName(f"{package}.{module}", name))
    ).__getattr__
