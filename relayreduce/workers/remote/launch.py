"""Starts a worker, making relayreduce importable without exposing the host's other packages.

No `__init__.py` is run, since those files import packages that a worker's interpreter may lack.
"""

import importlib.util
import json
import os
import sys
import types
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    root = folder.parents[1]
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != folder]
    entries, libraries = json.loads(os.environ.pop("RELAYREDUCE_SPARE_TVM", '[[], ""]'))
    if entries and importlib.util.find_spec("tvm") is None:
        sys.path[:0] = entries
        os.environ.update({"TVM_LIBRARY_PATH": libraries} if libraries else {})
    elif entries:
        os.environ["RELAYREDUCE_TVM_LEFT_ASIDE"] = os.path.join(entries[0], "tvm")
    for marker in root.rglob("__init__.py"):
        name = ".".join(["relayreduce", *marker.parent.relative_to(root).parts])
        sys.modules[name] = types.ModuleType(name)
        sys.modules[name].__path__ = [str(marker.parent)]
    importlib.import_module("relayreduce.workers.remote.server").main(*sys.argv[1:])
