"""Finds the C++ file that defines a pass, a schedule primitive or an operator."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from relayreduce.descent.cpp_text import Definition, best_fitting, definitions_in, registered
from relayreduce.diagnosis.location import Suspect
from relayreduce.reference.table import RELAY

# These passes and primitives lie in files that are named after something else.
_STEMS = {
    "loop_transformation": "split fuse reorder merge loop_partition add_unit_loop",
    "for_kind": "parallel vectorize unroll bind",
    "compute_at": "reverse_compute_at",
    "compute_inline": "reverse_compute_inline",
    "reduction": "rfactor decompose_reduction",
    "cache_read_write": "cache_read cache_write reindex cache_inplace",
    "layout_transformation": "transform_layout transform_block_layout set_axis_separator",
    "block_annotate": "storage_align set_scope unsafe_set_dtype",
    "hoist_expression": "HoistIfThenElse",
    "compact_buffer_region": "CompactBufferAllocation",
    "dataflow_inplace": "DataflowUseInplaceCalls",
}
_SIMPLIFIER = ("rewrite_simplify.cc", "canonical_simplify.cc")
_CODE_GENERATOR = {
    "codegen_llvm.cc": "It turns TIR into LLVM's IR.",
    "lower_intrin.cc": "It lowers divisions and intrinsics, after the last stage that can be interpreted.",
    "intrin_rule_llvm.cc": "It has the rules for LLVM's intrinsics.",
}
_EXECUTORS = {
    "graph": ("graph_executor_codegen.cc", "graph_plan_memory.cc", "graph_executor.cc"),
    "vm": ("vm/compiler.cc", "vm/vm.cc"),
    "debug": ("interpreter.cc",),
}


def _plain(name: str) -> str:
    return name.replace("_", "").lower()


def _suspect(definition: Definition, why: str) -> Suspect:
    return Suspect(definition.file, definition.name, (definition.first, definition.last), why)


class CppSources:
    def __init__(self, package: Path, compiled_files: Callable[[], Sequence[str]]) -> None:
        """A clone has the sources beside `python/`, and some wheels have them in the package."""
        roots = [root for root in (package.parents[1], package) if (root / "src/ir").is_dir()]
        self._root, self._compiled_files = next(iter(roots), None), functools.cache(compiled_files)

    @functools.cached_property
    def _files(self) -> Sequence[str]:
        if (root := self._root) is None:
            return self._compiled_files()
        return sorted(path.relative_to(root).as_posix() for path in root.glob("src/**/*.cc"))

    def _holding(self, files: Iterable[str], pattern: str) -> list[str]:
        search, root = re.compile(pattern.encode()).search, self._root
        return [file for file in files if root and search((root / file).read_bytes())]

    def _named(self, name: str, why: str) -> list[Suspect]:
        return [Suspect(f, "", None, why) for f in self._files if f.endswith(f"/{name}")][:1]

    def of_pass(self, name: str, ir: str) -> Iterator[Suspect]:
        """Yields the file that registers a pass or a primitive. Without sources, it must have that very name."""
        dialect, _, short = name.rpartition(".")
        is_primitive = name.islower()
        folder = (
            "schedule/primitive" if is_primitive else r"tirx?/" if dialect else f"{ir.lower()}/"
        )
        files = [file for file in self._files if re.search(folder, file)]
        quoted = rf'"{re.escape(name)}"\s*,\s*(/\*.*\*/\s*)?[{{r]'
        stems = [stem for stem, names in _STEMS.items() if short in names.split()]
        stem = _plain(stems[0] if stems else short)
        found = [] if is_primitive else self._holding(files, quoted)
        named = [
            file
            for file in files
            if _plain(PurePosixPath(file).stem) == stem and file.endswith(".cc")
        ]
        named.sort(key=lambda file: "transform" not in file)
        for file in (found or named)[:1]:
            yield Suspect(file, "", None, f"It defines `{name}`.")
        for part in _SIMPLIFIER if dialect and short.endswith("Simplify") else ():
            yield from self._named(part, "It has rules that the pass applies.")

    def _text(self, file: str) -> str:
        return (self._root / file).read_text(errors="replace") if self._root else ""

    def _definitions(self, file: str) -> list[Definition]:
        return list(definitions_in(file, self._text(file).split("\n")))

    def within(self, file: Suspect, operators: Sequence[str], traceback: str) -> Iterator[Suspect]:
        """Yields the functions of a pass's file: one in the traceback, and then those that name its operators."""
        parts = [part for home in self._with_bases(file.file) for part in self._parts(home)]
        called = [x for x in parts if re.search(rf"::{x.name}[(:]", traceback)]
        for part in sorted(called, key=lambda x: traceback.rfind(f"::{x.name}"), reverse=True)[:1]:
            yield _suspect(part, "The traceback goes through it.")
        for part in best_fitting(parts, Counter(operators), RELAY)[:3]:
            names_one = not part.operators.keys().isdisjoint(operators)
            fits = "Of the pass's code, it fits the result's operators best."
            yield _suspect(part, fits if names_one else "It is a part of the pass.")

    def _with_bases(self, file: str) -> list[str]:
        """Returns a pass's file, and those of the classes that it shares with its kin, whose names start alike."""
        path = PurePosixPath(file)
        included = re.findall(
            rf'#include "(?:\./)?({path.stem.partition("_")[0]}_\w+)\.h"', self._text(file)
        )
        beside = (str(path.with_stem(stem)) for stem in included)
        return list(dict.fromkeys([file, *(other for other in beside if other in self._files)]))

    def _parts(self, file: str) -> list[Definition]:
        """Leaves out the functions that only make the pass, and hand it a module."""
        makers = re.findall(r"(?m)^Pass (\w+)\(", self._text(file))
        return [part for x in self._definitions(file) if x.name not in makers for part in x.parts]

    def of_rule(self, op: str, attribute: str, why: str) -> Iterator[Suspect]:
        """Yields the function that is registered as one attribute of a Relay operator."""
        if (root := self._root) is None:
            return
        files = [file for file in self._files if file.startswith("src/relay/")]
        files += [
            path.relative_to(root).as_posix() for path in sorted(root.glob("src/relay/**/*.h"))
        ]
        for file in self._holding(files, rf'REGISTER\w*\("{re.escape(op)}"'):
            name = registered(self._text(file), op, attribute)
            for header in self._holding(files, rf"#define {name}\(") if "REGISTER" in name else ():
                body = self._text(header).partition(f"#define {name}(")[2].partition("\n\n")[0]
                name = "".join(re.findall(rf'"{attribute}",[\s\\]*(\w+)', body)[:1])
            for home in self._holding([file, *files], rf"\b{name}\(") if name else ():
                for definition in (x for x in self._definitions(home) if x.name == name):
                    yield _suspect(definition, why)
                    return

    def of_relay_operator(self, op: str) -> list[Suspect]:
        files = [file for file in self._files if re.match("src/relay/(qnn/)?op/", file)]
        found = self._holding(files, rf'RELAY_REGISTER\w*_OP\("{re.escape(op)}"')
        return [Suspect(file, "", None, f"It registers `{op}`.") for file in found[:1]]

    def of_topi(self, python_file: str, text: bytes) -> Iterator[Suspect]:
        """Yields what a function of TOPI calls in C++, where each header is named as its Python file is."""
        header = python_file.replace("topi/math.py", "topi/elemwise.py").removesuffix("py") + "h"
        for name in re.findall(rb"\b_?cpp\.(?:\w+\.)?(\w+)\(", text)[:1]:
            if (path := f"include/tvm/{header}") in self._compiled_files():
                yield Suspect(path, name.decode(), None, f"`{python_file}` calls it.")

    def of_code_generator(self) -> list[Suspect]:
        return [found for name, why in _CODE_GENERATOR.items() for found in self._named(name, why)]

    def of_kernel_writer(self) -> list[Suspect]:
        why = "It turns any compute into TIR, and simplifies it."
        return self._named("create_primfunc.cc", why)

    def of_executor(self, name: str) -> list[Suspect]:
        why = "It is part of the executor."
        return [found for file in _EXECUTORS[name] for found in self._named(file, why)]
