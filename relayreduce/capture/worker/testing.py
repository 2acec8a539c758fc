"""Runs a script's tests with pytest, and observes how each of them ends."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from collections.abc import Mapping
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

    def pytest_exception_interact(self, call: Any) -> None:
        error = call.excinfo.value
        is_wrapped = type(error).__name__ == "CollectError" and error.__cause__
        record.complain(error.__cause__ if is_wrapped else error)


def _pytest(module: Any) -> None:
    main = module.main

    def observed_main(args: Any = None, plugins: Any = None) -> Any:
        """Runs pytest without the surrounding project's settings, which might move tests to other processes."""
        arguments = [*map(str, sys.argv[1:] if args is None else args), "--capture=no"]
        arguments += ["--assert=plain", "--tb=line", "-p", "no:cacheprovider", "-c", os.devnull]
        arguments += [f"--rootdir={os.getcwd()}", f"--confcutdir={os.getcwd()}"]
        return main(arguments, [*(plugins or ()), _Plugin()])

    module.main = observed_main


def run_tests(path: str, uses_tvm_testing: bool) -> None:
    import pytest

    has_plugin = uses_tvm_testing and importlib.util.find_spec("tvm.testing.plugin")
    # TVM's pytest plugin supplies the `target` and `dev` fixtures.
    plugins = ["-p", "tvm.testing.plugin"] if has_plugin else []
    code = pytest.main([path, "--import-mode=importlib", *plugins])
    if code == _NO_SUCH_TEST and "::" in path:
        sys.exit(f"it has no test {path.partition('::')[2]}")
    sys.exit(0 if code == _NO_TESTS else int(code))


class _Lender:
    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self._folders:
            return None
        return importlib.machinery.PathFinder.find_spec(name, [self._folders[name]])

    def find_distributions(self, context: Any) -> Any:
        """Finds the metadata of a lent package, since pytest asks for the versions of its dependencies."""
        if context.name not in self._folders:
            return ()
        there = type(context)(name=context.name, path=[self._folders[context.name]])
        return importlib.machinery.PathFinder.find_distributions(there)


def has_pytest() -> bool:
    return importlib.util.find_spec("pytest") is not None


def borrow(folders: Mapping[str, str]) -> None:
    """Falls back on the main process's pytest, since `tvm.testing` imports pytest and no TVM wheel installs it."""
    sys.meta_path.append(_Lender(folders))


HOOKS: Hooks = {"pytest": _pytest}
