"""Answers for a whole model: lists its blockers, gives each as a failure to shrink, and writes the workaround."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from relayreduce.blockers.look import Blocker
from relayreduce.blockers.workaround import Workaround
from relayreduce.diagnosis.location import Suspect
from relayreduce.errors import InputError
from relayreduce.find.context import Question
from relayreduce.find.find import find
from relayreduce.find.first import Failing
from relayreduce.find.outcome import Found
from relayreduce.find.session import Notes
from relayreduce.graph import Edit, Graph
from relayreduce.job.first_wrong import first_wrong_part, suspects_of
from relayreduce.job.removal import right_values
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair
from relayreduce.report.blockers import blocker_line
from relayreduce.report.report import BlockerEntry, WorkaroundEntry
from relayreduce.runners.messages import is_own_step

_FOLDER = "workaround"
_USERS_KEPT = (
    3  # An error that follows from a blocker is looked for in this many operators after it.
)


class WholeModel:
    def __init__(self, failing: Failing, pair: Pair) -> None:
        self._failing = failing
        self._context = failing.context
        self._pair = pair
        self._model = replace(failing.found.given, is_as_given=False)
        self._workaround = Workaround(failing.context, pair, self._model)
        self._seen = self._workaround.mender.look(self._model)
        self.blockers: list[Blocker] = []
        self.entries: list[BlockerEntry] = []
        for blocker in self._seen:
            self._add(blocker)

    @staticmethod
    def of(failing: Failing) -> WholeModel | None:
        """Returns None unless a model that can be rewritten fails against its framework, on a build that runs."""
        context = failing.context
        bug = failing.found.bug
        compiler = context.runners.compiler_of(bug.bad)
        if (
            compiler is None
            or not (context.form.rules.is_model and bug.compares_import)
            or bug.rate < 1
        ):
            return None
        if is_own_step(
            bug.bad.importer
        ):  # It may be written for this model, and take no piece of it.
            return None
        if bug.bad.passes_only or context.runners.is_only_built(bug.bad):
            return None
        return WholeModel(failing, Pair(bug.good, compiler.baselines(bug.bad)[0]))

    def _add(self, blocker: Blocker) -> None:
        """Lists a blocker unless it is known, is mere rounding, or lies in an operator of a rewrite."""
        node = blocker.node
        is_known = any(
            (x.node.op, x.bug.symptom) == (node.op, blocker.bug.symptom) for x in self.blockers
        )
        if is_known or blocker.is_rounding or node.id not in self._model.nodes:
            return
        is_listed = self._context.options.all
        message = blocker.bug.symptom.message
        if blocker.loses_shape:
            message = f"Its result loses its shape, and then: {message}"
        suspect = self._suspect(blocker) if is_listed else None
        self.blockers.append(blocker)
        self.entries.append(
            BlockerEntry(node.op, len(blocker.pieces), node.place, message, suspect)
        )
        if is_listed:
            self._context.session.listener.note(f"blocker: {blocker_line(self.entries[-1])}")

    def _suspect(self, blocker: Blocker) -> Suspect | None:
        part = first_wrong_part(self._context, blocker.bug, blocker.shown_by.graph)
        return next(iter(suspects_of(self._context, part or blocker)), None)

    def likely_pieces(self) -> list[Edit]:
        """Returns the pieces that fail as the model does, or else each blocker with the operators that use it."""
        found = self._failing.found
        if found.original.graph is not found.given:  # An undefined part of the model is cut out.
            return []
        symptom = found.bug.symptom
        alike = [
            blocker.shown_by.edit for blocker in self._seen if blocker.bug.symptom.is_like(symptom)
        ]
        return alike or [edit for blocker in self.blockers for edit in self._with_users(blocker)]

    def _with_users(self, blocker: Blocker) -> Iterator[Edit]:
        cutter = self._workaround.mender.cutter_of(self._model)
        kept = [blocker.node.id]
        for _ in range(_USERS_KEPT):
            for user in dict.fromkeys(
                user for i in list(kept) for user in self._model.users[i] if user.id not in kept
            ):
                kept.append(user.id)
                if user.is_operator and (piece := cutter.piece(user.id, kept)):
                    yield replace(piece.edit, key=(blocker.node.id, user.id))

    def failure_of(self, blocker: Blocker) -> Failing | None:
        """Returns a blocker as the failure of its piece."""
        asked = self._failing.found.question
        origin = blocker.node.id if blocker.loses_shape else None
        question = Question(
            blocker.shown_by.graph, [self._pair], *self._pair, fuzzer_log=None, entry=asked.entry
        )
        with contextlib.suppress(InputError):
            if isinstance(found := find(self._context, question), Found):
                found = replace(
                    found,
                    bug=replace(found.bug, origin=origin, is_of_a_piece=True),
                    given=self._failing.found.given,
                )
                return Failing(
                    self._context,
                    found,
                    Notes(self._context.session.listener),
                    files=self._failing.files,
                )
        return None

    def mend(self) -> tuple[WorkaroundEntry | None, dict[str, bytes]]:
        """Looks for a workaround, which may bring more blockers to light. Returns its entry and its file."""
        if not self._seen:
            return None, {}
        workaround = self._workaround
        form = self._context.form
        workaround.search(self._seen, self._add)
        remaining = [f"{x.node.op}: {x.bug.symptom.message}" for x in workaround.remaining]
        remaining += [f"the whole model: {workaround.failure}"] if workaround.failure else []
        name = f"{_FOLDER}/model{form.suffix}" if workaround.passes else ""
        steps = [step.replace("`", "") for step in workaround.steps]
        entry = WorkaroundEntry(
            workaround.passes, steps, name, remaining, workaround.errors_against_float32()
        )
        return entry, {name: form.whole_file(workaround.model)} if name else {}

    def has_no_other_bug(self) -> bool:
        """Tells whether all bad sides give the framework's values, once each blocker is rewritten or cut out."""
        workaround = self._workaround
        model = self.without_blockers()
        if model is None or workaround.failure is not None:
            return False
        self._context.session.listener.progress("looking for more", 0, 0)
        pairs = self._failing.found.question.pairs
        others = dict.fromkeys(
            pair.bad for pair in pairs if pair.bad != self._pair.bad and not pair.bad.passes_only
        )
        is_right = (
            workaround.passes or workaround.failure_on(model, self._pair.bad, Mode.STOCK) is None
        )
        mode = Mode.STOCK if self._context.options.stock else Mode.FAST
        return is_right and all(workaround.failure_on(model, side, mode) is None for side in others)

    def without_blockers(self) -> Graph | None:
        """Returns the rewritten model, with right values in place of each blocker that stays."""
        workaround = self._workaround
        return (
            self._without(workaround.model, workaround.remaining)
            if workaround.remaining
            else workaround.model
        )

    def _without(self, model: Graph, blockers: list[Blocker]) -> Graph | None:
        operators = [piece.operator for blocker in blockers for piece in blocker.pieces]
        repair = right_values(self._context, self._failing.found.bug, model, operators)
        return next(repair.programs(model), None)
