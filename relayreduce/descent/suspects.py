"""Ranks the functions of TVM that may hold a fault."""

from __future__ import annotations

import ast
import functools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.descent.cpp_text import WIDEST
from relayreduce.descent.messages import Lines
from relayreduce.diagnosis.location import Suspect
from relayreduce.own_files import MAKES_A_CALL
from relayreduce.python_syntax import syntax_tree

MOST_SUSPECTS = 5
_FEWEST_ENTRIES = 20  # A dict of so many names is a table of converters.
_FILES_KEPT = 32  # An importer has thousands of lines, and each blocker of a model needs them.
_LOST_TO_PASSING = 0.9  # A line that all passing programs run loses this share of its weight.
_OF_A_HELPER = 0.05
_OF_A_DRIVER = 0.2  # A driver is a class that any program goes through, as one that walks a model.
# Most operators or converters run these files, so a mistake there would show everywhere.
_HELPERS = re.compile(
    r"topi/(utils|tag|generic_op_impl)\.py|.*/common\.py|relay/op/|relax/backend/"
)
_DISPATCHERS = "relax/backend/"  # Every build runs these, whatever its operators are.
# These files only hold values, visit the IR, call a pass or check what they are given.
_GENERIC = re.compile(
    r"(ir|runtime|_ffi|driver|script|te|tirx?|target|contrib|meta_schedule|relay/backend|relay/transform)/"
    r"|relax/(script/|block_builder|utils|expr|pipeline|vm_build|op/)|relay/(build_module|expr|parser)"
    r"|(src|include/tvm)/(ffi|node|ir/(?!prim)|support|runtime/(container|object|packed|logging))"
    r"|src/te/schedule/schedule_lang\.cc"
    r"|src/tirx?/op/op\.cc|.*(functor|type_solver|type_infer|diagnostic|well_formed|block_builder)\.(cc|h)"
)
_MATHS = re.compile(
    r"_?(op|expr|relay|relax\.op|topi|te|tirx?|cpp|generic|np|math|tvm\.(te|tirx?))\.[a-z]"
)
_FRAME = re.compile(r'File "([^"]+)", line (\d+)(?:,? in (.*))?')
_CPP_PATH = re.compile(r"(?:.*/)?((?:src|include/tvm)/.*\.(?:cc|h))")


@dataclass(frozen=True)
class Function:
    """A function is a method or a function of a module, with all that is nested in it."""

    file: str
    name: str
    tree: (
        ast.FunctionDef | ast.Lambda
    )  # An entry of a table counts as a lambda that starts at its key.
    apart: tuple[ast.FunctionDef | ast.Lambda, ...] = ()  # These are suspects of their own.

    @functools.cached_property
    def weights(self) -> dict[int, float]:
        """Counts what each line computes. A line that only passes values on can hardly get them wrong."""
        weights: dict[int, float] = Counter()  # type: ignore[assignment]
        body = self.tree.body
        pending: list[ast.AST] = [self.tree.args, *(body if isinstance(body, list) else [body])]
        while pending:
            match node := pending.pop():
                case ast.Assert() | ast.Raise() | ast.arg() | ast.JoinedStr():
                    continue
                case ast.BinOp() | ast.AugAssign() | ast.Constant(value=float()):
                    weights[node.lineno] += 1
                case ast.Compare(ops=[ast.Lt() | ast.LtE() | ast.Gt() | ast.GtE(), *_]):
                    weights[node.lineno] += 1
                case ast.Attribute() if _MATHS.match(ast.unparse(node)):
                    weights[node.lineno] += 0.5
                    continue
                case ast.stmt() | ast.Compare():
                    weights[node.lineno] += 0.05
            pending += ast.iter_child_nodes(node)
        return weights

    @property
    def is_ours(self) -> bool:
        """A function that relayreduce wrote only repeats a call of the script."""
        if isinstance(self.tree, ast.Lambda):
            return False
        return (ast.get_docstring(self.tree) or "").startswith(MAKES_A_CALL)

    @property
    def owner(self) -> str:
        return self.name.partition("[")[0].rpartition(".")[0]

    @property
    def is_converting_entry(self) -> bool:
        """An entry of a table that chooses TVM's operator is the converter itself."""
        attributes = (x for x in ast.walk(self.tree) if isinstance(x, ast.Attribute))
        return self.name.endswith("]") and any(_MATHS.match(ast.unparse(x)) for x in attributes)

    def is_named_after(self, operators: Sequence[str]) -> bool:
        parts = {
            x.removesuffix("_impl").replace("_", "")
            for x in re.split(r"[.\[\]':]+", self.name.lower())
        }
        return any(name.lower().replace("_", "") in parts for name in operators)

    def holds(self, line: int) -> bool:
        is_apart = any(tree.lineno < line <= (tree.end_lineno or 0) for tree in self.apart)
        return self.tree.lineno <= line <= (self.tree.end_lineno or 0) and not is_apart

    def suspect(self, weights: dict[int, float], why: str) -> Suspect:
        """Gives the whole function, or of a long one the heaviest stretch of the lines in `weights`."""
        lines = [self.tree.lineno, self.tree.end_lineno or 0]
        if lines[1] - lines[0] > WIDEST:
            stretches = ([n for n in weights if 0 <= n - start <= WIDEST] for start in weights)
            lines = max(stretches, key=lambda stretch: sum(map(weights.__getitem__, stretch)))
        return Suspect(self.file, self.name, (min(lines), max(lines)), why)


