"""Started by path. Loads this folder as a package, without exposing the host's other packages."""

import importlib
import os
import sys
import types

if __name__ == "__main__":
    folder = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [
        entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)
    ]
    package = sys.modules["relayreduce_remote"] = types.ModuleType("relayreduce_remote")
    package.__path__ = [folder]
    importlib.import_module("relayreduce_remote.server").main(*sys.argv[1:])
