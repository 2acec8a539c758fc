"""Finds a TVMScript module in a file, and lets TVM parse the module once it is known to be safe."""

from __future__ import annotations

import ast
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from relayreduce.errors import InputError, SetupError
from relayreduce.formats import pasted, type_parameters
from relayreduce.formats.rejection import is_internal_error
from relayreduce.formats.source import Source
from relayreduce.formats.tvmscript.later_spelling import require_known_spelling
from relayreduce.formats.tvmscript.respell import in_todays_spelling, quote_sizes, spell_non_finite
from relayreduce.formats.tvmscript.vet import objections, rename_shadows
from relayreduce.formats.tvmscript.worker import guard
from relayreduce.formats.tvmscript.worker import text as tvmscript
from relayreduce.graph import Tensor
from relayreduce.limits import (
    MAX_EXPRESSION_DEPTH,
    MAX_OPERATORS,
    require_few_operators,
    require_within,
)
from relayreduce.python_syntax import syntax_tree
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import Frontend
from relayreduce.runners.python_text import collection, string_literal
from relayreduce.workers import Reply, request
from relayreduce.workers.host import Host
from relayreduce.workers.remote.messages import Call

_BOUND_CALL = re.compile(r"(?m)^[^#\n]*?(?: =|return) R\.(?!const|shape\(|prim_value)[a-z]")
_STATEMENT = re.compile(r"(?m)^[ \t]+[A-Za-z_]")
_LATER_SYMBOL = re.compile(r"(?m)^\w+ = [IT]\.dynamic\(")
_TENSOR_TYPE = re.compile(r"R\.(D?Tensor|Shape|Prim)")
_INTERNAL = re.compile(r"private=True|'(Primitive|Codegen|Composite)':")


def type_variables(names: Iterable[str]) -> str:
    return "".join(f'{name} = TypeVar("{name}")\n' for name in names)


def _definitions(passage: pasted.Passage, marker: re.Pattern[str]) -> Iterator[pasted.Passage]:
    """Yields each module or standalone function, delimited by indentation since the text around may not be Python."""
    text, at = passage.text, 0
    while match := marker.search(text, at):
        start = text.rfind("\n", 0, match.start()) + 1
        indent = match.start() - start
        head = re.compile(r"\b(class|def)\b").search(text, match.end())
        end = re.compile(rf"\n {{0,{indent}}}[^\s)\]#]").search(text, (head or match).end())
        at = end.start() if end else len(text)
        part = passage.part(start, at)
        yield replace(part, text=textwrap.dedent(part.text))


def _depth_of(tree: ast.AST) -> int:
    level, depth = [tree], 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _module_of(passage: pasted.Passage, name: str) -> ast.ClassDef:
    tree = pasted.parse_python(passage.text)
    definition = tree.body[0] if tree and tree.body else None
    if tree is None or not isinstance(definition, (ast.ClassDef, ast.FunctionDef)):
        raise InputError(
            f"{name}:{passage.first_line}: the module that starts here is not valid Python, or is nested too deeply"
        )
    require_within(_depth_of(tree), MAX_EXPRESSION_DEPTH, f"{name}: depth of an expression")
    module = syntax_tree("class Module: pass").body[0]
    assert isinstance(module, ast.ClassDef)
    module.body = definition.body if isinstance(definition, ast.ClassDef) else [definition]
    decorator = syntax_tree("I.ir_module", mode="eval").body
    if isinstance(definition, ast.ClassDef):
        for node in ast.walk(module):
            if isinstance(node, ast.Name) and node.id == definition.name:
                node.id = "Module"
        if isinstance(call := definition.decorator_list[0], ast.Call):
            call.func, decorator = decorator, call
    module.decorator_list = [decorator]
    spell_non_finite(module)
    quote_sizes(module, type_parameters.names_in(passage.text))
    return module


@dataclass(frozen=True)
class ModuleSource:
    """Holds a TVMScript module, with the symbolic sizes and metadata that the surrounding script defines."""

    module: ast.ClassDef
    symbols: set[str]
    metadata: str | None
    passage: pasted.Passage
    spellings: Mapping[str, str]  # Each renamed variable maps to the name that the user gave it.

    @property
    def text(self) -> str:
        return type_variables(sorted(self.symbols)) + ast.unparse(self.module)


def find_script(
    source: Source, host: Host, marker: re.Pattern[str], frontend: Frontend
) -> ModuleSource:
    """Returns the module or function that starts at `marker`, vetted unless the user gave `--trust`."""
    (whole,) = pasted.passages(source.text, marker, looks_in_strings=False)
    found = list(_definitions(whole, marker))
    if not found:
        raise InputError(f"{source.name}: found no TVMScript module in it")
    passage = pasted.pick(found, host.options.pick, source.name, host.say)
    require_known_spelling(passage, source.name, host, frontend)
    if later := _LATER_SYMBOL.search(whole.text):
        require_known_spelling(whole.part(*later.span()), source.name, host, frontend)
    require_few_operators(len(_BOUND_CALL.findall(passage.text)))
    statements = len(_STATEMENT.findall(passage.text))
    require_within(statements, MAX_OPERATORS, "number of statements")
    module = _module_of(passage, source.name)
    if base := re.search(r"(?m)^class \w+\((?!object\))([\w.]+)", passage.text):
        host.say(f"{source.name}: left out its base class {base[1]}, and read it as a plain module")
    spellings = {new: old for old, new in rename_shadows(module).items()}
    for line, what in () if host.options.trust else objections(module):
        raise InputError(
            f"{source.name}:{passage.first_line + line - 1}: {what} is more than TVMScript needs, "
            "and TVM would run it as code. Give --trust if you trust the file"
        )
    symbols = set(re.findall(r"(?m)^(\w+) = TypeVar\(", whole.text))
    symbols |= type_parameters.names_in(passage.text)
    saved = re.search(r'(?ms)^metadata = tvm\.ir\.load_json\((""".*?""")\)', whole.text)
    return ModuleSource(module, symbols, saved and ast.literal_eval(saved[1]), passage, spellings)


