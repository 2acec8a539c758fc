"""A toy language that NumPy evaluates, so that the search can be tested without a compiler."""

from dataclasses import replace

import numpy as np

from relayreduce.graph import (
    Edit,
    Graph,
    Kind,
    Node,
    OpaqueType,
    Region,
    Rules,
    Tensor,
    TensorType,
    TupleType,
    leaf,
)
from relayreduce.graph.model import post_order
from relayreduce.graph.operations import Indexing, Window, operations_named
from relayreduce.graph.scopes import main_level
from relayreduce.oracle.threads import Threads
from relayreduce.search.driver import Search
from relayreduce.search.passes import PASSES
from relayreduce.search.problem import State, Trial

OPS = {
    "abs": np.abs,
    "neg": np.negative,
    "sin": np.sin,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "add": np.add,
    "mul": np.multiply,
    "dot": np.matmul,
    "total": lambda first, *rest: sum(rest, first),
    "concat": np.concatenate,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "wave": lambda x: np.sin(-x),
    "affine": lambda x, scale=1, shift=0: x * scale + shift,
    "every": lambda x, strides: x[tuple(slice(None, None, step) for step in strides)],
    "reshape": lambda x, shape: x.reshape(shape),
    "floor": np.floor,
    "shape": lambda x: np.array(x.shape),
    "take": lambda x, indices: x.take(indices, mode="clip"),
    "conv": lambda x, kernel, padding, dilation: np.correlate(
        np.pad(x, padding),
        np.kron(kernel, np.eye(1, dilation[0], dtype="f")[0])[
            : (len(kernel) - 1) * dilation[0] + 1
        ],
    ),
    "cast": lambda x, dtype: x.astype(dtype),
}


def _value_of(graph, node, values, table):
    operands = [values[operand] for operand in node.inputs]
    match node.kind:
        case Kind.OP:
            return table[node.op](*operands, **node.attrs)
        case Kind.TUPLE:
            return operands
        case Kind.ITEM:
            return operands[0][node.attrs["index"]]
        case Kind.ALIAS:
            return operands[0]
        case Kind.OTHER:
            return values[node.regions[0 if operands[0].all() else 1].result]
        case Kind.CLOSURE:
            return node.regions[0]
        case Kind.FUNCTION:
            return graph[graph.functions[node.op]].regions[0]
        case Kind.CALL:
            body, *arguments = operands
            bound = values | dict(zip(body.params, arguments, strict=True))
            for inner in post_order(graph.nodes, [body.result]):
                if inner.kind is not Kind.PARAM:
                    bound[inner.id] = _value_of(graph, inner, bound, table)
            return bound[body.result]
    return node.value.array if node.value else np.ones(node.type.shape, node.type.dtype)


def evaluate(graph, **other_meanings):
    """The value of each node. Outside a call, the parameters of a function hold ones."""
    values = {}
    with np.errstate(all="ignore"):
        for node in graph:
            values[node.id] = _value_of(graph, node, values, OPS | other_meanings)
    return values


def type_of(value):
    if isinstance(value, list):
        return TupleType(tuple(map(type_of, value)))
    if isinstance(value, Region):
        return OpaqueType("function")
    return TensorType(value.shape, value.dtype.name)


class ToyRules(Rules):
    operations = operations_named(
        ADD="add", MULTIPLY="mul", CAST="cast", SHAPE="shape", ACCUMULATE="dot"
    )

    def indexing(self, node, shapes):
        return Indexing(1, shapes[0][0]) if node.op == "take" else None

    def window(self, node, rank):
        return Window("size", "padding", "dilation", (0,)) if node.op == "conv" else None

    def can_inline(self, value):
        return value.array.ndim == 0

    def optional_operands(self, node):
        return range(len(node.inputs)) if node.op == "total" else ()

    def is_commutative(self, node):
        return node.op in ("add", "mul")

    def simpler_operators(self, node):
        return ["abs"] if node.op in ("sigmoid", "affine") else []

    def expand(self, node, graph, values):
        if node.op == "wave":
            negated = replace(node, id=graph.next_id, op="neg")
            yield Edit(node.id, [negated, replace(node, op="sin", inputs=(negated.id,))])
        if node.op == "prelu":  # one of its parts: the product for negative elements
            yield Edit(node.id, [replace(node, op="mul")])


