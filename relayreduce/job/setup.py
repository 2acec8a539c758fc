"""What `check` and `shrink` both begin with."""

from __future__ import annotations

import time

from relayreduce import __version__
from relayreduce.errors import NoFailureError
from relayreduce.formats.base import Host
from relayreduce.formats.registry import format_of
from relayreduce.formats.source import Source
from relayreduce.graph import Edit
from relayreduce.graph.model import digest_of
from relayreduce.job.find import Failure, Finder
from relayreduce.job.journal import Journal
from relayreduce.job.tensors import Tensors, supply
from relayreduce.options import Listener, Options
from relayreduce.oracle.bench import Bench, OutOfTime
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.symptom import TEST
from relayreduce.workers import Workers

_SHAPING_OPTIONS = ("rtol", "atol", "seed", "timeout", "stock", "skip", "repeat")


class Setup:
    def __init__(
        self,
        source: Source,
        inputs: Tensors | None,
        params: Tensors | None,
        options: Options,
        workers: Workers,
        listener: Listener,
        backend: str | None = None,
    ) -> None:
        self.started = time.monotonic()
        self.source, self.options, self.listener = source, options, listener
        self.notes: list[str] = []
        listener.progress("reading", 0, 0)
        self.form = format_of(source, Host(workers, options, self.say, backend=backend))
        self.supplied = supply(self.form.read(source), self.form, inputs, params, self.say)
        self.journal = Journal()
        tolerance = Tolerance(options.rtol, options.atol)
        self.bench = Bench(self.form, tolerance, self.journal, options.timeout, options.job_count)
        if options.max_time is not None:
            self.bench.deadline = self.started + options.max_time
        self._finder = Finder(self.form, self.bench, self.supplied, options, listener)

    def say(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)
            self.listener.note(text)

    @property
    def identity(self) -> str:
        """The same for jobs that may share an output folder: one program, compared one way."""
        sides = [str(side) for pair in self._finder.pairs for side in pair]
        shaping = [getattr(self.options, name) for name in _SHAPING_OPTIONS]
        test = self.options.test if isinstance(self.options.test, str) else None
        return digest_of(
            self.supplied.graph.digest, self.supplied.knows_constants, sides, shaping, test
        )

    @property
    def toolchain(self) -> str:
        """The same for as long as a verdict stays true."""
        sides = dict.fromkeys(side for pair in self._finder.pairs for side in pair)
        return digest_of(__version__, [self.form.environment(side) for side in sides])

    def find(self, is_stock: bool) -> Failure:
        try:
            failure = self._finder.find(is_stock)
        except OutOfTime:
            raise NoFailureError("--max-time ran out before any failure was found") from None
        bug = failure.bug
        for choice in failure.choices:
            self.say(choice)
        self.say(f"good side '{bug.good}', bad side '{bug.bad}': {bug.symptom}")
        if bug.rate < 1:
            self.say(
                f"it shows in {bug.rate:.0%} of runs, so each check is run up to {bug.trials} times"
            )
        self.bench.scale_timeout()
        if bug.symptom.kind == TEST and (leaves := failure.graph.leaves):
            trivial = Edit(outputs=[leaves[0].id], unpin=frozenset(failure.graph.main.effects))
            if bug.shows_in(trivial.apply(failure.graph)):
                self.say(
                    "warning: the test also sees the bug in a program that only returns its input"
                )
        return failure
