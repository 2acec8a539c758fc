"""The reference gives the right values where it once did not, and leaves open what has several."""

import numpy as np
import pytest

from relayreduce.graph.operations import UncheckedError
from relayreduce.reference.midway import computing_in
from relayreduce.reference.table import RELAX, RELAY

NAN, INF = np.nan, np.inf


def floats(*values):
    return np.float32(values)


def row(*values):
    """Returns data with one example and one channel."""
    return floats(*values)[None, None]


@pytest.mark.parametrize(("have", "count"), [(20, 28), (10, 14), (7, 17), (15, 11), (3000, 6000)])
def test_a_linear_resize_of_a_ramp_gives_its_coordinates(have, count):
    result = RELAY["image.resize1d"](row(*range(have)), [count])
    coordinates = (np.arange(count) + 0.5) * have / count - 0.5
    np.testing.assert_allclose(result[0, 0], coordinates.clip(0, have - 1), atol=1e-9)


def test_a_cubic_resize_keeps_a_ramp_away_from_the_ends():
    result = RELAY["image.resize1d"](row(*range(13)), [15], method="cubic", cubic_alpha=-0.5)
    coordinates = (np.arange(15) + 0.5) * 13 / 15 - 0.5
    np.testing.assert_allclose(result[0, 0, 2:-2], coordinates[2:-2], atol=1e-9)


def test_a_resize_to_one_element_as_in_old_pytorch_takes_the_first():
    mode = {"coordinate_transformation_mode": "pytorch_half_pixel"}
    result = RELAY["image.resize1d"](row(1, 5, 9), [1], method="cubic", cubic_alpha=-0.75, **mode)
    assert result.item() == 1


def test_resize3d_floors_by_default_and_resize2d_rounds():
    data = row(0, 1, 2, 3, 4)
    options = {"method": "nearest_neighbor", "coordinate_transformation_mode": "asymmetric"}
    floored = RELAX["image.resize3d"](data[None, None], [1, 1, 3], **options)
    rounded = RELAX["image.resize2d"](data[None], [1, 3], **options)
    assert floored.ravel().tolist() == [0, 1, 3]
    assert rounded.ravel().tolist() == [0, 2, 3]


@pytest.mark.parametrize(
    ("length", "expected"), [(-1, [0, 1, 2]), (-2, [0, 1, 2]), (2, [1, 0, 2]), (9, [2, 1, 0])]
)
def test_a_sequence_length_is_clamped(length, expected):
    result = RELAX["reverse_sequence"](floats(0, 1, 2)[None], np.int64([length]))
    assert result[0].tolist() == expected


@pytest.mark.parametrize("special", [NAN, INF])
def test_lrn_keeps_a_special_value_within_its_window(special):
    with np.errstate(all="ignore"):
        result = RELAY["nn.lrn"](floats(special, 1, 1, 1)[None], 3, 1, 1.0, 3.0, 1.0)
    np.testing.assert_allclose(result[0, 2:], [1 / 4, 1 / 3])


@pytest.mark.parametrize("op", ["nn.gelu", "nn.gelu_tanh"])
def test_gelu_keeps_the_largest_float(op):
    most = np.array([np.finfo(float).max])
    with np.errstate(all="ignore"), computing_in("float64"):
        assert RELAX[op](most) == most


def test_a_convolution_sums_in_its_out_dtype():
    with computing_in("float64"):
        result = RELAX["nn.conv1d"](row(2**24, 1), row(1, 1), out_dtype="float64")
    assert result.item() == 2**24 + 1


def test_the_last_section_of_a_split_is_the_smaller():
    assert [len(part) for part in RELAX["split"](np.arange(7), 3)] == [3, 3, 1]


ONE = floats(1)
# A line has an operator, a dtype in which it is open, one in which it is not, and its operands.
MIDWAY = [
    ("matmul", "float16", "float32", floats(300, 300), floats(300, -300)),
    ("nn.conv1d", "float16", "float32", row(300, 300), row(300, -300)),
    ("mean", "float16", "float32", floats(60000, 60000)),
    ("nn.avg_pool1d", "float16", "float32", row(60000, 60000), 2),
    ("nn.adaptive_avg_pool1d", "float16", "float32", row(60000, 60000), 1),
    ("cumsum", "float16", "float32", floats(60000, 60000, -60000)),
    ("prod", "float16", "float32", floats(300, 300, 1 / 512)),
    ("prod", "float16", "float32", floats(2**-14, 2**-14, 2**14)),
    ("variance", "float16", "float32", floats(200, -200)),
    ("std", "float16", "float32", floats(1e-4, -1e-4)),
    ("nn.rms_norm", "float16", "float32", floats(300), ONE),
    ("nn.layer_norm", "float32", "float64", floats(1000, 1001), floats(1, 1), floats(0, 0), [0]),
    ("nn.softmax", "float16", "float32", np.zeros(5000, "float32")),
    ("nn.softplus", "float16", "float32", floats(15)),
    ("nn.selu", "float32", "float64", floats(-1e-6)),
    ("log_add_exp", "float32", "float64", floats(100), ONE),
    ("sigmoid", "float16", "float32", floats(-12)),
    ("nn.silu", "float16", "float32", floats(-12)),
    ("sinh", "float32", "float64", floats(89.2)),
    ("tanh", "float32", "float64", floats(1e-6)),
    ("mod", "float16", "float32", floats(256), floats(2**-10)),
    ("dequantize", "float16", "float32", np.int8([-100]), floats(1000), np.int8([0])),
]


@pytest.mark.parametrize("line", MIDWAY, ids=lambda line: line[0])
def test_what_the_programs_dtype_may_lose_midway_is_open(line):
    op, narrow, wide, *operands = line
    with np.errstate(all="ignore"):
        with computing_in(narrow), pytest.raises(UncheckedError):
            RELAX[op](*operands)
        with computing_in(wide):
            assert np.isfinite(RELAX[op](*operands)).all()


def test_large_halves_whose_sums_fit_are_still_checked():
    with computing_in("float16"):
        assert RELAX["matmul"](floats(300, 1), floats(1, 300)) == 600


@pytest.mark.parametrize(
    ("op", "operands"),
    [
        ("nn.conv1d", [row(1, 2), row(INF, 1), 1, 1]),
        ("nn.conv1d", [row(1, NAN, 2), row(1, 1), 1, 0, 2]),
        ("nn.conv1d_transpose", [row(1, 2), row(NAN, 1)]),
        ("nn.layer_norm", [floats(1, 2), floats(INF, 1), floats(0, 0), [0]]),
        ("nn.leakyrelu", [floats(-INF), 0.0]),
        ("image.grid_sample", [row(INF, 1)[None], np.ones((1, 2, 1, 1), "float32")]),
        ("mean", [floats()]),
        ("argmax", [floats(3, 4), [0], False, True]),
        ("arange", [np.float32(0), np.float32(-1.2), np.float32(-0.1)]),
        ("topk", [floats(1, 2), 3]),
        ("nn.pad", [floats(1, 2), (2, 0), "reflect"]),
        ("nonzero", [floats(NAN)]),
    ],
)
def test_what_has_more_than_one_right_result_is_open(op, operands):
    with pytest.raises(UncheckedError):
        RELAX[op](*operands)
