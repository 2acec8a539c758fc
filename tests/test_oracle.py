import numpy as np
import pytest

from relayreduce import InputError
from relayreduce.job.kinship import Kinship
from relayreduce.oracle.bench import Finding
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import Symptom, error_symptom


@pytest.mark.parametrize(
    "text",
    [
        "O4 vm -FastMath",
        "O0 graph optimize-first +Legalize 'target=llvm -mcpu=core-avx2'",
        "O3 tir.disable_cse_tir=true a.b=1",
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


def finding(good, bad):
    return Finding(Symptom("mismatch"), compare([np.float32(good)], [np.float32(bad)], Tolerance()))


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
    assert (finding(good, bad).difference.margin > 1) == differs


def test_the_same_bug_has_no_new_nan_no_fading_and_no_other_symptom():
    bug, before = Bug(None, Side(), Side(), Symptom("mismatch"), None), finding([1], [2])
    assert bug.is_kept(before, finding([1], [1.5]), is_faithful=False)
    assert not bug.is_kept(before, finding([1], [np.nan]), is_faithful=False)
    assert not bug.is_kept(before, finding([1], [1.003]), is_faithful=True)
    assert not bug.is_kept(before, Finding(Symptom("crash", "compile")), is_faithful=True)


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


def test_two_bugs_of_one_pass_are_no_kin_but_one_bug_among_other_operators_is():
    def kinship(*operators):
        return Kinship(("mismatch", "", "miscompile", "AlterOpLayout"), operators)

    assert kinship("argmax", "conv").is_like(kinship("abs", "argmax", "conv"))
    assert kinship("conv", "slice", "sum").is_like(kinship("conv", "reshape", "slice"))
    assert not kinship("argmax", "conv").is_like(kinship("conv", "slice", "sum"))
