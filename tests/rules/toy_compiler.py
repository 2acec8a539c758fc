"""A compiler for the toy language with faults to order, so that whole jobs run without TVM."""

from dataclasses import dataclass, replace

import numpy as np
from toy import Toy, ToyRules, evaluate, text

from relayreduce import NoFailureError
from relayreduce.find.case import Case
from relayreduce.find.context import Context, Question
from relayreduce.find.first import first_failure
from relayreduce.find.recording import Recorder
from relayreduce.find.session import Notes, Session, unfinished_on_timeout
from relayreduce.folder.journal import Journal
from relayreduce.formats.base import Format
from relayreduce.formats.source import Source
from relayreduce.job import check as checking
from relayreduce.job.destination import claimed
from relayreduce.job.every_bug import shrink_bugs
from relayreduce.options import Listener, Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.runs import Effort, Mode, Outcome, PassRun
from relayreduce.oracle.sides import Pair, Side
from relayreduce.oracle.symptom import MISMATCH, Symptom
from relayreduce.oracle.threads import Threads
from relayreduce.oracle.timing import Deadline
from relayreduce.runners.draft import SideCode
from relayreduce.runners.frontend import Frontend
from relayreduce.workers.host import Host
from relayreduce.workers.pool import Runtime

GOOD, BAD = Side(level=0), Side(level=3)
WRONG = Bug(GOOD, BAD, Symptom(MISMATCH), Mode.FAST)
ERROR = Symptom("compile-error", "f: no", message="no")
OPTIMISING = ("A", "B", "C")


def off_by(amount):
    return lambda outputs: [x + np.asarray(amount, x.dtype) for x in outputs]


def garbage(outputs):
    return off_by(np.random.default_rng().uniform(1, 1000))(outputs)


def fault(passes, applies=lambda graph: True, effect=None):
    """With all of `passes` on, a program to which it `applies` gets `effect`."""
    return lambda on, graph, mode: (
        (effect or off_by(1)) if set(passes) <= set(on) and applies(graph) else None
    )


def miscomputes(passes, **meanings):
    """With all of `passes` on, the operators named get these other meanings."""

    def effect(on, graph, mode):
        values = evaluate(graph, **meanings)
        if set(passes) <= set(on):
            return lambda _: [np.asarray(values[i]) for i in graph.outputs]

    return effect


class ToyFormat(Format):
    name, frontend = "Toy", Frontend(dict, {})
    read = written_payload = None

    def infer(self, graph):
        return Toy(None).infer(graph)

    def text(self, graph):
        return text(graph)

    def script(self, draft):
        self.host.workers.scripted = draft.graph
        return ["mod = None"]


class ToyCompiler:
    """It is the job's runners, its one runner and its workers.

    A fault takes the passes that are on, the program and the mode. It gives None, a symptom, or a
    change of the outputs.
    """

    essential_passes, traces_kernels, ir = frozenset(["Lower"]), False, "Toy"

    own_reference = None

    def __init__(self, *faults):
        self.faults, self.scripts, self.known_limits = faults, [], {}

    def passes_on(self, side):
        listed = [*(OPTIMISING if side.level else ()), *side.required, "Lower", "tir.Low"]
        return [name for name in listed if name not in side.disabled]

    def run(self, graph, side, effort):
        outputs = [np.asarray(evaluate(graph)[i]) for i in graph.outputs]
        runs, is_fast = [outputs] * effort.repeats, effort.mode is Mode.FAST
        for effect in (f(self.passes_on(side), graph, effort.mode) for f in self.faults):
            if isinstance(effect, Symptom):
                return Outcome(effect, is_incremental=is_fast)
            runs = [effect(run) if effect else run for run in runs]
        return Outcome(None, runs[:1] if is_fast else runs, is_fast)

    def passes_run(self, graph, side, seconds, shown, whole):
        return [PassRun(name, True) for name in self.passes_on(side) if whole or "tir." not in name]

    def switch(self, side, name, on):
        return replace(side, required=(*side.required, name)) if on else side.disabling(name)

    def script(self, draft, side):
        return SideCode(executor=("main", repr(str(side))), result="main(inputs)")

    def inputs(self, graph, side):
        return {}

    def as_tvm_gives(self, array, side):
        return array

    def run_script(self, side, command, seconds, wanted):
        self.scripts.append(command[1:])
        if "--workaround" in command:
            return None
        outcome = self.run(self.scripted, side, Effort(Mode.FRESH, seconds))
        return outcome.failure or Symptom(MISMATCH)

    def of(self, side):
        return self

    def compiler_of(self, side):
        return self if side.is_tvm else None

    def are_same(self, first, second):
        return first == second

    def is_only_built(self, side):
        return False

    def recording_sides(self, good):
        return [good]

    def environment(self, side):
        return {"tvm": "toy"}

    def baselines(self, side):
        return [GOOD]

    def limits(self, graph, side, failure):
        return self.known_limits.get(side, ())

    def reference(self, good, graph):
        return None

    def runtime(self, side):
        return Runtime(dict)

    def cancel(self):
        pass


def checker_of(compiler, deadline=None, journal=None, jobs=1):
    journal = {} if journal is None else journal
    return Checker(compiler, Tolerance(), journal, deadline or Deadline(), Threads(jobs))


@dataclass
class ToyJob:
    context: Context
    question: Question

    def asking(self, **changes):
        return ToyJob(self.context, replace(self.question, **changes))

    def failing(self):
        notes = Notes(self.context.session.listener)
        return first_failure(iter([(self.context, self.question)]), notes)


def toy_job(graph, compiler, pairs=((GOOD, BAD),), listener=None, jobs=1, **options):
    deadline, journal = Deadline(options.get("max_time")), Journal()
    checker = checker_of(compiler, deadline, journal, jobs)
    session = Session(compiler, checker.threads, deadline, journal, listener or Listener())
    host = Host(compiler, Options(jobs=jobs, **options), session.listener.note)
    form = ToyFormat(host, ".toy", ToyRules())
    context = Context(session, form, compiler, checker, Recorder(form, compiler, checker))
    return ToyJob(context, Question(graph, [Pair(*pair) for pair in pairs], is_as_read=True))


def shrink(job, folder=None, known=()):
    case, journal = Case(Source("bug", b"")), job.context.session.journal
    with (
        unfinished_on_timeout(),
        claimed(folder, case, job.context.options, journal) as destination,
    ):
        return shrink_bugs(job.failing(), destination, known)[1]


def check(job, explains=False):
    try:
        with unfinished_on_timeout():
            return checking.check(job.failing(), explains)
    except NoFailureError as error:
        return checking.no_failure(error)
