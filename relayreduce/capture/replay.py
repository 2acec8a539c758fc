"""Turns a script's failure into a reduction job, and checks that the job shows the same failure."""

from __future__ import annotations

import contextlib
import itertools
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.capture.failures import EXACT, Expected, Failure
from relayreduce.capture.messages import Form
from relayreduce.capture.observation import Observation, Step
from relayreduce.errors import InputError, NoFailureError
from relayreduce.find.case import Case
from relayreduce.find.context import Context, Question
from relayreduce.find.find import find
from relayreduce.find.outcome import Found, NotFound
from relayreduce.formats.keras.layout import from_layout
from relayreduce.formats.source import Source
from relayreduce.graph import Edit, Graph, Kind
from relayreduce.graph.draws import drawn
from relayreduce.graph.tensor import Array
from relayreduce.options import Options
from relayreduce.oracle.bug import Bug
from relayreduce.oracle.compare import Tolerance, compare
from relayreduce.oracle.runs import Mode
from relayreduce.oracle.same_bug import is_same_error, shows
from relayreduce.oracle.sides import DEFAULT_TARGET, EXECUTORS, PASSES_ONLY, REFERENCE, Pair, Side
from relayreduce.oracle.symptom import ILL_FORMED, MISMATCH, NONDETERMINISTIC, Symptom
from relayreduce.runners.frontend import TIR
from relayreduce.runners.messages import is_own_step

FOLDER = "script"  # The script's program and tensors are saved in this subfolder of the output.
_ROUNDING = Tolerance(1e-5, 1e-5)


class OtherFailureError(InputError):
    """Signals that the replayed program fails, but not in the way that the script does."""


def _inputs_of(seen: Observation, step: Step, form: Form) -> dict[str, Array]:
    """Returns a step's inputs. Inputs that the step lacks are taken from other runs of the same program."""
    peers = (s for s in seen.steps if form["program"] in (f["program"] for f in s.attempt["forms"]))
    given = [peer.attempt["inputs"] for peer in peers] + [step.attempt["inputs"]]
    stored = {name: file for inputs in given for name, file in inputs.items()}
    if not stored and seen.references and form["program"].endswith(".onnx"):
        earlier = [r for position, r in seen.references.items() if position < step.position]
        stored = earlier[-1]["inputs"] if earlier else {}
    arrays = {name: seen.load(file) for name, file in stored.items() if name not in form["params"]}
    if form["arity"]:
        return {f"arr_{at}": x for at, x in enumerate([*arrays.values()][: form["arity"]])}
    if form["is_channels_first"]:
        return {k: from_layout(x, "NCHW") for k, x in arrays.items()}
    return arrays


def _source(path: Path) -> Source:
    return Source(f"{FOLDER}/program{path.suffix}", path.read_bytes(), path)


def case_of(given: Case, seen: Observation, step: Step, form: Form, folder: Path) -> Case:
    """Builds a case from a script's step. Tensors that the user has given override the script's tensors."""
    source = _source(folder / form["program"])
    inputs = _inputs_of(seen, step, form) if given.inputs is None else given.inputs
    params = {name: seen.load(file) for name, file in form["params"].items()}
    bound = params if given.params is None else given.params
    return replace(given, source=source, inputs=inputs, params=bound)


def options_of(given: Options, failure: Failure, form: Form, source: Source) -> Options:
    called = failure.step.attempt["entry"]
    is_defined = f"def {called}(".encode() in source.data and not form["is_model"]
    entry = given.entry or (called if is_defined else None)
    schedule = given.schedule or form["schedule"] or None
    outputs = given.outputs or form["outputs"]
    if PASSES_ONLY in failure.step.attempt["words"] and given.bad is None and given.test is None:
        given = replace(given, bad=PASSES_ONLY)  # A reader then takes a kernel for any target.
    options = replace(given, outputs=outputs, schedule=schedule, entry=entry)
    if (own := failure.tolerance) is None:
        return options
    rtol = own.rtol if given.rtol is None else given.rtol
    atol = given.atol
    return replace(options, rtol=rtol, atol=own.atol if atol is None else atol)


def side_of(step: Step, wanted: Form, options: Options) -> Side | None:
    """Returns the side that repeats what `step` did to a form's program, or None if the step used another program."""
    forms = [form for form in step.attempt["forms"] if form["program"] == wanted["program"]]
    if not forms:
        return None
    form = wanted if wanted in forms else forms[0]
    side = Side.parse(shlex.join([*form["words"], *step.attempt["words"]]))
    # A job has only one schedule, which is the bad side's.
    if form["schedule"] != options.schedule:
        side = replace(side, is_scheduled=False)
    return side if options.target == DEFAULT_TARGET else replace(side, target=None)


