"""Finds a pytest for an interpreter that has none, since `tvm.testing` imports it."""

from __future__ import annotations

import importlib.metadata
import importlib.util
from pathlib import Path

from packaging.specifiers import SpecifierSet

from relayreduce.errors import SetupError
from relayreduce.workers.calls import request
from relayreduce.workers.environments import packages_for
from relayreduce.workers.host import Host
from relayreduce.workers.pool import Runtime
from relayreduce.workers.remote import borrowing

# pytest needs these under Python 3.10 and earlier, whichever Python has installed it.
_BACKPORTS = ("exceptiongroup", "tomli", "typing_extensions")
_PACKAGES = ("pytest", "pluggy", "iniconfig", "packaging", "pygments", *_BACKPORTS)
_MODULES = (*_PACKAGES, "_pytest", "py")


def _own_folders() -> dict[str, str]:
    specs = filter(None, map(importlib.util.find_spec, _MODULES))
    return {
        spec.name: str(Path(spec.origin).parents[bool(spec.submodule_search_locations)])
        for spec in specs
        if spec.origin
    }


def _runs_under(package: str, version: str) -> bool:
    found = importlib.metadata.distributions(name=package)
    demands = (text for each in found for text in each.metadata.get_all("Requires-Python", []))
    return all(SpecifierSet(text).contains(version, prereleases=True) for text in demands)


def pytest_folders(host: Host, runtime: Runtime) -> dict[str, str]:
    """Returns the folder of each module to lend: ours, or those of a pytest for an older Python."""
    version = host.environment(runtime)["python"].rstrip("+")
    if all(_runs_under(package, version) for package in _PACKAGES):
        return _own_folders()
    if host.ask(runtime, request(borrowing.has_pytest)).result:
        return {}
    try:
        folder = packages_for(version, ["pytest", *_BACKPORTS], host.workers, host.say)
    except SetupError as error:  # Many scripts do without pytest.
        host.say(f"{runtime.python} has no pytest, and none can be lent to it: {error}")
        return {}
    return dict.fromkeys(_MODULES, str(folder))
