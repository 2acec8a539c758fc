"""Removes the user's name and folders from files that are meant to be published."""

from __future__ import annotations

import contextlib
import getpass
import os
import re

# A folder's name may hold single spaces. A colon or a comma tells that a path has ended before them.
_WORD, _PLAIN_WORD = r"[^\s\"'`/\\]+", r"[^\s\"'`/\\:,]+"
_FOLDER = rf"(?:{_WORD}|{_PLAIN_WORD}(?: {_PLAIN_WORD})+)[/\\]"
_LOCAL_PATH = re.compile(rf"(?<![\w./:*-])(?:~/|(?:/|[A-Za-z]:\\){_FOLDER})(?:{_FOLDER})*")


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
    text = _LOCAL_PATH.sub("", without_home(text))
    with contextlib.suppress(OSError, KeyError):
        return re.sub(rf"\b{re.escape(getpass.getuser())}(?=@)", "user", text)
    return text
