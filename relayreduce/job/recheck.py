"""Tries a result again: on other releases of TVM, or from an output folder."""

from __future__ import annotations

import functools
import json
import math
import os
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import msgspec
from packaging.version import Version

from relayreduce.errors import (
    InputError,
    NoFailureError,
    OptionError,
    RelayReduceError,
    UnfinishedError,
)
from relayreduce.find.case import Case
from relayreduce.find.context import Context, Subject, subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.outcome import NotComparedError, NothingFoundError, Reason
from relayreduce.find.session import Notes, Session
from relayreduce.formats.source import Source, read_file
from relayreduce.job.carry_over import failure_as_relax
from relayreduce.job.progress import Reduction
from relayreduce.options import Options
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.sides import Side, files_named
from relayreduce.oracle.symptom import NONDETERMINISTIC, TEST, Symptom, steady_words
from relayreduce.privacy import anonymous
from relayreduce.report.report import (
    IN_RELAX,
    FolderReport,
    Release,
    ReleaseOutcome,
    Status,
    StoredBug,
)
from relayreduce.report.wording import release_line
from relayreduce.runners.frontend import RELAY
from relayreduce.runners.messages import release_of, tvm_named
from relayreduce.runners.relax.worker import stock
from relayreduce.workers.environments import exact_release, python_with_tvm
from relayreduce.workers.host import Host, own_files_of

Find = Callable[[Options], Failing]
_MOST_TRIALS = 40
_FIRST_WITHOUT_RELAY = [0, 20]


class _Stored(msgspec.Struct):
    """Holds what it takes to try a result again. Every format version has these keys in `report.json`."""

    symptom: Symptom
    good: str
    bad: str
    rtol: float | None
    atol: float | None
    exact_integers: bool = False
    rate: float = 1
    culprit_passes: list[str] = []
    format: str = ""
    hiding_passes: list[str] = []
    environment: dict[str, str] = {}
    imports: list[str] = []


class Tried(NamedTuple):
    release: Release
    failing: Failing | None = None  # This is set if the failure is the same.


def outcome_of(
    find: Find, options: Options, wanted: Symptom | None, name: str, words_must_match: bool = True
) -> Tried:
    """Says what one TVM makes of a program. Only a comparison that ran to its end counts as passing.

    Relay and Relax share no passes, so between them an error or a crash stands for any other.
    """
    try:
        failing = find(options)
    except NothingFoundError as error:
        if error.outcome.reason is Reason.AGREE:
            return Tried(Release(name, ReleaseOutcome.PASSES))
        return Tried(Release(name, ReleaseOutcome.UNCHECKED, anonymous(str(error))))
    except NoFailureError:
        return Tried(Release(name, ReleaseOutcome.PASSES))
    except RelayReduceError as error:
        is_unchecked = isinstance(error, NotComparedError | UnfinishedError)
        outcome = ReleaseOutcome.UNCHECKED if is_unchecked else ReleaseOutcome.UNREADABLE
        return Tried(Release(name, outcome, anonymous(str(error))))
    seen = failing.found.bug.symptom
    if (
        wanted is None
        or (seen.is_wrong_result and wanted.is_wrong_result)
        or _is_same_error(wanted, seen)
        or not (
            words_must_match
            or seen.is_wrong_result
            or wanted.is_wrong_result
            or seen.says_unsupported
        )
    ):
        return Tried(Release(name, ReleaseOutcome.FAILS, anonymous(str(seen))), failing)
    outcome = ReleaseOutcome.UNREADABLE if seen.says_unsupported else ReleaseOutcome.FAILS_OTHERWISE
    return Tried(Release(name, outcome, anonymous(str(seen))))


def _is_same_error(wanted: Symptom, seen: Symptom) -> bool:
    """Releases name the same check's exception, and the functions around it, in different ways."""
    ours, theirs = (
        {x for x in steady_words(s.message) if not x.endswith("Error")} for s in (wanted, seen)
    )
    return wanted.is_like(seen) or (
        wanted.kind == seen.kind and wanted.is_error and bool(ours) and ours == theirs
    )


