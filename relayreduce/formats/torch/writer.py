"""Writes a graph as the source of an `nn.Module`. Workers run that source, and `repro.py` includes it."""

from __future__ import annotations

import itertools
import keyword
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

from relayreduce.formats.torch import calls
from relayreduce.formats.torch.calls import COND, Expression, Memory, Schemas, arguments_of
from relayreduce.formats.torch.spelling import exact_call, literal, ordinary_calls
from relayreduce.graph import Graph, Kind, Node, Region, TensorType
from relayreduce.graph.model import post_order
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region
from relayreduce.graph.tensor import Array, dtype_kind

_Names = dict[int, Any]  # A node id maps to its expression, or to a list of them for a tuple.
# A user's name is kept only if it matches this pattern, so it cannot clash with Python, nn.Module or generated names.
_SAFE_NAME = re.compile(r"[xc][0-9]+|[pbc]_\w+", re.ASCII)
_FREE_NAME = re.compile(
    r"(?!(self|torch|math|float|complex|[tv]\d+|\w*fn\d\w*)$)[a-z]\w*", re.ASCII
)
_DEFAULT_DTYPES = ("float32", "int64", "bool")


def tensor_literal(array: Array) -> str:
    dtype = array.dtype.name
    options = f", dtype=torch.{dtype}" if dtype not in _DEFAULT_DTYPES or not array.size else ""
    if not array.size:
        return f"torch.zeros({list(array.shape)}{options})"
    if dtype_kind(dtype) == "f":  # Print floats with the fewest digits that keep their value.
        short = array.astype(str).astype(float) if array.dtype.isbuiltin == 1 else array
        is_exact = short.astype(dtype).tobytes() == array.tobytes()
        array = (short if is_exact else array).astype(float)
    if array.size > 4 and array.tobytes() == array.flat[:1].tobytes() * array.size:
        return f"torch.full({list(array.shape)}, {literal(array.item(0))}{options})"
    lines = textwrap.wrap(literal(array.tolist()), 80, break_on_hyphens=False)
    return "torch.tensor({}{})".format("\n    ".join(lines), options)


def stored_tensor(node: Node) -> str:
    """Returns source that loads a constant from `PARAMS`. Dtypes that numpy lacks go as bits, since npz loses them."""
    assert node.value is not None
    dtype = node.value.array.dtype
    if dtype.isbuiltin != 2:
        return f"torch.tensor(PARAMS[{node.name!a}])"
    bits = f'PARAMS[{node.name!a}].view("int{8 * dtype.itemsize}")'
    return f"torch.tensor({bits}).view(torch.{dtype.name})"


def _indented(lines: list[str]) -> list[str]:
    return textwrap.indent("\n".join(lines), "    ").split("\n")


def _expression(name: Any) -> str:
    if isinstance(name, str):
        return name
    return f"({', '.join(map(_expression, name))}{',' if len(name) == 1 else ''})"


