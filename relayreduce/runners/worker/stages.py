"""Tracks the stages of a build, so that a check for an error can stop once it is past that error's stage."""

from __future__ import annotations

from relayreduce.workers.remote.server import note


class PassedError(Exception):
    """The build has passed the stage in which the error was expected."""


class Stages:
    def __init__(self, last: str = "") -> None:
        self._last, self._current = last, ""

    def enter(self, stage: str) -> None:
        if self._last and self._current == self._last:
            raise PassedError
        self._current = stage
        note({"stage": stage})
