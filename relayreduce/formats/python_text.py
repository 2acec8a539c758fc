"""Writes values as Python source. Strings are escaped so that their content can never become code."""

from __future__ import annotations

import math
import re
import textwrap
from typing import Any

import numpy as np

from relayreduce.graph.tensor import Array


def string_literal(text: str) -> str:
    """Returns a Python literal for `text`, triple-quoted over several lines if no character needs escaping."""
    is_plain = re.fullmatch(r"[\n -\[\]-~]*\n", text) and "'''" not in text
    return f"'''\\\n{text}'''" if is_plain else ascii(text)


def _number(item: Any) -> str:
    if isinstance(item, np.floating):
        exact = float(item)
        if not math.isfinite(exact):
            return "np.nan" if math.isnan(exact) else "np.inf" if exact > 0 else "-np.inf"
        with np.errstate(over="ignore"):
            return str(item) if type(item)(float(str(item))) == item else repr(exact)
    if isinstance(item, (np.integer, np.bool_)):
        return str(item)
    plain = item.item()  # The item is a string, a complex number, or of a dtype that numpy lacks.
    return _number(np.float64(plain)) if isinstance(plain, float) else ascii(plain)


def array_literal(array: Array, indent: str = "") -> str:
    if array.size > 4 and array.tobytes() == array.reshape(-1)[:1].tobytes() * array.size:
        return f'np.full({array.shape}, {_number(array.flat[0])}, "{array.dtype}")'
    if array.ndim == 0:
        return f'np.array({_number(array[()])}, "{array.dtype}")'
    numbers = ", ".join(_number(item) for item in array.reshape(-1))
    if len(numbers) > 60 and array.dtype.kind != "U":
        lines = textwrap.wrap(numbers, 88, break_on_hyphens=False)
        numbers = "".join(f"\n{indent}    {line}" for line in lines) + f"\n{indent}"
    reshape = f".reshape{array.shape}" if array.ndim > 1 else ""
    return f'np.array([{numbers}], "{array.dtype}"){reshape}'
