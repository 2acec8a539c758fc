"""Runs a drawn call on the reference, on TVM and on its twins."""

import contextlib
import pickle
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx

from differential.drawing import is_float
from relayreduce import Listener, RelayReduceError
from relayreduce.find.case import Case
from relayreduce.find.context import subjects_of
from relayreduce.find.reference import is_miscompile
from relayreduce.find.session import open_session
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Tensor
from relayreduce.graph.operations import UncheckedError, UndefinedError
from relayreduce.options import Options
from relayreduce.oracle.runs import Effort, Mode
from relayreduce.oracle.sides import REFERENCE, Side
from relayreduce.oracle.symptom import COMPILE_ERROR
from relayreduce.reference.evaluator import Evaluation

TVM, TORCH, ONNXRUNTIME = "TVM", "torch", "onnxruntime"
# The stand-in is the side `onnx.reference`, which refuses a result that onnxruntime contradicts.
STAND_IN, UNDOUBTED = "the stand-in", "onnx.reference"
_OPSET = 22
_EFFORT = Effort(Mode.FAST, 60)


@dataclass
class Observation:
    """Holds what the others gave for one call. A result is an array, or why there is none."""

    rejection: str = ""  # TVM does not take the call at all.
    reading: tuple = ()  # The reference needs the graph, the rules and the types.
    results: dict = field(default_factory=dict)  # Each name has one result for each round.


def _holding(graph, arrays):
    put = [node.holding(Tensor(arrays[node.name])) for node in graph.parameters]
    return Edit(put=put).apply(graph)


def _refuse(node, operands):
    raise UncheckedError


def reference_result(reading, arrays):
    graph, rules, types = reading
    evaluation = Evaluation(_holding(graph, arrays), rules, types, _refuse)
    try:
        return evaluation.outputs()[0]
    except (UncheckedError, UndefinedError) as lack:
        return "; ".join(evaluation.unchecked) or str(lack)


def _onnx_model(call):
    op, inputs, attributes = call.onnx_twin
    helper = onnx.helper
    names = [x if isinstance(x, str) else f"fixed{at}" for at, x in enumerate(inputs)]
    given = dict(zip(names, inputs, strict=True))
    fixed = [
        onnx.numpy_helper.from_array(np.asarray(x), name)
        for name, x in given.items()
        if not isinstance(x, str)
    ]
    parameters = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in call.rounds[0].items()
    ]
    node = helper.make_node(op, names, ["y"], **attributes)
    graph = helper.make_graph([node], "twin", parameters, [onnx.ValueInfoProto(name="y")], fixed)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", _OPSET)])
    return onnx.shape_inference.infer_shapes(model).SerializeToString()


class Observer:
    def __init__(self, session, pythons, torch):
        self._session = session
        self._pythons = pythons
        self._torch = torch

    def observe(self, call):
        try:
            context, question = self._subject(call)
        except RelayReduceError as error:
            return Observation(rejection=str(error))
        graph = question.graph
        reading = (graph, context.form.rules, dict(context.form.types(graph)))
        results = {TVM: self._on_side(context, graph, question.pairs[0].good, call)}
        if call.torch_twin:
            results[TORCH] = self._in_torch(call)
        if call.onnx_twin:
            results |= self._in_onnx(call)
        return Observation(reading=reading, results=results)

    def is_filed(self, call, arrays):
        """Tells whether relayreduce would call TVM's difference from the reference a bug."""
        context, question = self._subject(call)
        graph = _holding(question.graph, arrays)
        side = question.pairs[0].good
        finding = context.checker.observe(graph, Side(REFERENCE), side, Mode.FAST)
        return is_miscompile(context, graph, side, finding)

    def on_stock(self, call, arrays):
        """Returns what a whole build gives. The other runs skip LLVM's optimiser."""
        context, question = self._subject(call)
        graph = _holding(question.graph, arrays)
        return context.runners.run(graph, question.pairs[0].good, Effort(Mode.STOCK, 60)).runs[0][0]

    def _subject(self, call):
        level = "O1" if call.op.startswith("qnn.") else "O0"  # Level 0 does not lower these.
        side = level if call.is_relay else "pipeline=default"
        options = Options(jobs=1, python=self._pythons[call.release], good=side, bad=side)
        return self._read(call.program.encode(), call, options)

    def _read(self, data, call, options):
        case = Case.of(Source("drawn", data), call.rounds[0], {}, options)
        return next(subjects_of(case, options, self._session, lambda note: None))

    def _on_side(self, context, graph, side, call):
        results = []
        for arrays in call.rounds:
            outcome = context.runners.run(_holding(graph, arrays), side, _EFFORT)
            results.append(str(outcome.failure) if outcome.failure else outcome.runs[0][0])
            is_unbuilt = outcome.failure is not None and outcome.failure.kind == COMPILE_ERROR
            if is_unbuilt and context.runners.compiler_of(side) is not None:
                return [results[-1]] * len(call.rounds)
        return results

    def _in_torch(self, call):
        facts = {name: str(x) if isinstance(x, str) else x for name, x in call.facts.items()}
        pickle.dump((call.torch_twin, facts, call.rounds), self._torch.stdin)
        self._torch.stdin.flush()
        return pickle.load(self._torch.stdout)

    def _in_onnx(self, call):
        options = Options(jobs=1, good=ONNXRUNTIME, bad=ONNXRUNTIME)
        try:
            context, question = self._read(_onnx_model(call), call, options)
        except RelayReduceError as error:
            return {ONNXRUNTIME: [str(error)] * len(call.rounds)}
        graph = question.graph
        results = self._on_side(context, graph, Side(ONNXRUNTIME), call)
        if not isinstance(results[0], str):
            return {ONNXRUNTIME: results}
        variants = (_holding(graph, arrays) for arrays in call.rounds)
        opinions = (context.runners.reference(Side(ONNXRUNTIME), x) for x in variants)
        return {
            STAND_IN: self._on_side(context, graph, Side(UNDOUBTED), call),
            UNDOUBTED: [opinion[1][0] if opinion else "it fails" for opinion in opinions],
        }


def in_dtype(result, dtype):
    """Rounds a twin's result to the call's dtype, since a twin may compute in a wider one."""
    with np.errstate(all="ignore"):
        is_lost = is_float(result.dtype) and not is_float(dtype) and not np.isfinite(result).all()
        return result if is_lost else result.astype(dtype)


@contextlib.contextmanager
def observer(pythons, with_torch):
    command = [with_torch, "-I", Path(__file__).with_name("in_torch.py")]
    with (
        open_session(Options(jobs=1), Listener()) as session,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as torch,
    ):
        yield Observer(session, pythons, torch)