class Toy:
    rules, seed = ToyRules(), 0

    def __init__(self, fails):
        self.fails, self.counted = fails, []

    def infer(self, graph):
        try:
            return {node_id: type_of(value) for node_id, value in evaluate(graph).items()}
        except (ValueError, TypeError, IndexError):
            return None

    def record(self, graph):
        values = evaluate(graph)
        return {
            node.id: Tensor(values[node.id])
            for node in main_level(graph)
            if not isinstance(values[node.id], (list, Region))
        }

    def suspect(self, graph):
        return None

    def test(self, graph, current, is_faithful):
        return Trial(graph, State(graph) if self.fails(graph) else None)

    def on_fault(self, name, error):
        raise error

    def count(self, name, trials, ill_typed):
        self.counted += [trial.graph.digest for trial in trials]


def build(*nodes, effects=(), functions=None):
    """A node's position is its id, and the last node is the result."""
    numbered = {at: replace(node, id=at) for at, node in enumerate(nodes)}
    return Graph.of(numbered, Region(len(nodes) - 1, (), effects), functions)


def tensor(name, elements, dtype="float32", kind=Kind.INPUT):
    value = Tensor(np.asarray(elements, dtype))
    return Node(0, kind, name=name, type=value.type, value=value)


def constant(name, elements, dtype="float32"):
    return tensor(name, elements, dtype, Kind.CONSTANT)


def counting(name, *shape):
    """An input that holds 0, 1, 2 ..., so that a slice of it tells where it was taken."""
    return tensor(name, np.arange(np.prod(shape)).reshape(shape))


def op(name, *inputs, **attrs):
    return Node(0, Kind.OP, name, inputs, attrs)


def group(*fields):
    return Node(0, Kind.TUPLE, inputs=fields)


def item(whole, index):
    return Node(0, Kind.ITEM, inputs=(whole,), attrs={"index": index})


def alias(value):
    return Node(0, Kind.ALIAS, inputs=(value,))


def branch(condition, then, otherwise):
    return Node(0, Kind.OTHER, "if", (condition,), regions=(Region(then), Region(otherwise)))


def param(name, *shape):
    return Node(0, Kind.PARAM, name=name, type=TensorType(shape, "float32"))


def closure(params, result):
    return Node(0, Kind.CLOSURE, regions=(Region(result, tuple(params)),))


def function(name):
    return Node(0, Kind.FUNCTION, name)


def call(callee, *arguments):
    return Node(0, Kind.CALL, inputs=(callee, *arguments))


def program(shapes, steps):
    """Each step is an operator and the positions of its operands, leaves first."""
    rng = np.random.default_rng(0)
    leaves = [
        leaf(at, Kind.INPUT, Tensor(rng.normal(size=s).astype("f"))) for at, s in enumerate(shapes)
    ]
    return build(*leaves, *(op(*step) for step in steps))


def chain(names):
    return program([(2,)], [(op, at, *[0] * (op in ("add", "mul"))) for at, op in enumerate(names)])


def text(graph):
    """The parameters, and then the program as one expression. Only literals show their values."""

    def block(region):
        return "; ".join(map(expression, (*region.effects, region.result)))

    def expression(node_id):
        node = graph[node_id]
        if node.kind is Kind.LITERAL:
            return str(node.value.array.tolist())
        if node.is_leaf or node.kind is Kind.PARAM:
            return node.name
        if node.kind is Kind.FUNCTION:
            return f"@{node.op}"
        words = [*map(expression, node.inputs), *(f"{k}={v}" for k, v in node.attrs.items())]
        words += [graph[bound].name for region in node.regions for bound in region.params]
        blocks = "".join(f" {{{block(region)}}}" for region in node.regions)
        return f"{node.op or node.kind.value}({', '.join(words)}){blocks}"

    declared = (
        f"{'const ' * (n.kind is Kind.CONSTANT)}{n.name}: {n.type}" for n in graph.parameters
    )
    return f"{', '.join(declared)} -> {block(graph.main)}"


def shrunk(graph, fails, names=None, jobs=1):
    problem, steps = Toy(fails), [State(graph)]
    passes = [chosen for chosen in PASSES if names is None or chosen.name in names]
    return Search(problem, steps[0], Threads(jobs), steps.append).run(passes).graph, steps, problem


def ops(graph):
    return [node.op for node in graph.operators]


def has(*names):
    return lambda graph: set(names) <= set(ops(graph))


def has_pair(first, second):
    return lambda graph: any(
        n.op == second and any(graph[i].op == first for i in n.inputs) for n in graph
    )
