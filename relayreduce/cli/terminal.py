"""Shows progress and notes on stderr."""

from __future__ import annotations

import contextlib
import sys
import threading
import time

from tqdm import tqdm

from relayreduce.cli.ending import write
from relayreduce.options import Listener
from relayreduce.report.markdown import printable

_PATIENT_SECONDS = 15


class Terminal(Listener):
    def __init__(self, is_quiet: bool, is_verbose: bool, counts_cases: bool = False) -> None:
        self._is_quiet, self._is_verbose = is_quiet, is_verbose
        layout = None if counts_cases else "{desc} [{elapsed}]"
        is_hidden = is_quiet or not sys.stderr.isatty()
        self._bar = tqdm(
            bar_format=layout, unit="case", leave=False, disable=is_hidden, file=sys.stderr
        )
        self._phase, self._counts, self._gained_at = "", "", time.monotonic()
        self._is_closed = threading.Event()
        if not is_hidden and not counts_cases:  # One check can take minutes.
            threading.Thread(target=self._keep_drawing, daemon=True).start()

    def _keep_drawing(self) -> None:
        while not self._is_closed.wait(1):
            self._bar.set_description_str(self.line(time.monotonic()))

    def line(self, now: float) -> str:
        idle = now - self._gained_at
        stall = f", no gain for {idle:.0f} s" if idle >= _PATIENT_SECONDS and self._counts else ""
        return self._phase + self._counts + stall

    def note(self, text: str) -> None:
        if not self._is_quiet:
            # A closed terminal or a full log is no reason to stop the job.
            with contextlib.suppress(OSError), tqdm.external_write_mode(sys.stderr):
                write(sys.stderr, printable(text))

    def detail(self, text: str) -> None:
        if self._is_verbose:
            self.note(text)

    def progress(self, phase: str, operators: int, checks: int) -> None:
        if phase != self._phase:
            self.gained()
        self._phase = phase
        self._counts = f": {operators} operators, {checks} checks" if operators else ""
        self._bar.set_description_str(self.line(time.monotonic()))

    def gained(self) -> None:
        self._gained_at = time.monotonic()

    def case_done(self, done: int, total: int, bugs: int) -> None:
        self._bar.total, self._bar.n = total, done
        self._bar.set_postfix_str(f"{bugs} bugs")

    def close(self) -> None:
        self._is_closed.set()
        self._bar.close()
