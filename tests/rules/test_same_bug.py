"""Each test of "is this the same bug?", and the search for cures."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from toy import Toy, ToyRules, build, chain, counting, has, op, program
from toy_compiler import (
    BAD,
    ERROR,
    GOOD,
    WRONG,
    ToyCompiler,
    checker_of,
    fault,
    garbage,
    off_by,
    toy_job,
)

from relayreduce.diagnosis.kinship import BugKey
from relayreduce.graph import TensorType
from relayreduce.job import cause
from relayreduce.oracle import cures, invariants, same_bug
from relayreduce.oracle.bug import Bug, Cure
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom
from relayreduce.oracle.witness import Witness

SIN, NEG, ABS = chain(["sin"]), chain(["neg"]), chain(["abs"])
MISMATCH, UNSTEADY, CRASH = (
    Symptom("mismatch"),
    Symptom("nondeterministic"),
    Symptom("crash", "run"),
)


def checker(*faults):
    return checker_of(ToyCompiler(*faults))


def on_bad_runs(*effects):
    """The bad side has these effects in turn."""
    turns = itertools.cycle(effects)
    return lambda on, graph, mode: next(turns) if "A" in on else None


def test_a_rare_bug_is_looked_for_until_it_shows():
    rare = Bug(GOOD, BAD, CRASH, Mode.FRESH, rate=0.5)
    assert rare.trials == 6
    assert same_bug.shows(checker(on_bad_runs(*[None] * 5, CRASH)), rare, SIN)
    assert same_bug.shows(checker(on_bad_runs(None, CRASH)), rare, SIN)
    assert not same_bug.shows(checker(on_bad_runs(*[None] * 6, CRASH)), rare, SIN)


def test_only_what_stock_builds_see_is_confirmed():
    only_fast = checker(
        lambda on, graph, mode: off_by(1) if "A" in on and mode is Mode.FAST else None
    )
    assert same_bug.shows(only_fast, WRONG, SIN)
    assert same_bug.confirmed(only_fast, WRONG, SIN) is None
    assert same_bug.confirmed(checker(fault("A")), WRONG, SIN).symptom == MISMATCH


def test_garbage_must_be_clearly_unsteady_to_confirm_a_mismatch():
    bug, amounts = replace(WRONG, stock_symptoms=(UNSTEADY,)), itertools.cycle([1, 2])
    faint = checker(fault("A", effect=lambda outputs: off_by(next(amounts))(outputs)))
    assert same_bug.confirmed(faint, bug, SIN) is None
    assert same_bug.confirmed(checker(fault("A", effect=garbage)), bug, SIN).distinct_runs == 8


def test_a_rate_is_measured_and_a_step_may_not_make_the_bug_rarer():
    bug, quarter = Bug(GOOD, BAD, CRASH, Mode.FRESH), on_bad_runs(CRASH, None, None, None)
    assert same_bug.measured_rate(checker(on_bad_runs(CRASH)), bug, SIN) == 1
    assert same_bug.measured_rate(checker(quarter), bug, SIN) == 0.25
    assert invariants.is_as_frequent(checker(), bug, SIN)
    assert invariants.is_as_frequent(checker(quarter), replace(bug, rate=0.3), SIN)
    assert not invariants.is_as_frequent(checker(quarter), replace(bug, rate=0.5), SIN)


def differing(good, bad):
    return Finding(MISMATCH, compare([np.float32(good)], [np.float32(bad)], Tolerance()))


@pytest.mark.parametrize(
    ("after", "is_faithful", "is_kept"),
    [
        (differing([1], [1.5]), False, True),
        (differing([1], [np.nan]), False, False),
        (differing([1], [np.nan]), True, True),
        (differing([1], [1.003]), True, False),
        (Finding(CRASH), True, False),
    ],
)
def test_a_step_brings_no_new_nan_no_fading_and_no_other_symptom(after, is_faithful, is_kept):
    assert invariants.keeps_symptom(WRONG, differing([1], [2]), after, is_faithful) == is_kept


def test_a_step_keeps_an_error_by_its_signature_and_garbage_by_its_variety():
    assert invariants.keeps_symptom(
        replace(WRONG, symptom=ERROR), Finding(ERROR), Finding(ERROR), False
    )

    def unsteady(count):
        return replace(differing([1], [2]), symptom=UNSTEADY, distinct_runs=count)

    bug = replace(WRONG, symptom=UNSTEADY)
    assert [invariants.keeps_symptom(bug, unsteady(8), unsteady(n), False) for n in (3, 4)] == [
        False,
        True,
    ]


def test_another_bug_is_neither_this_one_nor_a_hang_nor_an_invalid_program():
    met = [CRASH, MISMATCH, Symptom("timeout"), replace(ERROR, on_both_sides=True)]
    assert [same_bug.is_another(WRONG, symptom) for symptom in met] == [True, False, False, False]


def probe_of(bug, *faults):
    return toy_job(SIN, ToyCompiler(*faults)).context.probe(bug)


def test_a_result_keeps_the_cures_and_its_failure_on_stock_builds():
    two = checker(fault("A", has("sin")), fault("B", has("neg")))
    bug = replace(WRONG, cures=(Cure(("A",)),))
    requirements = [invariants.on_stock_builds(two, bug), *invariants.of_cures(two, bug)]

    def lost(graph):
        return [each.name for each in requirements if not each.holds(graph)]

    assert lost(SIN) == []
    assert lost(NEG) == ["the workaround with A"]
    assert lost(chain(["abs"])) == ["the failure on stock builds"]


def test_a_result_keeps_a_verdict_that_was_reached():
    def is_kept(verdict):
        probe = probe_of(replace(WRONG, verdict=verdict), fault("A"))
        return invariants.meets(cause.same_verdict(probe), SIN)

    assert is_kept("miscompile") and is_kept("undecided")
    assert not is_kept("rounding")
    assert not cause.other_verdict(probe_of(WRONG, fault("A")), "miscompile").holds(SIN)


def test_a_result_runs_fewer_lines_of_the_layer_at_fault_and_no_others():
    paths = {SIN: {1, 2}, NEG: {1}, ABS: {1, 3}}
    [path] = cause.same_path(paths.get, SIN)
    assert (path.holds(NEG), path.holds(ABS)) == (True, False)
    assert cause.same_path(lambda graph: set(), SIN) == []


def test_a_small_program_explains_an_original_that_its_passes_alone_break():
    def explains(sufficient, *faults):
        bug = replace(WRONG, cures=(Cure(("A",)),), sufficient_passes=sufficient)
        return all(test(SIN) for test in cause.tests_of_cause(probe_of(bug, *faults), SIN))

    assert explains(("A",), fault("A"))
    assert explains(None, fault("AB"))
    assert not explains(("A",), fault("AB"))
    assert not explains(("A",), fault("A"), fault("B"))


@pytest.mark.parametrize(
    ("symptom", "seen", "shows"),
    [
        (MISMATCH, None, False),
        (MISMATCH, MISMATCH, True),
        (MISMATCH, ERROR, False),
        (UNSTEADY, MISMATCH, True),
        (replace(ERROR, kind="runtime-error"), ERROR, True),
        (ERROR, replace(ERROR, signature="f: NameError"), False),
        (CRASH, Symptom("crash", "compile"), True),
        (Symptom("timeout", "run"), CRASH, True),
    ],
)
def test_a_script_must_fail_as_the_bug_does(symptom, seen, shows):
    assert same_bug.script_shows(symptom, seen) == shows


def test_two_bugs_of_one_pass_differ_but_one_bug_among_other_operators_does_not():
    def key(*operators):
        return BugKey(("mismatch", "", "miscompile", "AlterOpLayout"), operators)

    assert key("argmax", "conv").is_like(key("abs", "argmax", "conv"))
    assert key("conv", "slice", "sum").is_like(key("conv", "reshape", "slice"))
    assert not key("argmax", "conv").is_like(key("conv", "slice", "sum"))
    assert (key().may_explain(MISMATCH), key().may_explain(ERROR)) == (True, False)


def test_errors_are_grouped_by_signature_whatever_their_operators():
    bug = replace(WRONG, symptom=ERROR, cures=(Cure(("B", "A")),))
    assert BugKey.of(bug, SIN) == BugKey(("compile-error", "f: no", "", "A", "B"), ("sin",))
    assert BugKey.of(bug, SIN).is_like(BugKey.of(bug, NEG))
    assert not BugKey.of(bug, SIN).is_like(BugKey.of(WRONG, SIN))


def without(*passes):
    return lambda on, graph, mode: off_by(1) if not set(passes) <= set(on) else None


@pytest.mark.parametrize(
    ("faults", "sides", "found", "sufficient"),
    [
        ([fault("B")], (GOOD, BAD), [Cure(("B",))], ("B",)),
        ([fault("AC")], (GOOD, BAD), [Cure(("A",)), Cure(("C",))], ("A", "C")),
        ([fault("A"), fault("C")], (GOOD, BAD), [Cure(("A", "C"))], ("A",)),
        ([without("B")], (BAD, GOOD), [Cure(("B",), True)], None),
        ([without("A", "B")], (BAD, GOOD), [Cure(("A", "B"), True)], None),
        (
            [fault(["tir.Low"])],
            (GOOD.disabling("tir.Low"), GOOD),
            [Cure(("tir.Low",))],
            ("tir.Low",),
        ),
        ([fault(["tir.Low"])], (Side("keras", disabled=("tir.Low",)), GOOD), [], None),
    ],
    ids=["one", "either", "joint", "missing", "both missing", "low level", "importer"],
)
def test_cures(faults, sides, found, sufficient):
    judge, bug = checker(*faults), replace(WRONG, good=sides[0], bad=sides[1])
    bug = replace(bug, cures=cures.find_cures(judge, bug, SIN))
    assert (list(bug.cures), cures.sufficient_passes(judge, bug, SIN)) == (found, sufficient)


def test_a_pass_without_which_the_build_fails_is_no_cure_but_is_among_the_sufficient():
    judge = checker(
        fault("A"), lambda on, graph, mode: ERROR if "A" in on and "B" not in on else None
    )
    bug = replace(WRONG, cures=cures.find_cures(judge, WRONG, SIN))
    assert (bug.cures, cures.sufficient_passes(judge, bug, SIN)) == ((Cure(("A",)),), ("A", "B"))


def test_listed_passes_that_the_bug_does_not_need_are_dropped():
    bug = replace(WRONG, bad=Side(required=("X", "Y", "Z")), cures=(Cure(("Z",)),))
    assert cures.with_fewest_steps(checker(fault("XZ")), bug, SIN).bad.required == ("X", "Z")


def test_a_step_makes_no_shape_dynamic_and_no_value_a_shape():
    def keeps(before, after, sizes=(2, 2)):
        def types(graph):
            return {1: TensorType((sizes[graph is after],), "float32")}

        step = invariants.Step(
            None, WRONG, ToyRules(), types, lambda _: [], None, before, None, after, False
        )
        return all(
            each.holds(step) for each in invariants.INVARIANTS if each.cost is invariants.Cost.FREE
        )

    assert [keeps(SIN, NEG, sizes) for sizes in ((2, 1), ("?", "?"), (2, "?"))] == [
        True,
        True,
        False,
    ]
    assert not keeps(SIN, chain(["shape"]))
    assert keeps(chain(["shape"]), chain(["shape"]))


def test_an_imported_form_takes_over_only_with_the_models_own_failure():
    model = replace(WRONG, bad=replace(BAD, layout="NCHW"))
    others = [WRONG, replace(WRONG, symptom=ERROR), replace(WRONG, good=BAD, bad=GOOD)]
    assert [same_bug.is_same_in_imported_form(model, other) for other in others] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("shapes", "stage", "is_kept"),
    [
        ([(1, 2), (2,)], "import", True),
        ([(1, 2), (1,)], "import", False),
        ([(1, 2), ()], "import", False),
        ([(1, 2), ()], "passes", True),
    ],
)
def test_a_model_that_fails_to_import_gets_no_new_broadcast(shapes, stage, is_kept):
    before, after = (program(sizes, [("add", 0, 1)]) for sizes in ([(3, 8), (8,)], shapes))
    bug = replace(WRONG, symptom=replace(ERROR, stage=stage))
    types = Toy(None).infer
    step = invariants.Step(None, bug, ToyRules(), types, None, None, before, None, after, False)
    [invariant] = [each for each in invariants.INVARIANTS if each.name == "no new broadcast"]
    assert invariant.holds(step) == is_kept


def test_a_result_keeps_an_attribute_without_which_the_first_wrong_operator_is_right():
    def affine(size, **attrs):
        return build(counting("x", size), op("affine", 0, **attrs))

    def is_wrong(graph):  # One bug needs the attribute, and another a size of 1.
        return "shift" in graph[1].attrs or graph[0].value.array.size == 1

    bug = replace(WRONG, good=Side("onnxruntime"), witness=Witness(affine(4, shift=1, scale=1), 1))
    [kept] = cause.same_attributes(probe_of(bug, fault("A", is_wrong)))
    assert kept.holds(affine(2, shift=1))
    assert not kept.holds(affine(1)) and not kept.holds(affine(1, shift=1))
