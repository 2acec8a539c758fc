"""Each repair of pasted text: the text that results, its note, and the line that it starts at."""

import numpy as np
import pytest
from relay_texts import HEADER, MAIN, METADATA, main

from relayreduce import InputError
from relayreduce.formats.pasted import Passage
from relayreduce.formats.relay.repair import readings
from relayreduce.graph import Tensor

DEVICE = "virtual_device=VirtualDevice(device_type=1, target=Target(keys={'cpu'}))"

DEVICES = "removed its device annotations"
NEWER = "added attributes that older releases left out"
REBUILT = (
    "rebuilt its constants from their types, as the metadata is missing; their values are drawn"
)
SEMICOLONS = "added missing semicolons"


def table(names, rows):
    return pytest.mark.parametrize(names, list(rows.values()), ids=list(rows))


def read(text, reading=0):
    """`text` stands at line 10 of the file `bug`."""
    return list(readings(Passage(text, 10), "bug"))[reading]()


def assert_repaired(code, expected, *notes):
    """`code` follows a header, and keeps each of its lines."""
    assert read(f"{HEADER}\n{code}").passage == Passage(f"{HEADER} \n{expected}\n", 10, notes)
    assert expected.count("\n") == code.count("\n")


@table(
    "code",
    {
        "plain": MAIN,
        "semicolons": main("%0 = abs(%x);", "let %y = %0;", "%y"),
        "units": main("nn.dense(%x, %x, units=4)"),
        "axes": main("strided_slice(%x, begin=[0], end=[1], axes=[0])"),
        "slashes in a string": main('annotate(%x, note="a // b /* c */")'),
        "a pattern's variable": main("match (%x) {", "  Some(%y) => %y,", "}"),
        "main and a helper": f"def @f(%y: float32) {{ %y }}\n{MAIN}",
    },
)
def test_sound_text_needs_no_repair(code):
    assert_repaired(code, code)


@pytest.mark.parametrize(
    ("header", "note"),
    [
        ("", "added the version header"),
        ("v0.0.4", "replaced its old version header"),
        ("v0.0.5", "replaced its old version header"),
        ('#[version = "0.0.4"]', "replaced its old version header"),
    ],
)
def test_the_header_takes_no_line_of_its_own(header, note):
    assert read(f"{header}\n{MAIN}").passage == Passage(f"{HEADER} \n{MAIN}\n", 10, (note,))


def test_comments_go_without_a_note():
    code = main("/* one", "two */ abs(%x) /* ty=float32 */ // %gone")
    assert_repaired(code, "def @main(%x: float32) {\n  \n abs(%x)  \n}")


def test_a_broken_string_is_joined_and_its_line_end_follows_it():
    assert_repaired(main('cast(%x, dtype="flo\nat16")'), main('cast(%x, dtype="float16"\n)'))


@table(
    ("code", "expected"),
    {
        "of a parameter": (MAIN.replace("%x:", f"%x {{{DEVICE}}}:"), MAIN),
        "of a function": (MAIN.replace("float32", f"float32, {DEVICE}"), MAIN),
        "over two lines": (
            MAIN.replace("float32", f"float32,\n{DEVICE}"),
            MAIN.replace("float32", "float32\n"),
        ),
        "in the metadata": (
            MAIN.replace(
                "float32", "float32, executor=meta[Executor][0], runtime=meta[Runtime][0]"
            ),
            MAIN,
        ),
        "of the module": (f"{MAIN}\nattributes {{\n  'runtime' = cpp\n}}", f"{MAIN}\n\n\n"),
    },
)
def test_device_annotations_are_removed(code, expected):
    assert_repaired(code, expected, DEVICES)


def test_lost_constants_are_rebuilt_once_each_from_their_types():
    code = main(
        "%0 = add(%x, meta[relay.Constant][7]);",
        "%1 = add(%0, meta[relay.Constant][3]\n/* ty=int8 */);",
        "add(%1, meta[relay.Constant][7] /* ty=Tensor[(3i64, 2), float32] span=a:1:2 */)",
    )
    expected = main(
        "%0 = add(%x, meta[Rebuilt][0]);",
        "%1 = add(%0, meta[Rebuilt][1]\n);",
        "add(%1, meta[Rebuilt][0])",
    )
    assert_repaired(code, expected, REBUILT)
    assert read(code).constants == [Tensor(np.ones((3, 2), "float32")), Tensor(np.int8(1))]
    assert read(code).lost_constants


def test_metadata_and_the_constants_in_it_stay_as_they_are():
    code = main("add(%x, meta[relay.Constant][0])")
    result = read(f"{HEADER}\n{code}\n{METADATA}")
    assert result.passage == Passage(f"{HEADER} \n{code}\n\n{METADATA}", 10)
    assert (result.constants, result.lost_constants) == ([], False)


