"""Finds, for each blocker of a model, a rewrite with which the framework and TVM both give the right values."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from relayreduce.blockers.look import Blocker, Look, Seen
from relayreduce.blockers.pieces import Cutter, Piece
from relayreduce.blockers.precision import is_within_half_precision
from relayreduce.blockers.splice import spliced, with_inputs_of
from relayreduce.find.context import Context
from relayreduce.formats.rewrite import Rewrite
from relayreduce.graph import Edit, Graph, Kind, Tensor
from relayreduce.graph.model import leaf
from relayreduce.graph.scopes import static_ids
from relayreduce.graph.sizes import symbolic_sizes
from relayreduce.oracle.compare import Outputs, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair

_DEEPEST = 3  # The parts of a rewrite are rewritten in turn, down to this depth.


@dataclass(frozen=True)
class Mended:
    graph: Graph
    words: dict[int, str]  # The key is the position of a blocker all of whose places are rewritten.


class Mender:
    def __init__(self, context: Context, pair: Pair) -> None:
        self._context = context
        self._pair = pair
        self._mode = Mode.STOCK if context.options.stock else Mode.FAST
        self._seen: Seen = {}
        self._rewrites: dict[Hashable, tuple[Piece, Rewrite] | None] = {}

    def look(self, model: Graph) -> list[Blocker]:
        return Look(self._context, self._pair, self.cutter_of(model), self._seen).blockers()

    def cutter_of(self, model: Graph) -> Cutter:
        return Cutter(
            self._context.form, model, self._context.recorder.recorded(self._pair.good, model)
        )

    def mended(self, model: Graph, blockers: Sequence[Blocker], depth: int = _DEEPEST) -> Mended:
        splices = []
        words = {}
        for at, blocker in enumerate(blockers):
            found = []
            for piece in blocker.pieces:
                if (known := self._rewrite_for(model, piece, blocker, depth)) is None:
                    break
                found.append((piece, *known))
            else:
                words[at] = ", or ".join(dict.fromkeys(rewrite.words for _, _, rewrite in found))
                splices += [(piece, alike, rewrite.graph) for piece, alike, rewrite in found]
        return Mended(spliced(model, splices) if splices else model, words)

    def converted(self, model: Graph, blocker: Blocker) -> tuple[str, Graph] | None:
        """Returns the model in a version of its format in which the blocker is gone, and that version's name."""
        piece = blocker.shown_by.graph
        expected = self._expected(piece)
        for name, convert in self._context.form.conversions(piece) if expected else ():
            small = (other := convert(piece)) and with_inputs_of(piece, other)
            if (
                small
                and expected
                and self._is_right(small, expected)
                and self._runs(small, expected)
            ):
                if whole := (other := convert(model)) and with_inputs_of(model, other):
                    return name, whole
        return None

    def _rewrite_for(
        self, model: Graph, piece: Piece, blocker: Blocker, depth: int
    ) -> tuple[Piece, Rewrite] | None:
        if not piece.results:
            return piece, Rewrite(
                "is dropped, since it only checks something",
                Edit(unpin=frozenset([piece.operator])).apply(piece.graph),
            )
        if (folded := self._folded(model, piece)) is not None:
            return piece, folded
        key = piece.form, blocker.loses_shape
        if key not in self._rewrites:
            self._rewrites[key] = None  # A rewrite whose parts hold this very piece leads nowhere.
            self._context.session.listener.progress(f"rewriting {blocker.node.op}", 0, 0)
            if (
                working := next(self._working(piece, depth, blocker.loses_shape), None)
            ) is not None:
                self._rewrites[key] = piece, working
        return self._rewrites[key]

    def _folded(self, model: Graph, piece: Piece) -> Rewrite | None:
        """Returns the results as constants, if no input of the model can change them."""
        rules = self._context.form.rules
        fixed = model.constant_ids if symbolic_sizes(model) else static_ids(model, rules)
        expected = self._expected(piece.graph) if piece.operator in fixed else None
        if expected is None or rules.is_random(model[piece.operator], model):
            return None
        constants = [
            leaf(i, rules.leaf_kinds[-1], Tensor(x))
            for i, x in zip(piece.results, expected, strict=True)
        ]
        return Rewrite("is folded into a constant", Edit(put=constants).apply(piece.graph))

    def _working(self, piece: Piece, depth: int, needs_shape: bool) -> Iterator[Rewrite]:
        """Yields the rewrites that run as they are, and then those that do once their parts are rewritten."""
        if (expected := self._expected(piece.graph)) is None:
            return
        with_parts = []
        for rewrite in self._context.form.rewrites(piece.graph, piece.operator):
            graph = with_inputs_of(piece.graph, rewrite.graph)
            if (
                graph is None
                or any(node.kind is Kind.OTHER for node in graph)
                or not self._is_right(graph, expected)
            ):
                self._detail(piece, rewrite, "the framework does not give the same values")
                continue
            failure = self._context.checker.run(graph, self._pair.bad, self._mode).failure
            self._detail(piece, rewrite, str(failure or "TVM runs it"))
            if self._runs(graph, expected, needs_shape):
                yield replace(rewrite, graph=graph)
            elif rewrite.has_parts and depth:
                with_parts.append(replace(rewrite, graph=graph))
        for rewrite in with_parts:
            blockers = self.look(rewrite.graph)
            inner = self.mended(rewrite.graph, blockers, depth - 1)
            if (
                inner.words
                and self._is_right(inner.graph, expected)
                and self._runs(inner.graph, expected, needs_shape)
            ):
                steps = (f"`{blockers[at].node.op}` {words}" for at, words in inner.words.items())
                yield Rewrite(f"{rewrite.words}, where {' and '.join(steps)}", inner.graph)

    def _detail(self, piece: Piece, rewrite: Rewrite, outcome: str) -> None:
        op = piece.graph[piece.operator].op
        self._context.session.listener.detail(f"if {op} {rewrite.words}: {outcome[:200]}")

    def _expected(self, graph: Graph) -> Outputs | None:
        return next(iter(self._context.checker.run(graph, self._pair.good, self._mode).runs), None)

    def _agree(self, expected: Outputs, runs: Sequence[Outputs]) -> bool:
        return any(
            compare(expected, run, self._context.checker.tolerance).margin <= 1 for run in runs[:1]
        )

    def _is_right(self, graph: Graph, expected: Outputs) -> bool:
        """Tells whether the framework gives the same values for a rewrite, which may round in other places."""
        outputs = self._expected(graph) if self._context.form.types(graph) else None
        return outputs is not None and (
            self._agree(expected, [outputs]) or is_within_half_precision(expected, outputs)
        )

    def _runs(self, graph: Graph, expected: Outputs, needs_shape: bool = False) -> bool:
        outcome = self._context.checker.run(graph, self._pair.bad, self._mode)
        return not (needs_shape and outcome.loses_shape) and self._agree(expected, outcome.runs)
