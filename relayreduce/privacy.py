"""Keeps the user's name and folders out of what they are asked to publish."""

from __future__ import annotations

import contextlib
import getpass
import os
import re

_LOCAL_PATH = re.compile(
    r"(?<![\w./:*-])(?:~/|(?:/|[A-Za-z]:\\)[^\s\"'`/\\]+[/\\])(?:[^\s\"'`/\\]+[/\\])*([^\s\"'`/\\]*)"
)


def split_at_home(text: str) -> list[str]:
    """The parts of `text` around each mention of the home folder, also by its real path."""
    home = os.path.expanduser("~").rstrip(os.sep)
    if not os.path.isabs(home):
        return [text]
    names = sorted({home, os.path.realpath(home)}, key=len, reverse=True)
    return re.split(rf"(?<![\w.~-])(?:{'|'.join(map(re.escape, names))})(?![\w-]|\.\w)", text)


def without_home(text: str) -> str:
    return "~".join(split_at_home(text))


def anonymous(text: str) -> str:
    """Removes the folders of all paths, and the user's name."""
    text = _LOCAL_PATH.sub(r"\1", without_home(text))
    with contextlib.suppress(OSError, KeyError):
        return re.sub(rf"\b{re.escape(getpass.getuser())}(?=@)", "user", text)
    return text
