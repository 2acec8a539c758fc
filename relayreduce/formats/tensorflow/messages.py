"""Defines the recipe from which a worker builds a Keras or TensorFlow model, with one step for each node."""

from __future__ import annotations

from typing import Any, TypedDict


class Step(TypedDict, total=False):
    """Describes one node: an operator or layer, a constant, an item of a tuple, or a tuple."""

    key: str
    operands: list[str]
    op: str
    attrs: dict[str, Any]
    regions: list[Body]
    shapes: list[Any]  # A Keras layer's weights must have these shapes.
    weights: list[Any]
    call: str | None  # A layer's call arguments are given if they are more than its operands.
    value: Any
    index: int


class Body(TypedDict):
    params: list[str]
    steps: list[Step]
    result: str


class Recipe(TypedDict, total=False):
    # Each declared input has a key, a name, a shape and a dtype.
    declared: list[tuple[str, str, list[int | None], str]]
    steps: list[Step]
    outputs: list[str]
    functions: list[str]  # The GraphDef's library functions are in protobuf text format.
    producer: int
    custom: str | None  # `custom` is the path of the file that defines custom Keras layers.
