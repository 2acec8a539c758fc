"""Finds the cases in a folder. Every file belongs to a case, or is listed with the reason why not."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from relayreduce.campaign.case_files import CaseFiles
from relayreduce.campaign.fuzzers import gencog_case, is_fuzzer_file, is_nnsmith_case, nnsmith_case
from relayreduce.campaign.stamps import is_named_in, other_files_of
from relayreduce.capture.script import Script
from relayreduce.folder.folder import OutputFolder
from relayreduce.formats import neighbours
from relayreduce.formats.loose_tensors import holders_among, only_one
from relayreduce.formats.neighbours import TENSOR_SUFFIXES, head_of, holds_program, is_program
from relayreduce.formats.source import Source


@dataclass
class Listing:
    cases: list[CaseFiles] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)  # Each left-out path has its reason.

    @property
    def first_reasons(self) -> str:
        return "".join(f". {name}: {why}" for name, why in list(self.left_out.items())[:3])


def _is_script(path: Path) -> bool:
    head = head_of(path) if path.suffix.lower() in (".py", ".ipynb") else b""
    script = Script.of(Source.read(path)) if b"tvm" in head else None
    return script is not None and "tvm" in script.imports


def _names(script: Path, other: Path) -> bool:
    return is_named_in(head_of(script), other.name)


def _names_path(script: Path, below: Path) -> bool:
    """Tells whether a script names each step of the way to a file in a subfolder, and so loads that file."""
    return all(_names(script, Path(step)) for step in below.relative_to(script.parent).parts)


def _programs_among(paths: list[Path], is_root: bool, is_trusted: bool) -> list[Path]:
    """Picks out the programs. A text beside a folder's only program is its log; a script replaces what it loads."""
    programs = [path for path in paths if is_program(path)]
    if len(programs) != 1 or is_root:
        programs += [path for path in paths if path not in programs and holds_program(path)]
    if programs and not is_trusted:
        return programs
    scripts = [path for path in paths if _is_script(path)]
    return [p for p in programs if not any(p == s or _names(s, p) for s in scripts)] + scripts


def _cases_among(
    paths: list[Path], folder: Path, root: Path, is_trusted: bool
) -> Iterator[CaseFiles]:
    own, names = folder.relative_to(root).as_posix(), [path.name for path in paths]
    if "code.txt" in names or is_nnsmith_case(names):
        yield (case := (gencog_case if "code.txt" in names else nnsmith_case)(own, folder))
        programs = [path for path in paths if path != case.program and is_program(path)]
        is_alone = False
    else:
        programs = _programs_among(paths, folder == root, is_trusted)
        is_alone = len(programs) == 1
    files = neighbours.files_by_name(folder)
    for program in programs:
        inputs, params = neighbours.tensors_beside(program, lambda: is_alone, files)
        if is_trusted and _is_script(program):  # A script loads the tensor files that it names.
            inputs, params = (p if p and not _names(program, p) else None for p in (inputs, params))
        name = own if is_alone and folder != root else program.relative_to(root).as_posix()
        loose = None
        if is_alone and not (inputs or params or (is_trusted and _is_script(program))):
            loose = only_one([path for path in holders_among(paths) if path != folder])
        yield CaseFiles(name, program, inputs or loose, params, has_loose_tensors=bool(loose))


def _why_left_out(path: Path) -> str:
    if not os.path.isfile(path):
        return "it is a broken link, or no regular file"
    if not os.access(path, os.R_OK):
        return "it cannot be read"
    if path.name.startswith("."):
        return "it is hidden"
    if path.suffix.lower() in TENSOR_SUFFIXES:
        return "it holds tensors, but is not named after a program"
    if path.suffix.lower() == ".zip":
        return "it is an archive; unpack it to make it a case"
    if _is_script(path):
        return "it is a script, which is run only with --trust"
    if holds_program(path):
        return "it is taken for a log of the program beside it; a folder of its own makes it a case"
    return "no program was recognised in it"


def _why_not_entered(folder: Path, output: Path, entered: set[str]) -> str | None:
    real = os.path.realpath(folder)
    if real in entered:
        return "it is a link to a folder that is done already"
    if folder.name.startswith(".") or folder.name == "__pycache__":
        return "it is a hidden folder"
    if not os.access(folder, os.R_OK | os.X_OK):
        return "the folder cannot be read"
    if OutputFolder(folder).holds_results or real == os.path.realpath(output):
        return "it holds results of relayreduce"
    return None


def find_cases(root: Path, output: Path, is_trusted: bool = False) -> Listing:
    listing, entered, used = Listing(), {os.path.realpath(root)}, set[Path]()
    scripts: dict[Path, list[Path]] = {}  # These are the scripts that run, by their folder.
    for walked, subfolders, names in os.walk(root, followlinks=True):
        folder = Path(walked)
        # A folder is visited before a link to it, so that its cases keep their own names.
        for name in sorted(subfolders, key=lambda name: os.path.islink(folder / name)):
            if reason := _why_not_entered(folder / name, output, entered):
                subfolders.remove(name)
                if os.path.realpath(folder / name) != os.path.realpath(output):
                    listing.left_out[f"{(folder / name).relative_to(root).as_posix()}/"] = reason
            entered.add(os.path.realpath(folder / name))
        subfolders.sort()
        paths = [folder / name for name in sorted(names)]
        # Only regular files are read, since reading a pipe would never end.
        plain = [path for path in paths if os.path.isfile(path) and not path.name.startswith(".")]
        cases = list(_cases_among(plain, folder, root, is_trusted))
        above = [script for parent in folder.parents for script in scripts.get(parent, ())]
        listing.cases += [c for c in cases if not any(_names_path(s, c.program) for s in above)]
        scripts[folder] = [c.program for c in cases if is_trusted and _is_script(c.program)]
        used.update(path for case in cases for path in (*case.paths, *other_files_of(case)))
        has_fuzzer = any(case.read_log for case in cases)
        for path in paths:
            if path not in used and not (has_fuzzer and is_fuzzer_file(path.name)):
                listing.left_out[path.relative_to(root).as_posix()] = _why_left_out(path)
    return listing
