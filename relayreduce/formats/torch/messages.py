"""Defines the messages about torch's operators that pass between the main process and its workers."""

from __future__ import annotations

from typing import Any, TypedDict


class Argument(TypedDict):
    name: str
    is_required: bool
    takes_none: bool
    default: Any  # Only numeric and boolean defaults are kept.
    is_keyword: bool


class Schema(TypedDict):
    arguments: list[Argument]
    writes: list[str]  # The operator changes these arguments in place.
    views: list[str]  # The operator's result may share memory with these arguments.
    is_random: bool


Declared = tuple[str, list[tuple[int, str]], str]
"""`Declared` holds a tensor's name, each size with its symbol ("" if the size is static), and its dtype."""
