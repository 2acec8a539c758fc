"""What fuzzers record, how it is read, and that it is the failure which is shrunk."""

import json
import pickle

import numpy as np
import pytest
from toy import chain, evaluate, has
from toy_compiler import BAD, ERROR, GOOD, ToyCompiler, fault, off_by, toy_job

from relayreduce import NoFailureError
from relayreduce.campaign.cases import find_cases
from relayreduce.campaign.task import shrink_case
from relayreduce.oracle.fuzzer_log import FuzzerLog
from relayreduce.oracle.same_bug import is_recorded
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom, error_symptom

PROGRAM, OTHER = chain(["neg", "sin"]), Side(level=0, required=("D",))
RIGHT = [np.asarray(evaluate(PROGRAM)[PROGRAM.main.result])]
LOG = 'Traceback (most recent call last):\n  File "/tvm/src/a.cc", line 3\nTVMError: no pool{}d for [{}]'
NOT_CLOSE = "AssertionError:\nNot equal to tolerance\n{} (cpu opt: {}) != torch[cpu] eager at v0"


def case_in(tmp_path, name, files):
    (tmp_path / name).mkdir()
    for file, content in files.items():
        (tmp_path / name / file).write_bytes(
            content if isinstance(content, bytes) else content.encode()
        )
    (case,) = find_cases(tmp_path, tmp_path / "out").cases
    return case.load()


@pytest.mark.parametrize(
    ("files", "kind", "good", "level"),
    [
        ({"COMPUTE": "", "error.txt": "opt_level=3\nComputation error"}, "mismatch", "O0", "O3"),
        ({"error.txt": "\ufeffopt_level=2\r\nComputation error"}, "mismatch", "O0", "O2"),
        ({"COMPILE": "", "error.txt": "opt_level=0\nno"}, "compile-error", None, "O0"),
        ({"RUN": ""}, "runtime-error", "O0", "O4"),
        ({}, "crash", "O0", "O4"),
    ],
)
def test_gencog(tmp_path, files, kind, good, level):
    case = case_in(tmp_path, "7", {"code.txt": "def @main", **files})
    assert (case.fuzzer_log.kind, case.settings.get("good")) == (kind, good)
    assert case.settings["bad"].split()[0] == level


@pytest.mark.parametrize(
    ("name", "files", "kind", "bad", "system"),
    [
        (
            "a",
            {"meta.json": json.dumps({"symptom": "segfault", "version": None})},
            "crash",
            "O4",
            "tvm",
        ),
        ("bug-Symptom.EXCEPTION-Stage.EXECUTION-3", {"err.log": ""}, "runtime-error", "O4", "tvm"),
        (
            "a",
            {"err.log": NOT_CLOSE.format("tvm", False), "meta.json": "{"},
            "mismatch",
            "O0",
            "tvm",
        ),
        ("a", {"err.log": NOT_CLOSE.format("tensorrt", True)}, "mismatch", "O4", "tensorrt"),
        ("a", {"oracle.pkl": pickle.dumps({"input": None, "output": None})}, None, "O4", "tvm"),
    ],
)
def test_nnsmith(tmp_path, name, files, kind, bad, system):
    case = case_in(tmp_path, name, {"model.onnx": "", **files})
    assert (case.fuzzer_log.kind, case.settings["bad"], case.system) == (kind, bad, system)
    assert not case.inputs


def test_nnsmith_brings_its_tensors_and_the_finding_of_another_compiler_is_not_run(tmp_path):
    oracle = pickle.dumps({"input": {"v": np.ones(2)}, "output": {"w": np.zeros(1)}})
    files = {"model.onnx": "", "oracle.pkl": oracle, "meta.json": '{"system": "onnxruntime"}'}
    case = case_in(tmp_path, "a", files)
    assert (case.inputs["v"].tolist(), [x.tolist() for x in case.fuzzer_log.expected]) == (
        [1, 1],
        [[0]],
    )
    assert shrink_case(case, {}, ())[0].outcome == "other-system"


@pytest.mark.parametrize(
    ("kind", "log", "seen", "is_it"),
    [
        (
            "compile-error",
            LOG.format(2, "1, 2"),
            "tvm.error.InternalError: no pool2d for [3]",
            True,
        ),
        (
            "compile-error",
            LOG.format(3, "1, 2"),
            "tvm.error.InternalError: no pool2d for [3]",
            False,
        ),
        ("compile-error", "", "ValueError: anything at all", True),
        (
            "compile-error",
            "DiagnosticError: error diagnostics were emitted",
            "Error: a bad type",
            True,
        ),
        ("compile-error", "", Symptom("mismatch"), False),
        ("mismatch", "", "ValueError: anything at all", False),
        ("mismatch", "", Symptom("nondeterministic"), True),
        (None, "", Symptom("crash"), True),
    ],
)
def test_which_failure_is_the_recorded_one(kind, log, seen, is_it):
    symptom = error_symptom("compile", seen, "", "f") if isinstance(seen, str) else seen
    assert is_recorded(FuzzerLog("F", kind, log), symptom) == is_it


def found_with(record, *faults):
    job = toy_job(PROGRAM, ToyCompiler(*faults), pairs=[(GOOD, BAD), (GOOD, OTHER)])
    failing = job.asking(fuzzer_log=record).failing()
    return failing.found.bug, failing.notes.texts


def test_the_recorded_failure_is_taken_although_another_shows_first():
    bug, notes = found_with(FuzzerLog("F", "compile-error"), fault("A"), fault("D", effect=ERROR))
    assert (bug.symptom, bug.bad) == (ERROR, OTHER)
    assert not any("recorded" in note for note in notes)


def test_another_failure_is_taken_with_a_note():
    bug, notes = found_with(FuzzerLog("F", "crash", version="0.9"), fault("A"))
    assert bug.symptom.kind == "mismatch"
    assert notes[0].startswith("F recorded a crash on TVM 0.9. That does not show here")


def test_the_side_that_gives_the_expected_output_is_the_good_one():
    def unless_optimised(on, graph, mode):
        return off_by(1) if "A" not in on and has("sin")(graph) else None

    bug, _ = found_with(FuzzerLog("F", "mismatch", expected=RIGHT), unless_optimised)
    assert (bug.good, bug.bad) == (BAD, GOOD)


@pytest.mark.parametrize(
    ("record", "said"),
    [
        (FuzzerLog("F", "mismatch", expected=RIGHT), "which does not show on TVM toy"),
        (FuzzerLog("F", "mismatch", expected=off_by(1)(RIGHT)), "from all of these sides alike"),
        (FuzzerLog("F", "compile-error", "location of #dbg_declare"), "a fault of its TVM build"),
    ],
)
def test_a_record_that_does_not_show_is_named(record, said):
    with pytest.raises(NoFailureError, match=said):
        found_with(record)
