"""Sides, comparing and signatures."""

import numpy as np
import pytest

from relayreduce import InputError
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import WAS_PRINTED, error_symptom, gist
from relayreduce.report.script import assertion
from relayreduce.runners.base import failure_of
from relayreduce.workers import Reply


@pytest.mark.parametrize(
    "text",
    [
        "O4 vm -FastMath",
        "O0 graph optimize-first +Legalize 'target=llvm -mcpu=core-avx2'",
        "O3 tir.disable_cse_tir=true a.b=1",
        "O1 +FoldConstant=[] +FoldExplicitPadding",
        "onnxruntime",
    ],
)
def test_a_side_prints_as_it_was_written(text):
    assert str(Side.parse(text)) == text


def test_of_the_operators_that_an_importer_lacks_one_makes_the_signature():
    error = "OpNotImplemented: The following operators are not supported for frontend ONNX: "
    several, first, other = (
        error_symptom("compile", error + names, "", "f") for names in ("Det, Celu", "Celu", "Det")
    )
    assert several == first != other


def test_a_pass_takes_json_arguments_without_quoting():
    side = Side.parse('+ConvertLayout=[{"relax.nn.conv2d": ["NHWC", "OHWI"]}] +FuseOps')
    assert side.required_names == ("ConvertLayout", "FuseOps")
    assert Side.parse(str(side)) == side


@pytest.mark.parametrize("text", ["O5", "O1 O2", "fast", "'O1", "+X=3", "onnxruntime O3"])
def test_a_wrong_side_is_an_input_error(text):
    with pytest.raises(InputError):
        Side.parse(text)


@pytest.mark.parametrize(
    ("good", "bad", "differs"),
    [
        ([np.nan, np.inf], [np.nan, np.inf], False),
        ([1], [1.0019], False),
        ([1], [1.003], True),
        ([0], [np.nan], True),
        ([np.inf], [1], True),
        ([1], [1, 1], True),
    ],
)
def test_comparing(good, bad, differs):
    assert differs_in_search_and_script(np.float32(good), np.float32(bad), Tolerance()) == {differs}


def differs_in_search_and_script(good, bad, tolerance):
    code = "\n".join(assertion(good, bad, tolerance))
    try:
        exec(code, {"np": np, "actual": bad, "expected": good})
        in_script = False
    except AssertionError:
        in_script = True
    return {compare([good], [bad], tolerance).margin > 1, in_script}


def test_with_no_tolerance_integers_differ_beyond_the_digits_of_a_float():
    good, bad = np.int64([2**53]), np.int64([2**53 + 1])
    assert differs_in_search_and_script(good, bad, Tolerance(0, 0, False)) == {True}


def test_integers_and_strings_must_be_equal_unless_a_tolerance_is_given():
    good, bad = np.int64([3**17]), np.int64([129140160])
    assert differs_in_search_and_script(good, bad, Tolerance()) == {True}
    assert differs_in_search_and_script(good, bad, Tolerance(exact_integers=False)) == {False}
    assert differs_in_search_and_script(np.array(["1"]), np.array(["2"]), Tolerance()) == {True}


def test_an_error_keeps_the_lines_after_its_colon_but_no_backtrace():
    error = 'Traceback (most recent call last):\n  1: f()\n  File "/a/b.cc", line 7\n'
    error += "InternalError: It failed with these errors: \nNot dominated!\n  %1 = add"
    symptom = error_symptom("compile", error, "", "f")
    assert symptom.signature == "b.cc: InternalError It failed with these errors Not dominated"
    assert (
        symptom.detail == "InternalError: It failed with these errors:\nNot dominated!\n  %1 = add"
    )


@pytest.mark.parametrize(
    ("text", "says_so"),
    [
        ("OpNotImplemented: The following operators are not supported", True),
        ("NotImplementedError: cubic", True),
        ("ValueError: Unsupported mode", True),
        ("AssertionError: not support dilate now", True),
        ("TVMError: this pass doesn't support tuples", True),
        ("AssertionError: Only constant scale supported", True),
        ("InternalError: Check failed: x == y (1 vs. 2)", False),
        ("KeyError: 'supported'", False),
    ],
)
def test_tvm_says_that_it_lacks_a_feature(text, says_so):
    assert error_symptom("compile", text, "", "f").says_unsupported == says_so


