"""Shows progress and notes on stderr."""

from __future__ import annotations

import contextlib
import sys

from tqdm import tqdm

from relayreduce.cli.ending import write
from relayreduce.options import Listener
from relayreduce.report.markdown import printable


class Terminal(Listener):
    def __init__(self, is_quiet: bool, is_verbose: bool, counts_cases: bool = False) -> None:
        self._is_quiet, self._is_verbose = is_quiet, is_verbose
        layout = None if counts_cases else "{desc} [{elapsed}]"
        is_hidden = is_quiet or not sys.stderr.isatty()
        self._bar = tqdm(
            bar_format=layout, unit="case", leave=False, disable=is_hidden, file=sys.stderr
        )

    def note(self, text: str) -> None:
        if not self._is_quiet:
            # A closed terminal or a full log is no reason to stop the job.
            with contextlib.suppress(OSError), tqdm.external_write_mode(sys.stderr):
                write(sys.stderr, printable(text))

    def detail(self, text: str) -> None:
        if self._is_verbose:
            self.note(text)

    def progress(self, phase: str, operators: int, checks: int) -> None:
        counts = f": {operators} operators, {checks} checks" if operators else ""
        self._bar.set_description_str(phase + counts, refresh=True)

    def case_done(self, done: int, total: int, bugs: int) -> None:
        self._bar.total, self._bar.n = total, done
        self._bar.set_postfix_str(f"{bugs} bugs")

    def close(self) -> None:
        self._bar.close()
