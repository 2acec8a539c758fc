"""Writes the lines of `repro.py` that parse an ONNX model from its text, and import it."""

from __future__ import annotations

import contextlib
import re

import onnx

from relayreduce.formats.onnx.inference import REJECTIONS
from relayreduce.formats.onnx.reader import read_model
from relayreduce.graph import Kind
from relayreduce.graph.types import tensors_in
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import RELAY
from relayreduce.runners.messages import is_own_step
from relayreduce.runners.python_text import indented, literal, string_literal
from relayreduce.runners.relax.script import binding_kept_weights
from relayreduce.runners.relay.script import binding

_LONGEST_INLINE_TEXT = 12_000
_MAPPING = """\
onnx.mapping = sys.modules["onnx.mapping"] = h = onnx.helper  # This TVM needs what onnx dropped.
h.TENSOR_TYPE_TO_NP_TYPE = {i: h.tensor_dtype_to_np_dtype(i) for i in h.get_all_tensor_dtypes()}"""


def _text_of(model: onnx.ModelProto) -> str:
    """Returns the model in ONNX's text form, or an empty string if that is long or parses to another model."""
    if model.ByteSize() > _LONGEST_INLINE_TEXT:
        return ""
    with contextlib.suppress(onnx.parser.ParseError, KeyError, *REJECTIONS):
        header, _, rest = onnx.printer.to_text(model).partition("\n>\n")
        lines = [line.rstrip() for line in re.sub(r"\) *\n *<", ")\n<", rest).splitlines()]
        text = "\n".join([f"<{' '.join(header[1:].split())}>", *filter(None, lines)])
        parsed = onnx.parser.parse_model("\n".join(indented(text)))
        is_short = len(text) <= _LONGEST_INLINE_TEXT
        if is_short and read_model(parsed)[0].digest == read_model(model)[0].digest:
            return text
    return ""


def model_lines(draft: Draft, model: onnx.ModelProto) -> list[str]:
    if text := _text_of(model):
        line = f"model = onnx.parser.parse_model({string_literal(text)})"
        lines = [line.replace('}\n"""', '}"""')]
    else:
        lines = [f"model = onnx.load({draft.attach(draft.file_name)})"]
    if draft.tvm_has("nd"):
        draft.define(_MAPPING)
    if is_own_step(draft.side.importer):
        return [*lines, f"mod = {draft.own_step(str(draft.side.importer))}(model)"]
    if draft.ir != RELAY:
        importing = f"mod = from_onnx(model{draft.importer_options()})"
        return [*lines, importing, *binding_kept_weights(draft)]
    kinds = (t for n in draft.graph.parameters if n.kind is Kind.INPUT for t in tensors_in(n.type))
    shapes = {name: array.shape for name, array in draft.inputs.items()}
    given = "" if all(kind.is_static for kind in kinds) else f", {literal(shapes)}"
    importing = (
        f"relay.frontend.from_onnx(model{given}{draft.importer_options(freeze_params=True)})"
    )
    if dict(draft.side.importer_options).get("freeze_params", True):
        return [*lines, f"mod, _ = {importing}"]
    return [*lines, f"mod, params = {importing}", binding("params")]
