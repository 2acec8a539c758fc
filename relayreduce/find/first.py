"""Finds the first failure among the functions of a module, and tells the user what was chosen."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from relayreduce.errors import InputError, OptionError, RelayReduceError
from relayreduce.find.context import Context, Question, Subject
from relayreduce.find.find import find
from relayreduce.find.outcome import Found, NotFound, Reason
from relayreduce.find.session import Notes
from relayreduce.graph import Edit
from relayreduce.runners.user_test import UserTest


@dataclass(frozen=True)
class Failing:
    """Holds the failure that a shrink starts from, the functions not yet tried, and any files taken from a script."""

    context: Context
    found: Found
    notes: Notes
    later: Iterator[Subject] = field(default_factory=lambda: iter(()))
    files: Mapping[str, bytes] = field(default_factory=dict)
    likely: Sequence[
        Edit
    ] = ()  # Each edit makes a small piece of the program that was seen to fail.


def first_failure(
    subjects: Iterator[Subject], notes: Notes, earlier: Sequence[NotFound] = ()
) -> Failing:
    """Returns the first failure, or raises. `earlier` holds the answers for functions that were tried before."""
    answers, refusal = list(earlier), None
    for context, question in subjects:
        try:
            outcome = find(context, question)
        except InputError as error:
            if not answers:
                raise
            left_out = f"The function {question.entry} was left out, as {error}"
            remarks = [*answers[0].remarks, left_out]
            answers[0] = replace(answers[0], remarks=remarks, left_out_a_function=True)
            continue
        notes.say(*outcome.notes)
        if isinstance(outcome, Found):
            return Failing(context, outcome, notes, subjects)
        answers.append(outcome)
        refusal = _refusal(context, question, outcome)
    raise refusal or _merged(answers).error()


def _refusal(context: Context, question: Question, outcome: NotFound) -> RelayReduceError | None:
    """Returns an error if the user's test or sides are the likelier reason why nothing fails."""
    if isinstance(test := context.runners.of(question.pairs[0].bad), UserTest):
        return test.rejection() if question.is_as_read else None
    if context.runners.is_only_built(bad := question.pairs[0].bad):
        return OptionError(
            f"side '{bad}': all goes well up to the code generator, and the rest needs a device. "
            "Use the target llvm if the bug shows there too, or a --test that runs on the device"
        )
    is_given = question.is_as_read and question.good is not None and question.bad is not None
    # A side that is given twice in the same words asks whether its results change from run to run.
    is_meant = question.good == question.bad or context.options.repeat > 1
    if is_given and not is_meant and context.runners.are_same(*question.pairs[0]):
        if outcome.reason is Reason.AGREE:
            return OptionError(
                f"the good and the bad side are the same, '{question.pairs[0].bad}' on one TVM, so "
                "nothing was compared"
            )
    return None


def _merged(answers: Sequence[NotFound]) -> NotFound:
    """Merges the answers for a module's functions. The least conclusive answer stands for the whole module."""
    weakest = max(answers, key=lambda answer: answer.reason.value)
    return replace(
        weakest,
        remarks=list(dict.fromkeys(remark for answer in answers for remark in answer.remarks)),
        entries=[entry for answer in answers for entry in answer.entries],
        left_out_a_function=answers[0].left_out_a_function,
        bounds=max(answer.bounds for answer in answers),
    )
