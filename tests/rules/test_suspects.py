"""How functions and files of TVM are ranked, on a made-up package."""

import pytest

from relayreduce.descent.cpp import CppSources
from relayreduce.descent.suspects import PythonSources
from relayreduce.diagnosis.kinship import BugKey
from relayreduce.diagnosis.location import Layer, Location
from relayreduce.oracle.bug import Cure

SOURCE = """def walk(model):
    table = {
        "Abs": op.abs,
        "Exp": op.log,
    }
def window(x):
    y = x * 2 + 1
    return y - 3
def border(x):
    if x:
        return x + 1
"""
LONG = "def long(x):\n" + "    x = x\n" * 200 + "    return x + 1\n"
RAN = {"topi/nn.py": [6, 7, 8, 9, 10, 11]}


@pytest.fixture
def python(tmp_path):
    for name, text in {
        "topi/nn.py": SOURCE,
        "topi/long.py": LONG,
        "ir/container.py": SOURCE,
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return PythonSources(tmp_path)


def names(suspects):
    return [suspect.function for suspect in suspects]


def test_a_line_that_no_passing_program_runs_outweighs_more_arithmetic(python):
    assert names(python.ranked(RAN, {}, list)) == ["window", "border"]
    first, _ = python.ranked(RAN, {}, lambda: [{"topi/nn.py": [6, 7, 8, 9, 10]}])
    assert (first.function, first.lines, "line 11" in first.why) == ("border", (9, 11), True)


def test_what_any_program_runs_counts_only_where_it_names_the_operator(python):
    walking = {"topi/nn.py": [1, 2, 3, 4]}
    assert not python.ranked(walking, walking, list, ["Sin"])
    assert names(python.ranked(walking, walking, list, ["Exp"])) == ["walk"]


def test_of_a_long_function_only_the_lines_that_matter_are_given(python):
    (suspect,) = python.ranked({"topi/long.py": [1, 2, 190, 202]}, {}, list)
    assert suspect.lines == (190, 202)


def test_a_container_comes_after_the_frames_that_say_something(python, tmp_path):
    frames = [
        ("/elsewhere/mine.py", 1),
        (tmp_path / "topi/nn.py", 7),
        (tmp_path / "ir/container.py", 10),
    ]
    traceback = "".join(f'  File "{path}", line {line}, in f\n' for path, line in frames)
    telling, generic = python.frames(traceback)
    assert ([s.place for s in telling], names(generic)) == (["topi/nn.py:6-8"], ["border"])


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("FuseTIR", "src/relax/transform/fuse_tir.cc"),
        ("tirx.CommonSubexprElim", "src/tirx/transform/common_subexpr_elim.cc"),
        ("reverse_compute_at", "src/s_tir/schedule/primitive/compute_at.cc"),
        ("split", "src/s_tir/schedule/primitive/loop_transformation.cc"),
        ("MyOwnPass", None),
    ],
)
def test_without_sources_a_pass_is_found_by_its_name_or_not_at_all(tmp_path, name, file):
    others = ["src/relax/transform/fuse_ops.cc", "src/s_tir/schedule/primitive/compute_inline.cc"]
    cpp = CppSources(tmp_path / "site/tvm", lambda: [*others, *filter(None, [file])])
    assert [suspect.file for suspect in cpp.of_pass(name, "Relax")] == [file] * bool(file)


def test_in_a_clone_the_file_that_registers_a_pass_is_found(tmp_path):
    for name, text in {
        "ir/expr.cc": "",
        "relax/my_pass.cc": "",
        "relax/other.cc": 'Create(f, 0, "MyPass", {});',
    }.items():
        (tmp_path / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "src" / name).write_text(text)
    (suspect,) = CppSources(tmp_path / "python/tvm", list).of_pass("MyPass", "Relax")
    assert suspect.file == "src/relax/other.cc"


def test_only_the_pass_at_fault_is_a_culprit_unless_the_layer_is_untold():
    cures = [Cure(("A",)), Cure(("B", "C"))]
    assert Location(Layer.PASS, culprit="B").culprits(cures) == ["B", "C"]
    assert Location(Layer.LOWERING, culprit="tir.D").culprits(cures) == ["tir.D"]
    assert Location(Layer.OPERATOR).culprits(cures) == []
    assert Location().culprits(cures) == ["A", "B", "C"]


def test_wrong_results_are_one_bug_if_they_share_their_first_suspect():
    def key(op, suspect):
        return BugKey(("mismatch", "", "miscompile"), (op,), suspect=suspect)

    assert key("conv", "pad.py:pad").is_like(key("pool", "pad.py:pad"))
    assert not key("conv", "pad.py:pad").is_like(key("conv", "conv.py:conv"))
    assert key("conv", "pad.py:pad").is_like(key("conv", ""))
    assert not key("conv", "").is_like(key("pool", ""))


def test_an_entry_of_a_table_of_converters_is_a_suspect_of_its_own(python, tmp_path):
    entries = "".join(f'        "op{n}": self._binary(op.add, {n}.0),\n' for n in range(20))
    (tmp_path / "front.py").write_text(f"def table(self):\n    return {{\n{entries}    }}\n")
    ran = {"front.py": list(range(1, 24))}
    suspect = python.ranked(ran | RAN, ran, list, ["op7"])[0]
    assert (suspect.function, suspect.lines) == ("table['op7']", (10, 10))
    assert names(python.tables_in(ran)) == ["table"]


def test_a_missing_legalisation_is_placed_where_most_of_its_siblings_have_theirs(python, tmp_path):
    for name, text in {
        "relax/op/unary.py": "def sin(x): ...\ndef cos(x): ...\ndef isinf(x): ...\n",
        "relax/transform/legalize_ops/binary.py": 'register("relax.add")\n',
        "relax/transform/legalize_ops/unary.py": '\nregister("relax.sin")\nregister("relax.cos")\n',
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert [x.place for x in python.siblings_of("isinf")] == [
        "relax/transform/legalize_ops/unary.py:2-3"
    ]
    assert python.siblings_of("unknown") == []


def test_a_helper_comes_after_a_function_that_computes_less(python, tmp_path):
    (tmp_path / "topi/utils.py").write_text(SOURCE)
    first = python.ranked({"topi/utils.py": [6, 7, 8], "topi/nn.py": [9, 10, 11]}, {}, list)[0]
    assert first.function == "border"


def test_a_method_of_the_class_that_walks_any_model_comes_after_a_converter(python, tmp_path):
    walker = "class Walker:\n    def walk(x):\n        return x\n    def parse(x):\n        return x * 2 + 1\n"
    (tmp_path / "front.py").write_text(f"{walker}def convert(x):\n    return x + 1\n")
    ranked = python.ranked({"front.py": [2, 3, 4, 5, 6, 7]}, {"front.py": [2, 3]}, list)
    assert names(ranked)[0] == "convert"