def on_releases(
    find: Find,
    options: Options,
    wanted: Symptom | None,
    session: Session,
    as_relax: Find | None = None,
) -> list[Tried]:
    """Tries a program on each of `--releases`, the oldest first. `as_relax` does so on one that has no Relay."""
    say = session.listener.note
    outcomes = []
    for release in sorted(
        {exact_release(r, session.workers) for r in options.releases}, key=Version
    ):
        session.listener.progress(f"trying TVM {release}", 0, 0)
        try:
            python_with_tvm(release, session.workers, say)
        except RelayReduceError as error:
            outcomes.append(
                Tried(Release(release, ReleaseOutcome.UNCHECKED, anonymous(str(error))))
            )
            continue
        chosen = replace(options, tvm=release, python=None)
        if as_relax is None or release_of(release) < _FIRST_WITHOUT_RELAY:
            outcomes.append(outcome_of(find, chosen, wanted, release))
        else:
            outcomes.append(outcome_of(as_relax, chosen, wanted, release, words_must_match=False))
            outcomes[-1].release.form = IN_RELAX
    return outcomes


def _as_relax(folder: Path, stored: _Stored, options: Options, session: Session) -> Find | None:
    """Returns the function that carries a stored Relay result over. The job's own TVM reads it."""
    if stored.format != RELAY or stored.symptom.kind == TEST:
        return None

    def find(chosen: Options) -> Failing:
        own = replace(options, good=None, bad=None, pick=None, entry=None, imports=())
        context, question = next(_subjects(folder, stored, own, session))
        return failure_as_relax(
            context, question.graph, [*stored.culprit_passes, *stored.hiding_passes], chosen
        )

    return find


def _subjects(
    folder: Path, stored: _Stored, options: Options, session: Session
) -> Iterator[Subject]:
    inputs, params = (
        path if path.exists() else None for path in (folder / "inputs.npz", folder / "params.npz")
    )
    case = Case.of(Source.read(min(folder.glob("reduced.*"))), inputs, params, options)
    for context, question in subjects_of(case, options, session, lambda note: None):
        if options.rtol is None and options.atol is None:
            context.checker.tolerance = Tolerance(stored.rtol, stored.atol, stored.exact_integers)
        yield context, question


def _finder(folder: Path, stored: _Stored, session: Session) -> Find:
    """Returns a function that looks for the stored failure in the files of `folder`, on the TVM of its options."""
    if not any(folder.glob("reduced.*")):
        raise InputError(f"{folder}: it holds a report, but no reduced program")
    schedule = folder / "schedule.txt" if (folder / "schedule.txt").exists() else None
    repeat = min(math.ceil(4 / max(stored.rate, 0.01)), _MOST_TRIALS) if stored.rate < 1 else 1
    repeat = max(repeat, 2 if stored.symptom.kind == NONDETERMINISTIC else 1)

    subjects = functools.partial(_subjects, folder, stored, session=session)

    def find(options: Options) -> Failing:
        own = replace(
            options,
            stock=True,
            repeat=max(repeat, options.repeat),
            timeout=options.timeout or stored.symptom.time_limit,
            schedule=schedule,
            imports=options.imports or [folder / name for name in stored.imports],
            pick=None,
            entry=None,
            dims={},
            outputs=(),
        )
        if stored.symptom.kind == TEST:
            if options.test is None:
                raise OptionError("only your own test saw that failure, so give --test again")
            return first_failure(subjects(own), Notes())
        good = Side.parse(options.good or stored.good)
        bad = Side.parse(options.bad or stored.bad)
        own = replace(own, good=str(good), bad=str(replace(bad, python=None, tvm=None)))
        try:
            return first_failure(subjects(own), Notes())
        except InputError:
            if not good.is_framework or stored.culprit_passes:
                raise
            # A stored Relay build such as `O0 graph` means nothing to a TVM that imports to Relax, and the reverse.
            return first_failure(subjects(replace(own, bad=None)), Notes())

    return find


def result_on_releases(context: Context, result: Reduction) -> list[Tried]:
    bug = result.bug
    options = replace(context.options, good=None, bad=None, imports=own_files_of(context.options))
    if not options.releases:
        return []
    limits = bug.tolerance.rtol, bug.tolerance.atol, bug.tolerance.exact_integers
    passes = [name for cure in bug.cures for name in cure.passes]
    stored = _Stored(
        bug.symptom, str(bug.good), str(bug.bad), *limits, bug.rate, passes, context.form.name
    )
    with tempfile.TemporaryDirectory(prefix="relayreduce-") as folder:
        for name, content in context.form.case_files(result.best.graph, "reduced").items():
            Path(folder, name).write_bytes(content)
        find = _finder(Path(folder), stored, context.session)
        as_relax = _as_relax(Path(folder), stored, options, context.session)
        return on_releases(find, options, bug.symptom, context.session, as_relax)


