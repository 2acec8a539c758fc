"""Writes `repro.py`: one test, in TVM's usual calls, that fails for as long as the bug is there."""

from __future__ import annotations

import ast
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from relayreduce import own_files
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.graph.tensor import Array
from relayreduce.oracle.bug import Cure, culprits_of
from relayreduce.oracle.checker import STEADINESS_RUNS
from relayreduce.oracle.compare import Tolerance
from relayreduce.oracle.sides import Side
from relayreduce.oracle.symptom import COMPILE_ERROR, ILL_FORMED, NONDETERMINISTIC, TEST, TIMEOUT
from relayreduce.python_syntax import syntax_tree
from relayreduce.report.data import ReportData
from relayreduce.report.imports import imports_for
from relayreduce.report.wording import side_names
from relayreduce.runners.debug_records import REGISTRATION, WITHOUT_LETS
from relayreduce.runners.draft import TENSOR_FILE, Draft, SideCode
from relayreduce.runners.frontend import PYTHON, RELAY
from relayreduce.runners.messages import plain_name
from relayreduce.runners.python_text import collection, indented, literal
from relayreduce.runners.selection import Runners
from relayreduce.workers.host import own_files_of

_WORKAROUND = '"--workaround" in sys.argv'
_DEFAULT_OPTIONS = {"opt_level": 2, "required_pass": [], "disabled_pass": [], "config": {}}
_ASKING_AGAIN = [
    'if python := os.environ.get("GOOD_PYTHON"):  # If set, its TVM computes `expected`.',
    """    code = f"import json, runpy; print(json.dumps(runpy.run_path({__file__!r})['run']().tolist()))\"""",
    '    expected = json.loads(subprocess.check_output([python, "-c", code]).splitlines()[-1])',
]


@dataclass(frozen=True)
class Script:
    text: str
    attachments: tuple[str, ...]  # The script needs these files beside it.
    files: Mapping[str, bytes]  # These are the attachments other than the program and its tensors.
    is_general: bool = False

    @property
    def own_files(self) -> list[str]:
        """Returns the attachments that are copies of the user's files."""
        return [name for name in self.files if name != TENSOR_FILE]


def repro_script(
    data: ReportData,
    runners: Runners,
    stem: str,
    cure: Cure | None,
    seconds: float,
    is_general: bool,
) -> Script:
    """Writes `repro.py`. Its `--workaround` option applies `cure`, and it ends a hang after `seconds`."""
    if data.form.name == PYTHON:
        draft = _draft_for(data, runners, stem, data.bug.bad, is_general)
        (text,) = data.form.script(draft)
        files = {name: content or b"" for name, content in draft.attachments.items()}
        return Script(text, tuple(files), files)
    writer = _Writer(data, runners, stem, cure, is_general)
    draft = writer.draft
    body = writer.body()
    if data.bug.rate < 1:
        loop = f"for _ in range({2 * data.bug.trials}):  # It fails in {data.bug.rate:.0%} of runs."
        body = [loop, *indented(*body)]
    if data.symptom.kind == TIMEOUT:
        body = [f"faulthandler.dump_traceback_later({seconds:g}, exit=True)", *body]
        body.append("faulthandler.cancel_dump_traceback_later()")
    name = _test_name(data)
    test = "\n".join([f"def {name}():", *indented(*body)])
    main = f'if __name__ == "__main__":\n    {name}()\n    print("The bug does not show.")\n'
    code = "\n\n\n".join([*draft.definitions, test, main])
    settings = ["HERE = Path(__file__).parent"] if "HERE" in _names_in(code) else []
    if draft.ir == RELAY:
        settings.append('os.environ.setdefault("TOPHUB_LOCATION", "NONE")  # Do not download logs.')
    if settings:
        code = "\n".join([*settings, *["\n"] * bool(re.match("def |class ", code)), code])
    gap = "\n\n\n" if re.match("def |class ", code) else "\n\n"
    files = {name: content for name, content in draft.attachments.items() if content is not None}
    files |= {TENSOR_FILE: npz_bytes(draft.large)} if draft.large else {}
    attachments = tuple(dict.fromkeys([*draft.attachments, *files]))
    needed = _names_in(code) - _imported_in(code)
    return Script(imports_for(needed, draft) + gap + code, attachments, files, is_general)


