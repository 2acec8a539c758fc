"""What is made of a script's text, and of the events of its run."""

import sys

import numpy as np
import pytest

from relayreduce.capture import advice
from relayreduce.capture.failures import Expected, failures_in, last_use
from relayreduce.capture.observation import observation_of
from relayreduce.capture.replay import side_of
from relayreduce.capture.script import Script
from relayreduce.formats.source import Source
from relayreduce.options import Options
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.same_bug import is_same_error
from relayreduce.oracle.symptom import CRASH, Symptom, error_symptom

ARRAYS = {
    "right": np.float32([[1, 2], [3, 4]]),
    "close": np.float32([[1, 2], [3, 4.0004]]),
    "wrong": np.float32([[1, 2], [3, 9]]),
    "wrong, transposed": np.float32([[1, 3], [2, 9]]),
    "right, transposed": np.float32([[1, 3], [2, 4]]),
    "unrelated": np.float32([7]),
}
MODULE = "@I.ir_module\nclass M:\n    @R.function\n    def main(x):\n        return R.abs(x)\n"
TVM_19 = {"tvm": "0.19.0", "ir": "Relay"}


def script_of(text):
    return Script.of(Source("bug", text.encode()))


def began(stage, words="", steps="", program="p", inputs="x", is_model=False):
    form = {"program": program, "words": steps.split(), "has_reference": is_model, "schedule": ""}
    form["params"] = {}
    attempt = {"stage": stage, "line": 1, "forms": [form], "words": words.split()}
    return {"began": {**attempt, "inputs": {"x": inputs}}}


def ran(words, output, **more):
    return [began("run", words, **more), {"outputs": [output]}]


def compared(actual, desired, holds=False, rtol=0.01):
    numbers = {"rtol": rtol, "atol": 0.0, "line": 2}
    return [{"compared": {"actual": actual, "desired": desired, "holds": holds, **numbers}}]


def error(message, log=""):
    return {"message": message, "log": log, "where": "f", "place": ""}


def complaint(message="AssertionError", log=""):
    is_assertion = message == "AssertionError"
    return [{"complaint": {"error": error(message, log), "line": 3, "is_assertion": is_assertion}}]


def observed(*parts, death=None):
    return observation_of([event for part in parts for event in part], death, ARRAYS.__getitem__)


def sides_of(failure):
    return [
        str(side_of(step, {"program": "p"}, Options())) for step in (*failure.peers, failure.step)
    ]


@pytest.mark.parametrize(
    "text",
    [
        MODULE,
        f"from tvm.script import ir as I\nn = TypeVar('n')\nmetadata = tvm.ir.load_json('')\n{MODULE}",
        "def @main(%x: float32) { abs(%x) } // import",
        f"Please\nimport this:\n```\nimport tvm\n{MODULE}```",
    ],
)
def test_a_program_is_no_script(text):
    assert script_of(text) is None


@pytest.mark.parametrize(
    ("driver", "is_tests"),
    [
        ("tvm.compile(M)", False),
        ("def test_a():\n    tvm.compile(M)", True),
        ("def test_a():\n    tvm.compile(M)\nif __name__ == '__main__':\n    test_a()", False),
        (
            "def test_a():\n    tvm.compile(M)\nif __name__ == '__main__':\n    tvm.testing.main()",
            True,
        ),
        ("class TestA(unittest.TestCase):\n    pass\nunittest.main()", False),
    ],
)
def test_tests_that_nothing_calls_are_left_to_pytest(driver, is_tests):
    script = script_of(f"import tvm.testing\n{MODULE}{driver}\n")
    assert (script.is_tests, script.imports) == (is_tests, {"tvm"})


@pytest.mark.parametrize(
    "pasted",
    [
        "### Steps\n```\nerror\n```\n```python\n{}```\nThanks".format,
        lambda code: "".join(f"> {line}\n" for line in code.splitlines()),
        lambda code: "".join(f"    {line}\r\n" for line in code.splitlines()),
        lambda code: code.replace("    ", "\u00a0" * 4),
    ],
)
def test_a_script_is_found_as_it_is_pasted(pasted):
    code = "import tvm\nif True:\n    tvm.build()\n"
    assert script_of(pasted(code)).code.text.strip() == code.strip()


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"words": "O0"}, {"words": "O3"}),
        ({"words": "O3 -FoldConstant"}, {"words": "O3"}),
        ({"words": "O2 tir.disable_cse_tir=true"}, {"words": "O2"}),
        ({"words": "O2 debug"}, {"words": "O2 graph"}),
        ({"words": "O3"}, {"words": "O1", "steps": "+FastMath"}),
    ],
)
def test_the_side_that_does_less_is_the_good_one(good, bad, order):
    runs = [ran(output="right", **good), ran(output="wrong", **bad)][::order]
    (failure,) = failures_in(observed(*runs, compared(*["right", "wrong"][::order]), complaint()))
    assert failure.step.outputs == ("wrong",) and failure.peers[0].outputs == ("right",)
    assert (failure.tolerance.rtol, failure.tolerance.atol) == (0.01, 0)


