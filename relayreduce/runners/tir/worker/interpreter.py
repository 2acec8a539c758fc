"""Runs a kernel with numpy, to get a reference result and to find undefined behaviour.

All iterations of a loop run at once, on the guess that they are independent. If two iterations share an
element, the kernel restarts with that loop run in order. So a fault counts only after every loop that
runs on that guess has ended.
"""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from relayreduce.runners.messages import TOO_LARGE, UNCHECKED, Meaning, faulty, unchecked
from relayreduce.runners.tir.worker.arithmetic import Array, numpy_dtype
from relayreduce.runners.tir.worker.evaluator import UNWRITTEN, DependenceError, Evaluator, first_of
from relayreduce.runners.tir.worker.memory import Frame, Storage, Watch
from relayreduce.runners.tir.worker.terms import (
    Allocate,
    Bind,
    Block,
    Branch,
    Buffer,
    CannotRunError,
    Expr,
    Function,
    Loop,
    Statement,
    Store,
    While,
    constant,
)

# This is about ten seconds of work, counted rather than timed so that machine load changes no verdict.
_MOST_WORK = 3_000_000_000
_MOST_WORK_IN_A_WHILE = 100_000_000
_MOST_INSTANCES, _MOST_ELEMENTS = 1 << 18, 1 << 26


class _FaultError(Exception):
    pass


class _TooLargeError(CannotRunError):
    pass