def is_generic(file: str) -> bool:
    return bool(_GENERIC.match(file))


def _plain(operators: Sequence[str]) -> list[str]:
    return [name.split(".")[1 if name.startswith("aten.") else -1] for name in operators]


@functools.lru_cache(_FILES_KEPT)
def _statements(source: bytes) -> list[tuple[str, ast.stmt, ast.Dict | None]]:
    """Returns each statement of a file and of its classes, with its class and its table of converters."""
    body = syntax_tree(source).body
    named = [(f"{c.name}.", n) for c in body if isinstance(c, ast.ClassDef) for n in c.body]
    return [
        (prefix, node, _table_in(node) if isinstance(node, ast.FunctionDef) else None)
        for prefix, node in [*named, *(("", node) for node in body)]
    ]


def _table_in(function: ast.FunctionDef) -> ast.Dict | None:
    tables = (
        node
        for node in ast.walk(function)
        if isinstance(node, ast.Dict) and len(node.keys) >= _FEWEST_ENTRIES
    )
    return next(tables, None)


def _entries(file: str, owner: str, table: ast.Dict) -> Iterator[Function]:
    """Yields the entries that say more than a converter's name."""
    for key, value in zip(table.keys, table.values, strict=True):
        if key is not None and getattr(value, "args", None):
            arguments = ast.arguments([], [], None, [], [], None, [])
            tree = ast.Lambda(arguments, value, lineno=key.lineno, end_lineno=value.end_lineno)
            yield Function(file, f"{owner}[{ast.unparse(key)}]", tree)


def _all_functions(file: str, body: Iterable[ast.AST], owner: str = "") -> Iterator[Function]:
    """Yields the user's functions. A lambda is part of the function around it, if the user wrote one."""
    for node in body:
        if isinstance(node, ast.FunctionDef):
            inner = list(_all_functions(file, node.body))
            named = [each for each in inner if isinstance(each.tree, ast.FunctionDef)]
            function = Function(file, owner + node.name, node, tuple(each.tree for each in named))
            yield from inner if function.is_ours else [function, *named]
        elif isinstance(node, ast.Lambda):
            yield Function(file, "<lambda>", node)
        else:
            prefix = f"{node.name}." if isinstance(node, ast.ClassDef) else owner
            yield from _all_functions(file, ast.iter_child_nodes(node), prefix)


