"""Observes each call of the script that is given a program, whatever it calls.

The script is compiled with its arguments and results passing through two functions of ours. So no frame comes between
a call and its caller, which TVMScript's parser would notice.
"""

from __future__ import annotations

import ast
import builtins
import collections
import importlib.machinery
import sys
from collections.abc import Hashable
from dataclasses import dataclass
from types import CodeType
from typing import Any, NamedTuple

from relayreduce.capture.messages import Event, Form, ScriptCall, Shape, Site
from relayreduce.capture.worker import builds, hooks, lineage, record
from relayreduce.own_files import CALLING

_GIVEN, _MADE = "__relayreduce_given__", "__relayreduce_made__"
_TVMSCRIPT = ("ir_module", "prim_func", "function", "macro", "script")
_PROGRAMS = ("IRModule", "Function", "PrimFunc")
_MAY_BE_STEPS = ("Pass", "ModelProto", "ExportedProgram")
# A script that makes more is a loop over cases, and each call would save a module.
_MOST_CALLS = 500


class _Argument(NamedTuple):
    site: Site
    callee: str
    position: int | str
    turn: int  # The call has been made this many times.
    value: Any


@dataclass
class _Open:
    call: ScriptCall
    frame: Any
    own_calls: int  # This many functions of the user's had started before.


_turns: collections.Counter[Hashable] = collections.Counter()
_recent: collections.deque[_Argument] = collections.deque(maxlen=16)
_open: list[_Open] = []
_names: collections.Counter[str] = collections.Counter()
_file = ""


class _Instrumenter(ast.NodeTransformer):
    def _definition(self, node: Any) -> Any:
        """TVMScript is never run, and torch may trace the bytecode of a `forward`."""
        marks = (ast.unparse(mark).partition("(")[0].split(".")[-1] for mark in node.decorator_list)
        is_kept = node.name == "forward" or any(mark in _TVMSCRIPT for mark in marks)
        return node if is_kept else self.generic_visit(node)

    visit_FunctionDef = visit_ClassDef = _definition

    def visit_Call(self, node: ast.Call) -> Any:
        site = node.lineno, node.col_offset, node.end_lineno, node.end_col_offset
        callee = node.func
        while isinstance(callee, (ast.Call, ast.Subscript)):
            callee = callee.func if isinstance(callee, ast.Call) else callee.value
        name = getattr(callee, "attr", None) or getattr(callee, "id", "it")
        self.generic_visit(node)

        def through(function: str, value: ast.expr, *facts: Any) -> Any:
            given = [*(ast.Constant(fact) for fact in facts), value]
            return ast.copy_location(ast.Call(ast.Name(function, ast.Load()), given, []), value)

        for at, value in enumerate(node.args):
            if isinstance(value, ast.Starred):
                break
            node.args[at] = through(_GIVEN, value, site, name, at)
        for keyword in (keyword for keyword in node.keywords if keyword.arg):
            keyword.value = through(_GIVEN, keyword.value, site, name, keyword.arg)
        return through(_MADE, node, site)


def instrumented(text: str, path: str, file: str) -> CodeType:
    """Compiles the script, also for pytest's import of it. In a side, its calls will be functions of `file`."""
    global _file
    _file = file
    vars(builtins).update({_GIVEN: _given, _MADE: _made})
    tree = ast.fix_missing_locations(_Instrumenter().visit(ast.parse(text, path)))
    code: CodeType = compile(tree, path, "exec", dont_inherit=True)
    loader: Any = importlib.machinery.SourceFileLoader
    usual = loader.get_code
    loader.get_code = lambda self, name: code if self.path == path else usual(self, name)
    return code


def _is_program(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in _PROGRAMS and kind.__module__.startswith("tvm.")


def _given(site: Site, callee: str, position: int | str, value: Any) -> Any:
    _turns[site, position] += 1
    argument = _Argument(site, callee, position, _turns[site, position], value)
    # Any other object might be one whose end the script relies on, such as a file.
    if any(kind.__name__ in _MAY_BE_STEPS for kind in type(value).__mro__):
        _recent.append(argument)
    if _is_program(value) and not hooks.is_inside_tvm() and sum(_names.values()) < _MOST_CALLS:
        frame = sys._getframe(1)
        with hooks.harmless(f"the call of {callee}"):
            if not _is_called_back(frame):
                _begin(argument, frame)
    return value


def _is_called_back(frame: Any) -> bool:
    """Tells whether TVM runs this frame for an open call. Calls that have ended in an exception are closed."""
    while _open:
        caller = frame
        passes_tvm = False
        while caller is not None and caller is not _open[-1].frame:
            passes_tvm |= caller.f_globals.get("__name__", "").startswith("tvm.")
            caller = caller.f_back
        if caller is not None:
            return passes_tvm
        _open.pop()
    return False


def _recorded(argument: _Argument, takes: Shape, forms: list[Form], words: list[str]) -> ScriptCall:
    _names[argument.callee] += 1
    number = _names[argument.callee]
    call = ScriptCall(
        step=f"{_file}:{CALLING}{argument.callee}{f'_{number}' if number > 1 else ''}",
        callee=argument.callee,
        site=argument.site,
        position=argument.position,
        turn=argument.turn,
        takes=takes,
        forms=forms,
        words=words,
        lines=record.current_lines(),
        opt_level=int(builds.pass_context().opt_level),
    )
    record.write(Event(called=call))
    return call


def _begin(argument: _Argument, frame: Any) -> None:
    program = argument.value
    language = lineage.language_of(program)
    words = [lineage.RELAX_WORD] if language != lineage.RELAY else []
    takes: Shape = "module" if hasattr(program, "functions") else "function"
    call = _recorded(argument, takes, lineage.forms_of(program), words)
    _open.append(_Open(call, frame, hooks.own_calls))
    hooks.watch_own_code(True)


def _made(site: Site, result: Any) -> Any:
    ended = []
    while _open and _open[-1].call["site"] == site:
        ended.append(_open.pop())
    if ended:
        hooks.watch_own_code(bool(_open))
        with hooks.harmless("the result of a call"):
            for each in ended:
                record.write(Event(returned=each.call["step"]))
            _note_result(ended[-1], result)
    return result


def _note_result(ended: _Open, result: Any) -> None:
    """Makes the call a step of the result's history, unless the passes that it ran already tell all of it."""
    call = ended.call
    if not _is_program(result) or lineage.follows_exactly(result, call["forms"]):
        return
    gives: Shape = "module" if hasattr(result, "functions") else "function"
    record.write(Event(gave=(call["step"], gives, hooks.own_calls > ended.own_calls)))
    lineage.remember(result, lineage.after(call["forms"], [f"+{call['step']}"]), replaces=True)


def step_for(value: Any, takes: Shape) -> str:
    """Returns a step for the call that the script has just given `value`, or an empty text if it has not."""
    argument = next((each for each in reversed(_recent) if each.value is value), None)
    return "" if argument is None else _recorded(argument, takes, [], [])["step"]
