"""What IPython takes for a magic is taken out, and nothing else."""

import json

import pytest

from relayreduce.formats.source import Source


def code_of(*cells):
    listed = [{"cell_type": "code", "source": cell} for cell in cells]
    notebook = json.dumps({"nbformat": 4, "cells": listed})
    return Source("bug.ipynb", notebook.encode()).text.text


@pytest.mark.parametrize(
    "cell",
    [
        'text = """fn (\n    %weight: Tensor[(2), float32]) {\n  %weight\n}"""',
        "text = '''\n!pip\nwhy?\n?\ndisplay(x)\n%time x\n'''",
        'text = f"""{n}\n%x"""',
        "rest = (size\n    %step)",
        "rest = size \\\n    %step",
        "differs = (a\n    != b)",
    ],
)
def test_a_line_inside_a_statement_is_no_magic(cell):
    assert code_of(f"# it's first\n\n%load_ext a\n{cell}\n!ls") == (
        f"# it's first\n\npass\n{cell}\npass\n"
    )


def test_a_quote_in_a_magic_opens_no_string():
    cell = "!echo it's ('''\nif x:\n    %cd ..\n    %timeit -n 3 y = f(1,\n 2)\nz = %time g()\nnp.abs??"
    assert code_of(cell) == "pass\nif x:\n    pass\n    y = f(1,\n 2)\nz = g()\npass\n"


def test_a_session_of_ipython_loses_its_magics_too():
    session = 'In [1]: import tvm\nIn [2]: %pwd\nIn [3]: t = """\n   ...: %x"""'
    assert Source("log", session.encode()).text.text == 'import tvm\npass\nt = """\n%x"""'