def _contrasted(
    weights: dict[int, float], passing: Sequence[Sequence[int]]
) -> tuple[dict[int, float], str]:
    """Lowers a line's weight for each passing program that runs it, as one can run the faulty line and still pass."""
    runs = Counter(line for lines in passing for line in set(lines))
    count = max(len(passing), 1)
    kept = {n: w * (1 - _LOST_TO_PASSING * runs[n] / count) for n, w in weights.items()}
    line = max(kept, key=lambda n: (-runs[n], kept[n]))
    if runs[line] == len(passing):
        return kept, "It runs for this program."
    similar = f"{runs[line]} of {len(passing)} similar programs that were seen to pass"
    return kept, f"It runs line {line} for this program, and for {similar}."


class PythonSources:
    def __init__(self, package: Path) -> None:
        self.package = package
        self.lines = functools.cache(lambda file: (package / file).read_bytes().splitlines())
        self.functions = functools.cache(self._parse)
        self._tables: list[Suspect] = []

    def _parse(self, file: str) -> list[Function]:
        try:
            statements = _statements(b"\n".join(self.lines(file)))
        except (OSError, SyntaxError):  # The user's TVM may be written for a newer Python.
            return []
        if os.path.isabs(file):  # The user's own passes are often defined inside a function.
            return list(
                _all_functions(file, [node for prefix, node, _ in statements if not prefix])
            )
        functions: list[Function] = []
        for prefix, node, table in statements:
            if isinstance(node, ast.FunctionDef) and table is not None:
                self._tables.append(
                    Suspect(file, prefix + node.name, (node.lineno, node.end_lineno or 0), "")
                )
                functions += _entries(file, prefix + node.name, table)
            elif isinstance(node, ast.FunctionDef):
                functions.append(Function(file, prefix + node.name, node))
        return functions

    def is_namesake(self, suspect: Suspect, operators: Sequence[str]) -> bool:
        functions = self.functions(suspect.file) if suspect.file.endswith(".py") else ()
        return any(
            x.name == suspect.function and x.is_named_after(_plain(operators)) for x in functions
        )

    def tables_in(self, ran: Lines) -> list[Suspect]:
        """Returns the tables of converters that an import has built."""
        for file in ran:
            self.functions(file)
        why = "The other operators have their converters in this table."
        return [replace(table, why=why) for table in self._tables if table.file in ran]

    def callees(self, suspect: Suspect) -> list[Suspect]:
        """Returns the private functions of its file that a suspect names."""
        first, last = suspect.lines or (1, 0)
        text = b"\n".join(self.lines(suspect.file)[first:last]).decode(errors="replace")
        named = (
            x
            for x in self.functions(suspect.file)
            if x.name.startswith("_") and f"{x.name}(" in text
        )
        return [function.suspect(function.weights, "") for function in named]

    def siblings_of(self, op: str) -> list[Suspect]:
        """Returns where the operators that are defined beside a Relax operator have their legalisations."""

        def files(pattern: str) -> list[str]:
            return sorted(
                path.relative_to(self.package).as_posix() for path in self.package.glob(pattern)
            )

        *package, name = op.split(".")
        defined = (
            [x.name for x in self.functions(file)]
            for file in files("/".join(["relax/op", *package, "*.py"]))
        )
        siblings = "|".join(next((names for names in defined if name in names), [name]))
        pattern = re.compile(
            rf'"relax\.{"".join(f"{part}." for part in package)}({siblings})"'.encode()
        )
        found = {
            file: [
                number for number, line in enumerate(self.lines(file), 1) if pattern.search(line)
            ]
            for file in files("relax/transform/legalize_ops/*.py")
        }
        file = max(found, key=lambda file: len(found[file]), default="")
        why = f"The operators that are defined beside `{op}` have their legalisations here."
        return (
            [Suspect(file, "", (found[file][0], found[file][-1]), why)] if found.get(file) else []
        )

    def ranked(
        self,
        ran: Lines,
        common: Lines,
        passing: Callable[[], Sequence[Lines]],
        operators: Sequence[str] = (),
        keeps_all: bool = False,
    ) -> list[Suspect]:
        """Ranks the functions that `ran` by what they compute in lines that `passing` programs do not run.

        Any program runs the `common` lines. Such a line counts only if it names one of the `operators`, as a
        table of converters does.
        """
        plain = _plain(operators)
        names = "|".join(map(re.escape, plain))
        named = re.compile(f'"(aten::|relax.)?({names})[."]'.encode()).search
        own: dict[Function, dict[int, float]] = {}
        driving = set()
        for file, lines in sorted(ran.items()):
            usual = set(common.get(file, ()))
            text = self.lines(file)
            lines = [n for n in lines if n not in usual or (plain and named(text[n - 1]))]
            for function in self.functions(file) if lines else ():
                driving |= {function} if any(map(function.holds, usual)) else set()
                if weights := {n: function.weights[n] for n in lines if function.holds(n)}:
                    own[function] = weights
        others = passing() if sum(not _HELPERS.match(f.file) for f in own) > 1 else []
        scored = []
        entries = []
        drivers = {function.owner for function in driving} - {""}
        for function, weights in own.items():
            weights, why = _contrasted(weights, [x.get(function.file, ()) for x in others])
            if is_entry := not weights.keys().isdisjoint(common.get(function.file, ())):
                why = "It has the table's entry for the operator."
            # Among the helpers are the functions that register or dispatch this very operator.
            text = self.lines(function.file)
            words = f"_{function.name}_"
            is_own = is_entry or any(f"_{name}_" in words for name in plain)
            is_own = is_own or any(plain and named(text[n - 1]) for n in weights)
            if function.file.startswith(_DISPATCHERS) and not is_own:
                continue
            is_helper = _HELPERS.match(function.file) or function.name.endswith("__")
            is_helper = is_helper or (function in driving and not is_entry)
            share = _OF_A_HELPER if is_helper else _OF_A_DRIVER if function.owner in drivers else 1
            score = share * sum(weights.values())
            is_kept = share == 1 or (is_own and "strategy" not in function.name)
            if function.is_converting_entry and function.is_named_after(plain):
                entries.append(function.suspect(weights, why))
            else:
                scored.append((score, is_kept, function.suspect(weights, why)))
        scored.sort(key=lambda item: -item[0])
        least = max(scored[0][0] / 10, min(scored[0][0], 0.3)) if scored else 0
        return entries + [
            suspect for score, is_kept, suspect in scored if keeps_all or is_kept or score >= least
        ]

    def _frames(self, traceback: str) -> Iterator[Suspect]:
        for path, line, name in frames_in(traceback):
            why = f"The traceback goes through line {line}."
            if cpp := _CPP_PATH.fullmatch(path):
                called = "".join(re.findall(r"(\w+)\(", name)[:1])
                lines = (line, line) if line else None
                yield Suspect(posixpath.normpath(cpp[1]), called, lines, why)
            elif Path(path).is_relative_to(self.package):
                for function in self.functions(Path(path).relative_to(self.package).as_posix()):
                    if function.holds(line):
                        yield function.suspect({line: 1}, why)

    def frames(self, traceback: str) -> tuple[list[Suspect], list[Suspect]]:
        """Returns the frames in TVM that say something, innermost first, and apart a generic one that raises."""
        frames = best_of(self._frames(traceback), None)
        telling = [frame for frame in frames if not _GENERIC.match(frame.file)]
        return telling, [x for x in frames[:1] if x not in telling and "_ffi/" not in x.file]


def frames_in(traceback: str) -> list[tuple[str, int, str]]:
    """Returns each frame's file, line and function, innermost first, as a crash lists them already."""
    frames = [(path, int(line), name) for path, line, name in _FRAME.findall(traceback)]
    return frames if "most recent call first" in traceback else frames[::-1]


def best_of(suspects: Iterable[Suspect], most: int | None = MOST_SUSPECTS) -> list[Suspect]:
    """Keeps the first mention of each function, and a whole file only if nothing in it came before."""
    kept: list[Suspect] = []
    for new in suspects:
        if not any(old.file == new.file and new.function in (old.function, "") for old in kept):
            kept.append(new)
    return kept[:most]
