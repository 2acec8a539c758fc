"""Writes values as Python source. Strings are escaped so that their content can never become code."""

from __future__ import annotations

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np

from relayreduce.graph.tensor import Array

_WIDTH = 92


def string_literal(text: str) -> str:
    """Returns a Python literal for `text`, triple-quoted over several lines if no character needs escaping."""
    is_plain = re.fullmatch(r"[\n -\[\]-~]*", text) and '"""' not in text
    return f'"""\n{text.rstrip()}\n"""' if is_plain else literal(text)


def literal(value: Any) -> str:
    """Returns the source of a string, a number, or a list or dict of those."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{literal(k)}: {literal(v)}" for k, v in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float) and not math.isfinite(value):
        return f'float("{value}")'
    text = ascii(value)
    return f'"{text[1:-1]}"' if isinstance(value, str) and '"' not in text else text


def indented(*lines: str) -> list[str]:
    return textwrap.indent("\n".join(lines), "    ").split("\n") if lines else []


def collection(opening: str, items: Sequence[str], closing: str) -> str:
    """Puts the items of a list or a dict on one line if they fit, and else on one line each."""
    line = f"{opening}{', '.join(items)}{closing}"
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *indented(*(f"{item}," for item in items)), closing])


def _number(item: Any) -> str:
    if isinstance(item, np.floating):
        exact = float(item)
        if not math.isfinite(exact):
            return "np.nan" if math.isnan(exact) else "np.inf" if exact > 0 else "-np.inf"
        with np.errstate(over="ignore"):
            text = str(item) if type(item)(float(str(item))) == item else repr(exact)
        return text if text == "-0.0" else text.removesuffix(".0")
    if isinstance(item, (np.integer, np.bool_)):
        return str(item)
    plain = item.item()  # The item is a string, a complex number, or of a dtype that numpy lacks.
    return _number(np.float64(plain)) if isinstance(plain, float) else ascii(plain)


def nested(array: Any) -> str:
    return f"[{', '.join(map(nested, array))}]" if array.ndim else _number(array[()])


def array_literal(array: Array) -> str:
    is_foreign = array.dtype.isbuiltin == 2  # numpy itself lacks such a dtype, as it does bfloat16.
    dtype = f"ml_dtypes.{array.dtype}" if is_foreign else f'"{array.dtype}"'
    if not array.size:
        return f"np.zeros({array.shape}, {dtype})"
    if array.size > 4 and is_uniform(array):
        return f"np.full({array.shape}, {_number(array.flat[0])}, {dtype})"
    numbers, reshape = nested(array), ""
    if len(numbers) > _WIDTH - 30 and array.dtype.kind != "U":
        numbers = nested(array.reshape(-1))
        reshape = f".reshape{array.shape}" if array.ndim > 1 else ""
        if len(numbers) > _WIDTH - 40:
            lines = textwrap.wrap(numbers[1:-1], _WIDTH - 8, break_on_hyphens=False)
            numbers = "\n".join(["[", *indented(*lines), "]"])
    if array.ndim and array.dtype.kind in "fiu" and not is_foreign:
        return f"np.{array.dtype.name}({numbers}){reshape}"
    return f"np.array({numbers}, {dtype}){reshape}"


def is_uniform(array: Array) -> bool:
    return array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size
