"""What builds with any compiler have in common: their settings, and which one a run belongs to."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from relayreduce.capture.messages import Attempt, Form, Stored
from relayreduce.capture.worker import lineage
from relayreduce.capture.worker.hooks import Hooks, Watch, observe
from relayreduce.runners.messages import PassOptions
from relayreduce.runners.worker.workarounds import with_workarounds


@dataclass(frozen=True)
class Build:
    compiler: str
    attempt: Attempt
    parameters: Sequence[str] = ()  # Relay's, as far as they are not bound

    def run(self, inputs: Mapping[str, Stored], entry: str = "") -> Attempt:
        built = self.attempt
        return lineage.attempt(
            "run", "a run", built["forms"], built["words"], built["device"], inputs, entry
        )


_DEFAULT_LEVEL = 2
_owners: dict[Hashable, tuple[Build, Any]] = {}
_latest: dict[str, Build] = {}  # by compiler


def _key(item: Any) -> Hashable:
    """TVM's objects hash as their address, which outlives the Python object in front of it."""
    return os.path.realpath(item) if isinstance(item, (str, os.PathLike)) else hash(item)


def own(build: Build | None, *items: Any) -> None:
    """Notes that these libraries, files or executors came of `build`."""
    if build is not None:
        _owners.update({_key(item): (build, item) for item in items if item is not None})


def build_of(item: Any, compiler: str = "") -> Build | None:
    """One that came by a way that nothing observes is taken to be of the compiler's last build."""
    return _owners[_key(item)][0] if _key(item) in _owners else _latest.get(compiler)


def _context() -> Any:
    import tvm

    return tvm.transform.PassContext.current()


def option_words() -> list[str]:
    """Options that hold a table have no word."""
    words = []
    for name, given in _context().config.items():
        value = getattr(given, "value", given)
        value = bool(value) if str(getattr(given, "dtype", "")) == "bool" else value
        if isinstance(value, (bool, int, float, str)):
            words.append(f"{name}={value if isinstance(value, str) else json.dumps(value)}")
    return sorted(words)


def switch_words(sign: str, names: Collection[Any], known: Callable[[str], bool]) -> list[str]:
    """TVM ignores a name that is none of a build's passes, whereas a side refuses it."""
    return [f"{sign}{name}" for name in names if known(str(name))]


def optional_words(is_pass: Callable[[str], bool]) -> list[str]:
    """For a compiler whose sides leave the level out unless it is set."""
    level = min(int(_context().opt_level), 4)
    disabled = switch_words("-", _context().disabled_pass, is_pass)
    return [f"O{level}"] * (level != _DEFAULT_LEVEL) + disabled


def _target_of(given: Any) -> tuple[list[str], str]:
    """Its word, and its kind if it is no CPU."""
    from tvm.target import Target

    if isinstance(given, Mapping) and "kind" not in given:
        given = list(given.values())
    if isinstance(given, (list, tuple)) or type(given).__name__ == "Array":
        given = given[0]
    target = Target(given or Target.current() or "llvm")
    text = given if isinstance(given, str) else str(target)
    words = [] if str(target) == str(Target("llvm")) else [f"target={text}"]
    return words, "" if "cpu" in target.keys else str(target.kind.name)


def _sparing_build_faults(call: Callable[[], Any]) -> Any:
    """The script would otherwise stop at a fault of this TVM's LLVM that its reporter never met."""
    import tvm

    context = _context()
    given = PassOptions(
        opt_level=int(context.opt_level),
        required_pass=list(context.required_pass),
        disabled_pass=list(context.disabled_pass),
        config=dict(context.config),
    )

    def build(options: PassOptions) -> Any:
        if options["config"].keys() == given["config"].keys():
            return call()
        with tvm.transform.PassContext(**options):
            return call()

    return with_workarounds(build, given)


def begin(
    compiler: str,
    name: str,
    forms: list[Form],
    words: Sequence[str],
    target: Any,
    parameters: Sequence[str] = (),
) -> Build:
    target_words, device = _target_of(target)
    attempt = lineage.attempt(
        "build", name, forms, [*words, *option_words(), *target_words], device
    )
    _latest[compiler] = Build(compiler, attempt, parameters)
    return _latest[compiler]


def watch(build: Build, then: Callable[[Any], Any] | None = None) -> Watch:
    def own_result(result: Any) -> None:
        own(
            build,
            result,
            *(getattr(result, "__dict__", {}).get(part) for part in ("mod", "module", "lib")),
        )

    return Watch(build.attempt, then=then or own_result, through=_sparing_build_faults)


def _libraries(module: Any) -> None:
    def export_library(library: Any, file_name: Any, *_: Any, **__: Any) -> None:
        own(build_of(library), file_name)

    def load_module(path: Any, *_: Any, **__: Any) -> Watch:
        return Watch(then=lambda library: own(build_of(path), library))

    observe(module.Module, export_library=export_library)
    observe(module, load_module=load_module)


HOOKS: Hooks = {"tvm.runtime.module": _libraries}