def _names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(syntax_tree(code)) if isinstance(node, ast.Name)}


def _imported_in(code: str) -> set[str]:
    """Returns the names that the user's own lines import. They come too late for the lines before them."""
    imports = (x for x in syntax_tree(code).body if isinstance(x, (ast.Import, ast.ImportFrom)))
    names = {alias.asname or alias.name for line in imports for alias in line.names}
    return names - {"os", "sys", "Path"}


def _test_name(data: ReportData) -> str:
    named = culprits_of(data.bug.cures)[:1] or [node.op for node in data.graph.operators][:3]
    named = list(map(plain_name, named))
    parts = (name.split(".")[1 if name.startswith("aten.") else -1] for name in named)
    words = re.findall("[A-Z]?[a-z][a-z0-9]*|[A-Z0-9]+(?![a-z])", " ".join(dict.fromkeys(parts)))
    return f"test_{'_'.join(words).lower()[:50] or 'program'}"


def _bring_own_code(draft: Draft, files: Sequence[str]) -> None:
    """Has the script import copies of the user's files. It holds what was cut from a script itself."""
    contents = own_files.stored(files)
    definitions = []
    for name in map(os.path.basename, files):
        text = contents[f"{own_files.FOLDER}/{name}"].decode(errors="replace")
        if text.endswith(own_files.CUT_FROM_A_SCRIPT) and not draft.is_general:
            draft.inlined.add(name)
            del contents[f"{own_files.FOLDER}/{name}"]
            definitions.append(
                re.sub(r"\n{4,}", "\n\n\n", text.removesuffix(own_files.CUT_FROM_A_SCRIPT)).strip()
            )
        else:
            definitions.append(f"importlib.import_module({literal(name.removesuffix('.py'))})")
    for name, content in contents.items():
        draft.attach(name, content)
    finding = [f"sys.path.insert(0, str(HERE / {literal(own_files.FOLDER)}))"] * bool(contents)
    if definitions:
        draft.define("\n".join([*finding, *definitions]))


def _import_of(side: Side) -> object:
    return side.layout, side.importer, side.importer_options


def _in_context(options: str, lines: Sequence[str]) -> list[str]:
    if not options or not lines:
        return list(lines)
    return [f"with tvm.transform.PassContext({options}):", *indented(*lines)]


def _in_common(first: Sequence[str], second: Sequence[str]) -> int:
    return [*map(str.__eq__, first, second), False].index(False)


def _switched(bad: Sequence[str], cured: Sequence[str]) -> list[str]:
    """Returns the lines of `bad`, with those of `cured` in their place under `--workaround`."""
    start = _in_common(bad, cured)
    end = _in_common(bad[start:][::-1], cured[start:][::-1])
    old, new = (lines[start : len(lines) - end] for lines in (bad, cured))
    if not old and not new:
        return list(bad)
    margin = re.split(r"\S", [*old, *new][0])[0]
    middle = [f'{margin}if "--workaround" not in sys.argv:', *indented(*old)]
    if new:
        middle = [f"{margin}if {_WORKAROUND}:", *indented(*new)]
        middle += [f"{margin}else:", *indented(*old)] if old else []
    return [*bad[:start], *middle, *bad[len(bad) - end :]]


def assertion(expected: Array, actual: Array, tolerance: Tolerance) -> list[str]:
    """Returns the lines that compare the variables `actual` and `expected`, which failed with these values."""
    rtol, atol, exact_integers = tolerance.bounds(expected)
    lines = []
    if (expected.shape, expected.dtype) != (actual.shape, actual.dtype):
        pairs = "(actual.shape, actual.dtype), (expected.shape, expected.dtype)"
        lines.append(f"np.testing.assert_equal({pairs})")
    is_integer = np.issubdtype(expected.dtype, np.integer)
    if expected.dtype.kind in "bU" or (is_integer and (exact_integers or not (rtol or atol))):
        return [*lines, "np.testing.assert_array_equal(actual, expected)"]
    return [*lines, f"np.testing.assert_allclose(actual, expected, rtol={rtol:g}, atol={atol:g})"]


