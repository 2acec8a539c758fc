"""Wraps a module's functions in observers when the module is imported, without changing their behaviour."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from relayreduce.capture.messages import Attempt, Event
from relayreduce.capture.worker import record
from relayreduce.workers.remote import own_code

Hook = Callable[[Any], None]
Hooks = Mapping[str, Hook]  # Hooks are keyed by a glob pattern of module names.
# Nested observed calls are counted, since TVM's own inner calls are not recorded. Until a script starts, none is.
_depth = 1
_is_in_attempt = _has_run_own_code = False
own_calls = 0  # This many functions of the user's have started while they were watched.


@dataclass(frozen=True)
class Watch:
    """Says how to record one call. An observer returns a Watch after it has seen the call's arguments."""

    attempt: Attempt | None = None
    # `outputs` extracts a run's tensors from the result. `then` may return a replacement for the result.
    outputs: Callable[[Any], Any] = lambda result: result
    then: Callable[[Any], Any] = lambda result: None
    through: Callable[[Callable[[], Any]], Any] = lambda call: call()
    sees_within: bool = False


Observer = Callable[..., "Watch | None"]


def start_observing() -> None:
    global _depth
    _depth = 0


def is_inside_tvm() -> bool:
    return _depth > 0


def _on_call(frame: Any, *_: Any) -> None:
    global own_calls, _has_run_own_code
    if own_code.is_own(frame.f_code.co_filename, frame.f_globals):
        own_calls += 1
        if _is_in_attempt and not _has_run_own_code:
            _has_run_own_code = True
            record.write(Event(ran_own_code=True))


def watch_own_code(is_on: bool) -> None:
    sys.settrace(_on_call if is_on else None)


@contextlib.contextmanager
def _attempting(attempt: Attempt | None) -> Iterator[None]:
    global _is_in_attempt
    if attempt is None:
        yield
        return
    record.forget_output()
    record.write(Event(began=attempt))
    tracer = sys.gettrace()
    _is_in_attempt = True
    watch_own_code(True)
    try:
        yield
    finally:
        sys.settrace(tracer)
        _is_in_attempt = False


@contextlib.contextmanager
def unobserved(levels: int = 1) -> Iterator[None]:
    global _depth
    _depth += levels
    try:
        yield
    finally:
        _depth -= levels


@contextlib.contextmanager
def harmless(what: str) -> Iterator[None]:
    """Records an observer's exception instead of raising it, so that an observer never breaks the script."""
    try:
        with unobserved():
            yield
    except Exception as error:
        record.write(Event(unseen=f"{what}: {type(error).__name__}: {str(error)[-200:]}"))


def _perform(watch: Watch, call: Callable[[], Any], name: str) -> Any:
    try:
        with _attempting(watch.attempt), unobserved(not watch.sees_within):
            result = watch.through(call)
    except BaseException as error:
        if watch.attempt is not None:
            record.write(Event(error=record.error_of(error)))
        raise
    if watch.attempt is not None:
        outputs = []
        if watch.attempt["stage"] == "run":
            with harmless(name):
                outputs = record.store_all(watch.outputs(result))
        record.write(Event(outputs=outputs))
    other = None
    with harmless(name):
        other = watch.then(result)
    return result if other is None else other


def observed(function: Callable[..., Any], observer: Observer) -> Callable[..., Any]:
    name = getattr(function, "__name__", "a compiled function")

    @functools.wraps(function, updated=())
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        watch = None
        call = functools.partial(function, *arguments, **keywords)
        if not _depth:
            with harmless(name):
                watch = observer(*arguments, **keywords)
        return call() if watch is None else _perform(watch, call, name)

    return wrapper


def observe(owner: Any, **observers: Observer) -> None:
    """Wraps the named functions of `owner` in observers, skipping functions that this TVM release lacks."""
    for name, observer in observers.items():
        if hasattr(owner, name):
            setattr(owner, name, observed(getattr(owner, name), observer))


def _matching(hooks: Iterable[tuple[str, Hook]], name: str) -> list[Hook]:
    return [hook for pattern, hook in hooks if fnmatch.fnmatchcase(name, pattern)]


class _Finder:
    """Runs hooks right after a module loads, before its package copies its names, so every alias is observed."""

    def __init__(self) -> None:
        self.hooks: list[tuple[str, Hook]] = []

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if not (hooks := _matching(self.hooks, name)):
            return None
        others = (finder for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, (f.find_spec(name, path, target) for f in others)), None)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def exec_module(module: ModuleType) -> None:
                execute(module)
                # One loader may serve several modules, so the module's name is checked.
                for hook in hooks if module.__name__ == name else ():
                    hook(module)

            spec.loader.exec_module = exec_module
        return spec


_finder = _Finder()


def install(hooks: Hooks) -> None:
    for name, module in list(sys.modules.items()):
        for hook in _matching(hooks.items(), name):
            hook(module)
    _finder.hooks += hooks.items()
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)
