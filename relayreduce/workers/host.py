"""Gives formats and runners the job's options, a way to show notes, and workers under the right interpreter."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable

from relayreduce.errors import OptionError, SetupError
from relayreduce.options import Options
from relayreduce.oracle.sides import Side, files_named
from relayreduce.workers.calls import Reply, Request, Result
from relayreduce.workers.environments import install_command, python_with_tvm
from relayreduce.workers.pool import Runtime, Workers
from relayreduce.workers.remote.messages import Environment

READING_SECONDS = 600.0
_NO_TVM = "{python} has no TVM. Use --tvm 0.19 (Relay), --tvm 0.27 (Relax) or --python"
# The user gets this advice if a worker cannot import a module.
_ADVICE = {
    "tvm": _NO_TVM,
    "numpy": _NO_TVM,
    "tvm.relay": "the TVM of {python} has no Relay, which 0.20 removed. Use --tvm 0.19",
    "tvm.relax": "the TVM of {python} has no Relax. Use --tvm 0.27",
}
# The user is told to install these packages if a worker cannot import a module.
_PACKAGES = {
    "onnx": ["onnx"],
    "onnxruntime": ["onnxruntime"],
    **{name: ["tensorflow", "tf-keras"] for name in ("tensorflow", "tf_keras", "h5py", "google")},
}


def own_files_of(options: Options) -> tuple[str, ...]:
    """Returns the absolute paths of `--import`, and of the files that the sides name. Each is known by its name."""
    paths: dict[str, str] = {}
    for given in map(
        str, (*options.imports, *files_named(options.good), *files_named(options.bad))
    ):
        if given in paths:
            continue
        if not (os.path.isfile(given) and given.endswith(".py")):
            raise OptionError(f"{given}: there is no such Python file")
        path = os.path.abspath(given)
        if paths.setdefault(os.path.basename(path), path) != path:
            raise OptionError(f"{given}: two of your own files have that name")
    return tuple(paths.values())


class Host:
    def __init__(
        self,
        workers: Workers,
        options: Options,
        say: Callable[[str], None],
        warm_start: Callable[[], Environment] | None = None,
    ) -> None:
        """`warm_start` is the start function of running workers that should be reused for this program."""
        self.workers, self.options, self.say = workers, options, say
        self._warm_start, self._torch = warm_start, ""
        self._imports = own_files_of(options)
        self._pythons: dict[tuple[str, str], str] = {}
        bad = Side.parse(options.bad or "")
        self._reading_side = bad if bad.names_tvm else Side()

    def require_torch(self, release: str) -> None:
        """Makes any TVM that is installed for this program from now on come with the given torch release."""
        self._torch = release

    def python_for(self, side: Side | None = None) -> str:
        """Returns a side's Python interpreter. The default is that of the bad side, which also reads the program."""
        side = side or self._reading_side
        chooser = side if side.names_tvm else self.options
        if chooser.tvm is None:
            return chooser.python or sys.executable
        if (key := (chooser.tvm, self._torch)) not in self._pythons:
            torch = self._torch or None
            self._pythons[key] = python_with_tvm(chooser.tvm, self.workers, self.say, torch)
        return self._pythons[key]

    def tvm_runtime(self, start: Callable[[], Environment], side: Side | None = None) -> Runtime:
        python = self.python_for(side)
        return Runtime(self._warm_start or start, python, self.options.stock, self._imports)

    def environment(self, runtime: Runtime) -> Environment:
        """Returns the runtime's description of itself. Raises, with advice, if the runtime does not start."""
        greeting, python = self.workers.greeting(runtime), runtime.python
        if greeting.is_ok:
            return dict(greeting.result)
        missing = greeting.module if greeting.kind == "import" else ""
        if missing in _PACKAGES:
            command = install_command(python, *_PACKAGES[missing])
            lead = f"this program needs {missing}. Run `{command}`, or give a --python that has it"
        else:
            lead = _ADVICE.get(missing, "TVM or a model's runtime does not start under {python}")
            lead = lead.format(python=python)
        raise SetupError(f"{lead} ({greeting.cause})")

    def ask(
        self, runtime: Runtime, request: Request[Result], lane: str | None = ""
    ) -> Reply[Result]:
        """Runs a request that is not a check of a side, and so is not subject to `--timeout`."""
        self.environment(runtime)
        reply = self.workers.call(runtime, request, READING_SECONDS, lane)
        if reply.is_out_of_memory:
            raise SetupError(f"out of memory ({reply.cause})")
        return reply