def is_output_folder(path: str | os.PathLike[str]) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in ("report.json", "triage.json"))


def _bug_folders(folder: Path) -> list[Path]:
    is_triage = (folder / "triage.json").is_file()
    content = json.loads(read_file(folder / ("triage.json" if is_triage else "report.json")))
    entries = content["groups"] if is_triage else content.get("bugs") or [{"folder": "."}]
    paths = [folder / entry["folder"] for entry in entries]
    if not all(path.resolve().is_relative_to(folder.resolve()) for path in paths):
        raise ValueError("it names a folder outside itself")
    # A pass's bug in a Keras or TensorFlow model is stored only in its imported form.
    return [path if any(path.glob("reduced.*")) else path / "ir" for path in paths]


def _require_harmless(stored: _Stored, options: Options) -> None:
    """A stranger may have written the folder, and a side can name a program to run or a file to write."""
    own = [*stored.imports, *files_named(stored.good), *files_named(stored.bad)]
    if own and not options.trust:
        raise InputError(f"the folder's result needs the code in {own[0]}. Give --trust to run it")
    good = Side.parse(stored.good)
    bad = replace(Side.parse(stored.bad), python=None, tvm=None)
    for side, given, option in ((good, options.good, "--good"), (bad, options.bad, "--bad")):
        is_plain = not side.names_tvm and not {"/", "\\"} & set(str(side))
        if not (
            given or options.trust or (is_plain and (side.target or "llvm").startswith("llvm"))
        ):
            raise InputError(
                f"the folder's side '{side}' names a program, a path or a target. Give {option}, or --trust"
            )


def check_folder(folder: Path, options: Options, session: Session) -> FolderReport:
    """Says whether the bugs of a shrink's or a triage's output folder still show. Nothing there is run or changed."""
    try:
        paths = _bug_folders(folder)
        reports = [
            msgspec.convert(json.loads(read_file(p / "report.json")), _Stored) for p in paths
        ]
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{folder}: not a whole output folder of relayreduce: {error}") from None
    host = Host(session.workers, options, session.listener.note)
    environment = host.environment(host.tvm_runtime(stock.start))
    bugs = []
    lines = []
    shown = list[Symptom]()
    for path, stored in zip(paths, reports, strict=True):
        if stored.symptom.kind != TEST or stored.imports:
            _require_harmless(stored, options)
        find = _finder(path, stored, session)
        wanted = stored.symptom.with_current_signature()
        here = outcome_of(find, options, wanted, environment["tvm"]).release
        found_on = stored.environment.get("tvm", "")
        if here.outcome is ReleaseOutcome.PASSES and release_of(here.tvm) < release_of(found_on):
            release = ".".join(map(str, release_of(found_on)))
            older = f"it passes, but it was found on a later TVM. Give --tvm {release}, or --python"
            here = Release(here.tvm, ReleaseOutcome.UNCHECKED, older)
        tried = on_releases(
            find, options, wanted, session, _as_relax(path, stored, options, session)
        )
        bugs.append(StoredBug(str(path), here, [each.release for each in tried]))
        shown += (
            [wanted]
            if here.outcome in (ReleaseOutcome.FAILS, ReleaseOutcome.FAILS_OTHERWISE)
            else []
        )
        lines.append(f"{path} {here.outcome.value}{': ' * bool(here.message)}{here.message[:300]}")
        lines += [f"  {release_line(release)}" for release in bugs[-1].releases]
        if any(each.failing and each.release.form for each in tried):
            lines.append("  With these --releases, `shrink` writes an issue for that TVM.")
    count = f"{len(shown)} of {len(bugs)} bugs" if len(bugs) != 1 else "The bug"
    tvm = tvm_named(environment)
    if not shown and not all(bug.on.outcome.is_an_answer for bug in bugs):
        raise InputError("\n".join([f"{tvm} cannot tell whether {folder} is fixed.", *lines]))
    verb = "still show" if len(bugs) != 1 else "still shows" if shown else "no longer shows"
    return FolderReport(
        status=Status.FAILS if shown else Status.NO_FAILURE,
        symptom=next(iter(shown), None),
        message="\n".join([f"{count} {verb} on {tvm}.", *lines]),
        environment=dict(environment),
        releases=bugs[0].releases if len(bugs) == 1 else [],
        bugs=bugs,
    )
