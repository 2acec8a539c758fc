"""Says what is wrong in TVM's own words, for the issue's title, its text and the terminal's first line."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from relayreduce.diagnosis.explain import UNDIAGNOSED
from relayreduce.diagnosis.location import Layer, OwnCode
from relayreduce.diagnosis.verdict import (
    IMPORTER,
    OWN_CODE,
    ROUNDING,
    UNDECIDED,
    UNDEFINED,
    UNSUPPORTED,
)
from relayreduce.oracle.compare import margins
from relayreduce.oracle.sides import DEFAULT_TARGET, INTERPRETER, REFERENCE, Side
from relayreduce.oracle.symptom import (
    COMPILE_ERROR,
    CRASH,
    ILL_FORMED,
    MISMATCH,
    NONDETERMINISTIC,
    TEST,
    TIMEOUT,
)
from relayreduce.privacy import anonymous
from relayreduce.report.data import ReportData
from relayreduce.report.report import Condition, Release
from relayreduce.runners.frontend import PYTHON, RELAY
from relayreduce.runners.messages import of_good_side, plain_name
from relayreduce.runners.selection import OWN_REFERENCE

Quote = Callable[[str], str]  # A quote marks a name as code, so that it is never read as markup.
_RUNTIMES = {"torch": "eager PyTorch", "keras": "Keras", "tensorflow": "TensorFlow"}
_EXECUTORS = {"vm": "on the VM", "debug": "on the debug executor"}
_IN_LAYER = {
    Layer.IMPORT: "in the importer",
    Layer.PASS: "in the pass {}",
    Layer.OPERATOR: "in the operator itself",
    Layer.SCHEDULE: "in the schedule {}",
    Layer.LOWERING: "in the lowering pass {}",
    Layer.CODEGEN: "in the code generator",
    Layer.RUNTIME: "in the runtime",
}
_MOST_NAMED = 4
_LONGEST_ERROR = 70
_DOUBTS = {
    ROUNDING: "This is no bug to file: the results differ only by rounding.",
    UNDEFINED: "This is no bug to file: on these tensors the program has no defined result.",
    UNSUPPORTED: "This is no bug to file, but a feature that TVM says it lacks.",
    UNDECIDED: "This may be no bug: the evidence does not show that TVM is at fault.",
}


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def marked(text: str, quote: Quote) -> str:
    """Quotes the names that stand between backticks."""
    return re.sub(r"`([^`]*)`", lambda name: quote(name[1]), text)


def _build_name(side: Side, other: Side, quote: Quote) -> str:
    if side.passes_only:
        return listed([quote(plain_name(name)) for name in side.required_names]) or "no pass"
    words = ["the default build" if side.level is None else quote(f"opt_level={side.level}")]
    if side.executor in _EXECUTORS:
        words.append(_EXECUTORS[side.executor])
    extras = []
    if side.pipeline and side.pipeline != "default":
        extras.append(f"the {quote(side.pipeline)} pipeline")
    extras += ["the schedule"] * side.is_scheduled + [quote("relay.optimize")] * side.optimize_first
    extras += [quote(plain_name(name)) for name in side.required_names]
    extras += [quote(f"{name}={value}") for name, value in side.options]
    if side.target not in (None, DEFAULT_TARGET):
        extras.append(f"the target {quote(anonymous(str(side.target)))}")
    if side.layout and side.layout != other.layout:
        extras.append(f"the layout {quote(side.layout)}")
    words += [f"plus {listed(extras)}"] if extras else []
    words += [f"without {listed([quote(name) for name in side.disabled])}"] if side.disabled else []
    return " ".join(words)


def tvm_names(data: ReportData) -> tuple[str, str]:
    """Names the good and the bad side's TVM, by commit too if they have one version."""
    both = of_good_side(data.environment), data.environment
    good, bad = (f"TVM {facts.get('tvm')}" for facts in both)
    commits = [facts.get("tvm_commit", "")[:10] for facts in both]
    if good != bad or not data.is_regression:
        return good, bad
    if all(commits) and commits[0] != commits[1]:
        return f"{good} at {commits[0]}", f"{bad} at {commits[1]}"
    return f"another build of {good}", "this build"


