"""Finds every blocker of a model at one look: each form of an operator runs alone, on the framework's values."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from relayreduce.blockers.pieces import Cutter, Piece
from relayreduce.blockers.precision import is_within_half_precision, relative_error
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.verdict import ROUNDING, UNDEFINED, weigh
from relayreduce.find.context import Context
from relayreduce.graph import Node
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import compare
from relayreduce.oracle.runs import Mode, Outcome
from relayreduce.oracle.sides import Pair
from relayreduce.oracle.symptom import MISMATCH, Symptom

# For each form of a piece, this holds how it fails, and whether its import loses the shape of a result.
Seen = dict[Hashable, tuple[Symptom | None, bool]]


@dataclass
class Blocker:
    """A blocker is one way in which one kind of operator fails, wherever the model has it."""

    node: Node  # This is the first place that has it.
    bug: Bug
    shown_by: Piece  # For a lost shape, this piece also holds the operator that needs the shape.
    is_rounding: bool = False
    error: float = 0.0  # Rounding puts the result off by this share of its largest value.
    pieces: list[Piece] = field(default_factory=list)  # Each place has a piece.

    @property
    def loses_shape(self) -> bool:
        return self.shown_by.operator != self.node.id


class Look:
    def __init__(self, context: Context, pair: Pair, cutter: Cutter, seen: Seen) -> None:
        """`seen` holds what earlier looks have measured on the same sides, and gets what this one measures."""
        self._context = context
        self._pair = pair
        self._mode = Mode.STOCK if context.options.stock else Mode.FAST
        self._seen = seen
        self._kinds: dict[Hashable, Blocker | None] = {}
        self.cutter = cutter

    def blockers(self) -> list[Blocker]:
        """Returns the blockers in the model's order. What the importer folds is tried with its user."""
        cutter = self.cutter
        operators = cutter.operators
        for node in operators:
            if node.id not in cutter.folded or node.id in cutter.model.outputs:
                self._context.session.listener.progress(
                    "trying each operator", len(operators), len(self._seen)
                )
                self._examine(node.id)
        return [blocker for blocker in self._kinds.values() if blocker is not None]

    def _run(self, piece: Piece) -> Outcome:
        return self._context.checker.run(piece.graph, self._pair.bad, self._mode)

    def _measured(self, piece: Piece | None) -> tuple[Symptom | None, bool]:
        """Returns how a piece fails, and whether its import loses the shape of a result."""
        if piece is None or self.cutter.lacks_size(piece):
            return None, False
        if piece.form not in self._seen:
            outcome = self._run(piece)
            symptom = outcome.failure
            if symptom is None and piece.results and outcome.runs:
                expected = [self.cutter.values[result].array for result in piece.results]
                difference = compare(expected, outcome.runs[0], self._context.checker.tolerance)
                if difference.margin > 1:
                    symptom = Symptom(MISMATCH, message=difference.description)
            is_finding = symptom is not None and not symptom.is_no_finding
            self._seen[piece.form] = symptom if is_finding else None, outcome.loses_shape
        return self._seen[piece.form]

    def _examine(self, operator: int) -> None:
        cutter = self.cutter
        while True:
            piece = cutter.piece(operator)
            symptom, loses_shape = self._measured(piece)
            if loses_shape:
                cutter.shapeless.add(operator)
            if piece is None or symptom is None:
                return
            culprit, shown_by = self._culprit(piece, symptom)
            if not self._count(culprit, shown_by, self._measured(shown_by)[0] or symptom):
                return
            cutter.blocked.add(culprit.operator)
            if culprit.operator == operator:
                return

    def _culprit(self, piece: Piece, symptom: Symptom) -> tuple[Piece, Piece]:
        """Returns the pieces of the operator at fault and of the failure. The fault may lie in an operand."""
        cutter = self.cutter
        for node in piece.graph.operators[:-1]:
            if (own := cutter.piece(node.id)) is None:
                continue
            if node.id in cutter.folded and self._measured(own)[0] in (symptom, Symptom(MISMATCH)):
                return own, own
        for node in piece.graph.operators[:-1]:
            if node.id in cutter.shapeless and (own := cutter.piece(node.id)):
                with_shape = replace(cutter, blocked={*cutter.blocked, node.id}).piece(
                    piece.operator
                )
                if self._measured(with_shape)[0] != symptom:
                    return own, piece
        return piece, piece

    def _count(self, culprit: Piece, shown_by: Piece, symptom: Symptom) -> bool:
        """Adds a place to its blocker. Returns False if the failure is none of the model's."""
        node = self.cutter.model[culprit.operator]
        kind = node.op, symptom
        if kind not in self._kinds:
            self._kinds[kind] = self._confirmed(node, shown_by, symptom)
        if (blocker := self._kinds[kind]) is not None:
            blocker.pieces.append(culprit)
        return blocker is not None

    def _confirmed(self, node: Node, piece: Piece, symptom: Symptom) -> Blocker | None:
        """A failure counts if the framework runs the piece, and it stays with the operators and weights before it."""
        context = self._context
        bug = Bug(*self._pair, symptom, self._mode)
        wider = self.cutter.piece(piece.operator, self.cutter.makers(piece), feeds_weights=False)
        if symptom.is_error and self._measured(wider)[0] is None:
            return None
        finding = context.checker.observe(piece.graph, *self._pair, self._mode, symptom)
        if finding.symptom != symptom:
            return None
        if symptom.kind != MISMATCH:
            return Blocker(node, bug, piece)
        probe = context.probe(bug)
        if (outputs := probe.both_outputs(piece.graph)) and is_within_half_precision(*outputs):
            return Blocker(node, bug, piece, True, relative_error(*outputs))
        verdict = weigh(Measurements(probe, piece.graph)).name
        return None if verdict == UNDEFINED else Blocker(node, bug, piece, verdict == ROUNDING)
