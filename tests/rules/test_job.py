"""Whole jobs on the toy compiler: the stages, what is published, and how a job stops."""

import json
from dataclasses import replace

import msgspec
import pytest
from toy import chain, has, has_pair, ops
from toy_compiler import (
    BAD,
    ERROR,
    GOOD,
    WRONG,
    ToyCompiler,
    check,
    fault,
    garbage,
    off_by,
    shrink,
    toy_job,
)

from relayreduce import InputError, Listener, SetupError, UnfinishedError
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.errors import NoAnswerError
from relayreduce.find.find import find
from relayreduce.find.session import Notes
from relayreduce.folder import identity
from relayreduce.formats.base import Given
from relayreduce.job.progress import Progress
from relayreduce.job.search import BugProblem
from relayreduce.options import Options
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import BUILD_FAULT, Symptom
from relayreduce.oracle.timing import Deadline
from relayreduce.runners.compiler import Limit
from relayreduce.search.problem import State

PROGRAM = chain(["neg", "sin", "abs", "sigmoid", "neg"])
SIN_THEN_ABS = fault("B", has_pair("sin", "abs"))


def shrunk(*faults, folder=None, known=(), **options):
    return shrink(toy_job(PROGRAM, ToyCompiler(*faults), **options), folder, known)


def operators(result):
    return [operator["op"] for operator in result.report["operators"]]


def test_each_publication_runs_its_script_and_the_last_also_its_workaround(tmp_path):
    compiler = ToyCompiler(SIN_THEN_ABS)
    result = shrink(toy_job(PROGRAM, compiler), tmp_path)
    assert (operators(result), result.culprit_passes) == (["sin", "abs"], ["B"])
    assert compiler.scripts == [[], [], ["--workaround"]]


def test_a_workaround_that_fails_in_the_script_is_not_shipped():
    class Uncured(ToyCompiler):
        def run_script(self, *_):
            return Symptom("mismatch")

    result = shrink(toy_job(PROGRAM, Uncured(SIN_THEN_ABS)), None)
    assert b"--workaround" not in result.files["repro.py"]
    assert "'O3 -B' is no workaround after all" in result.report["notes"][-1]
    assert result.culprit_passes == []


def test_a_result_whose_script_passes_gives_way_to_the_last_step_whose_script_fails():
    class Picky(ToyCompiler):
        def run_script(self, *arguments):
            return super().run_script(*arguments) if len(ops(self.scripted)) > 2 else None

    result = shrink(toy_job(PROGRAM, Picky(SIN_THEN_ABS)), None)
    assert (result.ops_after, result.culprit_passes, result.verdict) == (3, ["B"], "miscompile")


def test_a_failure_that_no_script_shows_is_not_denied():
    class Passing(ToyCompiler):
        def run_script(self, *_):
            return None

    with pytest.raises(SetupError, match="the script that was written for it does not"):
        shrink(toy_job(PROGRAM, Passing(SIN_THEN_ABS)), None)


def test_a_search_that_slips_to_another_cause_is_done_again():
    result = shrunk(SIN_THEN_ABS, fault("A", lambda graph: ops(graph) == ["neg"]))
    assert (operators(result), result.culprit_passes) == (["sin", "abs"], ["B"])
    assert any("had another cause" in note for note in result.report["notes"])


@pytest.mark.parametrize("slips", [False, True])
def test_spare_threads_verify_beside_the_search_and_change_nothing_in_the_report(slips):
    def outcome(jobs):
        faults = [SIN_THEN_ABS, *[fault("A", lambda graph: ops(graph) == ["neg"])] * slips]
        report = shrunk(*faults, jobs=jobs).report
        steps = [(step["operators"], step["elements"]) for step in report["steps"]]
        return report | {"seconds": 0, "steps": steps}

    assert outcome(1) == outcome(3)