def test_a_result_is_known_again_after_a_transpose():
    events = ran("O3", "wrong"), compared("wrong, transposed", "right, transposed")
    (failure,) = failures_in(observed(*events))
    assert failure.peers == ()
    assert failure.expected.is_among([ARRAYS["right"]], Tolerance())
    assert not failure.expected.is_among([ARRAYS["wrong"]], Tolerance())


def test_a_permuted_result_is_not_taken_for_its_own_reference():
    events = ran("O3", "right, transposed"), compared("right, transposed", "right")
    (failure,) = failures_in(observed(*events))
    assert not failure.expected.is_among([ARRAYS["right, transposed"]], Tolerance())
    assert Expected(ARRAYS["right"]).is_among([ARRAYS["unrelated"], ARRAYS["right"]], Tolerance())


def test_printed_results_are_compared_if_program_and_inputs_are_the_same():
    assert sides_of(*failures_in(observed(ran("O3", "wrong"), ran("O0", "right")))) == ["O0", "O3"]
    for other in ({"inputs": "y"}, {"program": "q"}):
        assert not list(failures_in(observed(ran("O3", "wrong", **other), ran("O0", "right"))))


def test_an_assertion_of_the_scripts_own_tightens_the_tolerance():
    runs = ran("O0", "right"), ran("O3", "close")
    assert not list(failures_in(observed(*runs)))
    assert next(failures_in(observed(*runs, complaint()))).tolerance.rtol == 1e-5


def test_a_script_that_is_content_passes_unless_a_tolerance_is_given():
    runs = ran("O0", "right"), ran("O3", "wrong")
    seen = observed(*runs, compared("right", "wrong", rtol=0), compared("right", "wrong", True, 2))
    assert not list(failures_in(seen))
    assert sides_of(*failures_in(seen, Tolerance(0.1, 0))) == ["O0", "O3"]
    assert sides_of(last_use(seen.steps, seen)) == ["O0", "O3"]


def test_a_model_is_doubted_unless_its_own_runtime_agreed():
    def doubts(output):
        reference = [{"reference": {"inputs": {"a": "x"}, "outputs": [output]}}]
        return list(failures_in(observed(reference, ran("O3", "right", is_model=True))))

    assert doubts("close") == [] and not doubts("wrong")[0].is_certain


def test_an_attempt_that_never_ends_has_crashed_and_a_working_build_is_its_peer():
    working = [began("build", "O0"), {"outputs": []}]
    (failure,) = failures_in(observed(working, [began("build", "O3")], death=Symptom(CRASH)))
    assert (failure.symptom.kind, sides_of(failure)) == (CRASH, ["O0", "O3"])


def test_what_ended_the_script_comes_first_and_a_passing_test_is_excused():
    first, second = (
        [began("build", f"O{n}"), {"error": error(f"TVMError: no {n}")}] for n in (1, 2)
    )
    assert [sides_of(f) for f in failures_in(observed(first, second))] == [["O1"], ["O2"]]
    assert sides_of(next(failures_in(observed(first, second, complaint("TVMError"))))) == ["O2"]
    assert not list(failures_in(observed([{"test": "began"}], first, [{"test": "passed"}])))


def test_an_error_is_the_same_whoever_called_and_whatever_its_variables_are_named():
    def symptom(message, where="f", place="src/a.cc:1"):
        return error_symptom("compile", f"TVMError: {message}", "", where, place)

    assert is_same_error(symptom("cannot fuse the var"), symptom("cannot fuse the var", "g", ""))
    assert is_same_error(symptom("cannot fuse the var data"), symptom("cannot fuse the var lv"))
    assert not is_same_error(symptom("cannot fuse the var"), symptom("shapes do not match"))
    assert not is_same_error(symptom("cannot fuse the var"), Symptom(CRASH))


@pytest.mark.parametrize(
    ("message", "log", "remedy"),
    [
        ("ModuleNotFoundError: No module named 'PIL.Image'", "", " pillow`"),
        ("ModuleNotFoundError: No module named 'tvm.s_tir'", "", "--tvm 0.27"),
        ("AttributeError: module 'tvm.runtime' has no attribute 'tensor'", "", "--tvm 0.27"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'a.onnx'", "", "put the file"),
        ("SystemExit: 1", "loading\nLoad model failed. File doesn't exist\n", "put the file"),
        ("InternalError: Device API cuda is not enabled", "", "change it to llvm"),
        ("AssertionError", "", "--test"),
    ],
)
def test_a_failure_of_the_scripts_own_gets_a_remedy(message, log, remedy):
    told = advice.own_failure("show.py", observed(complaint(message, log)), TVM_19, sys.executable)
    assert told.startswith("show.py:3: ") and remedy in told


@pytest.mark.parametrize(
    "message",
    [
        "AttributeError: module 'tvm.tir' has no attribute 'Load'.",
        "ImportError: cannot import name 'Module' from 'tvm.relay'",
    ],
)
def test_no_release_is_advised_that_lacks_the_whole_package(message):
    told = advice.own_failure("show.py", observed(complaint(message)), TVM_19, "py")
    assert "--python" in told and "--tvm" not in told and ".." not in told
