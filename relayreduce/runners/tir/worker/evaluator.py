"""Evaluates TIR expressions for the interpreter, and checks every memory access."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from relayreduce.runners.tir.worker import arithmetic
from relayreduce.runners.tir.worker.arithmetic import Array, numpy_dtype
from relayreduce.runners.tir.worker.memory import MATTERS, Frame, Storage, Watch
from relayreduce.runners.tir.worker.terms import Block, Buffer, CannotRunError, Expr, Loop, Region

OUT_OF_BOUNDS, UNWRITTEN, RACE = "out of bounds", "never written", "a race"
_OVERHEAD = 1000  # One numpy call costs about as much as processing this many elements.


class DependenceError(Exception):
    """Signals that a loop's iterations must run in order, not all at once."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop


def first_of(is_wrong: Array, values: Sequence[Array]) -> list[str]:
    """Returns the elements of `values` at the first position where `is_wrong` is true."""
    is_wrong, *spread = np.broadcast_arrays(is_wrong, *values)
    return [str(array.flat[is_wrong.argmax()]) for array in spread]


def _element(buffer: Buffer, indices: Sequence[Array], is_wrong: Array) -> str:
    if indices and is_wrong.shape[1] != indices[-1].shape[1]:  # The buffer's elements are vectors.
        is_wrong = is_wrong.any(axis=1, keepdims=True)
    return f"{buffer.name}[{', '.join(first_of(is_wrong, indices))}]"