def test_a_later_stage_goes_back_when_it_has_lost_the_cure():
    def is_tiny(graph):
        return sum(node.value.array.size for node in graph.leaves) == 1

    result = shrunk(
        fault("B", lambda graph: has("sin")(graph) and not is_tiny(graph)), fault("A", is_tiny)
    )
    assert (result.culprit_passes, result.report["elements_after"]) == (["B"], 2)


def test_one_of_several_bugs_says_so_also_as_a_duplicate():
    faults = fault("A", has("sin")), fault("B", has("sigmoid"))
    first = shrunk(*faults)
    key = msgspec.convert(first.report["kinship"], BugKey)
    for result in (first, again := shrunk(*faults, known=[key])):
        assert [cure["heals_original"] for cure in result.report["cures"]] == [False]
        assert "it takes A and B off together" in result.report["evidence"][-1]
    assert again.status == "duplicate"


def test_stock_builds_take_over_where_the_incremental_check_sees_something_else():
    def only_fast(on, graph, mode):
        return ERROR if "A" in on and mode is Mode.FAST else None

    result = shrunk(only_fast, SIN_THEN_ABS)
    assert (result.kind, operators(result)) == ("mismatch", ["sin", "abs"])
    assert any("stock builds take over" in note for note in result.report["notes"])


def test_with_stock_no_check_is_incremental():
    def no_fast(on, graph, mode):
        assert mode is not Mode.FAST

    assert operators(shrunk(no_fast, SIN_THEN_ABS, stock=True)) == ["sin", "abs"]


def test_garbage_is_reported_as_stock_builds_see_it():
    result = shrunk(fault("B", has("sin"), garbage))
    assert result.kind == result.verdict == "nondeterministic"


def test_mere_rounding_is_a_near_miss_of_any_wrong_result_but_a_miscompile():
    def is_near(error, verdict):
        job = toy_job(PROGRAM, ToyCompiler(fault("B", effect=off_by(error))))
        progress = Progress(job.context.session, Notes(), None, None)
        problem = BugProblem(job.context, replace(WRONG, verdict=verdict), progress)
        return problem.test(PROGRAM, State(PROGRAM), False).is_near

    assert is_near(1e-6, "rounding") and is_near(1e-4, "miscompile")
    assert not is_near(1e-6, "miscompile")


def test_an_error_met_on_the_way_is_among_the_files():
    result = shrunk(SIN_THEN_ABS, fault("A", lambda graph: ops(graph) == ["neg"], ERROR))
    assert result.report["others"] == [{"folder": "others/1-compile-error", "symptom": str(ERROR)}]
    assert "others/1-compile-error/repro.py" in result.files


def test_the_issue_of_a_flaky_mismatch_shows_a_run_that_failed():
    class Flaky(ToyCompiler):
        turns = 0

        def run(self, graph, side, effort):
            self.turns += side == BAD
            return super().run(graph, GOOD if self.turns % 2 else side, effort)

    job = toy_job(chain(["neg"]), Flaky(fault("A", effect=off_by(777))), repeat=4, stock=True)
    result = shrink(job, None)
    assert result.report["rate"] == 0.5
    actual = result.files["issue.md"].decode().split("### Actual behavior")[1].split("###")[0]
    assert "777" in actual


class StopsAt(Listener):
    def __init__(self, phase, stop):
        self.phase, self.stop = phase, stop

    def progress(self, phase, operators, checks):
        if phase == self.phase:
            self.phase = None
            self.stop()


def out_of_time_at(phase, *faults, **options):
    job = toy_job(PROGRAM, ToyCompiler(*faults), listener=StopsAt(phase, None), **options)
    session = job.context.session
    session.listener.stop = lambda: vars(session.deadline).update(vars(Deadline(1e-9)))
    return job


@pytest.mark.parametrize("run", [lambda job: shrink(job, None), lambda job: check(job, False)])
def test_running_out_of_time_before_a_failure_is_unfinished_and_not_no_failure(run):
    with pytest.raises(UnfinishedError, match="--max-time"):
        run(out_of_time_at("finding the failure", SIN_THEN_ABS))


