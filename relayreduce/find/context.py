"""Reads a case into a `Context`, which runs its variants, and a `Question`, which says what to try."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from relayreduce.diagnosis.probe import Probe
from relayreduce.errors import InputError, OptionError
from relayreduce.find.case import Case
from relayreduce.find.limits import failure_on, within_limits
from relayreduce.find.recording import Recorder
from relayreduce.find.session import Session
from relayreduce.find.tensors import Supplied, TensorError, supply
from relayreduce.formats.base import Format, Program
from relayreduce.formats.loose_tensors import left_aside
from relayreduce.formats.registry import read_program
from relayreduce.graph import Graph
from relayreduce.options import Options
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.fuzzer_log import FuzzerLog
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair, Side
from relayreduce.runners.messages import GOOD_SIDES, LEFT_ASIDE, tvm_named
from relayreduce.runners.selection import Runners
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Environment


@dataclass(frozen=True)
class Context:
    """Holds everything needed to run variants of one program. A context is built once and never copied."""

    session: Session
    form: Format
    runners: Runners
    checker: Checker
    recorder: Recorder

    @property
    def options(self) -> Options:
        return self.form.host.options

    def probe(self, bug: Bug) -> Probe:
        record = functools.partial(self.recorder.recorded, bug.good)
        baseline = functools.partial(self.baseline, bug)
        reference = functools.partial(self.runners.reference, bug.good)
        rules = self.form.rules
        types = self.form.types
        walk = own.evaluation if (own := self.runners.own_reference) else None
        return Probe(self.checker, bug, rules, types, record, baseline, reference, walk)

    def baseline(self, bug: Bug, graph: Graph) -> Side | None:
        """Returns the least optimised form of the bad side on which the program runs, or fails as the bug does."""
        compiler = self.runners.compiler_of(bug.bad)
        mode = Mode.FAST if bug.mode is Mode.FAST else Mode.STOCK
        for side in compiler.baselines(bug.bad) if compiler else ():
            if same_bug.shows(self.checker, replace(bug, bad=side), graph):
                return side
            side, _ = within_limits(self.runners, self.checker, graph, side, None, mode)
            failure = failure_on(self.checker, graph, side, mode)
            if failure in (None, replace(bug.symptom, on_both_sides=True)):
                return side
        return None

    def environment(self, pair: Pair) -> Environment:
        """Returns the versions that the sides run on. A different TVM on the good side gets keys of its own."""
        good, bad = (self.runners.environment(side) for side in pair)
        differing = {k: v for k, v in good.items() if k.startswith("tvm") and bad.get(k, v) != v}
        return good | bad | {GOOD_SIDES + key: value for key, value in differing.items()}


@dataclass(frozen=True)
class Question:
    """Holds a program, and the pairs of builds to compare it on. A script and `--all` lead to several of these."""

    graph: Graph  # A leaf without a value gets a drawn one.
    pairs: list[Pair]
    good: Side | None = None  # A side that the user asked for is never replaced by another.
    bad: Side | None = None
    knows_constants: bool = True
    fuzzer_log: FuzzerLog | None = None
    is_as_read: bool = False  # An unedited graph is run from the user's own bytes.
    conversions: tuple[str, ...] = ()  # Each entry names a tensor whose dtype was converted.
    entry: str = ""  # The entry names the function, if a module has several to try.


Subject = tuple[Context, Question]


def subjects_of(
    case: Case,
    options: Options,
    session: Session,
    say: Callable[[str], None],
    warm_start: Callable[[], Environment] | None = None,
) -> Iterator[Subject]:
    """Yields a context and a question for each function to try, first those that the user's tensors fit."""

    def read(entry: str | None) -> Program:
        session.listener.progress("reading", 0, 0)
        host = Host(session.workers, replace(options, entry=entry), say, warm_start)
        return read_program(case.source, host)

    first = read(options.entry)
    misfits = list[tuple[Program, TensorError]]()
    is_one_of_several = bool(first.other_entries)
    if case.left_aside:
        say(left_aside(case.left_aside))
    for entry in (None, *first.other_entries):
        program = read(entry) if entry else first
        notes = list[str]()
        try:
            supplied = supply(program, case.inputs, case.params, notes.append)
        except TensorError as error:
            misfits.append((program, error))
            continue
        for note in [*(f"took the tensors in {path}" for path in case.found_beside), *notes]:
            say(note)
        yield _subject(case, session, program, supplied, is_one_of_several)
    if len(misfits) > len(first.other_entries) and not case.found_beside:
        raise misfits[0][1]
    for program, misfit in misfits:
        whose = f" for {_entry_of(program)}" if is_one_of_several else ""
        say(f"{misfit}. So tensors are drawn{whose}")
        yield _subject(case, session, program, supply(program, None, None, say), is_one_of_several)


def _entry_of(program: Program) -> str:
    return program.form.host.options.entry or program.form.entry(program.graph)


def _subject(
    case: Case, session: Session, program: Program, supplied: Supplied, is_one_of_several: bool
) -> Subject:
    form = program.form
    host = program.form.host
    runners = Runners(host, form, supplied.graph)
    tolerance = Tolerance.given(host.options.rtol, host.options.atol)
    checker = Checker(
        runners, tolerance, session.journal, session.deadline, session.threads, host.options.timeout
    )
    try:
        pairs = runners.pairs(case.good, case.bad)
    except InputError as error:
        raise OptionError(str(error)) from None
    for facts in (facts for facts in map(runners.environment, pairs[0]) if LEFT_ASIDE in facts):
        host.say(f"{tvm_named(facts)} is used, and not the one on PYTHONPATH, {facts[LEFT_ASIDE]}")
    question = Question(
        supplied.graph,
        pairs,
        case.good,
        case.bad,
        supplied.knows_constants,
        case.fuzzer_log,
        is_as_read=True,
        conversions=supplied.conversions,
        entry=_entry_of(program) if is_one_of_several else "",
    )
    return Context(session, form, runners, checker, Recorder(form, runners, checker)), question
