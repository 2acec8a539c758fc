#!/usr/bin/env python3
"""Splice the core of an ONNX bug into the middle of a real network.

Usage: splice_onnx.py NETWORK.onnx INPUTS.npz CASE_DIR CORE_DIR OUT_DIR
CORE_DIR holds the bug of CASE_DIR as reduced.onnx and inputs.npz.
"""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import onnx
import onnx.version_converter
import onnxruntime
from onnx import helper, numpy_helper


def middle_value(network, inputs):
    """The name and the value of a large float tensor that an Add halfway through computes."""
    sums = [node.output[0] for node in network.graph.node if node.op_type == "Add"]
    names, probe = sums[len(sums) // 2 :][:8], onnx.ModelProto()
    probe.CopyFrom(network)
    probe.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    values = onnxruntime.InferenceSession(probe.SerializeToString()).run(names, inputs)
    return next((n, v) for n, v in zip(names, values) if v.dtype == "float32" and v.size > 1000)


def splice(network, inputs, core, core_inputs):
    rng, nodes = np.random.default_rng(0), []
    outputs = onnxruntime.InferenceSession(core.SerializeToString()).run(None, core_inputs)
    core = onnx.compose.add_prefix(core, "core/")

    def constant(array):
        name = f"splice/c{len(network.graph.initializer)}"
        network.graph.initializer.append(numpy_helper.from_array(np.asarray(array), name))
        return name

    def apply(op, *operands, name=None, **attrs):
        nodes.append(helper.make_node(op, operands, [name or f"splice/t{len(nodes)}"], **attrs))
        return nodes[-1].output[0]

    name, value = middle_value(network, inputs)
    at = next(at for at, node in enumerate(network.graph.node) if name in node.output)
    network.graph.node[at].output[0] = "splice/before"
    first = apply("Gather", apply("Reshape", "splice/before", constant([-1])), constant(0))
    near_one = apply("Cos", apply("Mul", first, constant(np.float32(0.01))))
    for key, array in core_inputs.items():  # through the network, so that nothing folds the core
        apply("Mul", constant(array), near_one, name=f"core/{key}")
    nodes += core.graph.node
    network.graph.initializer.extend(core.graph.initializer)
    flat = apply("Reshape", core.graph.output[0].name, constant([1, -1]))
    mixing = rng.normal(size=(outputs[0].size, value.shape[-1])) / np.abs(outputs[0]).max()
    apply("Add", "splice/before", apply("MatMul", flat, constant(mixing.astype("f"))), name=name)
    whole = [*network.graph.node[: at + 1], *nodes, *network.graph.node[at + 1 :]]
    del network.graph.node[:]
    network.graph.node.extend(whole)


def main(network_file, inputs_file, case, core_folder, out):
    network, core = onnx.load(network_file), onnx.load(core_folder / "reduced.onnx")
    if network.opset_import[0].version < core.opset_import[0].version:
        network = onnx.version_converter.convert_version(network, core.opset_import[0].version)
    splice(network, dict(np.load(inputs_file)), core, dict(np.load(core_folder / "inputs.npz")))
    onnx.checker.check_model(network)
    out.mkdir(parents=True, exist_ok=True)
    onnx.save(network, out / "bug.onnx")
    shutil.copy(inputs_file, out / "inputs.npz")
    count = sum(node.op_type not in ("Constant", "Identity") for node in network.graph.node)
    key = json.loads((case / "case.json").read_text()) | {"ops": count}
    (out / "case.json").write_text(json.dumps(key, indent=1) + "\n")
    print(f"{out.name}: {count} operators")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
