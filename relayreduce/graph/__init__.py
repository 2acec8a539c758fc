"""Defines the immutable dataflow graph that every format is read into. The graph knows nothing of TVM or files."""

from relayreduce.graph.edit import Edit
from relayreduce.graph.model import Attrs, Graph, Kind, Node, Region, leaf
from relayreduce.graph.order import Size, size_of
from relayreduce.graph.rules import Domain, Rules
from relayreduce.graph.tensor import Tensor, Values
from relayreduce.graph.types import OpaqueType, TensorType, TupleType, Type, Types, Wide

__all__ = [
    "Attrs",
    "Domain",
    "Edit",
    "Graph",
    "Kind",
    "Node",
    "OpaqueType",
    "Region",
    "Rules",
    "Size",
    "Tensor",
    "TensorType",
    "TupleType",
    "Type",
    "Types",
    "Values",
    "Wide",
    "leaf",
    "size_of",
]
