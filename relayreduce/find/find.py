"""Answers whether a program fails on any pair of sides. It prints nothing, and changes only the caches."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from relayreduce.diagnosis.hazards import DIVISIONS
from relayreduce.diagnosis.measurements import Measurements
from relayreduce.diagnosis.probe import prefix_for
from relayreduce.diagnosis.undefined import defined_part, find_undefined
from relayreduce.diagnosis.verdict import NO_BUGS, UNDECIDED, weigh
from relayreduce.errors import InputError
from relayreduce.find.context import Context, Question
from relayreduce.find.outcome import Found, NotFound, Reason, state_of
from relayreduce.find.recorded import recorded_first, why_unseen
from relayreduce.find.sightings import Sighting, Sightings, Tally, clean_on_stock_builds
from relayreduce.graph import Edit, Graph, Kind, Tensor
from relayreduce.graph.model import post_order
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Bounds
from relayreduce.oracle.finding import Finding
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.symptom import (
    BUILD_FAULT,
    MISMATCH,
    NONDETERMINISTIC,
    TEST,
    Symptom,
)


def find(context: Context, question: Question, is_stock: bool = False) -> Found | NotFound:
    """Looks for a failure. With `is_stock`, or with `--stock`, every check is a stock build."""
    is_stock = is_stock or context.options.stock
    if context.session.expects_no_failure and not is_stock:
        if (tally := clean_on_stock_builds(context, question)) is not None:
            return _not_found(context, question, tally)
    sightings = Sightings(context, question, is_stock)
    for sighting in recorded_first(context, question, sightings, sightings.tally):
        if (found := _vetted(context, question, sighting, sightings.tally)) is not None:
            return found
    return _not_found(context, question, sightings.tally)


def find_bug_behind(context: Context, question: Question) -> Found | None:
    """Looks for a failure that is TVM's fault, where the first one was not.

    A difference may be rounding in one output and a miscompile in another, so each is judged alone.
    """
    sightings = Sightings(context, question, context.options.stock, retries=False)
    judged: set[object] = set()
    for sighting in sightings:
        for part in _by_output(context, sighting, judged):
            found = _vetted(context, question, part, sightings.tally, measures_rate=False)
            if found is not None and _is_bug(context, found):
                found = _vetted(context, question, part, sightings.tally)
                return found and replace(found, given=sighting.graph)
    return None


def _by_output(context: Context, sighting: Sighting, judged: set[object]) -> Iterator[Sighting]:
    """Yields the sighting for each output that differs alone, and then whole, unless its results are `judged`."""
    graph = sighting.graph
    checker = context.checker
    if sighting.finding.symptom != Symptom(MISMATCH):
        yield sighting
        return
    mode = Mode.FAST if sighting.finding.is_incremental else Mode.STOCK

    def results_of(part: Graph) -> object:
        runs = (checker.run(part, side, mode).runs[0] for side in sighting.pair)
        return tuple(Tensor(array).digest for run in runs for array in run)

    if results_of(graph) in judged:
        return
    parts = [prefix_for(graph, [output]) for output in graph.outputs] if graph.outputs[1:] else []
    for part in [*parts, graph]:
        finding = sighting.finding if part is graph else checker.observe(part, *sighting.pair, mode)
        if finding.symptom == Symptom(MISMATCH) and results_of(part) not in judged:
            judged.add(results_of(part))
            yield replace(sighting, graph=part, finding=finding)


def _is_bug(context: Context, found: Found) -> bool:
    facts = Measurements(context.probe(found.bug), found.original.graph)
    verdict = weigh(facts).name
    if verdict == UNDECIDED:  # In a large program, the noise is often out of reach.
        return facts.wide is not None and facts.wide.sides_differ
    return verdict not in NO_BUGS


def _vetted(
    context: Context,
    question: Question,
    sighting: Sighting,
    tally: Tally,
    measures_rate: bool = True,
) -> Found | None:
    """Turns a sighting into a failure, or returns None if the program is undefined only on drawn tensors."""
    (bug, finding) = _bug_of(context, sighting, measures_rate)
    graph = sighting.graph
    if bug.symptom.is_wrong_result and (why := _randomness(context, question)):
        raise InputError(why)
    if (name := bug.symptom.missing_function) and repr(name) in context.form.text(graph).replace(
        '"', "'"
    ):
        raise InputError(f"the program calls the function {name}, which is not registered here")
    notes = [*tally.notes, *sighting.choices]
    original = state_of(graph, finding)
    probe = context.probe(bug)
    if (undefined := find_undefined(probe, graph)) is not None:
        rest = defined_part(probe, graph)
        if rest and (finding := same_bug.look(context.checker, bug, rest)).symptom == bug.symptom:
            notes.append(
                f"it meets {undefined.text}, but fails without that too, so that is cut out"
            )
            original = state_of(rest, finding)
        elif _depends_on_draws(context, question, graph, undefined.node):
            tally.remark(
                f"Some drawn tensors were left out, as with them it meets {undefined.kind}"
            )
            return None
    if (log := question.fuzzer_log) is not None and not same_bug.is_recorded(log, bug.symptom):
        bug = replace(bug, is_as_recorded=False)
        notes.append(log.not_as_recorded)
    notes += _announcements(context, question, bug, original.graph)
    return Found(question, bug, original, graph, tuple(notes))


def _bug_of(context: Context, sighting: Sighting, measures_rate: bool) -> tuple[Bug, Finding]:
    """Describes the failure that a check saw. Its `atol` is that for values of size 1, unless that would hide it."""
    checker = context.checker
    finding = sighting.finding
    symptom = sighting.finding.symptom
    assert symptom is not None
    mode = Mode.FAST if finding.is_incremental and symptom.kind != NONDETERMINISTIC else Mode.STOCK
    tolerance = replace(checker.tolerance, least_size=1.0)
    if finding.difference is not None and (size := finding.difference.size) < 1:
        seen_on = Mode.FRESH if sighting.trial else mode
        trial = sighting.trial
        usual = checker.observe(sighting.graph, *sighting.pair, seen_on, None, trial, tolerance)
        if usual.symptom is not None and usual.symptom == symptom:
            finding = usual
            symptom = usual.symptom
        else:
            tolerance = replace(tolerance, least_size=size)
    bug = Bug(*sighting.pair, symptom, mode, other_pairs=sighting.other_pairs, tolerance=tolerance)
    may_be_flaky = symptom.kind != MISMATCH and bug.may_be_flaky
    if measures_rate and (sighting.trial or may_be_flaky or context.options.repeat > 1):
        assumed = replace(bug, mode=Mode.FRESH, rate=0.5) if sighting.trial else bug
        if (rate := same_bug.measured_rate(checker, assumed, sighting.graph)) < 1:
            bug = replace(bug, mode=Mode.FRESH, rate=max(rate, 0.05))
    return bug, finding


def _announcements(context: Context, question: Question, bug: Bug, graph: Graph) -> list[str]:
    notes = [f"the function {question.entry} fails"] if question.entry else []
    is_test = bug.symptom.kind == TEST
    sides = f"good side '{bug.good}', bad side '{bug.bad}': {bug.symptom}"
    notes.append(bug.symptom.message if is_test else sides)
    if bug.rate < 1:
        notes.append(
            f"it shows in {bug.rate:.0%} of runs, so each check is run up to {bug.trials} times"
        )
    if is_test and graph.leaves:
        trivial = Edit(outputs=[graph.leaves[0].id], unpin=frozenset(graph.main.effects))
        if same_bug.shows(context.checker, bug, trivial.apply(graph)):
            notes.append(
                "warning: the test also sees the bug in a program that only returns its input"
            )
    return notes


def _depends_on_draws(context: Context, question: Question, graph: Graph, node_id: int) -> bool:
    drawn_ids = {node.id for node in question.graph.leaves if node.value is None}
    is_division = context.form.rules.operation(graph[node_id]) in DIVISIONS
    deciding = graph[node_id].inputs[1:] if is_division else [node_id]
    sources = list(post_order(graph.nodes, deciding))
    if any(node.kind is Kind.PARAM for node in sources):  # Any tensor may reach a function.
        return bool(drawn_ids)
    return any(node.id in drawn_ids for node in sources)


def _randomness(context: Context, question: Question) -> str | None:
    for node in question.graph.operators:
        if context.form.rules.is_random(node, question.graph):
            return (
                f"the outputs depend on the random operator {node.op}, so they cannot be compared"
            )
    return None


def _not_found(context: Context, question: Question, tally: Tally) -> NotFound:
    signatures = {fault.signature for fault in tally.faults}
    log = question.fuzzer_log
    reason = Reason.AGREE if tally.has_good_result else Reason.NOTHING_COMPARED
    if signatures and not tally.agreeing:
        reason = Reason.UNCHECKED
    else:
        for remark in filter(None, [_randomness(context, question), why_unseen(context, question)]):
            tally.remark(remark)
    missing = sum(node.value is None for node in question.graph.leaves)
    return NotFound(
        reason,
        context.environment(question.pairs[0]),
        list(tally.agreeing) or question.pairs,
        tally.remarks,
        tally.notes,
        max(tally.agreeing.values(), default=Bounds()),
        f"Tensors drawn with seed {context.options.seed}: {missing}" if missing else "",
        met_build_fault=BUILD_FAULT in signatures or bool(log and log.is_build_fault),
        operators=len(question.graph.operators),
        entries=[question.entry] if question.entry else [],
    )
