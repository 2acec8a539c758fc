"""Holds a script together with what else the user has given."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.capture import advice
from relayreduce.capture.failures import (
    Failure,
)
from relayreduce.capture.script import Script
from relayreduce.capture.worker import run
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.session import Notes, Session
from relayreduce.options import Listener, Options
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.sides import DEFAULT_TARGET, SCRIPT, Side
from relayreduce.workers.host import Host


@dataclass(frozen=True)
class ScriptJob:
    script: Script
    given: Case
    host: Host
    session: Session
    folder: Path

    @property
    def listener(self) -> Listener:
        return self.session.listener

    @property
    def name(self) -> str:
        return self.script.source.name

    @property
    def has_own_sides(self) -> bool:
        """Returns whether the user's options replace the comparison that the script makes."""
        options = self.host.options
        return bool(options.good or options.bad or options.test) or options.target != DEFAULT_TARGET

    @property
    def good_tvm(self) -> Side | None:
        """Returns the side that runs the script itself on another TVM, if that is all that the user gave."""
        good = self.given.good
        if good is None or self.given.bad is not None or not good.names_tvm:
            return None
        is_bare = replace(good, python=None, tvm=None) == Side()
        return replace(good, runner=SCRIPT) if is_bare else None

    @property
    def has_own_tensors(self) -> bool:
        return self.given.inputs is not None or self.given.params is not None

    @property
    def tolerance(self) -> Tolerance | None:
        options = self.host.options
        is_given = options.rtol is not None or options.atol is not None
        return Tolerance.given(options.rtol, options.atol) if is_given else None

    @property
    def environment(self) -> dict[str, str]:
        return self.host.environment(self.host.tvm_runtime(run.start))

    def obstacle(self, failure: Failure) -> str:
        return advice.obstacle(failure, self.environment, self.host.python_for())

    def failing(self, case: Case, options: Options) -> Failing:
        """Returns the failure of `case`, or raises if it passes. Notes are held back until the failure is chosen."""
        notes = Notes()
        return first_failure(subjects_of(case, options, self.session, notes.say), notes)
