"""Observes which arrays a script compares, and with which tolerance."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from relayreduce.capture.messages import Comparison, Event
from relayreduce.capture.worker import record
from relayreduce.capture.worker.hooks import Hooks, Observer, Watch, harmless, observe


def _store(value: Any) -> str:
    arrays = record.arrays_in(value)
    return record.store_array(arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=None))


def _watch(actual: Any, desired: Any, rtol: float, atol: float) -> Watch | None:
    """Records a call of a comparison function that either raises or returns False on a mismatch."""
    if record.is_called_by_a_library() or not all(map(record.arrays_in, (actual, desired))):
        return None

    def write(holds: bool) -> None:
        with harmless("a comparison"):
            comparison = Comparison(
                actual=_store(actual),
                desired=_store(desired),
                rtol=float(rtol),
                atol=float(atol),
                line=record.current_line(),
                holds=holds,
            )
            record.write(Event(compared=comparison))

    def through(call: Callable[[], Any]) -> Any:
        try:
            answer = call()
        except AssertionError:
            write(False)
            raise
        write(answer is None or bool(np.all(answer)))
        return answer

    return Watch(through=through)


def _within(usual_rtol: float, usual_atol: float) -> Observer:
    def observer(*given: Any, **named: Any) -> Watch | None:
        names = ("actual", "desired", "expected", "a", "b", "input", "other")
        actual, desired, *rest = [*given, *(named[name] for name in names if name in named)]
        found = {**dict(zip(("rtol", "atol"), rest)), **named}
        rtol, atol = found.get("rtol"), found.get("atol")
        return _watch(
            actual,
            desired,
            usual_rtol if rtol is None else rtol,
            usual_atol if atol is None else atol,
        )

    return observer


def _equal(actual: Any, desired: Any, *_: Any, **__: Any) -> Watch | None:
    return _watch(actual, desired, 0, 0)


def _to_decimals(usual: int) -> Observer:
    def observer(actual: Any, desired: Any, decimal: int = usual, *_: Any, **__: Any) -> Any:
        return _watch(actual, desired, 0, 1.5 * 10.0**-decimal)

    return observer


def _numpy_testing(module: Any) -> None:
    observe(
        module,
        assert_allclose=_within(1e-7, 0),
        assert_array_equal=_equal,
        assert_equal=_equal,
        assert_almost_equal=_to_decimals(7),
        assert_array_almost_equal=_to_decimals(6),
    )


def _numpy(module: Any) -> None:
    observe(module, allclose=_within(1e-5, 1e-8), isclose=_within(1e-5, 1e-8), array_equal=_equal)


HOOKS: Hooks = {
    "numpy": _numpy,
    "numpy.testing": _numpy_testing,
    "tvm.testing.utils": lambda module: observe(module, assert_allclose=_within(1e-7, 1e-7)),
    "torch": lambda module: observe(module, allclose=_within(1e-5, 1e-8)),
    "torch.testing": lambda module: observe(module, assert_close=_within(1.3e-6, 1e-5)),
}
