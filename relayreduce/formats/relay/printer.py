"""Prints a graph as Relay text that parses back to the same program, which TVM's own printer does not ensure."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from relayreduce.graph import Graph, Kind, Node, Region, Tensor, TensorType, TupleType, Type, Wide
from relayreduce.graph.codec import Verbatim
from relayreduce.graph.scopes import MAIN, RegionKey, members_by_region
from relayreduce.graph.types import Dim

HEADER = '#[version = "0.0.5"]'
SUFFIXES = {
    "float32": "f",
    "float64": "f64",
    "float16": "f16",
    "int32": "",
    "int64": "i64",
    "int16": "i16",
}
LEAST_INT64 = -(2**63)
# The parser knows a function's attributes only by a first plain name.
PLAIN_ATTRIBUTE = "dots_follow=1"
_FLOAT32_MAX = float(np.finfo(np.float32).max)
_LEAST_NORMAL = float(np.finfo(np.float64).tiny)  # Relay's parser rejects subnormal floats.


@dataclass(frozen=True)
class Printed:
    text: str
    metadata: dict[str, list[Any]]  # The metadata holds the values that the text cannot spell.


def _float_text(digits: str, suffix: str) -> str:
    return digits.removesuffix(".0") + suffix


def literal_text(value: Tensor) -> str | None:
    """Returns a constant as a Relay literal, or None if the text format cannot spell the value."""
    array, suffix = value.array, SUFFIXES.get(value.type.dtype)
    if array.ndim == 0 and array.dtype.kind == "b":
        return str(bool(array))
    if array.ndim or suffix is None:
        return None
    if array.dtype.kind == "i":
        return None if array == np.iinfo(array.dtype).min else f"{array}{suffix}"
    exact, short = float(array), str(array[()])
    if math.isnan(exact) or 0 < abs(exact) < _LEAST_NORMAL or (math.isinf(exact) and suffix != "f"):
        return None
    is_in_range = abs(float(short)) <= float(np.finfo(array.dtype).max)
    is_safe = is_in_range and array.dtype.type(float(short)) == array
    return _float_text(short if is_safe else repr(exact), suffix)


def _tuple_text(fields: list[str]) -> str:
    return f"({', '.join(fields)}{',' if len(fields) == 1 else ''})"


class _Printer:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.members = members_by_region(graph)
        self.metadata: dict[str, list[Any]] = defaultdict(list)
        self.names = {node.id: f"%{node.name}" for node in graph.parameters}
        self._taken = set(self.names.values())
        self._sizes: dict[str, str] = {}
        self._bindings = self._variables = 0

    def module(self) -> str:
        graph = self.graph
        functions = [
            self.function(graph[i], f"def @{name}", "") for name, i in graph.functions.items()
        ]
        params = [self.declaration(node) for node in graph.parameters]
        result = graph[graph.main.result]
        params += self.function_attributes(dict(graph.extras.get("attributes of main", ())), result)
        returns = f" -> {result.carried['returns']}" if "returns" in result.carried else ""
        main = f"def @main({', '.join(params)}){returns} {self.block(MAIN, graph.main, '')}"
        code = "\n\n".join([*functions, main])
        return f"{HEADER}\n{self.type_definitions(code)}{code}\n"

    def type_definitions(self, code: str) -> str:
        """Returns the type definitions that `code` needs, each after the definitions that it uses."""
        definitions: dict[str, tuple[str, ...]] = {
            text: names for names, text in self.graph.extras.get("type definitions", ())
        }
        ordered: list[str] = []

        def add_used_by(text: str) -> None:
            words = set(re.findall(r"\w+", text)) if definitions else set()
            for used in [other for other, names in definitions.items() if words & set(names)]:
                if definitions.pop(used, None):
                    add_used_by(used)
                    ordered.append(used)

        add_used_by(code)
        return "".join(f"{text}\n" for text in ordered)

    def variable(self, node_id: int) -> str:
        while node_id not in self.names:
            name = f"%v{self._variables}"
            self._variables += 1
            if name not in self._taken:
                self.names[node_id] = name
        return self.names[node_id]

    def size(self, size: Dim) -> str:
        if isinstance(size, int) or size == "?":
            return repr(size).strip("'")
        if size not in self._sizes:
            self._sizes[size] = self.meta("Object", {"size": size})
        return self._sizes[size]

    def type_text(self, kind: Type) -> str:
        if isinstance(kind, TensorType):
            sizes = ", ".join(map(self.size, kind.shape))
            is_bare = not sizes and kind.dtype != "bfloat16"  # The parser lacks that word alone.
            return kind.dtype if is_bare else f"Tensor[({sizes}), {kind.dtype}]"
        if isinstance(kind, TupleType):
            return _tuple_text([self.type_text(field) for field in kind.fields])
        return kind.text

    def annotation(self, sign: str, kind: Type | None) -> str:
        """A type that holds a reference is left to inference. `_` stands for the reference, but parses only alone."""
        text = "_" if kind is None else self.type_text(kind)
        return "" if re.search(r"\b_\b", text) else sign + text

    def declaration(self, node: Node) -> str:
        return self.variable(node.id) + self.annotation(": ", node.type)

    def function_attributes(self, attrs: dict[str, Any], node: Node) -> list[str]:
        names = sorted(attrs, key=lambda name: "." in name)
        lead = [PLAIN_ATTRIBUTE] if names and "." in names[0] else []
        return [*lead, *(f"{name}={self.attribute(attrs[name], node)}" for name in names)]

    def meta(self, key: str, item: Any) -> str:
        self.metadata[key].append(item)
        return f"meta[{key}][{len(self.metadata[key]) - 1}]"

    def literal(self, value: Tensor) -> str:
        return literal_text(value) or self.meta("relay.Constant", value)

    def operand(self, node_id: int) -> str:
        node = self.graph[node_id]
        if node_id not in self.names and node.kind is Kind.LITERAL and node.value is not None:
            self.names[node_id] = self.literal(node.value)
        if node.kind is Kind.FUNCTION:
            return f"@{node.op}"
        return str(node.attrs["text"].content) if node.op == "name" else self.variable(node_id)

    def block(self, key: RegionKey, region: Region, indent: str) -> str:
        inner, lines = indent + "  ", []
        own = self.members.get(key, ())
        members = [node for node in own if node.children or node.kind in (Kind.OP, Kind.TUPLE)]
        for node in members:
            if node.kind is Kind.ALIAS:
                value = self.operand(node.inputs[0])
                declared = f": {node.carried['annotation']}" if "annotation" in node.carried else ""
                lines.append(f"let {self.variable(node.id)}{declared} = {value};")
            elif node.op == "let rec":
                name = self.names[node.regions[0].params[0]] = self.variable(node.id)
                value = self.expression(self.graph[node.regions[0].result], inner)
                lines.append(f"let {name} = {value};")
            elif node is members[-1] and node.id == region.result:
                lines.append(self.expression(node, inner))
                break
            else:
                text = self.expression(node, inner)
                self.names[node.id] = f"%{self._bindings}"
                self._bindings += 1
                value = f"({text})" if "match" in node.op else text
                lines.append(f"{self.names[node.id]} = {value};")
        else:
            lines.append(self.operand(region.result))
        return "{\n" + "".join(f"{inner}{line}\n" for line in lines) + indent + "}"

    def region(self, node: Node, position: int, indent: str) -> str:
        return self.block((node.id, position), node.regions[position], indent)

    def function(self, node: Node, keyword: str, indent: str) -> str:
        attrs = dict(node.attrs)
        generics = f"[{attrs.pop('type params').content}]" if "type params" in attrs else ""
        params = [self.declaration(self.graph[param]) for param in node.regions[0].params]
        params += self.function_attributes(attrs, node)
        returns = self.annotation(" -> ", node.type)
        return f"{keyword}{generics}({', '.join(params)}){returns} {self.region(node, 0, indent)}"

    def expression(self, node: Node, indent: str) -> str:
        operands = [self.operand(operand) for operand in node.inputs]
        if node.kind is Kind.OP:
            attrs = [
                ("" if name == "attrs object" else f"{name}=") + self.attribute(value, node)
                for name, value in node.attrs.items()
            ]
            return f"{node.op}({', '.join(operands + attrs)})"
        if node.kind is Kind.CALL:
            return f"{operands[0]}({', '.join(operands[1:])})"
        if node.kind is Kind.TUPLE:
            return _tuple_text(operands)
        if node.kind is Kind.ITEM:
            return f"{operands[0]}.{node.attrs['index']}"
        if node.kind is Kind.CLOSURE:
            return self.function(node, "fn ", indent)
        if node.op == "if":
            return f"if ({operands[0]}) {self.region(node, 0, indent)} else {self.region(node, 1, indent)}"
        if node.op == "block":
            return f"({self.region(node, 0, indent)[1:-1]})"
        if node.op.startswith("match"):
            return f"{node.op} ({operands[0]}) {{\n{self.clauses(node, indent + '  ')}{indent}}}"
        return f"{node.op}({', '.join(operands)})"

    def clauses(self, node: Node, indent: str) -> str:
        lines = []
        for position, pattern in enumerate(node.attrs["patterns"].content):
            variables = [self.variable(param) for param in node.regions[position].params]
            body = self.region(node, position, indent)
            lines.append(f"{indent}{pattern.format(*variables)} => {body},\n")
        return "".join(lines)

    def attribute(self, value: Any, node: Node) -> str:
        if isinstance(value, tuple):
            return f"[{', '.join(self.attribute(item, node) for item in value)}]"
        if isinstance(value, str):
            is_plain = re.fullmatch(r"[ !#-\[\]-~]*", value)
            return f'"{value}"' if is_plain else self.meta("Object", value)
        if isinstance(value, float):
            if math.isnan(value) or 0 < abs(value) < _LEAST_NORMAL:
                return self.meta("Object", value)
            return _float_text(repr(value), "f64" if _FLOAT32_MAX < abs(value) < math.inf else "f")
        if isinstance(value, Verbatim):
            # A constant in an attribute goes into the metadata, since the parser would read a literal as a number.
            if value.form == "literal":
                return self.meta("relay.Constant", value.content)
            if value.form == "operand":
                operand = self.graph[node.inputs[value.content]]
                if operand.kind is Kind.LITERAL:
                    return self.meta("relay.Constant", operand.value)
                return self.operand(operand.id)
            return (
                self.meta("Object", {"object": value.content}) if value.form == "object" else "None"
            )
        if isinstance(value, int) and value == LEAST_INT64:
            return self.meta("Object", LEAST_INT64)
        return repr(value) if isinstance(value, Wide) else str(value)


def print_module(graph: Graph) -> Printed:
    printer = _Printer(graph)
    return Printed(printer.module(), dict(printer.metadata))