@dataclass(frozen=True)
class Replay:
    """Tries to reproduce one failure of a script on one snapshot of its program."""

    context: Context
    question: Question
    seen: Observation
    failure: Failure
    form: Form
    # With the script's tensors, the replay's results must match the script's.
    has_own_tensors: bool
    # The module that the script expected shows no failure.
    is_expected_healthy: Callable[[], bool] = lambda: False

    def verified(self) -> Found:
        """Finds the sides that show the script's failure, or raises an error that says why none do."""
        given = self.question
        options = self.context.options
        if options.test is not None:
            return self._find_on(None, None)
        if given.bad is not None:
            return self._find_on(given.good or next(self._peers(), None), given.bad)
        bad = side_of(self.failure.step, self.form, options)
        assert bad is not None
        bad = self.context.runners.complete(bad)
        is_mismatch = self.failure.symptom == Symptom(MISMATCH)
        # Without the user's code, a search would be in vain.
        if is_mismatch and self.seen.tvm_ran_own_code:
            self._require_same_values(bad, Mode.STOCK)
        others = [None] if bad.passes_only else [*self._peers(), None, bad]
        goods = self._references(bad) if is_mismatch else others
        errors: list[InputError | NoFailureError] = []
        for good in goods if given.good is None else [given.good]:
            try:
                found = self._find_on(good, bad)
                self._require_same(found, bad)
                return found
            except (InputError, NoFailureError) as error:
                errors.append(error)
        with contextlib.suppress(NoFailureError):
            if is_mismatch and self._is_nondeterministic(bad):
                return self._find_on(bad, bad)
        raise next(iter(errors), None) or self._no_reference()

    def _no_reference(self) -> OtherFailureError:
        expected = self.failure.expected
        results = list(map(self.seen.load, self.failure.step.outputs))
        if expected is not None and expected.is_among(results, Tolerance()):
            return OtherFailureError(
                "no side is as exact as the script asks. TVM's result and the script's own numbers agree "
                "to three digits, as all sides do, so they differ only by rounding"
            )
        if self.context.form.name == TIR:
            return OtherFailureError(
                "the interpreter gives TVM's values too, so the kernel has them before it is built"
            )
        reference = self.context.runners.own_reference
        lacking = (
            f" The reference lacks {'; '.join(reference.unchecked)}."
            if reference and reference.unchecked
            else ""
        )
        return OtherFailureError(
            "no side gives the values that the script expects, so a smaller program would have "
            f"nothing to be compared with.{lacking} If those values are right, give a TVM that computes them "
            "(--good tvm=RELEASE) or a --test"
        )

    def narrowed(self, case: Case, found: Found, folder: Path) -> Case | None:
        """Returns the case cut down to the output that the script compared, if other outputs are wrong too."""
        context = self.context
        at = self.failure.output
        graph = self._graph
        if at is None or not 1 < len(graph.outputs) == len(self.failure.step.outputs):
            return None
        sides = found.question.pairs[0]
        outcomes = [context.checker.run(graph, side, self._mode) for side in sides]
        others = [[x for n, x in enumerate(o.runs[0]) if n != at] for o in outcomes if o.runs]
        if len(others) < 2 or compare(others[0], others[1], context.checker.tolerance).margin <= 1:
            return None
        return self._holding(case, Edit(outputs=[graph.outputs[at]]).apply(graph), folder)

    def of_shapes(self, case: Case, folder: Path) -> Case | None:
        """Returns a case that shows the inferred shapes, if the script finds fault with a module that it never ran."""
        is_unrun = self.failure.symptom is None and not self.failure.step.outputs
        graph = self.context.form.returning_shapes(self._graph) if is_unrun else None
        return None if graph is None else self._holding(case, graph, folder)

    def _holding(self, case: Case, graph: Graph, folder: Path) -> Case:
        path = folder / f"narrowed{self.context.form.suffix}"
        path.write_bytes(self.context.form.file(graph))
        inputs, params = (
            {name: tensor.array for name, tensor in graph.tensors(kind).items()}
            for kind in (Kind.INPUT, Kind.CONSTANT)
        )
        params = {} if self.form["is_model"] else params
        return replace(case, source=_source(path), inputs=inputs, params=params)

    def _find_on(self, good: Side | None, bad: Side | None) -> Found:
        """Looks for a failure on the given sides. If `bad` is given, the result names the pair of sides that failed."""
        pairs = self.context.runners.pairs(good, bad)
        found = find(self.context, replace(self.question, pairs=pairs, good=good, bad=bad))
        if isinstance(found, NotFound):
            raise found.error()
        if bad is None:
            return found
        pair = Pair(found.bug.good, found.bug.bad)
        return replace(found, question=replace(found.question, pairs=[pair], **pair._asdict()))

    def _peers(self) -> Iterator[Side]:
        options = self.context.options
        sides = filter(None, (side_of(peer, self.form, options) for peer in self.failure.peers))
        return (x for x in sides if options.imports or not any(map(is_own_step, x.words)))

    @property
    def _graph(self) -> Graph:
        graph = self.question.graph
        form = self.context.form
        missing = [node for node in graph.leaves if node.value is None]
        filled = drawn(graph, missing, form.types(graph), form.rules, self.context.options.seed, 0)
        return Edit(put=filled).apply(graph)

    @property
    def _mode(self) -> Mode:
        return Mode.STOCK if self.context.options.stock else Mode.FAST

    def _gives(self, side: Side, mode: Mode, expected: Expected, least: Tolerance = EXACT) -> bool:
        checker = self.context.checker
        runs = checker.run(self._graph, side, mode).runs
        return bool(runs) and any(expected.is_among(runs[0], t) for t in (checker.tolerance, least))

    def _references(self, bad: Side) -> Iterator[Side]:
        """Yields good sides that agree with the script's expected values, since those do not fit a smaller program."""
        yield from (peer for peer in self._peers() if self.context.runners.complete(peer) != bad)
        usual = [good for good, _ in self.context.runners.pairs(None, bad)]
        if (expected := self.failure.expected) is None:
            yield from (side for side in usual if not side.is_tvm)
            return
        tried = {bad}
        own = [Side(REFERENCE)] * bool(self.context.runners.own_reference)
        # The user's code runs in every build, so one of those may give the right values by chance.
        first = own * self.seen.tvm_ran_own_code
        for side in itertools.chain(first, usual, self._other_sides(bad), own):
            with contextlib.suppress(InputError):
                side = self.context.runners.complete(side)
                is_new = side not in tried
                tried = tried | {side}
                if is_new and (not self.has_own_tensors or self._gives(side, self._mode, expected)):
                    yield side

    def _other_sides(self, bad: Side) -> Iterator[Side]:
        if bad.executor is not None:
            yield from (replace(bad, executor=executor) for executor in EXECUTORS)
        if (compiler := self.context.runners.compiler_of(bad)) is not None:
            runs = self.context.checker.passes_run(self._graph, bad, whole=True)
            yield from (compiler.switch(bad, run.name, False) for run in runs if run.changed)

    def _is_nondeterministic(self, bad: Side) -> bool:
        seen = self.context.checker.observe(self._graph, bad, bad, Mode.STOCK).symptom
        return seen == Symptom(NONDETERMINISTIC)

    def _require_same(self, found: Found, bad: Side) -> None:
        theirs = self.failure.symptom
        bug = found.bug
        options = self.context.options
        is_overruled = not self.has_own_tensors or options.good or options.target != DEFAULT_TARGET
        if theirs is None and is_overruled:
            return
        if bug.symptom.kind == ILL_FORMED and (theirs is None or bad.passes_only):
            return
        if bug.bad != bad:
            raise OtherFailureError(f"'{bug.bad}' fails in place of '{bad}': {bug.symptom}")
        if theirs is None:
            self._require_possible(found)
            return
        if theirs.is_wrong_result != bug.symptom.is_wrong_result or not (
            theirs.is_wrong_result or is_same_error(theirs, bug.symptom)
        ):
            raise OtherFailureError(f"it fails in another way: {bug.symptom}")
        if theirs.is_wrong_result:
            self._require_same_spelling(bug)

    def _require_possible(self, found: Found) -> None:
        """Where the script's own failure was not seen, only one that its steps bring about counts."""
        bug = found.bug
        step = self.failure.step
        if step.outputs and not bug.symptom.is_wrong_result:
            raise OtherFailureError(f"it fails where the script's own run did not: {bug.symptom}")
        if step.outputs:
            self._require_same_spelling(bug)
        elif step.attempt["stage"] == "pass" and not self.form["is_model"]:
            # The script built nothing, and its module may not be meant for this build.
            plain = replace(bug, bad=replace(bug.bad, required=()))
            is_doubtful = not bug.symptom.is_wrong_result or shows(
                self.context.checker, plain, found.original.graph
            )
            if is_doubtful and not self.is_expected_healthy():
                raise OtherFailureError(
                    f"it has a failure that was not seen to cause the script's: {bug.symptom}"
                )

    def _require_same_spelling(self, bug: Bug) -> None:
        """A model is written anew for the replay, and an importer may have another bug in that spelling."""
        if self.form["is_model"] or self.form["left_out"]:
            self._require_same_values(bug.bad, bug.mode)

    def _require_same_values(self, bad: Side, mode: Mode) -> None:
        is_reordered = self.form["is_channels_first"]
        results = (Expected(self.seen.load(x), is_reordered) for x in self.failure.step.outputs)
        if self.has_own_tensors and not all(self._gives(bad, mode, x, _ROUNDING) for x in results):
            if not self._is_nondeterministic(bad):
                raise OtherFailureError("it gives other values than in the script")