class _Run(Evaluator):
    def __init__(
        self, in_order: Collection[Loop], rounds_to_even: Callable[[], bool], is_scheduled: bool
    ) -> None:
        super().__init__(rounds_to_even)
        self._in_order, self._is_scheduled = in_order, is_scheduled
        self._next_number, self._births = 1, itertools.count()
        self.allocated: dict[str, Array] = {}  # Only buffers allocated outside loops are kept.

    def call(
        self, function: Function, arrays: Sequence[Array], blank: Collection[int]
    ) -> list[Array]:
        if len(arrays) != len(function.parameters):
            raise CannotRunError("has no value for a parameter that is a bare pointer")
        frame, outputs, declared = Frame(), [], []
        for position, (parameter, array) in enumerate(zip(function.parameters, arrays)):
            if isinstance(parameter, Expr):
                frame[parameter.value] = array.astype(numpy_dtype(parameter.dtype)).reshape(1, 1)
                continue
            outputs.append(np.array(array, order="C"))
            is_written = np.full(array.size, position not in blank)
            storage = Storage(outputs[-1].reshape(-1), is_written, array.size, -1)
            self._place(parameter, storage, frame)
            declared += [(parameter, *pair) for pair in self._layout(parameter, outputs[-1])]
        for _, size, actual in declared:
            if size.op == "var" and size.value not in frame:
                frame[size.value] = np.array([[actual]], size.dtype)
        for buffer, size, actual in declared:
            if self.index(size, frame).item() != actual:
                text = f"the tensor for {buffer.name} does not fit its declaration"
                self.fail("a wrong argument", text)
        self.run(function.body, frame)
        for position in blank:
            self._require_written(function.parameters[position], arrays[position].shape)
        return outputs

    def _layout(self, buffer: Buffer, array: Array) -> Iterator[tuple[Expr, int]]:
        shape = array.shape[:-1] if buffer.lanes > 1 else array.shape
        yield constant(len(buffer.shape)), len(shape)
        yield constant(str(array.dtype) == buffer.dtype), 1
        yield from zip(buffer.shape, shape)
        yield from zip(buffer.strides, (int(np.prod(shape[at + 1 :])) for at in range(len(shape))))
        if buffer.offset is not None:
            yield buffer.offset, 0

    def _require_written(self, buffer: Buffer | Expr, shape: tuple[int, ...]) -> None:
        if isinstance(buffer, Buffer):
            for index in np.argwhere(~self.storages[buffer.storage].is_written.reshape(shape))[:1]:
                text = f"it leaves its output {buffer.name}{index.tolist()} unwritten"
                self.fail(UNWRITTEN, text)

    def _place(self, buffer: Buffer, storage: Storage, frame: Frame) -> None:
        if not storage.size:
            raise CannotRunError("lacks empty buffers")
        self.storages[buffer.storage] = storage
        frame[buffer.storage, "base"] = np.arange(frame.count)[:, None] * storage.size

    def _guesses(self) -> list[Loop]:
        return [watch.owner for watch in self.watches if isinstance(watch.owner, Loop)]

    def run(self, statements: Sequence[Statement], frame: Frame | None) -> None:
        if frame is None:
            return
        for statement in statements:
            if isinstance(statement, Store):
                self._store(statement, frame)
            elif isinstance(statement, Loop):
                self._loop(statement, frame)
            elif isinstance(statement, Block):
                self._block(statement, frame)
            elif isinstance(statement, Branch):
                condition = self.value(statement.condition, frame)
                self.run(statement.then, frame.where(condition))
                self.run(statement.otherwise, frame.where(~condition))
            elif isinstance(statement, While):
                self._while(statement, frame)
            elif isinstance(statement, Bind):
                frame[statement.variable] = self.value(statement.value, frame)
            elif isinstance(statement, Allocate):
                self._allocate(statement.buffer, frame)
            else:
                self.value(statement, frame)
            if self.fault is not None and not self._guesses():
                raise _FaultError

    def _store(self, store: Store, frame: Frame) -> None:
        value = self.value(store.value, frame)
        storage, addresses = self.access(store.buffer, store.indices, frame, is_write=True)
        addresses, value = np.broadcast_arrays(addresses, value)
        storage.values[addresses], storage.is_written[addresses] = value, True

    def _allocate(self, buffer: Buffer, frame: Frame) -> None:
        shape = [max(int(self.index(size, frame).max()), 0) for size in buffer.shape]
        strides = [int(self.index(stride, frame).max()) for stride in buffer.strides]
        size = buffer.lanes * (shape[0] * strides[0] if strides else int(np.prod(shape)))
        if size * frame.count > _MOST_ELEMENTS:
            if frame.count > 1:
                raise DependenceError(self._guesses()[0])
            raise _TooLargeError(f"has no room for {buffer.name}")
        values = np.zeros(size * frame.count, numpy_dtype(buffer.dtype))
        self.work += len(values)
        storage = Storage(values, np.zeros(len(values), bool), size, next(self._births))
        self._place(buffer, storage, frame)
        if len(values) == np.prod(shape):
            self.allocated[buffer.name] = values.reshape(shape)

    def _while(self, loop: While, frame: Frame | None) -> None:
        limit = self.work + _MOST_WORK_IN_A_WHILE
        while frame is not None:
            frame = frame.where(self.value(loop.condition, frame))
            self.run(loop.body, frame)
            self.work += _MOST_WORK_IN_A_WHILE // 10_000
            if self.work > limit:
                raise CannotRunError("sees no end of a `while` loop")

    def _loop(self, loop: Loop, frame: Frame) -> None:
        start, step = self.value(loop.start, frame), self.index(loop.step, frame)
        counts = -(-self.index(loop.extent, frame) // np.maximum(step, 1))
        most = int(counts.max())
        is_in_order = loop in self._in_order or (loop.is_reduction and not loop.promise) or most < 2
        width = 1 if is_in_order else max(_MOST_INSTANCES // frame.count, 1)
        watch = None if is_in_order else Watch(loop, self._next_number, next(self._births))
        self._next_number += frame.count * max(most, 0) + 1
        outer = Frame(frame)
        outer[loop, "start"], outer[loop, "step"] = start, step
        with self._watching(watch):
            for first in self._affordable(range(0, most, width)):
                turns = np.arange(first, min(first + width, most))
                rows, at = np.nonzero(turns < frame.column(counts)[:, None])
                inner, turn = Frame(outer, rows), turns[at, None]
                value = inner[loop, "start"] + turn * inner[loop, "step"]
                inner[loop.variable] = value.astype(numpy_dtype(loop.extent.dtype))
                if watch is not None:
                    inner[loop] = watch.first + 1 + rows[:, None] * most + turn
                self.run(loop.body, inner)

    def _affordable(self, turns: range) -> Iterator[int]:
        """Yields a loop's iterations, skipping to the last if the loop is too long. Most overruns are at the ends."""
        began = self.work
        for done, turn in enumerate(turns):
            to_come = (self.work - began) * (len(turns) - done) // max(done, 1)
            if done and (self.has_skipped or self.work + to_come > _MOST_WORK):
                self.has_skipped = self.has_skipped or done < len(turns) - 1
                yield turns[-1]
                return
            self.work += 1000
            yield turn

    @contextlib.contextmanager
    def _watching(self, watch: Watch | None) -> Iterator[None]:
        depth = len(self.watches)
        self.watches += [watch] if watch else []
        yield
        del self.watches[depth:]

    def _block(self, block: Block, outer: Frame) -> None:
        if (frame := outer.where(self.value(block.predicate, outer))) is None:
            return
        is_first, point = np.ones((1, 1), bool), np.zeros((1, 1), np.int64)
        for axis in block.axes:
            value = frame[axis.variable] = self.value(axis.value, frame)
            offset, extent = value - self.index(axis.start, frame), self.index(axis.extent, frame)
            if (is_outside := (offset < 0) | (offset >= extent)).any():
                (shown,) = first_of(is_outside, [value])
                text = f"the axis {axis.name} of block {block.name} is {shown}, outside its domain"
                self.doubts.setdefault("an axis outside its domain", text)
            if axis.kind == "R":
                is_first = is_first & (offset == 0)
            elif axis.kind == "S":
                point = point * extent + offset
        frame[block] = point + 2
        # Only a schedule relies on a block's instances being independent, so unscheduled kernels skip this check.
        is_watched = self._is_scheduled and all(axis.kind for axis in block.axes)
        self.blocks.append(block)
        watch = Watch(block, 1, next(self._births)) if is_watched and block.axes else None
        with self._watching(watch):
            self.run(block.setup, frame)
            self.run(block.init, frame.where(is_first))
            self.run(block.body, frame)
        self.blocks.pop()


def interpret(
    function: Function,
    arrays: Sequence[Array],
    blank: Collection[int] = (),
    rounds_to_even: Callable[[], bool] = lambda: True,
    is_scheduled: bool = False,
) -> Meaning:
    """Interprets a kernel. The parameters at the positions in `blank` start uninitialised and must be fully written."""
    in_order: set[Loop] = set()
    while True:
        run = _Run(in_order, rounds_to_even, is_scheduled)
        try:
            with np.errstate(all="ignore"):
                outputs = run.call(function, arrays, blank)
            if run.fault is None and run.has_skipped:
                raise _TooLargeError("would take too long")
        except DependenceError as error:
            in_order.add(error.loop)
            continue
        except _FaultError:
            outputs = []
        except CannotRunError as error:
            kind = TOO_LARGE if isinstance(error, _TooLargeError) else UNCHECKED
            return unchecked(str(error), kind)
        if run.fault is not None:
            return faulty(run.fault)
        return Meaning(fault=None, doubts=run.doubts, outputs=outputs, allocated=run.allocated)
