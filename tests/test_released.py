"""What programs may rely on: public names, keyword arguments and flags."""

import inspect
from dataclasses import fields
from importlib import import_module

import pytest
import typer

import relayreduce
from relayreduce.cli.main import app
from relayreduce.graph import Rules
from relayreduce.search.passes import PASSES

SHARED_OPTIONS = """--good --bad --rtol --atol --target --python --tvm --test --jobs -j --seed --timeout
    --max-time --repeat --stock --trust --json --quiet -q --verbose -v """
PROGRAM_OPTIONS = "--inputs --params --pick --dim --output-tensor --custom-layers "
FOLDER_OPTIONS = "--skip --output -o --force "
PUBLIC_NAMES = {
    "relayreduce": """shrink check triage Listener Result RelayReduceError InputError NoFailureError
        SetupError __version__""",
    "relayreduce.cli.main": "main",
    "relayreduce.graph": """Attrs Domain Edit Graph Kind Node OpaqueType Region Rules Size Tensor
        TensorType TupleType Type Types Values Wide leaf size_of""",
    "relayreduce.search.problem": "Facts",
    "relayreduce.search.passes": "Pass PASSES",
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_public_names_stay(module):
    names = PUBLIC_NAMES[module].split()
    assert [name for name in names if not hasattr(import_module(module), name)] == []


def test_public_signatures_stay():
    def names(function):
        return " ".join(inspect.signature(function).parameters)

    assert names(relayreduce.shrink) == "program inputs params output listener options"
    assert names(relayreduce.check) == "program inputs params explain listener options"
    assert names(relayreduce.triage) == "folder output scheduler listener options"
    members = {
        relayreduce.Result: "fails status kind ops_before ops_after culprit_passes verdict report",
        relayreduce.Listener: "note detail progress case_done",
        Rules: """leaf_kinds can_inline optional_attributes is_valid optional_operands refit
            without_axis with_dtypes domain is_commutative simpler_operators expand""",
    }
    for kind, listed in members.items():
        assert set(listed.split()) <= set(dir(kind))


def test_keyword_options_and_passes_stay():
    keywords = """good bad rtol atol target python tvm jobs seed timeout max_time repeat stock skip pick
        force trust dims outputs custom_layers test"""
    accepted = {field.name for field in fields(import_module("relayreduce.options").Options)}
    typed = import_module("relayreduce.api").OptionArguments.__annotations__.keys()
    assert set(keywords.split()) <= accepted == typed
    passes = """unused windows outputs cut branches bodies bypass inline expand cap operands recut static
        unbind defaults shapes ranks attributes rewire rescue dtypes swap values order names"""
    assert set(passes.split()) <= {chosen.name for chosen in PASSES}


@pytest.mark.parametrize(
    ("command", "flags"),
    [
        ("shrink", SHARED_OPTIONS + PROGRAM_OPTIONS + FOLDER_OPTIONS),
        ("check", SHARED_OPTIONS + PROGRAM_OPTIONS + "--explain"),
        ("triage", SHARED_OPTIONS + FOLDER_OPTIONS + "--scheduler"),
        ("passes", ""),
    ],
    ids=["shrink", "check", "triage", "passes"],
)
def test_flags_stay(command, flags):
    parameters = typer.main.get_command(app).commands[command].params
    assert set(flags.split()) <= {flag for parameter in parameters for flag in parameter.opts}
