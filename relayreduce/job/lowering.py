"""Shrinks a model's imported Relay or Relax form into `ir/`, if the model's bug lies in a pass."""

from __future__ import annotations

import contextlib
from dataclasses import replace

from relayreduce.errors import InputError, NoFailureError
from relayreduce.find.case import Case
from relayreduce.find.context import Context, subjects_of
from relayreduce.find.first import Failing, first_failure
from relayreduce.find.session import Notes
from relayreduce.formats.source import Source
from relayreduce.graph import Graph
from relayreduce.oracle import same_bug
from relayreduce.oracle.bug import Bug


def imported_failure(context: Context, bug: Bug, graph: Graph, notes: Notes) -> Failing | None:
    """Imports a model, and returns the failure of the imported program if that fails too."""
    compiler, frontend = context.runners.compiler_of(bug.bad), context.form.frontend
    plain = context.baseline(bug, graph) if frontend.framework else None
    imported = compiler.imported(graph, bug.bad) if compiler and plain else None
    if plain is None or imported is None:
        return None
    is_comparable = context.runners.compiler_of(bug.good) is compiler
    good, bad = (replace(s, layout=None) for s in (bug.good if is_comparable else plain, bug.bad))
    source = Source("the imported model", imported["source"].encode())
    case = Case(source, imported["inputs"], imported["params"], good, bad)
    python = context.form.host.python_for(bug.bad)
    options = replace(context.options, python=python, tvm=None, pick=None, entry="main")
    with contextlib.suppress(NoFailureError, InputError):
        subjects = subjects_of(case, options, context.session, notes.say, frontend.start)
        return first_failure(subjects, notes)
    return None


def handed_over(failing: Failing) -> Failing | None:
    """Moves the search to the imported program if a pass is at fault, as Keras and TensorFlow are slow to build."""
    context, bug, graph = failing.context, failing.found.bug, failing.found.original.graph
    may_hand_over = context.form.frontend.hands_over_pass_bugs and not bug.symptom.on_both_sides
    if not may_hand_over or context.probe(bug).blames_importer(graph):
        return None
    lowered = imported_failure(context, bug, graph, failing.notes)
    if lowered is None or not same_bug.is_handed_over(bug, lowered.found.bug):
        return None
    failing.notes.say("the importer is not at fault, so the search carries on in Relay")
    return replace(lowered, files=failing.files)
