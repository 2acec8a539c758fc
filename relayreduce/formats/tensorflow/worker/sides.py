"""Runs a graph in TensorFlow and imports it into Relay."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow.compat.v1 as tf
from tvm import relay

from relayreduce.formats.tensorflow.worker.control_flow import full
from relayreduce.runners.messages import Built, ImportChoice
from relayreduce.runners.worker.steps import imported_by
from relayreduce.workers.remote.messages import Arrays, Outputs


def tensorflow_session(model: tuple[Any, list[str]]) -> Built:
    graph, outputs = model
    with tf.Graph().as_default() as live:  # Importing mutates a GraphDef, so a copy is used.
        tf.import_graph_def(tf.GraphDef.FromString(graph.SerializeToString()), name="")

    def run(inputs: Arrays, times: int) -> list[Outputs]:
        fetches = list(map(full, outputs))
        feeds = {f"{name}:0": array for name, array in inputs.items()}
        with tf.Session(graph=live) as session:
            return [list(map(np.asarray, session.run(fetches, feeds))) for _ in range(times)]

    return run


def tensorflow_to_relay(
    model: Any, inputs: Arrays, layout: str | None, choice: ImportChoice
) -> tuple[Any, Arrays]:
    graph, outputs = model
    shapes = {name: array.shape for name, array in inputs.items()}
    module, weights = imported_by(
        relay.frontend.from_tensorflow, choice, graph, layout or "NHWC", shapes, outputs
    )
    # The importer adds the whole prelude, on which opt_level 0 would spend minutes.
    return relay.transform.RemoveUnusedFunctions()(module), weights
