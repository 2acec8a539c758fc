"""Defines one comparison of the reference with another implementation."""

from dataclasses import dataclass, replace
from functools import cached_property

import ml_dtypes
import numpy as np

from differential.drawing import Call, is_float
from differential.observing import reference_result
from relayreduce.diagnosis.noise import coarsest, distance, ulps
from relayreduce.oracle.compare import Tolerance, margins

_NUDGES = 6


@dataclass
class Case:
    call: Call
    arrays: dict
    reading: tuple
    ours: np.ndarray
    other: str
    theirs: np.ndarray

    def __getattr__(self, name):
        """Gives the call's facts and its tensors by their names."""
        return self.arrays[name] if name in self.arrays else self.call.facts[name]

    @property
    def has_same_form(self):
        return (self.ours.shape, self.ours.dtype) == (self.theirs.shape, self.theirs.dtype)

    @cached_property
    def wrong(self):
        """Marks the elements that differ by more than relayreduce's default tolerance."""
        if not self.has_same_form:
            return np.ones(self.ours.shape or 1, bool)
        return margins(self.ours, self.theirs, *Tolerance().bounds(self.ours)) > 1

    @property
    def differs(self):
        return not self.has_same_form or bool(self.wrong.any())

    def in_our_dtype(self):
        return replace(self, theirs=self.theirs.astype(self.ours.dtype))

    def only_where(self, mask):
        return self.has_same_form and bool((mask | ~self.wrong).all())

    @property
    def floats(self):
        return [x.astype(float) for x in self.arrays.values() if is_float(x.dtype)]

    @property
    def is_finite(self):
        return all(np.isfinite(x).all() for x in self.floats)

    def is_within(self, count, dtype=None):
        """Tells whether each error is at most `count` ulps, of the result or of the operands."""
        dtypes = [x.dtype.name for x in (self.ours, *self.arrays.values())]
        dtype = dtype or coarsest(dtypes)
        if not self.has_same_form or dtype is None:
            return False
        noise = ulps(self.ours, dtype)
        rng = np.random.default_rng(0)
        for _ in range(_NUDGES):
            nudged = {name: _nudged(x, dtype, rng) for name, x in self.arrays.items()}
            moved = reference_result(self.reading, nudged)
            if not isinstance(moved, str) and moved.shape == self.ours.shape:
                noise = np.maximum(noise, np.nan_to_num(distance(self.ours, moved), posinf=0))
        return self.only_where(distance(self.ours, self.theirs) <= count * noise)

    def __str__(self):
        call = self.call
        lines = [f"{call.name} against {self.other}: {call.expression}"]
        at = tuple(np.argwhere(self.wrong)[0]) if self.has_same_form else None
        for name, x in {**self.arrays, "ours": self.ours, "theirs": self.theirs}.items():
            shown = x[at] if at is not None and x.shape == self.ours.shape else x.ravel()[:6]
            lines.append(f"{name}: {x.dtype}{list(x.shape)} {' '.join(str(shown).split())}")
        return f"{lines[0]}\n    {'; '.join(lines[1:])}; {self.wrong.sum()} differ"


def _nudged(array, dtype, rng):
    if not is_float(array.dtype):
        return array
    most = float(ml_dtypes.finfo(array.dtype).max)
    steps = rng.choice([-1, 1], array.shape) * ulps(array, dtype) * (array != 0)
    moved = np.where(np.isfinite(array), (array.astype(float) + steps).clip(-most, most), array)
    return moved.astype(array.dtype)
