"""What is cut from a script for its own code, and from a script that is itself the program."""

import ast

import pytest

from relayreduce.capture.slicing import OwnStep, sliced
from relayreduce.capture.standalone import standalone
from relayreduce.formats.script.statements import Statements
from relayreduce.own_files import needed_by

SCRIPT = """import plugin
import numpy as np
from library import Pass, register

patterns = []
patterns.append("conv")
secret = np.load("weights.npy")
register("own.op")
mod = make(secret)
built = build(mod)
print(built)


def test_it(fixture):
    with Target("cuda"):
        Pass(patterns{})(mod)
"""


def cut(text, with_effects):
    call = [node for node in ast.walk(ast.parse(text)) if isinstance(node, ast.Call)]
    (call,) = (node for node in call if isinstance(node.func, ast.Call))
    site = call.lineno, call.col_offset, call.end_lineno, call.end_col_offset
    return sliced(text, [OwnStep("step", site, 0, "module")], site, {10}, with_effects)


def test_a_step_gets_what_it_needs_on_the_lines_where_that_was():
    text = SCRIPT.format("").replace("Pass, register", "Pass, Target, register")
    lines = cut(text, with_effects=False).splitlines()
    assert lines[4:6] == ["patterns = []", 'patterns.append("conv")']
    assert "    with Target('cuda'):" in lines and "        Pass(patterns)(mod)" in lines
    assert not any(
        word in line for line in lines for word in ("secret", "plugin", "own.op", "built")
    )


def test_registrations_are_kept_if_tvm_ran_own_code_but_no_work_on_a_program_is():
    kept = cut(
        SCRIPT.format("").replace("Pass, register", "Pass, Target, register"), with_effects=True
    )
    assert "import plugin" in kept and 'register("own.op")' in kept and "built" not in kept


def test_a_step_that_needs_a_parameter_cannot_stand_alone():
    text = SCRIPT.format(", fixture").replace("Pass, register", "Pass, Target, register")
    assert cut(text, with_effects=False) is None


def test_a_file_needs_its_modules_and_what_their_strings_name(tmp_path):
    files = {"helper.py": "open('table.txt'); open('../other')", "table.txt": "", "unused.py": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert [path.name for path in needed_by("import helper, os", tmp_path)] == [
        "helper.py",
        "table.txt",
    ]


@pytest.mark.parametrize(
    ("test", "running"), [("test_a", "test_a()"), ("test_b[1]", "pytest.main")]
)
def test_a_failing_test_is_run_alone_and_ends_where_tvm_called_it_back(test, running):
    text = "def test_a():\n    fails()\n    more()\n\ndef test_b(x):\n    pass\n"
    first, second = standalone(text, {"is_called_back": True, "line": 2, "test": test}, [])
    assert "fails()\n    raise SystemExit" in first and "raise SystemExit\n" not in second
    assert running in first


def test_a_block_that_loses_its_last_statement_stays_python():
    code = Statements("if a:\n    b()\nc()\n")
    assert code.without([code.tree.body[0].body[0]]).text == "if a:\n    pass\nc()\n"
    assert code.without([code.tree.body[0]], kept_inside=True).text == "b()\nc()\n"