def _draft_for(
    data: ReportData, runners: Runners, stem: str, side: Side, is_general: bool
) -> Draft:
    runner = runners.of(side)
    return Draft(
        data.graph,
        data.form.result_type(data.graph, side),
        runner.inputs(data.graph, side),
        f"{stem}{data.form.suffix}",
        runner.ir,
        side,
        runners.environment(side),
        is_general,
        runs=data.symptom.kind != COMPILE_ERROR and data.symptom.signature != "compile",
        compares=data.symptom.is_wrong_result,
        output=data.wrong_output,
        checks_form=data.symptom.kind == ILL_FORMED,
    )


class _Writer:
    def __init__(
        self, data: ReportData, runners: Runners, stem: str, cure: Cure | None, is_general: bool
    ) -> None:
        self._data = data
        self._runners = runners
        self._stem = stem
        self._is_general = is_general
        self.draft = self._draft_for(data.bug.bad)
        if data.needs_own_code or is_general:
            _bring_own_code(self.draft, own_files_of(data.form.host.options))
        self._bad = self._code(data.bug.bad, self.draft)
        self._cured = self._code(data.cured_sides[cure], self.draft) if cure else self._bad
        ours = dict(self._bad.options)
        theirs = dict(self._cured.options)
        self._options = {key: literal(x) for key, x in ours.items()}
        self._switches = list[str]()
        for key, usual in _DEFAULT_OPTIONS.items():
            if (old := ours.get(key, usual)) != (new := theirs.get(key, usual)):
                self._options[key] = name = key.removesuffix("_pass")
                value = f"{literal(new)} if {_WORKAROUND} else {literal(old)}"
                self._switches.append(f"{name} = {value}")

    def _draft_for(self, side: Side) -> Draft:
        return _draft_for(self._data, self._runners, self._stem, side, self._is_general)

    def _code(self, side: Side, draft: Draft) -> SideCode:
        """Returns a side's code, with the options that its TVM needed to build the program at all."""
        bug = self._data.bug
        for built, outcome in zip((bug.good, bug.bad), self._data.outcomes, strict=True):
            if side.is_tvm and (side.python, side.tvm) == (built.python, built.tvm):
                options = {**dict(side.options), **outcome.workaround}
                side = replace(side, options=tuple(options.items()))
                if outcome.replaces_lets:
                    draft.define(f"{WITHOUT_LETS}\n\n\n{REGISTRATION}")
        return self._runners.of(side).script(draft, side)

    def _spelled_options(self, level: int | None = None) -> str:
        options = self._options | ({} if level is None else {"opt_level": str(level)})
        return ", ".join(f"{key}={value}" for key, value in options.items())

    def _transforming(self) -> list[str]:
        def lines(code: SideCode) -> list[str]:
            options = self._spelled_options(code.level_of_passes)
            return [*code.scheduling, *_in_context(options, code.passes)]

        return [*self._switches, *_switched(lines(self._bad), lines(self._cured))]

    def _running(self, options: str, lead: str) -> list[str]:
        """Returns the lines that build and run `mod`. `lead` takes the result, as `return ` does."""
        code = self._bad
        result = self._result()
        making = [" = ".join(code.executor)] if code.executor else []
        if code.executor and not code.running and result.startswith(f"{code.executor[0]}("):
            making = []
            result = code.executor[1] + result.removeprefix(code.executor[0])
        last = [lead + result] if result else []
        return _in_context(options, [*code.building, *making, *code.running, *last])

    def _result(self) -> str:
        actual = self._data.compared[1]
        if actual.dtype.isbuiltin == 2 and not self._data.differs_in_form:
            return f'{self._bad.result}.view(ml_dtypes.{actual.dtype}).astype("float32")'
        return self._bad.result

    def body(self) -> list[str]:
        data = self._data
        draft = self.draft
        if data.symptom.kind == TEST:
            return list(self._bad.running)
        program = data.form.script(draft)
        checking = self._checking()
        if "inputs" not in _names_in("\n".join([*program, *checking])):
            return [*program, *checking]
        items = [f"{literal(name)}: {draft.tensor(name, x)}" for name, x in draft.inputs.items()]
        inputs = collection("inputs = {", items, "}")
        is_needed_first = "inputs" in _names_in("\n".join(program))
        start = [inputs, *program] if is_needed_first else [*program, inputs]
        if not self._runs_on_both_tvms(program):
            return [*start, *checking]
        lines = [*start, *self._transforming(), *self._running(self._spelled_options(), "return ")]
        draft.define("\n".join(["def run():", *indented(*lines)]))
        return ["actual = run()", self._expected(), *_ASKING_AGAIN, *self._assertion()]

    def _runs_on_both_tvms(self, program: list[str]) -> bool:
        data = self._data
        (good, bad) = (self._data.bug.good, self._data.bug.bad)
        is_mismatch = self.draft.compares and data.symptom.kind != NONDETERMINISTIC
        if not (data.is_regression and is_mismatch):
            return False
        draft = self._draft_for(good)
        return (
            data.form.script(draft) == program
            and self._code(good, draft) == self._code(bad, draft) == self._bad
        )

    def _checking(self) -> list[str]:
        data = self._data
        code = self._bad
        options = self._spelled_options()
        if not self.draft.compares:
            return [*self._transforming(), *self._running(options, "")]
        if data.symptom.kind == NONDETERMINISTIC:
            assert code.executor is not None
            name, making = code.executor
            loop = [f"for {name} in [{making} for _ in range({STEADINESS_RUNS})]:"]
            loop += indented(*code.running, f"results.append({self._result()})")
            first = "expected = results[0]" if data.bug.good == data.bug.bad else self._expected()
            running = ["results = []", *_in_context(options, [*code.building, *loop])]
            checks = ["for actual in results:", *indented(*self._assertion())]
            return [*self._transforming(), *running, first, *checks]
        if (good := self._good_code_if_alike()) is None:
            running = self._running(options, "actual = ")
            return [*self._transforming(), *running, self._expected(), *self._assertion()]
        passed = ["mod"] if code.scheduling or code.passes else []
        rest = ["**options"] if options or good.options else []
        good_options = [f"{key}={literal(value)}" for key, value in good.options.items()]
        expected = f"run({', '.join([*passed, *good_options])})"
        checks = self._assertion()
        if is_inline := not passed and len(checks) == 1:
            checks = [checks[0].replace("expected", expected)]
        return [
            "",
            f"def run({', '.join([*passed, *rest])}):",
            *indented(*self._running("".join(rest), "return ")),
            "",
            *([] if is_inline else [f"expected = {expected}"]),
            *self._transforming(),
            f"actual = run({', '.join(filter(None, [*passed, options]))})",
            *checks,
        ]

    def _good_code_if_alike(self) -> SideCode | None:
        """Returns the good side's code, if one function can run both sides."""
        good = self._data.bug.good
        bad = self._data.bug.bad
        if not good.is_tvm or self._data.is_regression or self._is_general:
            return None
        has_same_runner = self._runners.of(good) is self._runners.of(bad)
        if not has_same_runner or _import_of(good) != _import_of(bad):
            return None
        code = self._code(good, self.draft)
        plain = replace(self._bad, scheduling=[], passes=[], options=code.options)
        return code if code == plain else None

    def _expected(self) -> str:
        data = self._data
        bad = self._data.bug.bad
        if data.bug.good.is_framework and not data.bug.good.python:
            if own := data.form.own_result(self.draft):
                return f"expected = {own}"
        array: Array = self._runners.of(bad).as_tvm_gives(data.compared[0], bad)
        if array.dtype.isbuiltin == 2 and not data.differs_in_form:
            array = array.astype("float32")
        source = " ".join(side_names(data, str)[0].split())
        comment = source.encode("ascii", "backslashreplace").decode()
        return f"expected = {self.draft.tensor('expected', array)}  # From {comment}."

    def _assertion(self) -> list[str]:
        return assertion(*self._data.compared, self._data.bug.tolerance)