def test_running_out_of_time_during_the_first_look_at_a_test_is_no_traceback():
    def sees(on, graph, mode):
        if len(graph.operators) == 5 and mode is Mode.STOCK:
            job.context.session.listener.stop()
        return Symptom("test") if "A" in on else None

    job = out_of_time_at("never", sees, stock=True)
    with pytest.raises(UnfinishedError):
        shrink(job, None)


def test_the_script_of_a_hang_has_the_time_of_one_run_whatever_is_left_of_the_job():
    hang = fault("A", has("sin"), Symptom("timeout", "run"))
    result = shrink(toy_job(PROGRAM, ToyCompiler(hang), max_time=20), None)
    assert b"dump_traceback_later(30, exit=True)" in result.files["repro.py"]


def test_a_job_that_is_stopped_writes_its_best_and_never_a_worse_result(tmp_path):
    def stored():
        report = json.loads((tmp_path / "report.json").read_text())
        return report["status"], report["ops_after"]

    def interrupt():
        raise KeyboardInterrupt

    def interrupted():
        listener = StopsAt("finding the first wrong operator", interrupt)
        with pytest.raises(KeyboardInterrupt):
            shrink(toy_job(PROGRAM, ToyCompiler(SIN_THEN_ABS), listener=listener), tmp_path)

    interrupted()
    assert stored() == ("interrupted", 5)
    shrink(out_of_time_at("finding a workaround", SIN_THEN_ABS), tmp_path)
    assert stored() == ("out-of-time", 2)
    shrunk(SIN_THEN_ABS, folder=tmp_path)
    interrupted()
    assert stored() == ("reduced", 2)


def test_a_resume_has_the_timeout_of_the_first_run(tmp_path):
    first, second = (toy_job(PROGRAM, ToyCompiler(SIN_THEN_ABS)) for _ in range(2))
    first.context.checker.slowest = 7
    for job in (first, second):
        shrink(job, tmp_path)
    assert second.context.checker.timeout_for(PROGRAM) == 70


def test_an_id_follows_what_the_user_gave_and_not_its_spelling():
    def job_id(program=b"text", tensors=None, **options):
        return identity.job_id(program, [tensors], Options(**options))

    assert job_id(skip=["cut", "swap"], rtol=0.0) == job_id(skip=("swap", "cut"), rtol=0)
    assert job_id(bad="vm  O3", jobs=3, tvm="0.27") == job_id(bad="O3 vm", max_time=1)
    others = [
        job_id(b"other"),
        job_id(seed=1),
        job_id(tensors={"x": [1]}),
        job_id(tensors={"x": [2]}),
    ]
    assert len({job_id(), *others}) == 5


def test_finding_tells_the_user_nothing_and_leaves_the_timeout():
    class Deaf(Listener):
        def note(self, text):
            raise AssertionError(text)

    job = toy_job(PROGRAM, ToyCompiler(SIN_THEN_ABS), listener=Deaf())
    before = job.context.checker.timeout_for(PROGRAM)
    assert "bad side 'O3'" in find(job.context, job.question).notes[-1]
    assert job.context.checker.timeout_for(PROGRAM) == before


def test_sides_that_are_the_same_are_an_error_unless_they_look_for_nondeterminism():
    def same(*faults, **options):
        return toy_job(PROGRAM, ToyCompiler(*faults), [(BAD, BAD)], **options).asking(
            good=BAD, bad=BAD
        )

    with pytest.raises(InputError, match="are the same"):
        check(same().asking(good=Side()))
    assert "both sides are one build" in check(same()).report["message"]
    assert check(same(fault("B", effect=garbage))).kind == "nondeterministic"


def test_a_good_side_that_fails_alone_becomes_the_bad_side():
    report = check(toy_job(PROGRAM, ToyCompiler(at_level_0)), False).report
    assert (report["good"], report["bad"]) == ("O3", "O0")
    both = fault([], effect=ERROR)
    assert check(toy_job(PROGRAM, ToyCompiler(both)), False).report["symptom"] == {
        **vars(replace(ERROR, on_both_sides=True))
    }