class Evaluator:
    def __init__(self, rounds_to_even: Callable[[], bool]) -> None:
        self.storages: dict[Hashable, Storage] = {}
        self.watches: list[Watch] = []  # The outermost watch comes first.
        self.blocks: list[Block] = []  # These TIR blocks are currently running.
        self.fault: tuple[str, str] | None = None  # The first fault is kept, as (kind, message).
        self.doubts: dict[str, str] = {}  # Each kind of doubt maps to its first message.
        self.work = 0  # The work done so far also serves as a clock.
        self.has_skipped = False  # After skipped iterations, only bounds checks are reliable.
        self._knows_indices = True
        self._rounds_to_even = rounds_to_even

    def fail(self, kind: str, text: str) -> None:
        if not self.has_skipped or (kind == OUT_OF_BOUNDS and self._knows_indices):
            if self.fault is None:
                self.fault = kind, text

    def index(self, expression: Expr, frame: Frame) -> Array:
        return self.value(expression, frame).astype(np.int64, copy=False)

    def value(self, expression: Expr, frame: Frame) -> Array:
        op, arguments = expression.op, expression.args
        op = "round_away" if op == "round" and not self._rounds_to_even() else op
        if op == "const":
            return np.array([[expression.value]]).astype(numpy_dtype(expression.dtype))
        if op == "var":
            return frame[expression.value]
        self.work += _OVERHEAD + frame.count
        if op == "load":
            storage, addresses = self.access(expression.value, arguments, frame, is_write=False)
            return storage.values[addresses]
        if op == "if_then_else":
            return self._guarded(expression, frame)
        if op in ("Select", "And", "Or"):
            return self._selected(op, arguments, frame)
        if op == "Let":
            frame[expression.value] = self.value(arguments[0], frame)
            return self.value(arguments[1], frame)
        if op == "unknown":
            raise CannotRunError(f"lacks {expression.value}")
        if any(argument.op == "unknown" for argument in arguments) and op.islower():
            raise CannotRunError(f"lacks {op}")
        return self._applied(op, expression, [self.value(a, frame) for a in arguments], frame)

    def _applied(self, op: str, expression: Expr, operands: list[Array], frame: Frame) -> Array:
        if op == "Ramp":
            return operands[0] + operands[1] * np.arange(expression.value, dtype=operands[1].dtype)
        if op == "Broadcast":
            return np.repeat(operands[0], expression.value, axis=1)
        if op == "Shuffle":
            vectors = [np.broadcast_to(x, (frame.count, x.shape[1])) for x in operands]
            return np.concatenate(vectors, axis=1)[:, expression.value]
        if op in ("assert", "assume"):
            if not operands[0].all():
                self.fail(op, f"the condition of an `{op}` is false")
            return operands[0]
        result = arithmetic.compute(op, operands, expression.dtype)
        for kind, is_wrong in arithmetic.faults(op, operands, expression.dtype):
            # Division by zero traps even where its result is not selected.
            if kind != arithmetic.DIVISION_BY_ZERO and is_wrong.any():
                is_wrong = is_wrong & frame[MATTERS]
            if is_wrong.any():
                text = f"it meets {kind}, in {op}({', '.join(first_of(is_wrong, operands))})"
                if kind in (arithmetic.NAN_ORDER, arithmetic.WRAP):
                    self.doubts.setdefault(kind, text)
                else:
                    self.fail(kind, text)
        return result

    def _guarded(self, expression: Expr, frame: Frame) -> Array:
        condition = frame.column(self.value(expression.args[0], frame))
        parts = [
            (rows, self.value(branch, inner))
            for rows, branch in zip((condition, ~condition), expression.args[1:])
            if (inner := frame.where(rows)) is not None
        ]
        result = np.empty((frame.count, parts[0][1].shape[1]), parts[0][1].dtype)
        for rows, part in parts:
            result[rows] = part
        return result

    def _selected(self, op: str, arguments: Sequence[Expr], frame: Frame) -> Array:
        """Evaluates Select, And or Or. They evaluate all their operands, so they do not guard a division."""
        condition = self.value(arguments[0], frame)

        def operand(position: int, matters: Array) -> Array:
            inner = Frame(frame)
            inner[MATTERS] = frame[MATTERS] & matters.any(axis=1, keepdims=True)
            return self.value(arguments[position], inner)

        if op == "Select":
            return np.where(condition, operand(1, condition), operand(2, ~condition))
        if op == "And":
            return condition & operand(1, condition)
        return condition | operand(1, ~condition)

    def access(
        self, buffer: Buffer, at: Sequence[Expr], frame: Frame, is_write: bool
    ) -> tuple[Storage, Array]:
        """Checks an access and returns its storage and addresses. The addresses are in range even after a fault."""
        self.work += (4 + len(self.watches) + len(self.blocks)) * (_OVERHEAD + frame.count)
        indices = [self.index(index, frame) for index in at]
        verb = "writes" if is_write else "reads"
        offsets = self._offsets(buffer, indices, frame, verb)
        storage = self.storages.get(buffer.storage)
        if storage is None or storage.values.dtype != numpy_dtype(buffer.dtype):
            raise CannotRunError(f"does not know what memory {buffer.name} lies in")
        if (is_outside := (offsets < 0) | (offsets >= storage.size)).any():
            if (is_wrong := is_outside & frame[MATTERS]).any():
                element = _element(buffer, indices, is_wrong)
                text = f"it {verb} {element}, out of the bounds of its allocation"
                self.fail(OUT_OF_BOUNDS, text)
            offsets = np.where(is_outside, 0, offsets)
        addresses = frame[buffer.storage, "base"] + offsets
        if not is_write and (is_wrong := ~storage.is_written[addresses] & frame[MATTERS]).any():
            element = _element(buffer, indices, is_wrong)
            self.fail(UNWRITTEN, f"it reads {element}, which was never written")
            self._knows_indices = False
        for watch in self.watches:
            if buffer.storage in watch.owner.written and storage.born < watch.born:
                clashes = storage.clashes(watch, addresses, frame[watch.owner], is_write)
                if clashes.any():
                    self._clash(watch.owner, buffer, _element(buffer, indices, clashes))
        return storage, addresses

    def _clash(self, owner: Loop | Block, buffer: Buffer, element: str) -> None:
        if isinstance(owner, Block):
            text = (
                f"the axes of block {owner.name} are spatial, but two of its points share {element}"
            )
            self.doubts.setdefault("a spatial axis that is none", text)
        elif not owner.promise or buffer.storage in owner.private:
            raise DependenceError(owner)
        # A race replaces an earlier fault, which the race may have caused.
        elif self.fault is None or self.fault[0] != RACE:
            text = f"iterations of the {owner.promise} loop {owner.name} race for {element}"
            self.fault = RACE, text

    def _offsets(self, buffer: Buffer, indices: list[Array], frame: Frame, verb: str) -> Array:
        shape = [self.index(size, frame) for size in buffer.shape]
        is_outside = _outside(indices, [0] * len(shape), shape)
        if is_outside.any() and (is_wrong := is_outside & frame[MATTERS]).any():
            element = _element(buffer, indices, is_wrong)
            sizes = ", ".join(first_of(is_wrong, shape))
            self.fail(OUT_OF_BOUNDS, f"it {verb} {element}, out of the bounds [{sizes}]")
        elif is_outside.any():
            element = _element(buffer, indices, is_outside)
            text = f"it reads {element}, out of bounds, which T.Select, `and` and `or` do not guard"
            self.doubts.setdefault("an unguarded read", text)
        self._check_regions(buffer, indices, frame, verb)
        if (source := buffer.view_of) is not None:
            starts = [self.index(start, frame) for start in source.starts]
            padded = [0] * (len(starts) - len(indices)) + indices
            in_source = [start + index for start, index in zip(starts, padded)]
            return self._offsets(source.buffer, in_source, frame, verb)
        offsets = np.zeros((1, 1), np.int64)
        for position, index in enumerate(indices):
            if buffer.strides:
                offsets = offsets + index * self.index(buffer.strides[position], frame)
            else:
                offsets = offsets * shape[position] + index
        if buffer.offset is not None:
            offsets = offsets + self.index(buffer.offset, frame)
        if buffer.lanes == 1:
            return offsets
        by_lane = offsets[:, :, None] * buffer.lanes + np.arange(buffer.lanes)
        return by_lane.reshape(len(offsets), -1)

    def _check_regions(self, buffer: Buffer, indices: list[Array], frame: Frame, verb: str) -> None:
        """Checks an access against `T.reads` and `T.writes`, which TVM trusts to size buffers and move blocks."""
        for block in self.blocks:
            declared = block.writes if verb == "writes" else [*block.reads, *block.writes]
            misses = [self._misses(r, indices, frame) for r in declared if r.buffer is buffer]
            is_wrong = functools.reduce(np.logical_and, misses, frame[MATTERS])
            if misses and is_wrong.any():
                element = _element(buffer, indices, is_wrong)
                text = f"block {block.name} {verb} {element}, which is not in its T.{verb}"
                self.doubts.setdefault("a region that is too small", text)

    def _misses(self, region: Region, indices: list[Array], frame: Frame) -> Array:
        aside, fault, doubts = Frame(frame), self.fault, dict(self.doubts)
        aside[MATTERS] = np.zeros((1, 1), bool)
        starts = [self.index(start, aside) for start in region.starts]
        extents = [self.index(extent, aside) for extent in region.extents]
        self.fault, self.doubts = fault, doubts  # A real run never evaluates a region.
        return _outside(indices, starts, extents)


def _outside(indices: Sequence[Array], starts: Sequence[Array], extents: Sequence[Array]) -> Array:
    found = np.zeros((1, 1), bool)
    for index, start, extent in zip(indices, starts, extents):
        found = found | (index < start) | (index >= start + extent)
    return found
