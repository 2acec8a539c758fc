"""The differential test draws every operator of the reference."""

import support  # noqa: F401  # It makes the benchmarks importable.
from differential.comparing import DRAWERS

from relayreduce.reference.table import RELAX, RELAY


def test_every_meaning_is_drawn_in_a_language_that_has_it():
    assert RELAY.keys() | RELAX.keys() == DRAWERS["Relay"].keys() | DRAWERS["Relax"].keys()
    assert RELAY.keys() - RELAX.keys() <= DRAWERS["Relay"].keys()