def at_level_0(on, graph, mode):
    return None if "A" in on else ERROR


def test_a_guessed_side_gives_way_at_its_limit_and_a_given_one_is_refused():
    compiler, level_1 = ToyCompiler(at_level_0, SIN_THEN_ABS), Side(level=1, disabled=("B",))
    compiler.known_limits = {GOOD: [Limit("level", "level 0 cannot", level_1)]}
    job = toy_job(PROGRAM, compiler)
    assert check(job, False).report["good"] == "O1 -B"
    with pytest.raises(InputError, match=r"side 'O0': level 0 cannot. Use 'O1 -B'"):
        check(job.asking(good=GOOD), False)


def test_a_side_that_was_not_asked_for_is_not_reported_in_place_of_the_users():
    job = toy_job(PROGRAM, ToyCompiler(at_level_0))
    report = check(job.asking(bad=BAD), False).report
    assert report["symptom"] is None
    assert "'O0', which was not asked for, fails" in report["message"]
    assert report["message"].startswith("no failure found: the good side gave no result")


def test_the_error_of_the_users_side_is_shrunk_though_the_guessed_side_has_another():
    own = replace(ERROR, signature="the user's own")
    job = toy_job(PROGRAM, ToyCompiler(at_level_0, fault("A", effect=own)))
    report = check(job.asking(bad=BAD), False).report
    assert (report["bad"], report["symptom"]["signature"]) == ("O3", "the user's own")


def test_a_fault_of_the_build_is_no_bug():
    with pytest.raises(SetupError, match=f"could not be checked.*{BUILD_FAULT}"):
        shrunk(fault("A", effect=replace(ERROR, signature=BUILD_FAULT)))


def test_the_bug_that_the_search_slipped_to_goes_to_others():
    result = shrunk(SIN_THEN_ABS, fault("A", lambda graph: ops(graph) == ["neg"]))
    assert [other["folder"] for other in result.report["others"]] == ["others/1-mismatch"]


def test_a_failure_that_only_the_users_own_bytes_show_is_not_shrunk_and_not_denied():
    compiler = ToyCompiler(fault("A", lambda graph: graph.is_as_given))
    compiler.run_script = lambda *_: None  # A script holds relayreduce's text of the program.
    job = toy_job(PROGRAM, compiler)
    names = {node.name: node.name for node in PROGRAM.parameters}
    vars(job.context.form)["given"] = Given(None, names)
    assert check(job).kind == "mismatch"
    with pytest.raises(SetupError, match="fails on the file as it is"):
        shrink(job)


def test_the_last_value_of_an_importers_option_holds():
    side = Side.parse("importer.keep_params_as_input=true importer.keep_params_as_input=false")
    assert side.importer_options == (("keep_params_as_input", False),)


def test_a_proof_that_cannot_be_run_is_left_out_with_a_note(monkeypatch):
    def fails(*_):
        raise NoAnswerError("no reply")

    monkeypatch.delenv("RELAYREDUCE_STRICT")
    monkeypatch.setattr("relayreduce.job.pipeline.proven", fails)
    report = shrunk(SIN_THEN_ABS).report
    assert report["witness"]["original_passes"] is None
    assert "so the answer lacks the proof" in report["notes"][-1]


def test_a_report_counts_what_each_search_pass_and_invariant_did():
    report = shrunk(SIN_THEN_ABS).report
    passes, invariants = report["counts"]["passes"], report["counts"]["invariants"]
    assert sum(count["gains"] for count in passes.values()) >= len(report["steps"]) > 0
    assert 0 < invariants["the symptom"]["refusals"] < invariants["the symptom"]["checks"]


def test_if_the_grace_runs_out_too_the_last_confirmed_result_is_kept(tmp_path):
    job = out_of_time_at("diagnosing", SIN_THEN_ABS)
    job.context.session.deadline.grant_grace = lambda: None
    report = shrink(job, tmp_path).report
    assert (report["status"], report["ops_after"]) == ("out-of-time", 2)
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "out-of-time"
