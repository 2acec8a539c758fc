"""Reading what people paste, and printing what parses back."""

import html
import json
import quopri
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import CORPORA, HEADER, read

from relayreduce import InputError
from relayreduce.graph import Edit, Graph, Kind, Node, Region, Tensor, TensorType

PASTED = CORPORA / "pasted"
CLEAN = (PASTED / "clean.relay").read_text()
FORMS = {
    "json": json.dumps({"id": 3, "program": CLEAN}),
    "json in a log": f"12:00 INFO case={json.dumps(CLEAN)} done",
    "html": "<pre>"
    + html.escape(CLEAN).replace("\n", "<br>\n").replace("  ", "&nbsp; ")
    + "</pre>",
    "prefixed log": "".join(
        f"[10:41:{at:02}] dump.cc:88: {line}\n" for at, line in enumerate(CLEAN.splitlines())
    ),
    "old mac line ends": CLEAN.replace("\n", "\r"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "latin-1 comment": ("// café\n" + CLEAN).encode("latin-1"),
    "quoted-printable": quopri.encodestring(CLEAN.encode()),
    "virtual device": CLEAN.replace(
        "%x:", "%x {virtual_device=VirtualDevice(device_type=1, target=Target(keys={'cpu'}))}:", 1
    ),
}


def structure(workers, data):
    return read(workers, data)[1].structure


@pytest.mark.parametrize(
    "path",
    [p for p in sorted(PASTED.rglob("*")) if p.is_file() and p.suffix not in (".npz", ".json")],
    ids=lambda path: path.name,
)
def test_each_pasted_file_reads_as_the_clean_one(workers, path):
    _, graph, notes = read(workers, path.read_bytes(), path.with_name("inputs.npz"))
    assert graph.content_digest == read(workers, CLEAN, PASTED / "inputs.npz")[1].content_digest
    assert any("repaired" in note or "no @main" in note for note in notes) == (
        path.name != "clean.relay"
    )


@pytest.mark.parametrize("name", FORMS)
def test_other_forms_read_as_the_clean_one(workers, name):
    assert structure(workers, FORMS[name]) == structure(workers, CLEAN)


def test_attributes_that_older_releases_left_out(workers):
    graph = read(workers, CLEAN.replace(", units=4", ""))[1]
    assert [node.attrs for node in graph if node.op == "nn.dense"] == [{"units": None}] * 2


def test_each_operator_knows_its_place(workers):
    places = {node.place: node.op for node in read(workers, "\n" + CLEAN)[1].operators}
    dense = {"%1, line 5": "nn.dense", "%2, line 6": "nn.dense"}
    rest = {"%3, line 7": "nn.relu", "%4, line 8": "add", "%5, line 9": "multiply"}
    assert places == {"%0, line 4": "sin", **dense, **rest, "line 10": "negative"}


def test_a_saved_module(workers):
    code = "import sys, tvm.relay as r, tvm; print(tvm.ir.save_json(r.parse(sys.stdin.read())))"
    saved = subprocess.run(
        [sys.executable, "-c", code], input=CLEAN, capture_output=True, text=True
    )
    assert structure(workers, saved.stdout) == structure(workers, CLEAN)


def test_constants_without_metadata_are_left_to_be_drawn(workers):
    text = "def @main(%x: Tensor[(2), float32]) { add(%x, meta[relay.Constant][0] /* ty=Tensor[(3, 2), float32] */) }"
    _, graph, notes = read(workers, text)
    assert (graph.leaves[1].type.shape, graph.leaves[1].value) == ((3, 2), None)
    assert "values are drawn" in notes[0]


def test_one_of_several_programs_is_picked(workers):
    both = CLEAN + "\nand then\n" + CLEAN.replace("sin(", "cos(")
    _, graph, notes = read(workers, both, pick=2)
    assert graph.operators[0].op == "cos"
    assert "holds 2 programs; took number 2" in notes[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hello", "found no program"),
        (
            HEADER + "def @main(%x: float32) {\n  abs(%y)\n}",
            "bug:3: nothing declares %y",
        ),
        (HEADER + "def @main(%x: float32) {\n  add(%x, 1)\n}", "float32"),
        (
            "def @main(%x: float32) { add(%x, meta[relay.Constant][0]) }",
            "needs the #.metadata. section",
        ),
        ("def @main(%x: Tensor[(2), float0]) { %x }", "float0"),
        ("def @main(%x: Tensor[(900000, 900000), float32]) { abs(%x) }", "over the limit"),
        (
            "def @main(%x: float32) { " + "(" * 200_000 + "%x" + ")" * 200_000 + " }",
            "nested brackets",
        ),
    ],
    ids=range(7),
)
def test_bad_programs_name_their_cause(workers, text, cause):
    with pytest.raises(InputError, match=cause):
        read(workers, text)


@pytest.mark.parametrize(
    "path",
    [*sorted(CORPORA.glob("cores/*/core.relay")), *sorted(CORPORA.glob("control/*/bug.relay"))],
    ids=lambda p: p.parent.name,
)
def test_the_corpus_prints_and_parses_back(workers, path):
    form, graph, _ = read(workers, path.read_bytes())
    assert read(workers, form.file(graph))[1].content_digest == graph.content_digest


@pytest.mark.parametrize(
    "body",
    [
        "%0 = split(%x, indices_or_sections=2); %0.1",
        "%0 = split(%x, indices_or_sections=[1, 3]); concatenate(%0)",
        "%0 = (let %y = abs(%x); add(%y, %y)); sin(%0)",
        "%0 = fn (%y: Tensor[(4), float32], Primitive=1) { abs(%y) }; %0(%x)",
        "let %r = ref(%x); let %w = ref_write(%r, abs(%x)); ref_read(%r)",
        "reshape(%x, newshape=[2i64, -1i64])",
        "(%x, (), (-0f, inff, True, 3i64))",
    ],
)
def test_awkward_programs_print_and_parse_back(workers, body):
    form, graph, _ = read(workers, f"def @main(%x: Tensor[(4), float32]) {{ {body} }}")
    assert read(workers, form.file(graph))[1].content_digest == graph.content_digest


scalars = st.one_of(
    st.floats(width=32).map(np.float32),
    st.floats().map(np.float64),
    st.floats(width=16).map(np.float16),
    st.sampled_from(
        [np.finfo("f").max, np.float32(1e-45), np.int8(-3), np.uint8(200), np.int32(-(2**31))]
    ),
    st.integers(-(2**63), 2**63 - 1).map(np.int64),
)


@given(
    st.lists(scalars, min_size=1, max_size=4),
    st.floats(allow_subnormal=False),
    st.text("ab1.:/-_", min_size=1, max_size=6),
)
def test_printing_then_parsing_is_the_identity(workers, values, bound, name):
    form, named, _ = read(workers, f"def @main(%{name}: float32) {{ abs(%{name}) }}")
    nodes = [Node(0, Kind.INPUT, name=named.parameters[0].name, type=TensorType((), "float32"))]
    nodes.append(Node(1, Kind.OP, "clip", (0,), {"a_min": bound, "a_max": 1.0}))
    nodes += [
        Node(2 + at, Kind.LITERAL, value=Tensor(v), type=Tensor(v).type)
        for at, v in enumerate(values)
    ]
    graph = Graph.of({node.id: node for node in nodes[:2]}, Region(1))
    graph = Edit(put=nodes, outputs=[node.id for node in nodes[1:]]).apply(graph)
    again = read(workers, form.file(graph))[1]
    assert (again.content_digest, again.parameters[0].name) == (graph.content_digest, nodes[0].name)
