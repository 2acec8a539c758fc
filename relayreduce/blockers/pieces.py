"""Cuts one operator out of a model, with operands of the dtypes and symbolic sizes that it has there."""

from __future__ import annotations

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field, replace

from relayreduce.formats.base import Format
from relayreduce.graph import Edit, Graph, Kind, Node
from relayreduce.graph.model import leaf
from relayreduce.graph.scopes import main_level, static_ids
from relayreduce.graph.sizes import symbolic_sizes
from relayreduce.graph.tensor import Values

_LARGEST_SETTING = 256  # A larger constant is a weight, whose values no importer looks at.


@dataclass(frozen=True)
class Piece:
    """A piece is a program of one operator, and of what cannot be fed in for its operands."""

    operator: int
    graph: Graph
    edit: Edit  # This edit makes the piece of the model.
    results: tuple[int, ...]  # An operator that only checks something has no results.

    @property
    def form(self) -> Hashable:
        """Pieces of one form differ only in the values of their inputs."""
        leaves = self.graph.leaves
        return self.graph.structure, *(
            x.value and (x.value.type if x.kind is Kind.INPUT else x.value) for x in leaves
        )


@dataclass
class Cutter:
    form: Format
    model: Graph
    values: Values
    blocked: set[int] = field(
        default_factory=set
    )  # These operators fail, so their results are always fed in.
    shapeless: set[int] = field(
        default_factory=set
    )  # The importer gives the results of these no shape.

    def __post_init__(self) -> None:
        rules = self.form.rules
        static = static_ids(self.model, rules) if rules.folds_shapes else frozenset()
        self.folded = frozenset(filter(self._is_folded, static))

    def _is_folded(self, node_id: int) -> bool:
        """An importer works out small constants, and what is no more than a list of sizes."""
        if (value := self.values.get(node_id)) is None:
            return True
        is_fixed = getattr(self.form.types(self.model).get(node_id), "is_static", True)
        is_list = value.array.ndim <= 1 and is_fixed
        return value.array.size <= _LARGEST_SETTING and (
            is_list or node_id in self.model.constant_ids
        )

    @property
    def operators(self) -> list[Node]:
        return [node for node in main_level(self.model) if node.kind is Kind.OP]

    def results_of(self, operator: int) -> tuple[int, ...]:
        items = [user.id for user in self.model.users[operator] if user.kind is Kind.ITEM]
        return tuple(result for result in (operator, *items) if result in self.values)

    def _maker(self, node: Node) -> int:
        return node.inputs[0] if node.kind is Kind.ITEM else node.id

    def _fed_in(self, node: Node, kept: Collection[int], feeds_weights: bool) -> Node | None:
        """Returns the leaf that takes the place of an operand, or None if the operand stays as it is."""
        maker = self._maker(node)
        if (value := self.values.get(node.id)) is None or node.kind is Kind.INPUT:
            return None
        is_large = value.array.size > _LARGEST_SETTING
        if node.is_leaf:
            return leaf(node.id, Kind.INPUT, value) if is_large and feeds_weights else None
        is_needed = maker in kept or maker in self.shapeless or maker in self.folded
        if is_needed and maker not in self.blocked:
            return None
        rules = self.form.rules
        if maker in self.folded and (
            node.id in self.model.constant_ids or not symbolic_sizes(self.model)
        ):
            return leaf(node.id, rules.leaf_kinds[-1], value)
        inferred = self.form.types(self.model).get(node.id)
        cut = rules.fed_in(self.model, leaf(node.id, Kind.INPUT, value), inferred)
        # A size such as `length + 1` would lose its tie to the others, so the operator that makes it stays.
        known = {name for _, _, name in symbolic_sizes(self.model)} - {"?"}
        is_tied = all(
            isinstance(size, int) or size in known for size in getattr(cut.type, "shape", ())
        )
        return cut if is_tied or maker in self.blocked or not known else None

    def piece(
        self, operator: int, kept: Collection[int] = (), feeds_weights: bool = True
    ) -> Piece | None:
        """The operators in `kept` stay in the piece where it needs them. There is no piece without a tensor to give."""
        model = self.model
        cuts = []
        pending = list(dict.fromkeys(model[operator].children))
        seen = set(pending)
        for node in map(model.__getitem__, pending):
            if (cut := self._fed_in(node, kept, feeds_weights)) is not None:
                cuts.append(cut)
            else:
                pending += [child for child in dict.fromkeys(node.children) if child not in seen]
                seen.update(node.children)
        results = self.results_of(operator)
        edit = Edit(
            operator, cuts, unpin=frozenset(model.main.effects) - {operator}, outputs=results
        )
        if not results:
            fed = [
                node.id
                for node in (*cuts, *model.parameters)
                if node.id in seen and node.kind is Kind.INPUT
            ]
            if operator not in model.main.effects or not fed:
                return None
            edit = replace(edit, outputs=fed[:1])
        return Piece(operator, edit.apply(model), edit, results)

    def lacks_size(self, piece: Piece) -> bool:
        """Tells whether a piece is fed a tensor where the model has a symbolic size, which would invent failures."""
        fed = (cut.id for cut in piece.edit.put if cut.kind is Kind.INPUT and cut.id in self.folded)
        return any(not self.model[cut].is_leaf for cut in fed)

    def makers(self, piece: Piece) -> set[int]:
        """Returns the operators whose results a piece is fed."""
        return {self._maker(self.model[cut.id]) for cut in piece.edit.put}
