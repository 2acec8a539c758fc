"""Records the settings of Relay, Relax and TIR builds, and tracks which build each run belongs to."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relayreduce.capture.messages import Attempt, Form, Stored
from relayreduce.capture.worker import lineage
from relayreduce.capture.worker.hooks import Hooks, Watch, observe


@dataclass(frozen=True)
class Build:
    compiler: str
    attempt: Attempt
    parameters: Sequence[str] = ()  # Only a Relay build lists its unbound parameters.

    def run(self, inputs: Mapping[str, Stored], entry: str = "") -> Attempt:
        run = lineage.attempt("run", "a run", self.attempt["forms"], self.attempt["words"])
        return {**run, "device": self.attempt["device"], "inputs": dict(inputs), "entry": entry}


_DEFAULT_LEVEL = 2
_owners: dict[Hashable, tuple[Build, Any]] = {}
_configs: dict[int, tuple[Any, Mapping[str, Any]]] = {}  # A PassContext is kept with its config.
_latest: dict[str, Build] = {}  # Each compiler's name maps to its most recent build.


def _key(item: Any) -> Hashable:
    """Returns a lookup key. A TVM object hashes as its C++ address, which outlives its Python wrapper."""
    return os.path.realpath(item) if isinstance(item, (str, os.PathLike)) else hash(item)


def own(build: Build | None, *items: Any) -> None:
    """Records that the given libraries, files or executors came from `build`."""
    if build is not None:
        _owners.update({_key(item): (build, item) for item in items if item is not None})


def build_of(item: Any, compiler: str = "") -> Build | None:
    """Returns the build that made `item`. An item of unknown origin is attributed to the compiler's last build."""
    return _owners[_key(item)][0] if _key(item) in _owners else _latest.get(compiler)


def pass_context() -> Any:
    import tvm

    return tvm.transform.PassContext.current()


def option_words() -> list[str]:
    """Spells the PassContext's config as the words of a side, a table as the script wrote it."""
    words = []
    (_, written) = _configs.get(hash(pass_context()), (None, {}))
    for name, given in pass_context().config.items():
        value = getattr(given, "value", given)
        value = bool(value) if str(getattr(given, "dtype", "")) == "bool" else value
        value = written.get(name) if isinstance(written.get(name), dict) else value
        if isinstance(value, (bool, int, float, str, dict)):
            words.append(f"{name}={value if isinstance(value, str) else json.dumps(value)}")
    return sorted(words)


def switch_words(sign: str, names: Collection[Any], known: Callable[[str], bool]) -> list[str]:
    """Spells required or disabled passes for a side. Unknown names are dropped: TVM ignores them, but a side cannot."""
    return [f"{sign}{name}" for name in names if known(str(name))]


def optional_words(is_pass: Callable[[str], bool]) -> list[str]:
    """Spells the PassContext's disabled passes for a side, and its opt_level unless that is the default."""
    level = min(int(pass_context().opt_level), 4)
    disabled = switch_words("-", pass_context().disabled_pass, is_pass)
    return disabled if level == _DEFAULT_LEVEL else [f"O{level}", *disabled]


def _target_of(given: Any) -> tuple[list[str], str]:
    """Returns the words that select a target in a side, and the target's kind if it is not a CPU."""
    from tvm.target import Target

    if isinstance(given, Mapping) and "kind" not in given:
        given = list(given.values())
    if isinstance(given, (list, tuple)) or type(given).__name__ == "Array":
        given = given[0]
    target = Target(given or Target.current() or "llvm")
    text = given if isinstance(given, str) else str(target)
    words = [] if str(target) == str(Target("llvm")) else [f"target={text}"]
    return words, "" if "cpu" in target.keys else str(target.kind.name)


def begin(
    compiler: str,
    name: str,
    forms: list[Form],
    words: Sequence[str],
    target: Any,
    parameters: Sequence[str] = (),
) -> Build:
    target_words, device = _target_of(target)
    all_words = [*words, *option_words(), *target_words]
    attempt = lineage.attempt("build", name, forms, all_words, device)
    _latest[compiler] = Build(compiler, attempt, parameters)
    return _latest[compiler]


def watch(build: Build, then: Callable[[Any], Any] | None = None) -> Watch:
    def own_result(result: Any) -> None:
        parts = (getattr(result, "__dict__", {}).get(part) for part in ("mod", "module", "lib"))
        own(build, result, *parts)

    return Watch(build.attempt, then=then or own_result)


def _libraries(module: Any) -> None:
    def export_library(library: Any, file_name: Any, *_: Any, **__: Any) -> None:
        own(build_of(library), file_name)

    def load_module(path: Any, *_: Any, **__: Any) -> Watch:
        return Watch(then=lambda library: own(build_of(path), library))

    observe(module.Module, export_library=export_library)
    observe(module, load_module=load_module)


def _contexts(module: Any) -> None:
    def start(context: Any, *given: Any, config: Any = None, **_: Any) -> Watch:
        written = dict(config or [*given[4:5], None][0] or {})
        return Watch(then=lambda _: _configs.update({hash(context): (context, written)}))

    observe(module.PassContext, __init__=start)


HOOKS: Hooks = {"tvm.runtime.module": _libraries, "tvm.ir.transform": _contexts}
