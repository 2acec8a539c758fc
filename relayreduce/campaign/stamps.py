"""Digests everything that a case's result depends on. A result is reused only while its stamp stays the same."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from relayreduce.campaign.case_files import CaseFiles
from relayreduce.errors import InputError
from relayreduce.folder.identity import content_of, shaping_options
from relayreduce.formats.neighbours import head_of
from relayreduce.formats.source import read_file
from relayreduce.graph.model import digest_of
from relayreduce.options import Options
from relayreduce.oracle.sides import Side
from relayreduce.runners.user_test import words_of
from relayreduce.runners.worker import environment
from relayreduce.workers import Runtime
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Environment
from relayreduce.workers.reuse import borrowed_workers

Installed = list[Environment | None]  # An entry is None for a TVM that does not start.
# This pattern finds the key of an ONNX external data file, and captures the length of the file's name.
_EXTERNAL_DATA = re.compile(rb"\n\x08location\x12([\x01-\x7f])")


def installed(options: Options) -> Installed:
    """Describes the TVMs that `options` choose. This runs where the cases do, which may be another machine."""
    sides = (Side.parse(text or "") for text in (options.good, options.bad))
    with borrowed_workers() as workers:
        host = Host(workers, replace(options, imports=(), good=None, bad=None), lambda text: None)
        pythons = dict.fromkeys(map(host.python_for, sides))
        runtimes = (Runtime(environment.describe_with_runtimes, python) for python in pythons)
        greetings = map(workers.greeting, runtimes)
        return [greeting.result if greeting.is_ok else None for greeting in greetings]


def is_named_in(text: bytes, name: str) -> bool:
    """Looks for the whole name, so that `11.relay` does not name `1.relay`."""
    pattern = rb"(?<![\w-])(?<!\w\.)%s(?![\w-])" % re.escape(os.fsencode(name))
    return re.search(pattern, text) is not None


def files_in(path: Path) -> list[Path]:
    inside = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [file for file in inside if file.is_file() and "__pycache__" not in file.parts]


def named_by(script: Path) -> list[Path]:
    """Returns what lies beside a script and is named in its text, or in that of a module which is."""
    reached, beside = [script], sorted(script.parent.iterdir())
    for file in reached:
        text = head_of(file) if file.suffix.lower() in (".py", ".ipynb") else b""
        names = (p for p in beside if is_named_in(text, p.stem if p.suffix == ".py" else p.name))
        reached += [found for path in names for found in files_in(path) if found not in reached]
    return reached


def other_files_of(case: CaseFiles) -> list[Path]:
    """Returns a case's fuzzer logs, a model's external weight files, and the files that a script names."""
    program, named = case.program, list[Path]()
    with contextlib.suppress(OSError, InputError):  # Loading the case reports any such error.
        if program.name == "saved_model.pb":
            named = sorted(program.with_name("variables").glob("*"))
        elif program.suffix.lower() == ".onnx":
            data = read_file(program)
            names = {data[m.end() : m.end() + ord(m[1])] for m in _EXTERNAL_DATA.finditer(data)}
            named = [program.parent / name.decode(errors="replace") for name in sorted(names)]
        elif program.suffix.lower() in (".py", ".ipynb"):
            text = read_file(program)
            named = sorted(p for p in program.parent.iterdir() if is_named_in(text, p.name))
    return [*case.log_files, *named]


def state_of_files(paths: Iterable[str | Path]) -> str:
    """Returns a digest of the files' contents, or a unique value if one of the files cannot be read."""
    try:
        return digest_of([content_of(Path(path)) for path in paths])
    except OSError:
        return uuid.uuid4().hex


def files_of_test(words: Sequence[str]) -> list[Path]:
    """Returns the files among a command's words, and the modules and packages beside a Python file."""
    files = [Path(word) for word in words if os.path.isfile(word)]
    for script in [file for file in files if file.suffix == ".py"]:
        modules = sorted(script.parent.glob("*.py"))
        files += modules
        files += [path for path in named_by(script) if path.suffix == ".py" and path not in modules]
    return files


def _test_stamp(test: object) -> object:
    if not isinstance(test, str):
        return test and uuid.uuid4()  # Nothing tells whether a test function has changed.
    command, *arguments = words = words_of(test)
    return words, state_of_files(files_of_test([shutil.which(command) or command, *arguments]))


class Stamps:
    def __init__(self, options: Options) -> None:
        self._settings = (
            shaping_options(options, ignored=["test"]),
            _test_stamp(options.test),
            *options.releases,
        )

    def of(self, case: CaseFiles) -> str:
        files = state_of_files([*case.paths, *other_files_of(case)])
        return digest_of(self._settings, files, case.settings)