def side_names(data: ReportData, quote: Quote) -> tuple[str, str]:
    """Names what gives the expected result, and what gives the actual one."""

    def name(side: Side, other: Side, tvm: str) -> str:
        if side.runner == INTERPRETER:
            return "interpreting the TIR" + " after the schedule" * side.is_scheduled
        if side.runner == REFERENCE:
            return OWN_REFERENCE
        if not side.is_tvm:
            version = data.environment.get(side.runner, "")
            return f"{_RUNTIMES.get(side.runner, side.runner)} {version}".strip()
        is_plain = data.diagnosis.verdict.name == IMPORTER
        build = "the default build" if is_plain else _build_name(side, other, quote)
        is_alike = side == replace(other, is_scheduled=side.is_scheduled)
        if is_alike and side.is_scheduled != other.is_scheduled:
            return "the schedule" if side.is_scheduled else "no schedule"
        if data.is_regression:
            return tvm if build == "the default build" else f"{tvm} ({build})"
        return "TVM" if build == "the default build" and not other.is_tvm else build

    (good, bad) = (data.bug.good, data.bug.bad)
    tvms = tvm_names(data)
    return name(good, bad, tvms[0]), name(bad, good, tvms[1])


def subject_of(data: ReportData, quote: Quote) -> str:
    """Names the result's operators. If there are too many for that, the one that goes wrong comes first."""
    graph = data.graph
    origin = data.diagnosis.divergence.origin
    if (witness := data.bug.witness) and len(witness.graph.operators) < len(graph.operators):
        graph = witness.graph  # `check --explain` leaves the program as large as it was.
    is_long = len({node.op for node in graph.operators}) > _MOST_NAMED
    nodes = sorted(graph.operators, key=lambda node: is_long and node.id != origin)
    names = (n.op.removesuffix(".default") for n in nodes if n.op and not graph.code)
    own = set(data.form.rules.names(graph))
    ops = list(dict.fromkeys("call" if name in own else name for name in names))
    if not ops:
        if data.form.name == PYTHON:
            return "a script"
        return "a kernel" if graph.code else "a program without operators"
    more = [f"{len(ops) - _MOST_NAMED + 1} more operators"] if len(ops) > _MOST_NAMED else []
    dialect = data.form.dialect(graph)
    named = " + ".join([*map(quote, ops[: _MOST_NAMED - len(more)]), *more])
    return f"{named} ({dialect})" if dialect else named


def _wrong_result(data: ReportData) -> str:
    expected, actual = data.compared
    if not data.outcomes[0].runs:
        return "gives a wrong result"
    if data.wrong_output is None:
        return "gives the wrong number of outputs"
    if data.differs_in_form:
        return f"gives the wrong {'dtype' if expected.shape == actual.shape else 'shape'}"
    is_wrong = margins(expected, actual, *data.bug.tolerance.bounds(expected)) > 1
    for array, words in ((actual, "gives NaN"), (expected, "loses a NaN")):
        if np.all((array != array)[is_wrong]):
            return words
    return "gives a wrong result"


def _predicate(data: ReportData) -> str:
    symptom = data.symptom
    is_running = data.symptom.signature == "run"
    if data.form.name == PYTHON:
        return "crashes" if symptom.kind == CRASH else "raises an error"
    if symptom.kind == MISMATCH:
        is_rounding = data.diagnosis.verdict.name == ROUNDING
        return "rounds differently" if is_rounding else _wrong_result(data)
    return {
        NONDETERMINISTIC: "gives another result on each run",
        COMPILE_ERROR: "fails to import"
        if symptom.stage == "import"
        else "raises an error"
        if data.bug.bad.passes_only
        else "fails to compile",
        CRASH: "crashes when it runs" if is_running else "crashes the compiler",
        TIMEOUT: "never ends" if is_running else "hangs the compiler",
        ILL_FORMED: "becomes ill-formed",
        TEST: "fails my test",
    }.get(symptom.kind, "raises an error when it runs")


def _trigger(data: ReportData) -> list[str]:
    """Returns the words for the dtype and the attributes without which a lone operator passes."""
    if len(data.graph.operators) != 1 or data.graph.code:
        return []
    dtypes = [c for c in data.conditions if c.dtype]
    is_special = any(c.dtype == "float32" and not c.shows for c in dtypes)
    needed = [c.attribute for c in data.conditions if c.attribute and not c.shows]
    words = [f"of {c.dtype}" for c in dtypes[:is_special]]
    return [*words, f"with attribute {listed(needed)}"] if needed else words


