"""Computes the environment variables with which workers start."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from relayreduce.errors import InputError

# onnxruntime reads this variable once, as it is imported, and without it sends telemetry.
NO_TELEMETRY = {"ORT_DISABLE_TELEMETRY": "1"}
_ONE_THREAD = dict.fromkeys(["TVM_NUM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1")
_FIXED = {
    **NO_TELEMETRY,
    **_ONE_THREAD,
    "TOPHUB_LOCATION": "NONE",  # By default every build tries to download tuning logs.
    "PYTHONHASHSEED": "0",
    "NO_COLOR": "1",
}
# Several workers share the cores, so TVM's threads neither pin themselves to one nor spin.
_DEFAULTS = {"TVM_BIND_THREADS": "0", "TVM_THREAD_POOL_SPIN_COUNT": "300"}
_STORE_MEGABYTES = 512


def cache_folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(home, "relayreduce").absolute()


def _store_settings() -> dict[str, str]:
    megabytes = os.environ.get("RELAYREDUCE_STORE_MB", str(_STORE_MEGABYTES))
    if not megabytes.isdecimal():
        raise InputError(f"RELAYREDUCE_STORE_MB is {megabytes!r}, but must be a whole number")
    return {
        "RELAYREDUCE_STORE": str(cache_folder() / "kernels"),
        "RELAYREDUCE_STORE_BYTES": str(int(megabytes) << 20),
    }


def variables_for(python: str, scratch: Path) -> dict[str, str]:
    """Returns a worker's environment. An interpreter that the user chose prefers its own TVM to one on PYTHONPATH."""
    variables = _DEFAULTS | dict(os.environ) | _FIXED | _store_settings()
    variables["RELAYREDUCE_OWN_THREADS"] = json.dumps({k: os.environ.get(k) for k in _ONE_THREAD})
    home = os.path.expanduser("~")
    if not (os.path.isdir(home) and os.access(home, os.W_OK)):
        # TVM 0.19 creates its test data folder on import, by default in the home folder.
        variables.setdefault("TEST_DATA_ROOT_PATH", str(scratch / "test-data"))
    # Empty PYTHONPATH entries are dropped: they mean the current folder, where a user's file may shadow a module.
    entries = [entry for entry in variables.pop("PYTHONPATH", "").split(os.pathsep) if entry]
    with_tvm = [entry for entry in entries if os.path.isfile(f"{entry}/tvm/__init__.py")]
    if python != sys.executable and (with_tvm or Path(python).is_relative_to(cache_folder())):
        entries = [entry for entry in entries if entry not in with_tvm]
        libraries = variables.pop("TVM_LIBRARY_PATH", "")
        variables["RELAYREDUCE_SPARE_TVM"] = json.dumps([with_tvm, libraries])
    return variables | ({"PYTHONPATH": os.pathsep.join(entries)} if entries else {})