def test_a_signature_ignores_sizes_and_kernel_names_but_not_the_check():
    def symptom(text):
        return error_symptom(
            "compile", f'Traceback:\n  File "/a/b.cc", line 7\nInternalError: {text}', "", "f"
        )

    first = symptom(
        "Check failed: n == 0 (1 vs. 0) : In tvmgen_default_fused_trilu Tensor[(3, 1), float32]"
    )
    assert first == symptom(
        "Check failed: n == 0 (4 vs. 0) : In tvmgen_default_fused_add Tensor[(9), float32]"
    )
    assert first != symptom("Check failed: rank == 0 (1 vs. 0)")


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        (
            "operators are not supported for ONNX: Col2Im",
            "operators are not supported for ONNX: ReduceL1",
            False,
        ),
        ("unsupported dtype float16 for conv2d", "unsupported dtype int64 for conv2d", False),
        ("no schedule for conv2d_transpose", "no schedule for conv3d_transpose", False),
        ("cannot lower log2 here", "cannot lower log10 here", False),
        (
            "variable lv3 of NCHW8c has 4x3 in T_add_1",
            "variable lv12 of NCHW16c has 1x1 in T_add_2",
            True,
        ),
        ("input1 at 0x7f12 in /a/b/c.py", "x0 at 0x55aa in /d/e/c.py", True),
    ],
)
def test_a_signature_keeps_dtypes_and_operators_but_no_numbered_names(first, second, is_same):
    symptoms = [
        error_symptom("compile", f"ValueError: {text}", "", "f") for text in (first, second)
    ]
    assert (symptoms[0] == symptoms[1]) == is_same


def test_an_option_may_be_a_table():
    side = Side.parse('O3 tir.UnrollLoop={"explicit_unroll": true, "auto_max_step": 8}')
    assert side.config == {"tir.UnrollLoop": {"auto_max_step": 8, "explicit_unroll": True}}
    assert Side.parse(str(side)) == side


def test_a_crash_keeps_what_the_process_said_last():
    log = "an operator was not tuned\nllvm.cpp:48: Assertion `clean' failed.\n"
    symptom = failure_of(Reply("crash", None, message="SIGABRT", log=log))
    assert symptom.detail == "SIGABRT while compiling\nllvm.cpp:48: Assertion `clean' failed."


@pytest.mark.parametrize(
    ("dtype", "good", "bad", "differs"),
    [
        ("float32", [2e-4, 3e-4], [2e-4, 4e-4], True),  # as in a softmax over thousands
        ("float32", [1, 1e-7], [1, 3e-7], False),
        ("float32", [-1e9, 0.5], [-1e9, 0.6], True),  # A mask does not loosen the tolerance.
        ("float32", [0, 0], [1e-8, 0], False),
        ("float64", [1.0], [1.00001], True),
        ("float16", [3], [3.002], False),
        ("bfloat16", [3], [3.015625], False),
        ("bfloat16", [3], [3.25], True),
    ],
)
def test_the_tolerance_follows_the_dtype_and_the_size_of_the_values(dtype, good, bad, differs):
    difference = compare([np.array(good, dtype)], [np.array(bad, dtype)], Tolerance())
    assert (difference.margin > 1) == differs


def test_a_given_tolerance_and_the_size_of_the_original_stand():
    small = [np.float32([2e-4])], [np.float32([4e-4])]
    assert compare(*small, Tolerance(atol=1e-3)).margin < 1
    assert compare(*small, Tolerance(least_size=0.5)).margin < 1
    assert compare(*small, Tolerance()).bounds[:2] == (1e-3, 2e-7)


def test_the_cause_of_a_printed_error_is_found_below_its_backtrace():
    log = "error: Traceback (most recent call last):\n  0: tvm::Alloc()\nValueError: No frame is open here\n"
    assert gist(WAS_PRINTED, log) == "ValueError: No frame is open here"
