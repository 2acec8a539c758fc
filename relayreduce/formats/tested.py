"""A user's own test in place of the sides, for failures that only they can see."""

from __future__ import annotations

import contextlib
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from relayreduce.errors import InputError
from relayreduce.formats.base import Format, Pair, Script
from relayreduce.formats.source import Source
from relayreduce.graph import Graph, Types
from relayreduce.oracle.runner import Effort, Outcome, PassRun
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import TEST, Symptom

UNDECIDED = 125
_NO_SIDE, _TEST_SIDE = Side(), Side(framework="test")
_BUILD = '''
def build():
    """The test exits 0 for as long as the bug shows."""

    def run():
        if not COMMAND:
            sys.exit("The test was a Python function. Call it on " + FILES[0])
        done = subprocess.run(COMMAND + [str(HERE / name) for name in FILES], cwd=HERE)
        assert done.returncode != 0, "the test sees the bug"

    return run
'''


def _words(command: str) -> list[str]:
    """The test runs in another folder, so the files that it names are made absolute."""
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

    return [
        str(Path(word).absolute()) if is_local_file(at, word) else word
        for at, word in enumerate(words)
    ]


def _exit_code(command: list[str], folder: str, seconds: float) -> int:
    quiet = subprocess.DEVNULL
    try:
        process = subprocess.Popen(
            command, cwd=folder, stdin=quiet, stdout=quiet, stderr=quiet, start_new_session=True
        )
    except OSError as error:
        raise InputError(f"--test: cannot run {command[0]}: {error.strerror}") from None
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return UNDECIDED
    finally:
        if process.poll() is None:
            with contextlib.suppress(psutil.Error):
                for child in psutil.Process(process.pid).children(recursive=True):
                    child.kill()
            process.kill()
            process.wait()


class Tested(Format):
    """Wraps the program's own format, which still reads, types, records and writes it."""

    def __init__(self, inner: Format, test: str | Callable[[Path], bool | None]) -> None:
        super().__init__(inner.host)
        self._inner, self._test = inner, _words(test) if isinstance(test, str) else test
        self.name, self.suffix, self.language = inner.name, inner.suffix, inner.language
        self.rules, self.has_own_constants = inner.rules, inner.has_own_constants
        self._plain = _NO_SIDE

    def read(self, source: Source) -> Graph:
        graph = self._inner.read(source)
        self.spellings = self._inner.spellings
        self._plain = self._inner.complete(self._inner.pairs(graph, None, None)[0][0], graph)
        return graph

    def infer(self, graph: Graph) -> Types | None:
        return self._inner.infer(graph)

    def complete(self, side: Side, graph: Graph) -> Side:
        return side

    def pairs(self, graph: Graph, good: Side | None, bad: Side | None) -> list[Pair]:
        return [(_NO_SIDE, _TEST_SIDE)]

    def recording_side(self, good: Side) -> Side:
        return self._plain

    def run(self, graph: Graph, side: Side, effort: Effort) -> Outcome:
        if side == self._plain:
            return self._inner.run(graph, side, effort)
        shows = side == _TEST_SIDE and self._shows(graph, effort.seconds)
        return Outcome(Symptom(TEST, message="the test sees the bug") if shows else None, [[]])

    def _shows(self, graph: Graph, seconds: float) -> bool:
        with tempfile.TemporaryDirectory(prefix="relayreduce-test-") as folder:
            paths = []
            for name, data in self.case_files(graph, "reduced").items():
                paths.append(Path(folder, name))
                paths[-1].write_bytes(data)
            if callable(self._test):
                return bool(self._test(paths[0]))
            return _exit_code([*self._test, *map(str, paths)], folder, seconds) == 0

    def trail(
        self,
        graph: Graph,
        side: Side,
        seconds: float,
        shown: Sequence[str] = (),
        whole: bool = False,
    ) -> list[PassRun]:
        return []

    def switch(self, side: Side, name: str, on: bool) -> Side:
        return side

    def environment(self, side: Side) -> dict[str, str]:
        return self._inner.environment(self._plain)

    def text(self, graph: Graph) -> str:
        return self._inner.text(graph)

    def file(self, graph: Graph) -> bytes:
        return self._inner.file(graph)

    def script(self, graph: Graph, sides: Pair, file_name: str) -> Script:
        files = tuple(self.case_files(graph, Path(file_name).stem))
        command = [] if callable(self._test) else self._test
        body = f"COMMAND = {command!a}\nFILES = {list(files)!a}\n\n{_BUILD}"
        return replace(Script("import subprocess", body, lambda side: {}), attachments=files)
