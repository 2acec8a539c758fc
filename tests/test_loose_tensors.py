"""Tensors that lie with a program under any name are used, or else named."""

import shutil

import numpy as np
import onnx
import pytest
from support import TIMES_ZERO, WITH_NAN

import relayreduce


class Notes(relayreduce.Listener):
    def __init__(self):
        self.text = ""

    def note(self, text):
        self.text += f"{text}\n"


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "report").mkdir()
    (tmp_path / "report/bug.relay").write_text(TIMES_ZERO)
    return tmp_path / "report"


def checked(path, *tensors):
    notes = Notes()
    result = relayreduce.check(path, *tensors, good="O0", bad="O3", jobs=1, listener=notes)
    return result.fails, notes.text


def zipped(folder):
    return shutil.make_archive(folder, "zip", folder)


def test_the_only_tensors_of_a_zip_are_taken_from_any_folder(folder):
    (folder / "data").mkdir()
    np.save(folder / "data/sample.npy", WITH_NAN["x"])
    fails, notes = checked(zipped(folder))
    assert fails
    assert f"took the tensors in {folder}.zip/data/sample.npy" in notes


@pytest.mark.slow
def test_the_only_tensors_of_a_folder_are_taken(folder):
    (folder / "test_data_set_0").mkdir()
    tensor = onnx.numpy_helper.from_array(WITH_NAN["x"], "x")
    onnx.save_tensor(tensor, folder / "test_data_set_0/input_0.pb")
    assert checked(folder / "bug.relay")[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "way", [zipped, lambda folder: folder / "bug.relay"], ids=["zip", "folder"]
)
def test_several_files_of_tensors_are_all_named(folder, way):
    for name in ("first", "second"):
        np.savez(folder / name, **WITH_NAN)
    fails, notes = checked(way(folder))
    assert not fails
    assert all(text in notes for text in ("left aside", "first.npz", "second.npz"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("other.npz", lambda path: np.savez(path, x=np.ones(7))),
        ("expected.npy", lambda path: np.save(path, WITH_NAN["x"])),
        ("model.pkl", lambda path: path.write_bytes(b"no pickle")),
    ],
)
def test_only_tensors_that_are_no_inputs_are_named_and_end_nothing(folder, name, write):
    write(folder / name)
    fails, notes = checked(zipped(folder))
    assert not fails
    assert name in notes


@pytest.mark.slow
def test_the_tensors_of_a_zip_are_named_if_the_user_gives_others(folder):
    np.savez(folder / "bug.npz", x=np.ones(3))
    fails, notes = checked(zipped(folder), WITH_NAN)
    assert fails
    assert "left aside the tensors in" in notes


@pytest.mark.slow
def test_the_tensors_of_another_program_are_neither_taken_nor_named(folder):
    (folder / "other.relay").write_text(TIMES_ZERO)
    np.savez(folder / "other.inputs.npz", **WITH_NAN)
    fails, notes = checked(folder / "bug.relay")
    assert not fails
    assert "other" not in notes


@pytest.mark.slow
def test_a_triage_takes_the_only_tensors_of_a_case_where_they_fit(folder, tmp_path):
    misfit = shutil.copytree(folder, tmp_path / "cases/misfit")
    fitting = shutil.copytree(folder, tmp_path / "cases/fitting")
    np.savez(misfit / "data.npz", x=np.ones(7))
    np.savez(fitting / "data.npz", **WITH_NAN)
    found = relayreduce.triage(
        tmp_path / "cases", good="O0", bad="O3", jobs=1, output=tmp_path / "out"
    )
    assert len(found["groups"]) == 1
    assert "data.npz" in str(found["no_failure"])
