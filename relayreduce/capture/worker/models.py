"""Observes TVM's frontend importers, and saves each model whose format relayreduce can read."""

from __future__ import annotations

import functools
import inspect
import io
import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from relayreduce.capture.messages import Event, Form, Reference
from relayreduce.capture.worker import calls, lineage, record
from relayreduce.capture.worker.hooks import Hooks, Watch, harmless, observe

_traced: dict[int, tuple[Any, Any, Any]] = {}  # A traced module is kept with its model and inputs.


def _is_static(shape: Any) -> bool:
    return all(hasattr(size, "__index__") and int(size) >= 0 for size in shape)


def _onnx(model: Any, *given: Any, **named: Any) -> Form:
    """Saves an ONNX model with the static input shapes and the opset that the importer was given."""
    named = {**dict(zip(("shape", "dtype", "opset"), given)), **named}
    shapes = named.get("shape") or named.get("shape_dict")
    sized = type(model)()
    sized.CopyFrom(model)
    for value in sized.graph.input:
        shape = (shapes or {}).get(value.name)
        if shape is not None and _is_static(shape) and value.type.HasField("tensor_type"):
            dims = value.type.tensor_type.shape.dim
            del dims[:]
            for size in shape:
                dims.add().dim_value = int(size)
    for opset in (x for x in sized.opset_import if x.domain in ("", "ai.onnx")):
        opset.version = named.get("opset") or opset.version
    options = {k: v for k, v in named.items() if k not in ("shape", "shape_dict", "dtype", "opset")}
    return _with_options(
        lineage.new_form(sized.SerializeToString(), ".onnx", is_model=True), options
    )


def _with_options(form: Form, options: Mapping[str, Any]) -> Form:
    """An importer's options become words of a side, unless they are None or empty."""
    given = {name: value for name, value in options.items() if value not in (None, {})}
    plain = {name: x for name, x in given.items() if isinstance(x, (bool, int, str))}
    words = [
        f"importer.{k}={x if isinstance(x, str) else str(x).lower()}" for k, x in plain.items()
    ]
    left_out = [name for name in given if name not in plain]
    return {**form, "words": [*form["words"], *words], "left_out": left_out}


def _keras(model: Any, shape: Any = None, layout: str = "NCHW") -> Form:
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := os.path.join(folder, "model.h5"), include_optimizer=False)
        form = lineage.new_form(Path(path).read_bytes(), ".h5", is_model=True)
    # For an NCHW import, some scripts transpose their tensors and others pass the model's channels-last ones.
    told = [tuple((shape or {}).get(name, ()))[1:] for name in model.input_names]
    owns = [tuple(tensor.shape)[1:] for tensor in model.inputs]
    is_moved = all(
        len(own) != 3 or None in own or new[1:] + new[:1] == own for new, own in zip(told, owns)
    )
    remark = "It feeds channels-last tensors to an import in NCHW, which needs them transposed"
    return {
        **form,
        "words": [f"layout={layout}"],
        "remark": remark if layout == "NCHW" and not is_moved else "",
        "is_channels_first": layout == "NCHW" and is_moved,
    }


def _tensorflow(
    graph: Any, layout: Any = "NHWC", shape: Any = None, outputs: Any = None, *_: Any, **__: Any
) -> Form:
    sized = type(graph)()
    sized.CopyFrom(graph)
    for node in sized.node:
        if node.op == "Placeholder" and _is_static(told := (shape or {}).get(node.name, [None])):
            declared = node.attr["shape"].shape
            declared.Clear()
            for size in told:
                declared.dim.add().size = int(size)
    form = lineage.new_form(sized.SerializeToString(), ".pb", is_model=True)
    ends = outputs or [graph.node[-1].name]  # TVM's importer also defaults to the last node.
    words = [] if layout in (None, "NHWC") else [f"layout={layout}"]
    return {**form, "words": words, "outputs": list(ends)}


def _torch_form(program: Any, words: list[str], options: Mapping[str, Any]) -> Form:
    import torch

    torch.export.save(program, buffer := io.BytesIO())
    form = lineage.new_form(buffer.getvalue(), ".pt2", is_model=True)
    arity = len(program.graph_signature.user_inputs)
    return _with_options({**form, "words": words, "arity": arity}, options)


def _exported(exported_program: Any, **options: Any) -> Form:
    return _torch_form(exported_program, [], options)


