"""Records a program's intermediate values once on the good side, and reuses them across edits."""

from __future__ import annotations

import re

from relayreduce.cache import Cache
from relayreduce.formats.base import Format
from relayreduce.graph import Edit, Graph, Kind, Tensor, TensorType, Values, leaf
from relayreduce.graph.draws import RANGES, domain_of, draw, generator
from relayreduce.graph.model import digest_of
from relayreduce.graph.scopes import computed_tensors
from relayreduce.oracle.checker import Checker
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Side
from relayreduce.runners.selection import Runners

_KEPT_BYTES = 1 << 30
_RECORDED_AT_ONCE = 1000  # Type inference takes quadratic time in the number of outputs.
_PLAIN = re.compile("bool|u?int(8|16|32|64)|float(16|32|64)")


def _walk(graph: Graph, side: Side, known: Cache[Tensor], recorded: Values) -> dict[int, Tensor]:
    """Adds the `recorded` values to the cache `known`, and returns all of the graph's values that are known."""
    values: dict[int, Tensor] = {}
    identities: dict[int, str] = {}
    scope = "" if graph.is_dataflow else graph.digest  # A call's value depends on the callee.
    for node in graph:
        key = digest_of(
            scope and (scope, node.id), node.label, [identities[i] for i in node.children]
        )
        value = node.value or known.get((side, key))
        if value is None and node.id in recorded:
            value = known.put((side, key), recorded[node.id])
        identities[node.id] = key if value is None else value.digest
        if value is not None:
            values[node.id] = value
    return values


class Recorder:
    def __init__(self, form: Format, runners: Runners, checker: Checker) -> None:
        self._form = form
        self._runners = runners
        self._checker = checker
        # Both caches key a value by its operator and the values of its operands.
        self._known = Cache[Tensor](_KEPT_BYTES, lambda tensor: tensor.array.nbytes)
        self._drawn = Cache[Tensor](_KEPT_BYTES, lambda tensor: tensor.array.nbytes)
        # Each operator of a model may ask for the values in turn. The graph is kept so that its id stays its own.
        self._latest = Cache[tuple[Graph, Values]](1)

    def _wanted(self, graph: Graph) -> dict[int, TensorType | None]:
        """Returns the tensors to record. A dtype that numpy lacks is left out, as it would spoil the recording."""
        kinds = computed_tensors(graph, self._form.types(graph), self._form.rules)
        return {
            i: kind for i, kind in kinds.items() if kind is None or self._is_recorded(kind.dtype)
        }

    def _is_recorded(self, dtype: str) -> bool:
        framework = self._form.frontend.framework
        return bool(_PLAIN.fullmatch(dtype)) or (
            framework is not None and dtype in framework.more_dtypes
        )

    def recorded(self, good: Side, graph: Graph) -> Values:
        """Returns only the intermediate values that a side really computed, and none that were drawn."""
        return self._latest.fetch((good, id(graph)), lambda: (graph, self._recorded(good, graph)))[
            1
        ]

    def _recorded(self, good: Side, graph: Graph) -> Values:
        values: Values = {}
        for side in self._runners.recording_sides(good):
            values = self._recorded_on(side, graph)
            if not values.keys().isdisjoint(self._wanted(graph)):
                break
        return values

    def _recorded_on(self, side: Side, graph: Graph) -> Values:
        wanted = list(self._wanted(graph))
        values = _walk(graph, side, self._known, {})
        if all(node_id in values for node_id in wanted):
            return values
        recorded: dict[int, Tensor] = {}
        step = _RECORDED_AT_ONCE if graph.is_dataflow else len(wanted)
        mode = Mode.STOCK if self._form.host.options.stock else Mode.FAST
        for start in range(0, len(wanted), step):
            part = wanted[start : start + step]
            earlier = recorded.keys() - graph.constant_ids
            cuts = [leaf(node_id, Kind.INPUT, recorded[node_id]) for node_id in earlier]
            outcome = self._checker.run(Edit(put=cuts, outputs=part).apply(graph), side, mode)
            if outcome.failure is None and len(outcome.runs[0]) == len(part):
                recorded |= dict(zip(part, map(Tensor, outcome.runs[0]), strict=True))
        return _walk(graph, side, self._known, recorded)

    def values(self, good: Side, graph: Graph) -> Values:
        """Returns intermediate values, drawing any that no side computes, as the failure then hardly needs them."""
        wanted = self._wanted(graph)
        types = self._form.types(graph)
        if wanted.keys() <= (values := _walk(graph, good, self._drawn, {})).keys():
            return values
        recorded = self.recorded(good, graph)
        drawn = {
            i: draw(
                kind,
                domain_of(graph, i, types, self._form.rules),
                generator(graph[i].label, kind),
                RANGES[0],
            )
            for i, kind in wanted.items()
            if i not in recorded and kind is not None
        }
        return _walk(graph, good, self._drawn, {**recorded, **drawn}) if drawn else recorded