def decorated_with(decorator: str, module: ast.ClassDef) -> list[ast.FunctionDef]:
    found = (item for item in module.body if isinstance(item, ast.FunctionDef))
    return [f for f in found if any(ast.unparse(d).startswith(decorator) for d in f.decorator_list)]


def entries_of(
    functions: Sequence[ast.FunctionDef], name: str, host: Host
) -> tuple[str, list[str]]:
    """Returns the name of the function to run first, and the names of the other public functions that give tensors."""
    chosen, names = host.options.entry, [function.name for function in functions]
    if chosen is not None and chosen not in names:
        raise InputError(f"{name}: --entry {chosen}, but it has only {', '.join(names[:20])}")

    def is_entry(function: ast.FunctionDef) -> bool:
        returns = ast.unparse(function.returns) if function.returns else ""
        gives_no_tensor = returns.startswith("R.") and not _TENSOR_TYPE.search(returns)
        return not gives_no_tensor and not _INTERNAL.search(ast.unparse(function))

    public = [
        function.name for function in functions if function.name == "main" or is_entry(function)
    ]
    public = public or names[:1]
    first, *others = [chosen] if chosen else sorted(public, key=lambda n: (n != "main", n))
    return first, others


def parsing(host: Host, text: str, metadata: str | Sequence[Tensor] | None = None) -> Call:
    """Returns the worker call that parses TVMScript. All parsing must use it, so that untrusted text is vetted."""
    parse = tvmscript.parse if host.options.trust else guard.parse
    return request(parse, text, metadata or None).call


def require_unrefused(reply: Reply[Any], name: str) -> None:
    if reply.kind == "build-fault":
        raise SetupError(f"{reply.message}. This says nothing about {name}")
    if reply.kind == "refused":
        raise InputError(
            f"{name}: it holds {reply.cause}, which can run code from outside the module. "
            "Give --trust if you trust the file"
        )


def _tell_repairs(script: ModuleSource, name: str, host: Host, is_respelled: bool) -> None:
    respelled = ["respelled it for this TVM"] if is_respelled else []
    if repairs := [*script.passage.repairs, *respelled]:
        host.say(f"repaired {name}: {'; '.join(repairs)}")


def accept(
    script: ModuleSource, name: str, host: Host, frontend: Frontend
) -> tuple[ModuleSource, bool]:
    """Returns `script` in a spelling that this TVM accepts, and whether TVM's parser hits an internal error on it."""
    runtime, replies = host.tvm_runtime(frontend.start), []
    for spelling in (script, replace(script, module=in_todays_spelling(script.module))):
        load = parsing(host, spelling.text, spelling.metadata)
        reply = host.ask(runtime, request(tvmscript.try_parsing, load))
        require_unrefused(reply, name)
        if reply.is_ok:
            _tell_repairs(spelling, name, host, spelling is not script)
            return spelling, False
        replies.append(reply)
    # A module that breaks the parser needs --trust: it cannot be checked for foreign code, yet its parts get built.
    if is_internal_error(replies[0]) and host.options.trust:
        _tell_repairs(script, name, host, False)
        return script, True
    version, cause = host.environment(runtime)["tvm"], replies[0].cause.rstrip(".")
    if "RecursionError" in replies[0].message:
        raise InputError(
            f"{name}: an expression is too long for the parser of TVM {version}; split it"
        )
    is_chosen = host.options.python or host.options.tvm
    hint = "" if is_chosen else " If it is for a newer TVM, add --tvm 0.27"
    if is_internal_error(replies[0]):
        hint = " That may be a bug of its parser: to shrink it, give --trust if you trust the file"
    raise InputError(f"{name}: TVM {version} rejects it: {cause}.{hint}")


def source_lines(draft: Draft, text: str, table: Sequence[Tensor] = ()) -> list[str]:
    """Returns the line of `repro.py` that parses `text`, which stands at the top, as TVM wants it unindented."""
    draft.define(f"SOURCE = {string_literal(re.sub(r'(?m)^# from tvm.*', '', text).strip())}")
    if not table:
        return ["mod = from_source(SOURCE)"]
    constants = [f"relax.const({draft.tensor('constant', x.array)})" for x in table]
    used = [name for name in ("I", "R", "T", "TypeVar") if re.search(rf"\b{name}[.(]", text)]
    names = ", ".join(f'"{name}": {name}' for name in used)
    return [
        collection("table = [", constants, "]"),
        f'mod = from_source(SOURCE, {{{names}, "metadata": {{"table": table}}}})',
    ]