def _example(shape: Any, dtype: Any = "float32") -> Any:
    import torch

    name = str(dtype).removeprefix("torch.")
    return torch.ones(list(map(int, shape)), dtype=getattr(torch, name))


def _fx(model: Any, input_info: Any, **options: Any) -> Form:
    import torch

    program = torch.export.export(model, tuple(_example(*info) for info in input_info))
    return _torch_form(program, ["importer=from_fx"], options)


def _torchscript(
    script_module: Any, input_infos: Any, custom_convert_map: Any = None, **options: Any
) -> Form:
    """Exports the model that was traced. Any other TorchScript goes through torch's own converter."""
    import torch
    from torch._export.converter import TS2EPConverter

    if id(script_module) in _traced:
        _, function, examples = _traced[id(script_module)]
        model = function
        if not isinstance(function, torch.nn.Module):
            members = {"forward": lambda self, *inputs: function(*inputs)}
            model = type("Model", (torch.nn.Module,), members)()
        arguments = (examples,) if torch.is_tensor(examples) else tuple(examples)
        program = torch.export.export(model, arguments)
    else:
        kinds = (kind if isinstance(kind[-1], str) else (kind,) for _, kind in input_infos)
        program = TS2EPConverter(script_module, tuple(_example(*kind) for kind in kinds)).convert()
    options["custom_convert_map"] = custom_convert_map
    return _torch_form(program, ["importer=from_pytorch"], options)


def _jit(module: Any) -> None:
    def trace(func: Any, example_inputs: Any = None, *_: Any, **__: Any) -> Watch:
        return Watch(then=lambda made: _traced.update({id(made): (made, func, example_inputs)}))

    observe(module, trace=trace)


_SAVERS: dict[str, Callable[..., Form]] = {
    "relay from_onnx": _onnx,
    "relax from_onnx": _onnx,
    "relay from_keras": _keras,
    "relay from_tensorflow": _tensorflow,
    "relax from_exported_program": _exported,
    "relax from_fx": _fx,
    "relay from_pytorch": _torchscript,
}


# These importers take a model as its format gives it, so the script's own call can import a smaller one.
_OF_WHOLE_MODELS = ("from_onnx", "from_exported_program")


def _imported(ir: str, name: str, /, *given: Any, **named: Any) -> Watch:
    forms = []
    if (keep := _SAVERS.get(f"{ir} {name}")) is not None:
        with harmless(f"saving the model of {name}"):
            forms.append(keep(*given, **named))
    if forms and given and name in _OF_WHOLE_MODELS:
        if step := calls.step_for(given[0], "relay-model" if ir == "relay" else "model"):
            forms.append({**forms[0], "words": [f"importer={step}"], "left_out": []})

    def then(result: Any) -> None:
        if forms:
            lineage.remember(result[0] if isinstance(result, tuple) else result, forms)

    words = [lineage.RELAX_WORD] if ir == "relax" else []
    return Watch(lineage.attempt("import", name, forms, words), then=then)


def _importers(module: Any) -> None:
    """Observes every `from_*` importer, even for unreadable models, as its passes are not the script's own."""
    ir = module.__name__.split(".")[1]
    for name, function in list(vars(module).items()):
        is_own = inspect.isfunction(function) and function.__module__ == module.__name__
        if is_own and name.startswith("from_"):
            observe(module, **{name: functools.partial(_imported, ir, name)})


def _onnxruntime(module: Any) -> None:
    def run(session: Any, output_names: Any, input_feed: Any, *_: Any, **__: Any) -> Watch:
        def then(outputs: Any) -> None:
            inputs = record.store_named(input_feed)
            reference = Reference(inputs=inputs, outputs=record.store_all(outputs))
            record.write(Event(reference=reference))

        return Watch(then=then)

    observe(module.InferenceSession, run=run)


def _onnx_package(_: Any) -> None:
    """Restores `onnx.mapping`, which onnx has dropped but older TVM releases and scripts still use."""
    from relayreduce.formats.onnx.worker.mapping import restore_onnx_mapping

    restore_onnx_mapping()


HOOKS: Hooks = {
    "tvm.rela[xy].frontend.*": _importers,
    "torch.jit": _jit,
    "onnx": _onnx_package,
    "onnxruntime": _onnxruntime,
}
