"""Lists the search passes. Each is a pure function from facts to a lazy stream of edits, best first.

A pass need not check its edits: the driver drops edits that are ill-typed or no smaller.
To add a pass, write its file and give it a line in `PASSES`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from relayreduce.graph import Edit, Graph
from relayreduce.search.passes import (
    attributes,
    bindings,
    bypass,
    carried,
    control,
    cut,
    dtypes,
    kernels,
    known_bugs,
    names,
    outputs,
    ranks,
    rewire,
    shapes,
    suspects,
    swap,
    values,
    windows,
)
from relayreduce.search.problem import Facts
from relayreduce.search.rescue import Rescue


@dataclass(frozen=True)
class Pass:
    name: str
    summary: str
    propose: Callable[[Facts], Iterator[Edit]]
    is_structural: bool = False  # Structural passes run in the first stage and change no tensor.
    is_faithful: bool = False  # A faithful pass keeps the values of all remaining nodes.
    is_batched: bool = False  # A batched pass's edits can be merged, and make no new node ids.
    enlarges: bool = False  # An enlarging pass may grow the program for other passes to shrink.
    is_cosmetic: bool = False  # A cosmetic pass changes no size, and runs once, at the end.
    rescue: Rescue | None = None  # A rescue retries an edit that lost the bug with other tensors.

    @property
    def follows_excursions(self) -> bool:
        return self.is_structural and not self.enlarges


def _lost_edits(facts: Facts) -> Iterator[Edit]:
    yield from outputs.propose(facts)
    yield from bypass.propose(facts)


_SOME, _HARD = Rescue(4, 1), Rescue(40, 3)

# fmt: off
PASSES = (
    Pass("unused", "drop unused parameters, functions and let bindings",
         control.unpin, is_structural=True, is_faithful=True),
    Pass("annotations", "drop annotations, and write each operator in the plain way",
         carried.propose, is_structural=True, is_faithful=True),
    Pass("windows", "keep a slice a few operators deep, fed with recorded values",
         windows.propose, is_structural=True, is_faithful=True),
    Pass("outputs", "drop outputs, and make inner values the output",
         outputs.propose, is_structural=True, is_faithful=True),
    Pass("cut", "replace an operator by its recorded value",
         cut.propose, is_structural=True, is_faithful=True, is_batched=True),
    Pass("branches", "take one branch of a conditional",
         control.take_branch, is_structural=True),
    # `bodies` runs before `bypass`, which can make a loop endless.
    Pass("bodies", "make the body of a function or a loop the whole program",
         control.enter_body, is_structural=True, rescue=_SOME),
    Pass("bypass", "replace an operator by one of its operands",
         bypass.propose, is_structural=True, is_batched=True),
    Pass("inline", "inline a call",
         control.inline, is_structural=True, is_faithful=True, enlarges=True),
    # `expand` runs while the tensors are still the recorded ones, on which an operator and its parts round alike.
    Pass("expand", "write an operator as its parts", swap.expand, enlarges=True, rescue=_SOME),
    Pass("cap", "shrink all dimensions at once", shapes.cap, rescue=_SOME),
    Pass("operands", "drop optional operands and fields of tuples", rewire.drop_operands),
    Pass("recut", "cut with a constant where an input lost the failure, and the reverse",
         cut.propose_other_kind, is_faithful=True),
    Pass("static", "fix dynamic sizes to those observed", shapes.make_static),
    Pass("unbind", "turn constants into inputs, or into literals", bindings.propose),
    # Each attribute change compiles new kernels, so only `defaults` edits attributes before the shapes shrink.
    Pass("defaults", "reset attributes to their defaults", attributes.reset),
    Pass("shapes", "shrink dimensions that move together", shapes.propose, rescue=_SOME),
    Pass("kernels", "narrow a kernel together with its padding and dilation", kernels.propose),
    Pass("ranks", "drop axes of size 1", ranks.propose),
    Pass("attributes", "shrink the numbers in attributes", attributes.propose),
    Pass("rewire", "merge parameters, and use an earlier value for a later one",
         rewire.propose, rescue=_SOME),
    Pass("rescue", "retry the removal of operators with other tensors", _lost_edits, rescue=_HARD),
    Pass("dtypes", "use float32 and int32", dtypes.propose),
    Pass("swap", "use a simpler operator", swap.propose),
    Pass("values", "move values toward 0, 1 and few digits", values.propose),
    Pass("order", "put the operands of commutative operators in a fixed order", names.commute),
    Pass("names", "give parameters, functions and symbolic sizes neutral names",
         names.propose, is_faithful=True, is_cosmetic=True),
)
# fmt: on
# Only Relax uses the `strand` pass, because its memory passes depend on where a value is last used.
STRAND = Pass("strand", "drop a value's last user, but keep the value", outputs.strand)


def like_known(known: Sequence[Sequence[str]]) -> Pass:
    """Returns a pass that tries the operators of `known` bugs, each a list of names, before any window is tried."""
    summary, propose = "keep what looks like a known bug", partial(known_bugs.propose, known=known)
    return Pass("known-bugs", summary, propose, is_structural=True, is_faithful=True)


def around(wrong_values: Sequence[int]) -> Pass:
    """Returns a pass that tries the operators of `wrong_values` before anything else."""
    summary = "keep what was seen to go wrong"
    propose = partial(suspects.propose, suspects=wrong_values)
    return Pass("suspects", summary, propose, is_structural=True, is_faithful=True)


def to_pieces(edits: Sequence[Edit], program: Graph) -> Pass:
    """Returns a pass that makes these edits of `program` before anything else is tried."""

    def propose(facts: Facts) -> Iterator[Edit]:
        return iter(edits if facts.graph is program else ())

    return Pass(
        "blockers",
        "keep a piece that was seen to fail",
        propose,
        is_structural=True,
        is_faithful=True,
    )


def for_bulk(passes: Sequence[Pass]) -> list[Pass]:
    """Returns a coarse `cap` pass, which makes huge tensors merely large and needs no recorded values."""
    coarse = partial(shapes.cap, limits=(32, 256, 4096), fewest=1)
    return [replace(p, propose=coarse, rescue=None) for p in passes if p.name == "cap"]


def for_garbage(passes: Sequence[Pass]) -> list[Pass]:
    """Returns the passes that suit a bug whose wrong result comes from uninitialised or stray memory.

    A few stray bytes are often zero in another process, and an unrestricted search would end at a program
    that fails only by luck. So sizes shrink only together and not far, and values are only drawn anew.
    """
    roomy = partial(shapes.cap, limits=(16, 32))
    harmless = ("cap", "static", "defaults", "names")
    kept = [p for p in passes if p.is_structural or p.name in harmless]
    kept += [
        replace(p, propose=values.redraw, is_cosmetic=True) for p in passes if p.name == "values"
    ]
    return [replace(p, propose=roomy, rescue=None) if p.name == "cap" else p for p in kept]