class Writer:
    def __init__(
        self,
        graph: Graph,
        schemas: Schemas,
        guesses: Mapping[int, int] | None = None,
        is_typing: bool = False,
        rewritten: int | None = None,
        keeps_names: bool = False,
    ) -> None:
        """`guesses` maps a node id to an index into its `ordinary_calls`. Too large an index raises IndexError later.

        With `is_typing`, the generated `forward` also stores each value in the dict `SEEN`. The operator
        `rewritten` is called through `REWRITE`. With `keeps_names`, the inputs have the user's names.
        """
        self._graph, self._schemas, self._is_typing = graph, schemas, is_typing
        self._guesses, self._counter = guesses or {}, itertools.count()
        # Node ids follow the execution order of the user's model, and in-place writes depend on that order.
        self._order = list(post_order(graph.nodes, sorted(graph.nodes)))
        self._memory = Memory(schemas)
        for node in (node for node in self._order if not node.is_leaf):
            self._memory.add(node)
        self.inputs = [node for node in graph.parameters if node.kind is Kind.INPUT]
        self.constants = [node for node in graph.parameters if node.kind is Kind.CONSTANT]
        self._plain_arguments = [node for node in self._order if node.op == calls.ARGUMENT]
        self.names = {
            node.id: node.name if _SAFE_NAME.fullmatch(node.name) else f"t{node.id}"
            for node in (*graph.parameters, *self._plain_arguments)
        }
        self._rewritten = rewritten
        for node in (*self.inputs, *self._plain_arguments) if keeps_names else ():
            if _FREE_NAME.fullmatch(node.name) and not keyword.iskeyword(node.name):
                self.names[node.id] = node.name

    @cached_property
    def _members(self) -> Mapping[RegionKey, list[Node]]:
        if self._graph.is_dataflow:
            return {MAIN: self._order}
        moments = {node.id: at for at, node in enumerate(self._order)}
        regions = members_by_region(self._graph).items()
        return {key: sorted(nodes, key=lambda node: moments[node.id]) for key, nodes in regions}

    def _captured(self, owner: Node) -> Iterator[int]:
        for position, region in enumerate(owner.regions):
            members = self._members.get((owner.id, position), [])
            needed = [i for node in members for i in (*node.inputs, *self._captured(node))]
            inside = {node.id for node in members}
            yield from (i for i in (*needed, region.result) if i not in inside)

    def _call(self, node: Node, names: _Names, lines: list[str]) -> str:
        # torch traces each branch of a `cond` alone, so captured values must be passed as arguments.
        captured = sorted(set(self._captured(node))) if node.op == COND else []
        bodies = []
        for position, region in enumerate(node.regions):
            params = {i: f"v{next(self._counter)}" for i in (*region.params, *captured)}
            stem = ("true_fn", "false_fn")[position] if node.op == COND else f"fn{position}_"
            bodies.append(Expression(f"{stem}{node.id}"))
            body = self._body(region, (node.id, position), names | params)
            lines += [f"def {bodies[-1].text}({', '.join(params.values())}):", *_indented(body)]
        operands = (Expression(_expression(names[i])) for i in node.inputs)
        arguments = arguments_of(node, operands, bodies)
        if node.op == COND:
            arguments["3"] = Expression(_expression([names[i] for i in captured]))
        call = node.op, arguments, self._schemas.get(node.op)
        if node.id == self._rewritten:
            operator, _, rest = exact_call(*call).partition("(")
            return f"REWRITE({operator})({rest}"
        guess = self._guesses.get(node.id)
        return exact_call(*call) if guess is None else list(ordinary_calls(*call))[guess]

    def _define(self, node: Node, names: _Names, lines: list[str]) -> Any:
        """Appends the statements that compute `node` to `lines`, and returns the expression for its value."""
        if node.kind is Kind.TUPLE:
            return [names[i] for i in node.inputs]
        if node.kind is Kind.ITEM:
            whole, index = names[node.inputs[0]], node.attrs["index"]
            return f"{whole}[{index}]" if isinstance(whole, str) else whole[index]
        if node.op == calls.PLAIN_RESULT:
            return literal(node.attrs["value"])
        call = self._call(node, names, lines)
        if node.id in self._guesses and re.match(r"[^(]*\] = ", call):
            lines.append(call)
            return names[node.inputs[0]]
        if not self._is_typing and node.id in self._graph.main.effects:
            if not self._graph.users[node.id] and node.id != self._graph.main.result:
                lines.append(call)
                return "None"
        lines.append(f"{(name := f'v{next(self._counter)}')} = {call}")
        return name

    def _body(self, region: Region, key: RegionKey, names: _Names) -> list[str]:
        lines: list[str] = []
        copies: _Names = {}
        outputs = set(self._graph.outputs) if key == MAIN and not self._is_typing else set()
        for node in sorted(self._members.get(key, []), key=lambda node: not node.is_leaf):
            if node.id not in names:
                names[node.id] = self._define(node, names, lines)
            if self._is_typing:
                lines.append(f"SEEN[{node.id}] = {_expression(names[node.id])}")
            elif node.id in outputs and self._memory.later_write(node.id) is not None:
                copies[node.id] = f"v{next(self._counter)}"  # Later writes would change the output.
                lines.append(f"{copies[node.id]} = {names[node.id]}.clone()")
        result, names = self._graph[region.result], names | copies
        fields = [names[i] for i in result.inputs] if result.kind is Kind.TUPLE else None
        returned = _expression(names[result.id] if fields is None else fields)
        if lines and lines[-1].startswith(f"{returned} = "):
            returned = lines.pop().partition(" = ")[2]
        return [*lines, f"return {returned}"]

    def forward(self) -> list[str]:
        names: _Names = self.names | {n.id: f"self.{self.names[n.id]}" for n in self.constants}
        parameters = [names[node.id] for node in self.inputs]
        parameters += [f"{names[n.id]}={literal(n.attrs['value'])}" for n in self._plain_arguments]
        body = self._body(self._graph.main, MAIN, names)
        return [f"def forward({', '.join(['self', *parameters])}):", *_indented(body)]

    def _constructor(self, tensor: Callable[[Node], str]) -> list[str]:
        lines = ["super().__init__()"]
        for node in self.constants:
            name, role = self.names[node.id], node.attrs.get(calls.ROLE)
            is_written = self._memory.later_write(node.id) is not None
            if role == calls.BUFFER or (role is None and is_written):
                lines.append(f'self.register_buffer("{name}", {tensor(node)})')
            elif role is None:
                lines.append(f"self.{name} = {tensor(node)}")
            else:
                is_frozen = role == calls.FROZEN_PARAMETER or is_written
                frozen = ", requires_grad=False" if is_frozen else ""
                lines.append(f"self.{name} = torch.nn.Parameter({tensor(node)}{frozen})")
        return ["def __init__(self):", *_indented(lines), ""] if self.constants else []

    def exporting(self, model: str) -> tuple[list[str], str]:
        """Returns the lines that prepare the list `args`, and the call that exports `model` on them.

        Dynamic sizes are named `Dim`s if all have known ranges, and else `Dim.AUTO`.
        """
        kinds = {n: n.type for n in self.inputs if isinstance(n.type, TensorType)}
        dynamic = {node: kind for node, kind in kinds.items() if not kind.is_static}
        ranges = {s: (low, high) for n in dynamic for s, low, high in n.carried.get("ranges", ())}
        sizes = {size for kind in dynamic.values() for size in kind.shape if isinstance(size, str)}
        symbols = {[*re.findall("s[0-9]+", size), "?"][0] for size in sizes}
        is_named = all("ranges" in node.carried for node in dynamic) and symbols <= ranges.keys()
        lines = []
        for symbol in sorted(symbols) if is_named else ():
            bounds = zip(("min", "max"), ranges[symbol], strict=True)
            options = "".join(f", {name}={bound}" for name, bound in bounds if bound)
            lines.append(f'{symbol} = torch.export.Dim("{symbol}"{options})')
        shapes = []
        for at, (node, kind) in enumerate(kinds.items()):
            opened = {axis: s for axis, s in enumerate(kind.shape) if isinstance(s, str)}
            dims = (f"{k}: {s if is_named else 'torch.export.Dim.AUTO'}" for k, s in opened.items())
            shapes.append(f"{{{', '.join(dims)}}}")
            if opened and "example" in node.carried and node.value is not None:
                given, example = list(node.value.array.shape), node.carried["example"]
                shape = [example[k] if k in opened else n for k, n in enumerate(given)]
                if shape != given:
                    lines.append(f"args[{at}] = args[{at}].new_zeros({shape})")
        plain = [literal(node.attrs["value"]) for node in self._plain_arguments]
        arguments = f"(*args, {', '.join(plain)})" if plain else "tuple(args)"
        is_symbolic = ["is_symbolic" in node.attrs for node in self._plain_arguments]
        if dynamic or any(is_symbolic):
            shapes += ["torch.export.Dim.DYNAMIC" if is_it else "None" for is_it in is_symbolic]
            lines.append(f"shapes = [{', '.join(shapes)}]")
            arguments += ", dynamic_shapes=shapes"
        return lines, f"torch.export.export({model}, {arguments})"

    def module(self, tensor: Callable[[Node], str], with_export: bool = True) -> str:
        """Returns the source of the `Model` class. `tensor` gives the source for the value of a constant."""
        methods = [*self._constructor(tensor), *self.forward()]
        if with_export:
            lines, call = self.exporting("self")
            args = "args = [tensor_of(array) for array in INPUTS.values()]"
            methods += ["", "def export(self):", *_indented([args, *lines, f"return {call}"])]
        return "\n".join(["class Model(torch.nn.Module):", *_indented(methods)])
