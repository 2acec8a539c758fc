"""Runs a user's own test in place of the sides, for failures that only that test can see."""

from __future__ import annotations

import contextlib
import os
import re
import shlex
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from relayreduce.errors import (
    InputError,
    NoFailureError,
    OptionError,
    RelayReduceError,
    UnfinishedError,
)
from relayreduce.graph import Graph
from relayreduce.oracle.runs import Effort, Outcome
from relayreduce.oracle.sides import WITHOUT_TEST, Pair, Side
from relayreduce.oracle.symptom import TEST, Symptom
from relayreduce.privacy import split_at_home
from relayreduce.runners.base import Runner
from relayreduce.runners.draft import Draft, SideCode
from relayreduce.runners.frontend import Runnable
from relayreduce.runners.python_text import literal
from relayreduce.workers.commands import Ending, run_command
from relayreduce.workers.host import Host

SIDES = Pair(Side(WITHOUT_TEST), Side(TEST))  # The good side runs nothing, and never fails.
_LARGEST_ATTACHED_BYTES = 1 << 20
_SEEN = Symptom(TEST, message="the test sees the bug")
_SHOWN_LINES = 5


def words_of(command: str) -> list[str]:
    """Splits a test command into words. Its files get absolute paths, since the test runs in another folder."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InputError(f"--test: {error}") from None
    if not words:
        raise InputError("--test: the command is empty")

    def is_local_file(position: int, word: str) -> bool:
        with contextlib.suppress(OSError):
            return (position > 0 or "/" in word) and Path(word).is_file()
        return False

    if shutil.which(words[0]) is None:
        cause = "it is not executable" if is_local_file(0, words[0]) else "no such command"
        raise InputError(f"--test: cannot run {words[0]}: {cause}")
    return [
        str(Path(word).absolute()) if is_local_file(at, word) else word
        for at, word in enumerate(words)
    ]


def _portable(words: Sequence[str]) -> tuple[list[str], dict[str, bytes]]:
    """Returns the command without this machine's folders, and the files to attach so that it still runs."""
    spelled, files = [], {}
    for position, word in enumerate(words):
        path = Path(word)
        if os.path.isabs(word) and os.path.isfile(word):
            is_installed = position == 0 and shutil.which(path.name) is not None
            word = path.name if is_installed else f"test/{path.name}"
            if not is_installed and path.stat().st_size <= _LARGEST_ATTACHED_BYTES:
                files[word] = path.read_bytes()
        spelled.append(word)
    return spelled, files


def _spelled(word: str) -> str:
    """Returns a Python expression for the word that leaves the name of the home folder out of the script."""
    parts = [ascii(part) if part else "" for part in split_at_home(word)]
    return ' + os.path.expanduser("~") + '.join(parts).strip(" +") or ascii(word)


def _last_lines(ending: Ending) -> list[str]:
    return ending.output.strip().splitlines()[-_SHOWN_LINES:]


def _ends_in_an_exception(ending: Ending) -> bool:
    """Python exits 1 for any exception, such as a failed import, and not only for a failed assertion."""
    _, has_traceback, last = ending.output.rpartition("Traceback (most recent call last):")
    return bool(has_traceback) and not re.search("(?m)^AssertionError", last)


class UserTest(Runner):
    def __init__(
        self, host: Host, program: Runnable, test: str | Callable[[Path], bool | None]
    ) -> None:
        super().__init__(host, program)
        self._test = words_of(test) if isinstance(test, str) else test
        self._turns = threading.Semaphore(host.options.job_count)
        self._last = Ending(0, "")

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        return Outcome(self._seen(graph, effort.seconds) if side == SIDES.bad else None, [[]])

    def _seen(self, graph: Graph, seconds: float) -> Symptom | None:
        with self._turns, tempfile.TemporaryDirectory(prefix="relayreduce-test-") as folder:
            paths = []
            for name, data in self.program.case_files(graph, "reduced").items():
                paths.append(Path(folder, name))
                paths[-1].write_bytes(data)
            if callable(self._test):
                return _SEEN if self._test(paths[0]) else None
            command = [*self._test, *map(str, paths)]
            try:
                self._last = ending = run_command(self.host.workers, command, Path(folder), seconds)
            except OSError as error:
                raise OptionError(f"--test: cannot run {command[0]}: {error.strerror}") from None
            detail = "\n".join(_last_lines(ending)).replace(f"{folder}{os.sep}", "")
            return replace(_SEEN, detail=detail) if ending.code == 0 else None

    def rejection(self) -> RelayReduceError:
        """Returns the error to raise when the test, which has only run on the original, does not see the bug."""
        if callable(self._test):
            return NoFailureError("no failure found: the test does not return True for the program")
        code, lines = self._last.code, _last_lines(self._last)
        said = "\n    ".join([". Its last lines:", *lines]) if lines else ""
        if code is None:
            return UnfinishedError(
                f"the test ran out of time on the program; raise --timeout{said}"
            )
        ended = f"exits with code {code}" if code >= 0 else f"is killed by signal {-code}"
        if code != 1 or _ends_in_an_exception(self._last):
            return UnfinishedError(
                f"the test gave no answer: it {ended} on the program. It must exit 0 if the bug "
                f"shows, and else 1 with no exception but a failed assertion{said}"
            )
        return NoFailureError(
            f"no failure found: the test {ended} on the program, and 0 means that the bug shows{said}"
        )

    def script(self, draft: Draft, side: Side) -> SideCode:
        """Returns code that calls a copy of the test. A general script calls the test where it is now."""
        case = self.program.case_files(draft.graph, Path(draft.file_name).stem)
        paths = [draft.attach(name) for name in case]
        if callable(self._test):
            line = f'sys.exit("The test was a Python function. Call it on " + str({paths[0]}))'
            return SideCode(running=[line])
        words, files = (self._test, {}) if draft.is_general else _portable(self._test)
        spelled = [draft.attach(w, files[w]) if w in files else _spelled(w) for w in words]
        lines = [f"os.chmod({spelled[0]}, 0o755)"] if words[0] in files else []
        # The script checks that the test's files exist, since a missing test exits like one that sees no bug.
        lines += [
            f"os.stat({spelling})  # The test needs this file."
            for word, spelling in zip(words[1:], spelled[1:], strict=True)
            if word in files or (os.path.isabs(word) and os.path.isfile(word))
        ]
        lines += [
            f"command = [{', '.join([*spelled, *paths])}]",
            f"assert subprocess.run(command, cwd=HERE, check=False).returncode, {literal(_SEEN.message)}",
        ]
        return SideCode(running=lines)

    def run_script(
        self, side: Side, command: Sequence[str], seconds: float, wanted: Symptom
    ) -> Symptom | None:
        if callable(self._test):  # No script can call a test function, which just saw the bug.
            return _SEEN
        script, folder = [sys.executable, *command], Path(command[0]).parent
        with self._turns:
            output = run_command(self.host.workers, script, folder, seconds).output
        return _SEEN if output.rstrip().endswith(f"AssertionError: {_SEEN.message}") else None
