"""Measures a program's path: the lines that run for it in the Python of the layer at fault."""

from __future__ import annotations

import functools
from collections.abc import Callable

from relayreduce.descent.inspector import IMPORTERS, WORKERS, Inspector, bare
from relayreduce.descent.worker import tracing
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug, Path, culprits_of
from relayreduce.runners.frontend import RELAX, RELAY

# `transform.py` only hands each pass to C++.
_PASSES = r"rela[xy]/transform/(?!transform\.py)|(s_tir/)?dlight/"
_PATHS_KEPT = 16


def paths_of(context: Context, bug: Bug, small: Graph) -> Callable[[Graph], Path]:
    """Returns a function from a program to its path, which is empty unless that layer is written in Python.

    The layer is the importer if the failure needs no pass, and else the listed passes whose absence cures it.
    """
    compiler = context.runners.compiler_of(bug.bad)
    passes = [name for name in culprits_of(bug.cures) if name in bug.bad.required_names]
    is_of_import = not bug.cures and context.probe(bug).blames_importer(small)
    if compiler is None or compiler.ir not in (RELAY, RELAX) or not (passes or is_of_import):
        return lambda graph: frozenset()
    worker = WORKERS[compiler.ir]

    @functools.lru_cache(_PATHS_KEPT)
    def path_of(graph: Graph) -> Path:
        inspector = Inspector(context, compiler, bug, graph, ())
        if passes:
            following = inspector.call(worker.follow, graph, [], False)
            reply = inspector.ask(tracing.path_of, following, _PASSES, passes, None)
        else:
            plain = bare(graph)
            usual = plain and inspector.call(worker.run_importer, plain)
            importing = inspector.call(worker.run_importer, graph)
            reply = inspector.ask(tracing.path_of, importing, IMPORTERS, (), usual)
        lines = reply.result if reply.is_ok else {}  # A crash takes its lines with it.
        return frozenset((file, line) for file, numbers in lines.items() for line in numbers)

    return path_of