@pytest.mark.parametrize(
    ("number", "value"),
    [
        ("nanf", np.float32("nan")),
        ("-nanf", np.float32("nan")),
        ("nanf16", np.float16("nan")),
        ("nanf64", np.float64("nan")),
        ("-9223372036854775808i64", np.int64(-(2**63))),
    ],
)
def test_a_number_that_does_not_parse_becomes_a_constant(number, value):
    code = main(f"add(%x, {number})")
    assert_repaired(code, main("add(%x, meta[Rebuilt][0])"), "respelled numbers that do not parse")
    assert (read(code).constants, read(code).lost_constants) == ([Tensor(value)], False)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("input.1", "input_1"),
        ("conv/kernel:0", "conv_kernel_0"),
        ("onnx::Add_3", "onnx__Add_3"),
        ("12", "v12"),
        ("/fc/bias", "v_fc_bias"),
        ("x-y", "x_y_"),
    ],
)
def test_a_variable_that_does_not_parse_gets_a_free_name(old, new):
    code = "def @main(%{0}: float32, %x_y: float32) {{\n  add(%{0}, %x_y)\n}}".format
    note = f"renamed variables that do not parse, such as %{old} to %{new}"
    assert_repaired(code(old), code(new), note)
    assert read(code(old)).spellings == {new: old}


def test_a_name_that_begins_another_is_renamed_apart():
    code = "def @main(%{0}: float32, %{1}: float32) {{\n  add(%{0}, %{1})\n}}".format
    note = "renamed variables that do not parse, such as %a.1.2 to %a_1_2"
    assert_repaired(code("a.1", "a.1.2"), code("a_1", "a_1_2"), note)


@table(
    "expected",
    {
        "numbered": main("%0 = abs(%x);", "%1 = %0.0;", "sin(%1)"),
        "let": main("let %y = abs(%x);", "(%y, %y)"),
        "long call": main("%0 = add(%x,", "  %x", ");", "%0"),
        "nested": main("%1 = fn (%y: float32) {", "  %0 = abs(%y);", "  %0", "};", "%1(%x)"),
        "conditional": main("%0 = if (%x) { %x }", "else", "{ %x };", "%0"),
    },
)
def test_a_binding_gets_the_semicolon_that_it_lacks(expected):
    assert_repaired(expected.replace(";", ""), expected, SEMICOLONS)


@table(
    ("code", "expected", "note"),
    {
        "bare fn": (
            MAIN.replace("def @main", "fn "),
            MAIN.replace("@main", "@main "),
            "made the bare fn @main",
        ),
    },
)
def test_a_function_becomes_main(code, expected, note):
    assert_repaired(code, expected, note)


def test_free_variables_become_the_parameters_of_main():
    code = "free_var %x: Tensor[(2,\n  3), float32];\n%0 = abs(%x);\nfree_var %y: float32;\nadd(%0, %y)"
    expected = (
        "def @main(%x: Tensor[(2, 3), float32], %y: float32) { \n\n%0 = abs(%x);\n\nadd(%0, %y)\n}"
    )
    notes = ("added the version header", "made its free variables the parameters of @main")
    assert read(code).passage == Passage(f"{HEADER} {expected}\n", 10, notes)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("nn.dense(%x, %x)", "nn.dense(%x, %x, units=None)"),
        ("nn.matmul(%x,\n%x)", "nn.matmul(%x,\n%x, units=None)"),
        ("strided_slice(%x, begin=[0])", "strided_slice(%x, begin=[0], axes=None)"),
        (
            "nn.dense(nn.dense(%x, %x, units=4), nn.dense(%x, %x))",
            "nn.dense(nn.dense(%x, %x, units=4), nn.dense(%x, %x, units=None), units=None)",
        ),
    ],
)
def test_attributes_that_older_releases_left_out_are_added(old, new):
    assert_repaired(main(old), main(new), NEWER)


def test_the_second_reading_joins_wrapped_lines():
    text = f"{HEADER}\ndef @main(%x: flo\nat32) {{ // a comment\n  ab\ns(%x)\n}}"
    expected = f"{HEADER} def @main(%x: float32) {{   abs(%x)}}\n"
    assert read(text, 1).passage == Passage(expected, 10, ("joined its hard-wrapped lines",))


@table(
    ("code", "message"),
    {
        "undeclared": (main("%0 = abs(%x);", "abs(%y)"), "bug:12: nothing declares %y"),
        "dtype": ("\ndef @main(%x: Tensor[(2), float7]) { %x }", "bug:11: float7 is no dtype"),
        "untyped constant": (
            main("add(%x, meta[relay.Constant][2])"),
            "bug:11: meta[relay.Constant][2] needs the #[metadata] section, which is missing. "
            "Print the module with astext(show_meta_data=True)",
        ),
        "unusable constant": (
            main("meta[relay.Constant][0] /* ty=Tensor[(2), junk] */"),
            "bug: a constant has the unusable type Tensor[(2), junk]",
        ),
        "huge constant": (
            main("meta[relay.Constant][0] /* ty=Tensor[(100000, 100000), float32] */"),
            "bug: bytes of constants: 80,000,000,000 is over the limit of 4,294,967,296",
        ),
        "nesting": (
            main("(" * 200 + "%x" + ")" * 200),
            "bug: depth of nested brackets: 201 is over the limit of 200",
        ),
    },
)
def test_what_cannot_be_repaired_names_its_cause(code, message):
    with pytest.raises(InputError) as raised:
        read(code)
    assert str(raised.value) == message