def statement(data: ReportData) -> str:
    """Returns a sentence without a full stop that says what is wrong."""
    words = [subject_of(data, str), *_trigger(data), _predicate(data)]
    cures = data.bug.cures
    location = data.diagnosis.location
    is_importing = data.symptom.stage == "import"
    if location.layer is not None:
        if data.bug.bad.passes_only and location.culprit:  # The call may be no pass.
            words.append(f"in {location.culprit}")
        elif not is_importing:
            words.append(_IN_LAYER[location.layer].format(location.culprit).strip())
    elif cures and data.diagnosis.verdict.name != ROUNDING:
        words.append(
            f"{'without' if cures[0].enables else 'with'} {listed(list(map(plain_name, cures[0].passes)))}"
        )
    if data.is_regression and not data.is_fixed_later:
        good, bad = tvm_names(data)
        words.append(f"on {bad}, but not on {good}")
    text = " ".join(words)
    if data.symptom.is_error and data.is_finished:
        lead = r"Check failed:.*?(?:\) *:|is false:)|^(?!KeyError)\w+: "
        message = re.split(lead, anonymous(data.symptom.message))[-1].strip()
        text += f": {message}" if 0 < len(message) <= _LONGEST_ERROR else ""
    return " ".join(re.sub(r"[^\w .,:()'+-]", " ", text).rstrip(". ").split())


def doubt_of(data: ReportData) -> str:
    """Returns a sentence on why the failure may not be TVM's fault, or an empty string if it is."""
    if data.diagnosis is UNDIAGNOSED:
        return "The job ended before its diagnosis, so it is not known whether TVM is at fault."
    verdict = data.diagnosis.verdict.name
    if verdict == OWN_CODE:
        return f"The fault is in your own code, and this is no bug of TVM's: {statement(data)}."
    is_cleared = data.diagnosis.location.own_code is OwnCode.IDLE
    if verdict not in _DOUBTS and data.needs_own_code and not is_cleared:
        return "Your own code is loaded, and it is not known whether that or TVM is at fault."
    return _DOUBTS.get(verdict or "", "")


def title_of(data: ReportData) -> str:
    text = statement(data)
    is_new = data.is_regression and not data.is_fixed_later
    text = f"Regression: {text}" if is_new else re.sub("^a ", "A ", text)
    text += f" (fixed in {data.fixed_in})" * bool(data.fixed_in)
    return f"{'' if doubt_of(data) else '[Bug] '}[{data.form.name}] {text}"


def headline_of(data: ReportData) -> str:
    if doubt := doubt_of(data):
        return doubt
    for release in (release for release in data.releases if release.issue):
        return f"TVM {release.tvm} has this bug too, so {release.issue} is the issue to file: {statement(data)}."
    if data.fixed_in:
        return f"This bug is fixed in TVM {data.fixed_in}: {statement(data)}."
    if data.symptom.kind == MISMATCH and data.diagnosis.verdict.name is None:
        return (
            "The results differ. `shrink` or `--explain` tells whether that is a bug or rounding."
        )
    # TVM takes no reports on Relay any more.
    return f"This is a bug {'of TVM' if data.form.name == RELAY else 'to file'}: {statement(data)}."


def release_line(release: Release) -> str:
    if not release.form:
        return f"On TVM {release.tvm} it {release.outcome.value}."
    if not release.outcome.is_an_answer:
        return f"It could not be tried on TVM {release.tvm}, which has only Relax: {release.message[:300].rstrip('.')}."
    return f"Written in Relax, it {release.outcome.value} on TVM {release.tvm}."


def conditions_text(conditions: Sequence[Condition], quote: Quote) -> str:
    """Returns sentences on what the bug needs."""
    sentences = []
    fails, passes = (
        sorted(c.dtype for c in conditions if c.dtype and c.shows is x) for x in (True, False)
    )
    if fails and len(fails + passes) > 1:
        passing = f", and passes for {listed(passes)}" if passes else ""
        sentences.append(f"It fails for {listed(fails)}{passing}.")
    for shows, lead in ((True, "It still fails if"), (False, "It passes if")):
        if changes := [c.change for c in conditions if not c.dtype and c.shows is shows]:
            sentences.append(f"{lead} {', or if '.join(marked(text, quote) for text in changes)}.")
    return " ".join(sentences)


def options_for(cured: str, bad: str) -> str:
    """Returns the options that switch a pass off where no build goes without it, as for `FuseOps`."""
    return " ".join(word for word in cured.split() if "=" in word and word not in bad.split())
