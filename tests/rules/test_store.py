"""The store on disk, and what keeps large programs cheap."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from toy import build, chain, op, tensor
from toy_compiler import BAD, GOOD, ToyCompiler, fault, off_by, shrink, toy_job

from relayreduce import NoFailureError, pieces
from relayreduce.job import witness
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.runners.worker.store import Store

MEGABYTE = 1 << 20


def test_one_file_goes_by_all_its_names(tmp_path):
    store = Store(tmp_path / "new", MEGABYTE)
    store.write(["a", "b"], b"code")
    assert [store.read(name) for name in "abc"] == [b"code", b"code", None]
    assert sorted(os.listdir(store.folder)) == ["a", "b"]
    assert store.folder.stat().st_mode & 0o077 == 0


@given(st.integers(0, 23), st.booleans())
def test_a_damaged_file_is_a_missing_one(tmp_path_factory, at, is_cut):
    store = Store(tmp_path_factory.mktemp("store"), MEGABYTE)
    store.write(["a"], b"code")
    whole = (store.folder / "a").read_bytes()
    rest = b"" if is_cut else bytes([whole[at] ^ 1]) + whole[at + 1 :]
    (store.folder / "a").write_bytes(whole[:at] + rest)
    assert store.read("a") is None
    store.write(["a"], b"code")
    assert store.read("a") == b"code"


def test_a_folder_that_takes_nothing_is_no_error(tmp_path):
    (tmp_path / "file").touch()
    store = Store(tmp_path / "file/store", MEGABYTE)
    store.write(["a"], b"code")
    assert store.read("a") is None


def test_what_was_used_longest_ago_goes_first(tmp_path):
    for age, name in enumerate("abcd"):
        Store(tmp_path, MEGABYTE).write([name], bytes(16_000))
        os.utime(tmp_path / name, (age, age))
    small = Store(tmp_path, 60_000)
    small.read("a")
    small.trim()
    assert sorted(os.listdir(tmp_path)) == ["a", "d"]


def test_writers_side_by_side_stay_within_the_bound_and_see_only_whole_files(tmp_path):
    def use(number):
        store, name = Store(tmp_path, MEGABYTE), str(number % 300)
        store.write([name], data := name.encode() * 5000)
        return store.read(name) in (data, None)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(use, range(900)))
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) <= MEGABYTE


def test_a_difference_is_found_in_any_piece():
    good = np.zeros((3, pieces.PIECE), "float32")
    bad = good.copy()
    bad[0, 5], bad[2, 7] = 1, 2
    difference = compare([good], [bad], Tolerance())
    assert difference.index == (2, 7) and "differs in 2 of" in difference.description
    assert pieces.magnitude(-bad) == 3


class Counting(ToyCompiler):
    def __init__(self, *faults):
        super().__init__(*faults)
        self.runs = []

    def run(self, graph, side, effort):
        self.runs.append((graph, side, effort.mode))
        return super().run(graph, side, effort)


PAIRS = [(GOOD, BAD), (GOOD, Side(level=4)), (GOOD, Side(level=1))]


@pytest.mark.parametrize(
    ("operators", "is_stock", "levels"),
    [(100, False, {0, 1, 3, 4}), (101, False, {0, 3}), (101, True, {0, 1, 3, 4})],
)
def test_a_large_healthy_program_is_built_whole_on_two_sides(operators, is_stock, levels):
    compiler = Counting()
    with pytest.raises(NoFailureError) as raised:
        toy_job(chain(["neg"] * operators), compiler, PAIRS, stock=is_stock).failing()
    whole = [side.level for _, side, mode in compiler.runs if mode is Mode.STOCK]
    assert sorted(whole) == sorted(levels)
    assert ("--stock does that" in str(raised.value)) == (len(levels) == 2)


def test_an_executors_bug_in_a_large_program_is_still_found():
    compiler = ToyCompiler(lambda on, _, mode: mode is not Mode.FAST and "A" in on and off_by(1))
    assert toy_job(chain(["neg"] * 101), compiler, PAIRS).failing().found.bug.mode is Mode.STOCK


def test_a_huge_input_is_cut_down_before_any_value_is_recorded(monkeypatch):
    monkeypatch.setattr(witness, "LARGE_BYTES", 1000)
    graph = build(tensor("x", np.ones(5000)), op("neg", 0), op("abs", 1), op("neg", 2))
    compiler = Counting(fault("A", lambda graph: any(n.op == "abs" for n in graph.operators)))
    assert shrink(toy_job(graph, compiler), None).ops_after == 1
    large = [g for g, _, _ in compiler.runs if any(n.value.array.size > 32 for n in g.leaves)]
    assert {g.digest for g in large} == {graph.digest}
