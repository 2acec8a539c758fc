"""Runs a script's tests with pytest, and observes how each of them ends."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

from relayreduce.capture.messages import Event
from relayreduce.capture.worker import record
from relayreduce.capture.worker.hooks import Hooks

_NO_SUCH_TEST, _NO_TESTS = 4, 5  # These are exit codes of pytest.


class _Plugin:
    def pytest_runtest_logstart(self) -> None:
        record.write(Event(test="began"))

    def pytest_runtest_logreport(self, report: Any) -> None:
        if report.when == "call" and report.passed:
            record.write(Event(test="passed"))

    def pytest_exception_interact(self, node: Any, call: Any) -> None:
        error = call.excinfo.value
        is_wrapped = type(error).__name__ == "CollectError" and error.__cause__
        record.complain(error.__cause__ if is_wrapped else error, node.nodeid.partition("::")[2])


def _pytest(module: Any) -> None:
    main = module.main

    def observed_main(args: Any = None, plugins: Any = None) -> Any:
        """Runs pytest without the surrounding project's settings, which might move tests to other processes."""
        arguments = [*map(str, sys.argv[1:] if args is None else args), "--capture=no"]
        arguments += ["--assert=plain", "--tb=line", "-p", "no:cacheprovider", "-c", os.devnull]
        arguments += [f"--rootdir={os.getcwd()}", f"--confcutdir={os.getcwd()}"]
        return main(arguments, [*(plugins or ()), _Plugin()])

    module.main = observed_main


def has_plugin() -> bool:
    """Looks for the file, since importing `tvm.testing` needs pytest."""
    import tvm

    return os.path.isfile(os.path.join(os.path.dirname(tvm.__file__), "testing", "plugin.py"))


def run_tests(path: str, arguments: Sequence[str]) -> None:
    import pytest

    code = pytest.main([path, *arguments])
    if code == _NO_SUCH_TEST and "::" in path:
        sys.exit(f"it has no test {path.partition('::')[2]}")
    sys.exit(0 if code == _NO_TESTS else int(code))


HOOKS: Hooks = {"pytest": _pytest}
