"""Tries each variant of a program on each pair of sides, yields the failures and tallies everything else."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from relayreduce.find.comparisons import Comparison, comparisons
from relayreduce.find.context import Context, Question
from relayreduce.find.reference import is_miscompile
from relayreduce.find.variants import Variant, variants
from relayreduce.graph import Graph
from relayreduce.graph.draws import RANGES
from relayreduce.oracle.compare import Bounds
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.sides import REFERENCE, Pair, Side
from relayreduce.oracle.symptom import MISMATCH, Symptom
from relayreduce.runners.frontend import RELAY

_QUICK_SECONDS = 5  # A check that is quicker than this is retried before giving up on a failure.
_RETRIES = 3
_MOST_OPERATORS_TO_BUILD_OFTEN = 100


@dataclass(frozen=True)
class Sighting:
    """A sighting is a failure that may yet turn out to be the program's own fault."""

    graph: Graph
    pair: Pair
    finding: Finding
    trial: int = 0
    choices: tuple[str, ...] = ()  # Each choice tells the user what relayreduce decided for them.
    other_pairs: tuple[Pair, ...] = ()  # The program was seen to fail on these sides too.


class Tally:
    """Collects what the checks have seen other than failures."""

    def __init__(self) -> None:
        self.agreeing: dict[Pair, Bounds] = {}
        self.has_good_result = False
        self.faults: list[Symptom] = []  # Faults are errors that the program did not cause.
        self.remarks: list[str] = []  # Remarks qualify an answer of "no failure".
        self.notes: list[str] = []  # Notes are shown to the user whatever the answer.

    def remark(self, text: str) -> None:
        if (sentence := text[0].upper() + text[1:]) not in self.remarks:
            self.remarks.append(sentence)


def clean_on_stock_builds(context: Context, question: Question) -> Tally | None:
    """Returns the tally of a small Relay program that stock builds alone show to be clean, and else None.

    A clean program is built whole on every side anyway, so an incremental check would only compile it twice.
    """
    graph = question.graph
    sides = list(dict.fromkeys(side for pair in question.pairs for side in pair))
    compilers = filter(None, map(context.runners.compiler_of, sides))
    if (
        len(graph.operators) > _MOST_OPERATORS_TO_BUILD_OFTEN
        or any(node.value is None for node in graph.leaves)
        or any(compiler.ir != RELAY for compiler in compilers)
    ):
        return None
    for variant, side in itertools.product(variants(context, question, 1), sides):
        context.checker.optimise(variant.graph, side)
    sightings = Sightings(context, question, is_stock=True)
    is_clean = next(iter(sightings), None) is None and not sightings.tally.faults
    return sightings.tally if is_clean else None


