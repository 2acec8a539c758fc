"""The files in which Keras and TensorFlow models come."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
from support import CORPORA, cli, read, run_script, run_side

import relayreduce
from relayreduce.formats.source import Source

tensorflow = pytest.mark.tensorflow
INPUTS = {"x": np.float32([[0.5, 2.5, -1.5]])}


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    script = Path(__file__).with_name("tensorflow_models.py")
    subprocess.run([sys.executable, script], cwd=folder, check=True)
    return folder


def outputs_of(workers, path, **options):
    """Of the model as it is built again from the graph."""
    form, graph, _ = read(
        workers, Source.read(path).data, {"arr_0": INPUTS["x"]}, path=path, **options
    )
    outcome = run_side(form, graph, form.frontend.framework.name)
    assert outcome.failure is None
    return np.stack(outcome.runs[0])


@tensorflow
def test_each_kind_of_file_computes_what_it_did(workers, models):
    kinds = {
        "tensorflow": ["frozen.pb", "frozen.pbtxt", "saved"],
        "keras": ["nested.h5", "nested.keras"],
    }
    for framework, names in kinds.items():
        for name in names:
            expected = np.load(models / f"{framework}.npy")
            np.testing.assert_allclose(outputs_of(workers, models / name), expected, 1e-6, 0, name)


@tensorflow
def test_a_layer_keeps_the_arguments_of_its_call(workers, models):
    outputs = outputs_of(workers, models / "arguments.h5", trust=True)
    np.testing.assert_allclose(outputs[0], np.load(models / "arguments.npy"), 1e-5)
    form, graph, _ = read(workers, (models / "arguments.h5").read_bytes(), trust=True)
    assert ", training=True)" in form.text(graph) and ", y=2.0)" in form.text(graph)


@tensorflow
def test_a_text_graph_may_have_comments_and_colons(workers, models):
    text = "# frozen\n" + (models / "frozen.pbtxt").read_text().replace("node {", "node: {")
    (models / "edited.txt").write_text(text, "utf-16")
    expected = np.load(models / "tensorflow.npy")
    np.testing.assert_allclose(outputs_of(workers, models / "edited.txt"), expected, 1e-6)


@tensorflow
def test_every_result_of_the_last_operator_is_an_output(workers, models):
    assert outputs_of(workers, models / "split.pb").ravel().tolist() == [1.5, 3.5, -0.5]


@tensorflow
def test_code_in_a_keras_file_needs_trust(workers, models):
    for name, options in [
        ("lambda.h5", {}),
        ("custom.h5", {"custom_layers": models / "layers.py"}),
    ]:
        with pytest.raises(relayreduce.InputError, match="--trust"):
            outputs_of(workers, models / name)
        doubled = outputs_of(workers, models / name, trust=True, **options)
        assert doubled.tolist() == [[[1, 5, -3]]]


@tensorflow
def test_a_keras_3_file_is_told_what_to_do(workers, tmp_path):
    with zipfile.ZipFile(tmp_path / "new.keras", "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": "3.4.1"}))
        archive.writestr("config.json", "{}")
    with pytest.raises(relayreduce.InputError, match=r"Keras 3\.4\.1 saved it.*tf_keras"):
        outputs_of(workers, tmp_path / "new.keras")


@tensorflow
def test_an_operator_in_a_loop_is_isolated(models, tmp_path):
    sides = {"good": "tensorflow", "bad": "O1 vm"}
    result = relayreduce.shrink(
        models / "loop.pb", INPUTS, output=tmp_path / "out", jobs=1, **sides
    )
    assert [operator["op"] for operator in result.report["operators"]] == ["Round"]
    assert result.verdict == "importer"
    assert "float32[] = Round" in result.program
    assert "AssertionError" in run_script(tmp_path / "out/repro.py").stderr


def test_without_the_extra_the_install_command_is_given(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise ImportError(\"No module named 'tensorflow'\")")
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{tmp_path}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    shutil.copy(CORPORA / "keras/keras-batchnorm-rank3/bug.h5", tmp_path)
    done = cli("check", tmp_path / "bug.h5", "--python", python)
    assert done.returncode == 3
    assert "pip install" in done.stderr
    assert "tf-keras" in done.stderr


@tensorflow
def test_the_first_check_runs_the_users_own_model(workers, models):
    """The graph is flat, and so would hide a bug of nesting."""
    form, graph, _ = read(workers, (models / "nested.h5").read_bytes(), {"arr_0": INPUTS["x"]})
    as_given = form.as_given(graph)
    assert form.payload(as_given)["load"] == form.given.load != form.payload(graph)["load"]
    outcome = run_side(form, as_given, "keras")
    np.testing.assert_allclose(np.stack(outcome.runs[0]), np.load(models / "keras.npy"), 1e-6)
