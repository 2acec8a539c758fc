"""Reads `def main[n](…)`, which is how TVM prints symbolic sizes under Python 3.12 and later.

Older Pythons cannot parse that, and a worker's may be older than ours. So it is taken out of the
text before any Python sees it, and the sizes are then declared as TVM does under those Pythons.
"""

from __future__ import annotations

import re

# TVM takes only plain names, or names bound to `int`. Any other list stays, and is refused.
_PARAMETER = r"\w+(?:\s*:\s*int)?"
_LISTED = re.compile(
    rf"(?m)^([ \t]*def +\w+) *\[(\s*{_PARAMETER}(?:\s*,\s*{_PARAMETER})*\s*(?:,\s*)?)\] *\("
)


def names_in(text: str) -> set[str]:
    items = (item for match in _LISTED.finditer(text) for item in match[2].split(","))
    return {item.partition(":")[0].strip() for item in items} - {""}


def removed(text: str) -> str:
    """Returns `text` without its lists of type parameters. Every line keeps its number."""
    return _LISTED.sub(lambda match: f"{match[1]}(" + "\n" * match[2].count("\n"), text)