class Sightings:
    """Yields failures from incremental checks first, then from stock builds, which see what those checks cannot."""

    def __init__(
        self, context: Context, question: Question, is_stock: bool, retries: bool = True
    ) -> None:
        self._context = context
        self._question = question
        self._is_stock = is_stock
        self._retries = retries  # A failure that shows in some runs only is looked for too.
        self.tally = Tally()
        self._seen: dict[tuple[str, Pair], Finding] = {}  # The key is a digest and a planned pair.
        self._built_whole: list[Side] = []
        self._last_resorts: list[Sighting] = []

    def __iter__(self) -> Iterator[Sighting]:
        """A feature that only some guessed side lacks comes last, since a side that runs may have a bug."""
        lacks = []
        for seen in self._in_order():
            is_lack = seen.finding.symptom is not None and seen.finding.symptom.says_unsupported
            if is_lack and self._question.bad is None and self.tally.agreeing:
                lacks.append(seen)
            else:
                yield seen
        yield from lacks

    def _in_order(self) -> Iterator[Sighting]:
        for mode, trial, draws in self._rounds():
            for variant in variants(self._context, self._question, draws):
                yield from self._of_variant(variant, mode, trial)
            if mode is not Mode.FAST:
                yield from sorted(self._last_resorts, key=lambda s: s.pair.good == s.pair.bad)
                self._last_resorts.clear()
        agreed = next(iter(self.tally.agreeing), None)
        if self._context.runners.own_reference and self._question.good is None and agreed:
            yield from self._against_reference(
                agreed.good if self._question.bad is None else agreed.bad
            )

    def _against_reference(self, side: Side) -> Iterator[Sighting]:
        """Compares one side with the reference, for an operator that every side of TVM gets wrong."""
        context = self._context
        tally = self.tally
        pair = Pair(Side(REFERENCE), side)
        mode = Mode.STOCK if self._is_stock else Mode.FAST
        tried = set[object]()
        for variant in variants(context, self._question, len(RANGES)) if side.is_tvm else ():
            if (
                variant.refusal
                or (tensors := tuple(x.value for x in variant.graph.leaves)) in tried
            ):
                continue
            tried.add(tensors)
            finding = context.checker.observe(variant.graph, *pair, mode)
            if is_miscompile(context, variant.graph, side, finding):
                yield Sighting(variant.graph, pair, finding, choices=variant.choices)
            elif finding.is_healthy:
                self._count(pair, Comparison(pair, finding, ()))
            elif failure := finding.good_failure:
                tally.remark(f"The reference was not compared, as {failure.message}")
            elif finding.symptom == Symptom(MISMATCH):
                tally.remark(
                    "The reference differs, but not by more than rounding or undefined behaviour may explain"
                )
        if (own := context.runners.own_reference) and own.unchecked:
            tally.remark(f"The reference left unchecked: {'; '.join(own.unchecked)}")

    def _with_right_side(self, seen: Sighting, mode: Mode) -> Sighting:
        """Takes the reference as the good side, if it shows that the side that was guessed to be good is wrong."""
        context = self._context
        pair = Pair(Side(REFERENCE), seen.pair.good)
        is_guessed = self._question.good is None and self._question.bad is None and not seen.trial
        is_wrong = seen.finding.symptom is not None and seen.finding.symptom.is_wrong_result
        if is_guessed and is_wrong and context.runners.own_reference:
            finding = context.checker.observe(seen.graph, *pair, mode)
            if is_miscompile(context, seen.graph, pair.bad, finding):
                choice = f"TVM's builds differ, and the reference says that '{pair.bad}' is wrong"
                return Sighting(seen.graph, pair, finding, 0, (*seen.choices, choice), (seen.pair,))
        return seen

    def _rounds(self) -> Iterator[tuple[Mode, int, int]]:
        """Yields the build mode, the trial number, and how many ranges of values to draw from, for each round."""
        yield Mode.STOCK if self._is_stock else Mode.FAST, 0, len(RANGES)
        if not self._is_stock:
            yield Mode.STOCK, 0, 2
        for trial in itertools.count(1) if self._retries else ():
            is_quick = (
                len(self._question.pairs) == 1 and self._context.checker.slowest < _QUICK_SECONDS
            )
            if trial >= max(self._context.options.repeat, _RETRIES if is_quick else 0):
                return
            yield Mode.FRESH, trial, 1

    def _of_variant(self, variant: Variant, mode: Mode, trial: int) -> Iterator[Sighting]:
        if variant.refusal:
            self.tally.remark(f"Some drawn tensors were left out, as with them {variant.refusal}")
            return
        if variant.stands_in:
            self.tally.remark(variant.choices[-1])
        graph = variant.graph
        for planned in self._question.pairs if trial else self._unseen_pairs(graph, mode):
            for compared in comparisons(self._context, self._question, graph, planned, mode, trial):
                self._seen[graph.digest, planned] = compared.finding
                self._count(planned, compared)
                symptom = compared.finding.symptom
                if symptom is not None and not symptom.is_no_finding:
                    seen = Sighting(graph, compared.pair, compared.finding, trial, variant.choices)
                    yield self._with_right_side(seen, mode)
                elif (failure := compared.finding.good_failure) and not failure.is_no_finding:
                    self._on_good_failure(variant, compared.pair, failure, mode)

    def _unseen_pairs(self, graph: Graph, mode: Mode) -> list[Pair]:
        """Returns the pairs still to check, without those that stock builds have compared.

        Where incremental checks agree, a stock build adds only the executor and LLVM's optimiser. So a large program
        gets stock builds on just the first two sides, which cover fused and unfused kernels.
        """
        is_large = mode is Mode.STOCK and len(graph.operators) > _MOST_OPERATORS_TO_BUILD_OFTEN
        pairs = []
        built = self._built_whole
        runners = self._context.runners
        for pair in self._question.pairs:
            seen = self._seen.get((graph.digest, pair))
            if seen is not None and not seen.is_incremental:
                continue
            if is_large and len(built) >= 2 and seen is not None and seen.is_healthy:
                named = " and ".join(f"'{side}'" for side in built)
                self.tally.remark(
                    f"Only {named} were also built whole; --stock does that for every side"
                )
                continue
            pairs.append(pair)
            if is_large:
                built += [side for side in pair if runners.compiler_of(side) and side not in built]
        return pairs

    def _count(self, planned: Pair, compared: Comparison) -> None:
        tally = self.tally
        pair = compared.pair
        finding = compared.finding
        tally.notes += compared.notes
        tally.has_good_result |= finding.good_failure is None
        if pair.good.runner != planned.good.runner:
            tally.remark(f"'{pair.good}' stood in for '{planned.good}'")
        if (problem := finding.symptom or finding.good_failure) is None:
            bounds = finding.difference.bounds if finding.difference else Bounds()
            tally.agreeing[pair] = max(bounds, tally.agreeing.get(pair, bounds))
        elif problem.is_no_finding:
            tally.faults.append(problem)
            side = pair.bad if finding.symptom else pair.good
            tally.remark(f"'{side}' gave no result, through {problem.signature}: {problem.message}")

    def _on_good_failure(self, variant: Variant, pair: Pair, failure: Symptom, mode: Mode) -> None:
        """Keeps a failure of the good side as a last resort, since it is less likely the bug that the user means."""
        (good, bad) = pair
        question = self._question
        is_framework = good.is_framework
        if is_framework and failure.says_unsupported:
            lack = f"'{good}' lacks what this model needs ({failure.message[:200]})"
            self.tally.remark(f"{lack}, so TVM could only be compared with itself")
            return
        is_unasked = question.good is None and question.bad is not None and not is_framework
        swapped = (
            Pair(bad, good),
            f"'{good}' is the side that fails, so it is taken as the bad side",
        )
        alone = Pair(bad, bad), f"'{good}' fails too, in another way, so '{bad}' stands alone"
        for other, choice in [alone] if is_unasked else [swapped, alone]:
            finding = self._context.checker.observe(variant.graph, *other, mode)
            if finding.symptom is not None and not finding.symptom.is_no_finding:
                choices = (*variant.choices, choice)
                self._last_resorts.append(Sighting(variant.graph, other, finding, choices=choices))
                return
        if is_unasked:
            self.tally.remark(f"'{good}', which was not asked for, fails: {failure}")
