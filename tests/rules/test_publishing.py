"""A failure or a kill at any file operation leaves the old result or the new one, whole."""

import errno
import io
import itertools
import os
import random
import shutil

import pytest

from relayreduce import SetupError
from relayreduce.folder.folder import OutputFolder

NAMES = ["issue.md", "repro.py", "reduced.relay", "ir/issue.md", "others/1/bug.relay"]
MINE = {"notes.txt": b"mine", "ir/mine.txt": b"mine"}
OPERATIONS = "mkdir rmdir link symlink replace rename unlink fsync".split()  # noqa: SIM905


class Killed(BaseException):
    """Unlike an error, it is followed by no file operation."""


def inject(patch, turn, is_kill, has_links):
    """Returns a list that is not empty once the fault has struck."""
    count, struck = itertools.count(), []

    def faulty(name, operation):
        def call(*arguments, **keywords):
            if next(count) == turn or (struck and is_kill):
                struck.append(name)
                raise Killed if is_kill else OSError(errno.ENOSPC, "No space left on device")
            if name.endswith("link") and name != "unlink" and not has_links:
                raise OSError(errno.EPERM, "Operation not permitted")
            return operation(*arguments, **keywords)

        return call

    for module, name in [*((os, name) for name in OPERATIONS), (io, "open")]:
        patch.setattr(module, name, faulty(name, getattr(module, name)))
    return struck


def shown(folder, names):
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}


@pytest.mark.parametrize("has_links", [True, False], ids=["links", "no links"])
@pytest.mark.parametrize("is_kill", [True, False], ids=["kill", "error"])
@pytest.mark.parametrize("seed", [0, 1], ids=["first result", "later result"])
def test_a_fault_at_every_file_operation(tmp_path, monkeypatch, seed, is_kill, has_links):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # it is slow, and no power is cut here
    draw, start = random.Random(seed), tmp_path / "start"
    old = dict.fromkeys(["report.json", *draw.sample(NAMES, 3)], b"old") if seed else {}
    new = dict.fromkeys(["report.json", "graph.svg", *draw.sample(NAMES, 3)], b"new")
    start.mkdir()
    OutputFolder(start, "a").publish(old)
    for name, data in {**MINE, "graph.svg": b"in the way"}.items():
        (start / name).parent.mkdir(exist_ok=True)
        (start / name).write_bytes(data)
    results, seen = [*NAMES, "report.json"], []
    whole = [old, {name: data for name, data in new.items() if name in results}]

    for turn in itertools.count():
        path = shutil.copytree(start, tmp_path / str(turn))
        folder = OutputFolder(path, "a")
        with monkeypatch.context() as patch:
            struck = inject(patch, turn, is_kill, has_links)
            try:
                folder.publish(new)
                is_published = True
            except (Killed, SetupError):
                is_published = False
        before = shown(path, results)
        assert before in whole or not has_links  # without links, only once it is settled
        folder.settle()
        seen.append(shown(path, results))
        assert seen[-1] in whole[is_published:]
        assert seen[-1] == before or not has_links
        folder.publish(new)
        assert shown(path, [*results, *new, *MINE]) == new | MINE
        assert {bak.read_bytes() for bak in path.rglob("*.bak*")} == {b"in the way"}
        assert not any(other.is_symlink() for other in path.rglob("*"))
        shutil.rmtree(path)
        if not struck:
            break
    assert turn > 20
    assert all(result in seen[:-1] for result in whole)
