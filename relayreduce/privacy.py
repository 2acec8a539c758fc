"""Removes the user's name and folders from files that are meant to be published."""

from __future__ import annotations

import contextlib
import getpass
import os
import re

_LOCAL_PATH = re.compile(
    r"(?<![\w./:*-])(?:~/|(?:/|[A-Za-z]:\\)[^\s\"'`/\\]+[/\\])(?:[^\s\"'`/\\]+[/\\])*([^\s\"'`/\\]*)"
)


def split_at_home(text: str) -> list[str]:
    """Splits `text` at each mention of the home folder, or of its real path."""
    home = os.path.expanduser("~").rstrip(os.sep)
    if not os.path.isabs(home):
        return [text]
    names = sorted({home, os.path.realpath(home)}, key=len, reverse=True)
    return re.split(rf"(?<![\w.~-])(?:{'|'.join(map(re.escape, names))})(?![\w-]|\.\w)", text)


def without_home(text: str) -> str:
    return "~".join(split_at_home(text))


def anonymous(text: str) -> str:
    """Removes the user's name, and the folders of all paths, from `text`."""
    text = _LOCAL_PATH.sub(r"\1", without_home(text))
    with contextlib.suppress(OSError, KeyError):
        return re.sub(rf"\b{re.escape(getpass.getuser())}(?=@)", "user", text)
    return text
