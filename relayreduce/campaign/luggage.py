"""Takes a case's further files, and those of a `--test` and of `--import`, to a machine that does not have them."""

from __future__ import annotations

import contextlib
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from relayreduce.campaign.case_files import CaseFiles
from relayreduce.campaign.stamps import files_in, files_of_test, named_by, other_files_of
from relayreduce.formats.source import read_file
from relayreduce.limits import MAX_FILE_BYTES, require_within
from relayreduce.options import Options
from relayreduce.own_files import with_neighbours
from relayreduce.runners.user_test import words_of
from relayreduce.workers.host import own_files_of


@dataclass(frozen=True)
class Luggage:
    files: Mapping[str, tuple[bytes, int]]  # Each absolute path has its content and its mode.
    test: Sequence[str]
    imports: Sequence[str]

    @staticmethod
    def of(case: CaseFiles, options: Options) -> Luggage:
        """A script in a folder of its own takes all of that folder, since it may compute the names of its files."""
        paths, program = [p for p in other_files_of(case) if p not in case.log_files], case.program
        if program.suffix.lower() in (".py", ".ipynb"):
            is_alone = not case.name.endswith(program.name)
            paths = files_in(program.parent) if is_alone else named_by(program)
        words = words_of(options.test) if isinstance(options.test, str) else []
        imports = own_files_of(options)
        paths += [program] * bool(paths) + files_of_test([x for x in words if os.path.isabs(x)])
        paths += with_neighbours(imports).values()
        paths = [path.absolute() for path in paths if path.is_file()]
        size = sum(path.stat().st_size for path in paths)
        require_within(size, MAX_FILE_BYTES, f"{case.name}: bytes to send")
        return Luggage(
            {str(p): (read_file(p), p.stat().st_mode & 0o700) for p in paths}, words, imports
        )

    @contextlib.contextmanager
    def unpacked(self, program: Path) -> Iterator[tuple[Path, dict[str, Any], str]]:
        """Yields the program's path, the options that name files, and the folder for `/`. What is here stays."""
        with tempfile.TemporaryDirectory(prefix="relayreduce-") as root:
            missing = [
                p
                for p, (data, _) in self.files.items()
                if not os.path.isfile(p) or Path(p).read_bytes() != data
            ]
            for path, (data, mode) in self.files.items() if missing else ():
                Path(root + path).parent.mkdir(parents=True, exist_ok=True)
                Path(root + path).write_bytes(data)
                os.chmod(root + path, mode)
            is_moved = missing and str(program) in self.files
            test = shlex.join(root + word if word in missing else word for word in self.test)
            options: dict[str, Any] = {"imports": [root * bool(missing) + x for x in self.imports]}
            options |= {"test": test} if test else {}
            yield Path(root + str(program)) if is_moved else program, options, root
