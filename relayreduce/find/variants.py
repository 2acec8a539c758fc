"""Completes a program with drawn tensors and bound constants, the likeliest choices first."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

from relayreduce.errors import InputError
from relayreduce.find.context import Context, Question
from relayreduce.graph import Edit, Graph, Kind
from relayreduce.graph.draws import RANGES, UNKNOWN_SIZE, drawn
from relayreduce.graph.types import tensors_in


@dataclass(frozen=True)
class Variant:
    graph: Graph
    choices: tuple[str, ...]  # Each choice tells the user what relayreduce decided for them.
    refusal: str = ""  # A refusal says why the program is not valid on these tensors.
    stands_in: bool = False  # A stand-in is a smaller form of the program, as its last choice says.


def _completed(context: Context, question: Question, draws: int) -> Iterator[Variant]:
    graph, form, seed = question.graph, context.form, context.options.seed
    missing = [node for node in graph.leaves if node.value is None]
    starts = [len(graph.parameters)]  # Parameters from each start on are bound as constants.
    attempts = list(range(len(RANGES)))
    if not question.knows_constants and Kind.CONSTANT in form.rules.leaf_kinds:
        starts = list(dict.fromkeys([*starts, min(1, *starts), 0]))
    may_bind = len(starts) > 1
    if question.fuzzer_log is not None and question.fuzzer_log.draws_its_tensors:
        starts = [min(1, starts[0])] if may_bind else starts
        attempts.sort(key=lambda attempt: RANGES[attempt] != (0, 1))
    for attempt, first_bound in itertools.product(attempts[: draws if missing else 1], starts):
        filled = drawn(graph, missing, form.types(graph), form.rules, seed, attempt)
        variant = Edit(put=filled).apply(graph)
        bound = [replace(node, kind=Kind.CONSTANT) for node in variant.parameters[first_bound:]]
        choices = []
        if missing:
            low, high = RANGES[attempt]
            choices.append(
                f"drew {len(missing)} missing tensors from [{low:g}, {high:g}] with seed {seed}"
            )
        if any(not tensor.is_static for node in missing for tensor in tensors_in(node.type)):
            choices.append(
                f"took {UNKNOWN_SIZE} for each size that the program leaves open (see --dim)"
            )
        if may_bind:
            which = "all parameters but the first" if first_bound else "all parameters"
            choices.append(f"bound {which if bound else 'no parameter'} as constants")
        variant = Edit(put=bound).apply(variant)
        yield Variant(form.as_given(variant) if question.is_as_read else variant, tuple(choices))


def variants(context: Context, question: Question, draws: int) -> Iterator[Variant]:
    """Yields variants for `draws` ranges of values, and for all ranges if the program is valid on none of those."""
    record = functools.partial(context.recorder.recorded, question.pairs[0].good)
    refusals = []
    for count in dict.fromkeys([draws, len(RANGES)]):
        has_valid = False
        for variant in _completed(context, question, count):
            flaws = context.form.rules.flaws(variant.graph, record)
            if fatal := [flaw.text for flaw in flaws if flaw.is_fatal]:
                refusals.append("; relayreduce ".join([fatal[0], *variant.choices[:1]]))
                yield replace(variant, refusal=fatal[0])
                continue
            has_valid, warnings = True, (f"warning: {flaw.text}" for flaw in flaws)
            yield replace(variant, choices=(*variant.choices, *warnings))
            for smaller, change in context.form.stand_ins(variant.graph):
                yield Variant(smaller, (*variant.choices, change), stands_in=True)
        if has_valid:
            return
    raise InputError(f"the program is at fault, not TVM: {refusals[0]}")
