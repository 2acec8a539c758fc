"""Defines the types of a graph's values."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass


class Wide(int):
    """Marks an integer that the program spells as 64-bit, since some compiler bugs depend on the width."""

    def __repr__(self) -> str:
        return f"{int(self)}i64"


Dim = int | str  # A string names a dimension that is known only at run time.


@dataclass(frozen=True)
class TensorType:
    shape: tuple[Dim, ...]
    dtype: str

    @property
    def is_static(self) -> bool:
        return all(isinstance(size, int) for size in self.shape)

    @property
    def known_shape(self) -> tuple[int, ...]:
        """Returns the shape, with -1 for each unknown dimension."""
        return tuple(int(size) if isinstance(size, int) else -1 for size in self.shape)

    @property
    def elements(self) -> int:
        return abs(math.prod(self.known_shape))

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(str(size) for size in self.shape)}]"


@dataclass(frozen=True)
class TupleType:
    fields: tuple[Type, ...]

    def __str__(self) -> str:
        return f"({', '.join(map(str, self.fields))})"


@dataclass(frozen=True)
class OpaqueType:
    """Holds a function, reference or algebraic data type as text in its format's own syntax."""

    text: str

    def __str__(self) -> str:
        return self.text


Type = TensorType | TupleType | OpaqueType
Types = Mapping[int, Type]


def tensors_in(kind: Type | None) -> Iterator[TensorType]:
    if isinstance(kind, TensorType):
        yield kind
    elif isinstance(kind, TupleType):
        for field in kind.fields:
            yield from tensors_in(field)


def map_tensors(kind: Type, change: Callable[[TensorType], TensorType]) -> Type:
    if isinstance(kind, TupleType):
        return TupleType(tuple(map_tensors(field, change) for field in kind.fields))
    return change(kind) if isinstance(kind, TensorType) else kind
