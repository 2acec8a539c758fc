"""Takes the measurements that verdicts rest on. Each is taken when a rule first asks for it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from relayreduce.diagnosis.departures import Departure, departures
from relayreduce.diagnosis.noise import FLOATS
from relayreduce.diagnosis.probe import Probe
from relayreduce.diagnosis.undefined import all_flaws
from relayreduce.diagnosis.values import ErrorTable
from relayreduce.graph import Edit, Graph, Kind
from relayreduce.graph.code import Flaw, Severity
from relayreduce.graph.convert import with_dtypes
from relayreduce.graph.types import tensors_in
from relayreduce.oracle.compare import FORM, Bounds, Difference, Outputs, compare

# A run in a wider float still rounds, so it gets this tolerance even if the user allows no difference.
_WIDE_NOISE = {"float64": 1e-12, "float32": 1e-5}
_PACKED = re.compile(r"u?int[24]|float[46]_\w+")


@dataclass(frozen=True)
class WideRun:
    """Holds the result of running the same program in a wider float dtype."""

    dtype: str
    graph: Graph
    difference: Difference
    errors: tuple[float, float]  # Each side's error is measured against the wide good side.

    @property
    def sides_differ(self) -> bool:
        return self.difference.margin > 1


def _worst(probe: Probe, graph: Graph, difference: Difference) -> Departure | None:
    """Returns the first departure that is clearly not rounding, or else the one that exceeds the noise most."""
    seen = []
    for departure in departures(probe, graph, difference):
        if departure.is_clear:
            return departure
        seen.append(departure)
    return max(seen, key=lambda departure: departure.excess, default=None)


class Measurements:
    def __init__(self, probe: Probe, graph: Graph) -> None:
        self.bug = probe.bug
        self._probe = probe
        self._graph = graph

    @cached_property
    def flaws(self) -> Sequence[Flaw]:
        return all_flaws(self._probe, self._graph)

    @property
    def doubt(self) -> str:
        return self._probe.rules.doubt

    @property
    def undefined(self) -> Flaw | None:
        return next((flaw for flaw in self.flaws if flaw.severity is Severity.UNDEFINED), None)

    @cached_property
    def blames_importer(self) -> bool:
        return not self.bug.cures and self._probe.blames_importer(self._graph)

    @cached_property
    def wrong_form(self) -> tuple[int, str] | None:
        """Returns the operator whose wrong shape or dtype an error of a model follows from, and a sentence on it."""
        is_asked = self.bug.symptom.is_error and self.blames_importer
        return ErrorTable(self._probe, self._graph).first_wrong_form() if is_asked else None

    @cached_property
    def open_nan(self) -> str | None:
        """Returns an operator that gets a NaN, if its format does not say what it makes of one."""
        graph = self._graph
        nodes = list(filter(self._probe.rules.leaves_nan_open, graph.operators))
        values = self._probe.record(graph) if nodes and self.bug.compares_import else {}
        for node in nodes:
            arrays = (values[operand].array for operand in node.inputs if operand in values)
            if any((array != array).any() for array in arrays):
                return node.op
        return None

    @cached_property
    def packed_dtype(self) -> str | None:
        """Returns the dtype of an input or output whose elements are smaller than a byte, if there is one."""
        graph = self._graph
        types = self._probe.types(self._graph)
        ends = [*(node.id for node in graph.leaves if node.kind is Kind.INPUT), *graph.outputs]
        dtypes = (tensor.dtype for end in ends for tensor in tensors_in(types.get(end)))
        return next(filter(_PACKED.fullmatch, dtypes), None)

    @cached_property
    def _outputs(self) -> tuple[Outputs, Outputs] | None:
        return self._probe.both_outputs(self._graph)

    @cached_property
    def difference(self) -> Difference | None:
        return self._outputs and compare(*self._outputs, self.bug.tolerance)

    @cached_property
    def departure(self) -> Departure | None:
        return _worst(self._probe, self._graph, self.difference) if self.difference else None

    @cached_property
    def wide(self) -> WideRun | None:
        """Returns the run in a wider float, or None if the program cannot really run in one on both sides."""
        return next(filter(None, map(self._run_in, _WIDE_NOISE)), None)

    @cached_property
    def wide_departure(self) -> Departure | None:
        if self.wide is None or not self.wide.sides_differ:
            return None
        return _worst(self._probe, self.wide.graph, self.wide.difference)

    def _run_in(self, dtype: str) -> WideRun | None:
        probe = self._probe
        graph = self._graph
        narrower = list(FLOATS)[: list(FLOATS).index(dtype)]

        def is_narrow(program: Graph) -> bool:
            kinds = probe.types(program).values()
            return any(tensor.dtype in narrower for kind in kinds for tensor in tensors_in(kind))

        widening = Edit(put=with_dtypes(graph, dict.fromkeys(narrower, dtype), probe.rules))
        wide = widening.apply(graph)
        if not is_narrow(graph) or not probe.types(wide) or is_narrow(wide):
            return None
        if self._outputs is None or (outputs := probe.both_outputs(wide)) is None:
            return None
        given = self.bug.tolerance
        exact = outputs[0]
        # The run in the wider float is held to the tolerance of the unwidened program.
        rtol, atol, _ = self.difference.bounds if self.difference else Bounds()
        tolerance = replace(given, rtol=max(rtol, _WIDE_NOISE[dtype]), atol=atol)
        difference = compare(*outputs, tolerance)
        if FORM in difference.traits or any(array.dtype.name in narrower for array in exact):
            return None
        good, bad = (
            compare(exact, widened, replace(given, rtol=rtol, atol=atol)).margin
            for side in self._outputs
            for widened in [[x.astype(e.dtype) for x, e in zip(side, exact, strict=False)]]
        )
        return WideRun(dtype, wide, difference, (good, bad))

    @cached_property
    def third_opinion(self) -> tuple[str, bool, bool] | None:
        """Returns an independent implementation's name, and whether it agrees with the good and the bad side."""
        opinion = self._probe.reference(self._graph)
        if opinion is None or self._outputs is None:
            return None
        with_good, with_bad = (self._probe.margin(opinion[1], side) <= 1 for side in self._outputs)
        return opinion[0], with_good, with_bad
