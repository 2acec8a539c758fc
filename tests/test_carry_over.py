"""A Relay result is carried over to a TVM that has only Relax."""

import random

import numpy as np
import pytest
from carry_over import outcomes
from differential.drawing import DRAWERS
from support import CORPORA, HEADER, TIMES_ZERO, WITH_NAN, python_with, run_script

import relayreduce
from relayreduce import InputError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.session import open_session
from relayreduce.formats.source import Source
from relayreduce.job.carry_over import in_relax
from relayreduce.options import Listener, Options
from relayreduce.reference.spellings import SPELLINGS
from relayreduce.report.summary import summary

newer_tvm = pytest.mark.newer_tvm


def relay_text(body, dtype="float32"):
    return f"{HEADER}def @main(%x: Tensor[(3), {dtype}]) {{ {body} }}"


def carried(body, x=(0, 0, 0)):
    """Returns the operators of the program in Relax, which TVM 0.19 has too."""
    options = Options(jobs=1)
    case = Case.of(Source("bug", relay_text(body).encode()), {"x": np.float32(x)}, {}, options)
    with open_session(options, Listener()) as session:
        context, question = next(subjects_of(case, options, session, print))
        return [node.op for node in in_relax(context, question.graph, options)[1].graph.operators]


def test_an_operator_takes_its_spelling_in_relax():
    assert carried("%0 = nn.relu(%x); argmax(%0)") == ["nn.relu", "argmax", "astype"]


def test_an_operator_without_a_counterpart_is_named():
    with pytest.raises(InputError, match="no counterpart of `argwhere`"):
        carried("argwhere(%x)")


def test_a_wrong_spelling_is_refused_even_if_the_results_own_tensors_hide_it(monkeypatch):
    monkeypatch.setitem(SPELLINGS, "abs", SPELLINGS["negative"])
    with pytest.raises(InputError, match="gives other values"):
        carried("abs(%x)")


def test_a_relay_result_leads_with_what_its_user_can_do(tmp_path):
    text = summary(relayreduce.shrink(TIMES_ZERO, WITH_NAN, output=tmp_path, jobs=1))
    assert "--releases latest" in text and "bug to file" not in text


@newer_tvm
def test_stock_relay_and_stock_relax_agree_on_drawn_calls():
    operators = random.Random(0).sample(sorted(SPELLINGS.keys() & DRAWERS["Relay"].keys()), 40)
    seen = list(outcomes(operators, [0], python_with("0.27")))
    differing = [(call.expression, text) for call, kind, text in seen if kind == "differ"]
    assert differing == [] and sum(kind == "agree" for _, kind, _ in seen) >= 30


@newer_tvm
def test_a_failure_that_lives_on_gets_an_issue_for_todays_tvm(tmp_path):
    program = relay_text("%0 = abs(%x); argmin(%0)", "int32")
    largest = {"x": np.full(3, 2**31 - 1, "int32")}
    result = relayreduce.shrink(program, largest, releases=["0.27"], output=tmp_path, jobs=1)
    (release,) = result.report["releases"]
    assert (release["outcome"], release["form"]) == ("fails", "relax")
    assert "relax/issue.md" in summary(result).partition("\n")[0]
    done = run_script(tmp_path / "relax/repro.py", python=python_with("0.27"))
    assert "AssertionError" in done.stderr


@newer_tvm
@pytest.mark.parametrize(
    ("core", "outcome", "words"),
    [
        ("clip-cast-dropped", "passes", ""),
        ("combine-dense-cycle", "fails", "circular dependency"),
        ("deconv-kernel-layout", "cannot be read", "no kernel for `nn.conv2d_transpose`"),
    ],
)
def test_a_stored_result_passes_or_fails_in_the_twin_pass_or_names_an_operator(
    core, outcome, words, tmp_path
):
    relayreduce.shrink(CORPORA / "cores" / core / "core.relay", output=tmp_path, jobs=1)
    (release,) = relayreduce.check(tmp_path, releases=["0.27"], jobs=1).report["releases"]
    assert (release["outcome"], release["form"]) == (outcome, "relax") and words in release[
        "message"
    ]


@newer_tvm
def test_a_result_keeps_shapes_that_only_relay_would_let_it_lose():
    program = f"""{HEADER}def @main(
      %x: Tensor[(3, 4, 4), int64], %i: Tensor[(3, 3, 3), int64], %u: Tensor[(3, 3, 3), int64]
    ) {{
      scatter_elements(%x, %i, %u, axis=0, reduction="add")
    }}"""
    updates = np.arange(27).reshape(3, 3, 3)
    inputs = {"x": np.zeros((3, 4, 4), "int64"), "i": updates % 3, "u": updates}
    (release,) = relayreduce.shrink(program, inputs, releases=["0.27"], jobs=1).report["releases"]
    assert release["outcome"] == "fails"
