"""Distinguishes TVM rejecting an invalid program from TVM failing internally."""

from __future__ import annotations

import re
from typing import Any

from relayreduce.workers import Reply

# TVM also rejects ill-typed programs through its internal checks, but those checks say what is wrong.
_UNEXPLAINED = re.compile(
    r"(?m)Check failed: .*(?:is false|\)) ?: *$|Check failed: [^:\n]*$"
    r"|IndexError: [Ii]ndex(ing)? -?\d+ (on an array of|out of)|not expect array to be empty|Downcast from"
)


def is_internal_error(reply: Reply[Any]) -> bool:
    """Returns whether TVM crashed, or failed an internal check that gives no reason."""
    return reply.status == "crash" or (
        reply.status == "error" and bool(_UNEXPLAINED.search(reply.cause))
    )
