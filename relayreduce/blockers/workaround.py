"""Rewrites a whole model until stock TVM gives the framework's values for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

from relayreduce.blockers.look import Blocker
from relayreduce.blockers.mending import Mender
from relayreduce.blockers.precision import allowed_error, half_dtype_of, in_float32, relative_error
from relayreduce.blockers.splice import inputs_of
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.compare import Outputs, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import Pair, Side
from relayreduce.oracle.symptom import MISMATCH, Symptom

_MOST_ROUNDS = 5  # A blocker can hide others, which only the next round sees.
_AS_EXACT = 2  # TVM may be this many times as far from the result in float32 as the framework is.


class Workaround:
    def __init__(self, context: Context, pair: Pair, model: Graph) -> None:
        self._context = context
        self._pair = pair
        self._original = model
        self.mender = Mender(context, pair)
        self.model = model
        self.steps: list[str] = []
        self.remaining: list[Blocker] = []
        self.failure: Symptom | None = None  # The rewritten model fails so on a stock build.

    def search(self, blockers: Sequence[Blocker], on_blocker: Callable[[Blocker], None]) -> None:
        """`blockers` are those of the original. `on_blocker` gets each further one that they have hidden."""
        has_converted = False
        for _ in range(_MOST_ROUNDS):
            self.remaining = [blocker for blocker in blockers if not blocker.is_rounding]
            before = self.model
            self._rewrite(self.remaining)
            if self.model is before and self.remaining and not has_converted:
                has_converted = self._convert(self.remaining[0])
            if self.model is before:
                break
            blockers = self.mender.look(self.model)
            for blocker in blockers:
                on_blocker(blocker)
        self.remaining = [blocker for blocker in blockers if not blocker.is_rounding]
        if not self.remaining:
            self._mend_precision([blocker for blocker in blockers if blocker.is_rounding])

    def _rewrite(self, blockers: Sequence[Blocker]) -> None:
        mended = self.mender.mended(self.model, blockers)
        self.model = mended.graph
        for at, words in mended.words.items():
            count = len(blockers[at].pieces)
            self.steps.append(
                f"`{blockers[at].node.op}` {words}" + f" ({count} places)" * (count > 1)
            )

    def _convert(self, blocker: Blocker) -> bool:
        if (found := self.mender.converted(self.model, blocker)) is not None:
            name, self.model = found
            self.steps.append(f"The model is converted to {name}, for `{blocker.node.op}`")
        return found is not None

    def _mend_precision(self, blockers: Sequence[Blocker]) -> None:
        """Rewrites the operator that loses most digits if the model needs it, and then all the others."""
        worst = sorted(blockers, key=lambda blocker: -blocker.error)
        self._context.session.listener.progress("running the rewritten model", 0, 0)
        unmended = self.model, list(self.steps)
        for chosen in filter(None, [worst[:1], worst * (len(worst) > 1)]):
            if self.failure_on(self.model, self._pair.bad, Mode.STOCK) != Symptom(MISMATCH):
                break
            self.model, self.steps = unmended[0], list(unmended[1])
            self._rewrite(chosen)
        self.failure = self.failure_on(self.model, self._pair.bad, Mode.STOCK)

    @property
    def _quick_mode(self) -> Mode:
        return Mode.STOCK if self._context.options.stock else Mode.FAST

    @property
    def passes(self) -> bool:
        names = [[node.name for node in inputs_of(model)] for model in (self.model, self._original)]
        is_rewritten = self.model is not self._original and names[0] == names[1]
        return is_rewritten and not self.remaining and self.failure is None

    def _outputs(self, model: Graph, side: Side, mode: Mode) -> Outputs | None:
        return next(iter(self._context.checker.run(model, side, mode).runs), None)

    @cached_property
    def _expected(self) -> Outputs | None:
        return self._outputs(self._original, self._pair.good, self._quick_mode)

    @cached_property
    def _exact(self) -> Outputs | None:
        """Returns the result in float32, for a model in reduced precision."""
        is_reduced = half_dtype_of(self._context, self._original) is not None
        return in_float32(self._context, self._pair.good, self._original) if is_reduced else None

    def failure_on(self, model: Graph, side: Side, mode: Mode) -> Symptom | None:
        """Compares a rewritten model with what the framework gives for the original."""
        outcome = self._context.checker.run(model, side, mode)
        if outcome.failure is not None:
            return outcome.failure
        if self._expected is None or not outcome.runs:
            return Symptom(MISMATCH, message="there is no result to compare")
        outputs = outcome.runs[0][: len(self._expected)]
        difference = compare(self._expected, outputs, self._context.checker.tolerance)
        if difference.margin <= 1 or self._is_as_exact(self._expected, outputs):
            return None
        return Symptom(MISMATCH, message=difference.description)

    def _is_as_exact(self, expected: Outputs, outputs: Outputs) -> bool:
        """In reduced precision, a result is right if half of its digits are, or about as many as the framework's."""
        options = self._context.options
        dtype = half_dtype_of(self._context, self._original)
        if dtype is None or options.rtol is not None or options.atol is not None:
            return False
        if [x.dtype for x in expected] != [x.dtype for x in outputs]:
            return False
        if relative_error(expected, outputs) <= allowed_error(dtype):
            return True
        if self._exact is None:
            return False
        own = relative_error(self._exact, expected)
        return own < 1 and relative_error(self._exact, outputs) <= _AS_EXACT * own

    def errors_against_float32(self) -> dict[str, float]:
        """Returns each side's largest error as a share of the largest value, for a model in reduced precision."""
        if self._exact is None or self.remaining:
            return {}
        runs = {
            self._pair.good.runner: self._expected,
            "TVM": self._outputs(self._original, self._pair.bad, self._quick_mode),
            "TVM with the workaround": self._outputs(self.model, self._pair.bad, Mode.STOCK)
            if self.passes
            else None,
        }
        errors = {
            name: relative_error(self._exact, run) for name, run in runs.items() if run is not None
        }
        return {name: float(f"{error:.2g}") for name, error in errors.items() if error < math.inf}
