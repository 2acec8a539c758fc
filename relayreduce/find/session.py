"""Holds what all programs of one command share: the workers, threads, deadline, journal and listener."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from relayreduce.errors import UnfinishedError
from relayreduce.folder.journal import Journal
from relayreduce.options import Listener, Options
from relayreduce.oracle.threads import Threads
from relayreduce.oracle.timing import Deadline, OutOfTime
from relayreduce.workers import Workers
from relayreduce.workers.remote.messages import RECURSION_LIMIT
from relayreduce.workers.reuse import borrowed_workers


@dataclass(frozen=True)
class Session:
    workers: Workers
    threads: Threads
    deadline: Deadline
    journal: Journal
    listener: Listener
    expects_no_failure: bool = False  # This changes only the order of the checks.


@contextlib.contextmanager
def unfinished_on_timeout() -> Iterator[None]:
    """Turns a deadline that passes before any failure is found into an error. Later stages handle it themselves."""
    try:
        yield
    except OutOfTime:
        raise UnfinishedError("--max-time ran out before any failure was found") from None


@contextlib.contextmanager
def open_session(options: Options, listener: Listener) -> Iterator[Session]:
    sys.setrecursionlimit(max(sys.getrecursionlimit(), RECURSION_LIMIT))
    threads = Threads(options.job_count)
    with borrowed_workers(options.max_time) as workers, unfinished_on_timeout():
        try:
            yield Session(workers, threads, workers.deadline, Journal(), listener)
        finally:
            threads.end_checks(workers.cancel)


class Notes:
    """Collects notes on what was chosen or repaired for the user. Each is shown once, and kept for the report."""

    def __init__(self, listener: Listener | None = None) -> None:
        """Without a listener, the notes are held back until `release`."""
        self._listener, self.texts = listener or Listener(), list[str]()

    def say(self, *texts: str) -> None:
        for text in texts:
            if text not in self.texts:
                self.texts.append(text)
                self._listener.note(text)

    def release(self, listener: Listener, lead: str) -> None:
        held, self._listener, self.texts = self.texts, listener, []
        self.say(lead, *held)
