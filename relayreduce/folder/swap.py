"""Replaces some files of a folder atomically, and leaves the folder itself in place.

No file system renames several files at once. So each name briefly links through one shared link, `shown`, which is
switched from the old files to the new. After a kill the folder reads as all old or all new, until `settle` tidies up.
"""

from __future__ import annotations

import contextlib
import errno
import json
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

WORK = ".relayreduce-swap"
_NO_LINKS = (errno.EPERM, errno.EACCES, errno.EINVAL, errno.ENOSYS, errno.ENOTSUP)


def _write(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def _link(path: Path, target: Path, work: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    os.symlink(os.path.relpath(target, path.parent), work / "link")
    os.replace(work / "link", path)


def _show_old_through_links(folder: Path, names: Collection[str]) -> bool:
    """Turns each name into a link to its old file through `shown`. Returns False on a file system without links."""
    work = folder / WORK
    try:
        (work / "old").mkdir()
        for name in (name for name in names if (folder / name).exists()):
            (work / "old" / name).parent.mkdir(parents=True, exist_ok=True)
            os.link(folder / name, work / "old" / name)
        _link(work / "shown", work / "old", work)
    except OSError as error:
        if error.errno in _NO_LINKS:
            return False
        raise
    for name in names:
        _link(folder / name, work / "shown" / name, work)
    return True


def _remove(folder: Path, name: str) -> None:
    (folder / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # A parent folder that still holds other files stays.
        for parent in list(Path(name).parents)[:-1]:
            (folder / parent).rmdir()


def is_inside(name: str) -> bool:
    return bool(Path(name).parts) and not Path(name).anchor and ".." not in Path(name).parts


def settle(folder: Path) -> None:
    """Ends a swap, even an interrupted one, by turning the links into the plain files that they point to."""
    work, shown = folder / WORK, folder / WORK / "shown"
    if shown.exists():
        new, obsolete = json.loads((work / "names").read_bytes())
        for name in filter(is_inside, [*new, *obsolete]):
            path = folder / name
            is_waiting = path.is_symlink() or not shown.is_symlink()
            if is_waiting and (shown / name).exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                os.replace(shown / name, path)
            elif not path.exists() or (is_waiting and name in obsolete):
                _remove(folder, name)
        shown.replace(work / "settled")
    if work.exists():
        shutil.rmtree(work)


def swap(folder: Path, files: Mapping[str, bytes], obsolete: Collection[str]) -> None:
    """Writes `files` and removes `obsolete`. Without links the files change one by one, which `settle` completes."""
    work, names = folder / WORK, [*files, *obsolete]
    try:
        for name, data in files.items():
            _write(work / "new" / name, data)
        _write(work / "names", json.dumps([list(files), list(obsolete)]).encode())
        if _show_old_through_links(folder, names):
            _link(work / "shown", work / "new", work)
        else:
            (work / "new").rename(work / "shown")
    finally:
        settle(folder)
