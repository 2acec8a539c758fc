"""Takes the suspects of a script's failure from its traceback, since there is no program to follow."""

from __future__ import annotations

from pathlib import Path

from relayreduce.descent.suspects import PythonSources, best_of, frames_in, is_generic
from relayreduce.descent.worker import tracing
from relayreduce.diagnosis.location import Location, OwnCode, Suspect
from relayreduce.find.context import Context
from relayreduce.graph import Graph
from relayreduce.oracle.bug import Bug
from relayreduce.runners.messages import TVM_FOLDER
from relayreduce.workers import request


def in_script(context: Context, bug: Bug, graph: Graph) -> Location:
    """The user's code is at fault if TVM has called the function that raises."""
    runner = context.runners.of(bug.bad)
    tracing_it = request(tracing.own_lines, context.form.payload(graph)["load"], ())
    seconds = context.checker.timeout_for(graph)
    reply = context.session.workers.call(runner.runtime(bug.bad), tracing_it, seconds, lane=None)
    traceback = reply.result["traceback"] if reply.is_ok else reply.log
    package = Path(runner.environment(bug.bad)[TVM_FOLDER])
    telling, generic = PythonSources(package).frames(traceback)
    frames = frames_in(traceback)
    is_called_back = any(Path(path).is_relative_to(package) for path, _, _ in frames[1:])
    if reply.is_ok and frames and frames[0][0] in reply.result["lines"] and is_called_back:
        path, line, name = frames[0]
        own = Suspect(Path(path).name, name, (line, line), "It raises the error.")
        finding = "TVM calls a function of yours, which raises the error."
        return Location(None, finding, "", [own], own_code=OwnCode.AT_FAULT)
    if (
        not telling and not generic
    ):  # A check of the script fails, on what some function of TVM has returned.
        tracing_tvm = request(tracing.traced, context.form.payload(graph)["load"], "")
        reply = context.session.workers.call(
            runner.runtime(bug.bad), tracing_tvm, seconds, lane=None
        )
        lines = reply.result["lines"] if reply.is_ok else {}
        telling_lines = {file: numbers for file, numbers in lines.items() if not is_generic(file)}
        return Location(suspects=best_of(PythonSources(package).ranked(telling_lines, {}, list)))
    return Location(None, "The script's call into TVM fails.", "", best_of([*telling, *generic]))
