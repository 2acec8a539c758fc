"""Unpacks a zip file, as issues have them attached, and finds the one case in it."""

from __future__ import annotations

import contextlib
import io
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from relayreduce.campaign.case_files import CaseFiles
from relayreduce.campaign.cases import find_cases
from relayreduce.errors import InputError
from relayreduce.find.case import Case
from relayreduce.formats import loose_tensors
from relayreduce.formats.source import Source
from relayreduce.limits import MAX_TENSOR_BYTES, require_within

_OF_A_MODEL = (
    "/archive_format",
    "serialized_exported_program.json",
    "/data.pkl",
    "model.weights.h5",
)
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OSError)


def is_attachment(source: Source) -> bool:
    """A model of torch or Keras is a zip file too, and people rename it to attach it."""
    if source.suffix != ".zip":
        return False
    with contextlib.suppress(*_DAMAGE):
        names = zipfile.ZipFile(io.BytesIO(source.data)).namelist()
        return not any(name.endswith(_OF_A_MODEL) for name in names)
    return True


@dataclass(frozen=True)
class Unpacked:
    archive: Path
    folder: Path
    files: CaseFiles

    @property
    def source(self) -> Source:
        program = self.files.program
        return replace(Source.read(program), name=f"{self.archive}/{program.name}")

    def _name_of(self, path: Path) -> str:
        return str(self.archive / path.relative_to(self.folder))

    def with_tensors(self, case: Case) -> Case:
        """Takes the tensors that are named after the program, or else the only ones in any folder."""
        holders = loose_tensors.holders_among(self.folder.rglob("*"))
        inputs = self.files.inputs
        if inputs is None and self.files.params is None:
            inputs = loose_tensors.only_one(holders)
        return case.with_found(inputs, self.files.params, holders, self._name_of)


@contextlib.contextmanager
def unpacked(path: Path, is_trusted: bool) -> Iterator[Unpacked]:
    with tempfile.TemporaryDirectory(prefix="relayreduce-") as scratch:
        folder = Path(scratch, path.name)
        try:
            with zipfile.ZipFile(path) as archive:
                size = sum(member.file_size for member in archive.infolist())
                require_within(size, MAX_TENSOR_BYTES, f"{path}: unpacked size in bytes")
                archive.extractall(folder)  # zipfile keeps each member inside, and makes no links.
        except _DAMAGE as error:
            raise InputError(f"{path}: cannot unpack it ({error})") from None
        listing = find_cases(folder, Path(scratch, "none"), is_trusted)
        if len(listing.cases) > 1:
            names = ", ".join(case.name for case in listing.cases[:5])
            raise InputError(
                f"{path}: it holds several programs ({names}). Unpack it, and give one"
            )
        if not listing.cases:
            raise InputError(f"{path}: found no program in it{listing.first_reasons}")
        yield Unpacked(path, folder, listing.cases[0])
