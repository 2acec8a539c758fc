"""A first look with stock builds runs each side once, and builds equal modules once."""

from dataclasses import replace

import numpy as np
import pytest
from toy import chain
from toy_compiler import BAD, GOOD, ToyCompiler, check, checker_of, fault, garbage, toy_job

from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.runners.frontend import RELAY

PROGRAM = chain(["neg"])


class Recording(ToyCompiler):
    """All levels above 0 give one module."""

    def __init__(self, *faults):
        super().__init__(*faults)
        self.efforts = []

    def run(self, graph, side, effort):
        self.efforts.append((side, effort))
        outcome = super().run(graph, side, effort)
        runs = outcome.runs[:1] if effort.poison else outcome.runs
        return replace(outcome, runs=runs, optimised=str(np.sign(side.level)))


def test_sides_that_agree_on_different_poisons_are_run_once():
    compiler = Recording()
    checker = checker_of(compiler)
    assert checker.observe(PROGRAM, GOOD, BAD, Mode.STOCK).is_healthy
    assert checker.run(PROGRAM, BAD, Mode.STOCK).runs
    poisons = [effort.poison for _, effort in compiler.efforts]
    assert len(poisons) == len(set(poisons) - {0}) == 2


def test_a_difference_is_run_again_to_tell_garbage_from_a_steady_error():
    checker = checker_of(Recording(fault("A", effect=garbage)))
    assert checker.observe(PROGRAM, GOOD, BAD, Mode.STOCK).symptom.kind == "nondeterministic"


def test_only_sides_with_one_module_and_one_executor_share_a_build():
    compiler = Recording()
    checker = checker_of(compiler)
    on_vm = Side(level=3, executor="vm")
    for mode in (Mode.FAST, Mode.STOCK):
        for side in (BAD, Side(level=2), on_vm):
            checker.observe(PROGRAM, GOOD, side, mode)
    built = [side for side, effort in compiler.efforts if effort.mode is Mode.STOCK]
    assert built == [BAD, GOOD, on_vm]


def test_garbage_of_a_shared_build_still_shows():
    checker = checker_of(Recording(lambda on, graph, mode: garbage if mode is Mode.STOCK else None))
    findings = [checker.observe(PROGRAM, Side(level=2), BAD, x) for x in (Mode.FAST, Mode.STOCK)]
    assert [finding.is_healthy for finding in findings] == [True, False]


class RecordingRelay(Recording):
    ir = RELAY

    def optimised_digest(self, graph, side, seconds):
        return str(np.sign(side.level))


def in_a_loop(compiler):
    job = toy_job(PROGRAM, compiler, [(GOOD, BAD), (GOOD, Side(level=2))])
    session = replace(job.context.session, expects_no_failure=True)
    return replace(job, context=replace(job.context, session=session))


def test_a_clean_program_in_a_loop_is_compiled_once_for_each_module():
    compiler = RecordingRelay()
    assert not check(in_a_loop(compiler)).fails
    built = [(side, effort.mode) for side, effort in compiler.efforts]
    assert built == [(BAD, Mode.STOCK), (GOOD, Mode.STOCK)]


@pytest.mark.parametrize("faults", [[], [fault("A")]])
def test_a_loop_changes_no_answer(faults):
    job = in_a_loop(RecordingRelay(*faults))
    alone = toy_job(PROGRAM, RecordingRelay(*faults), job.question.pairs)
    first, second = (check(each).report | {"seconds": 0} for each in (job, alone))
    assert first == second
