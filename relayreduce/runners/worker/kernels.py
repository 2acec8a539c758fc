"""Compiles and stores Relay and Relax kernels. Each kernel is compiled once for all workers, sides and jobs."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import keyword
import re
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tvm

from relayreduce.cache import Cache
from relayreduce.runners.worker.environment import describe
from relayreduce.runners.worker.store import shared_store
from relayreduce.workers.remote import own_code

Source = TypeVar("Source")
_KEPT = 20_000
_PER_LIBRARY = 16  # A library costs as much as two small kernels, and is loaded whole.
_SPAN = re.compile(r" ?(/\* )?span=[^*]*")
_VARIABLE = re.compile(r"""(?<![\w."])(?!b?float\d|u?int\d|bool\b)[A-Za-z_]\w*\b(?![.("=])""")
_libraries = Cache[Any](_KEPT)


@functools.lru_cache(None)
def _compiler() -> str:
    """Returns a text that identifies TVM's build, and relayreduce's own code that drives it."""
    sources = sorted(Path(__file__).parents[2].glob("*/**/worker/*.py"))
    return f"{describe()}{hashlib.sha1(b''.join(map(Path.read_bytes, sources))).hexdigest()}"


def name_for(*parts: object) -> str:
    """Returns the store's name for something built from `parts`, which must cover all that it depends on."""
    return "k" + hashlib.sha1(f"{_compiler()}{own_code.digest()}{parts}".encode()).hexdigest()


def content_of(text: str, structural_hash: int) -> tuple[str, int]:
    """Identifies a kernel by its printed text, whatever its variables are called.

    TVM's structural hash alone will not do: it is the same for the shapes (3, 150) and (5, 109).
    The hash still adds what the text may leave out, such as the last digits of a float.
    """
    numbers: dict[str, int] = {}

    def numbered(name: re.Match[str]) -> str:
        is_variable = not keyword.iskeyword(name[0])
        return f"${numbers.setdefault(name[0], len(numbers))}" if is_variable else name[0]

    return _VARIABLE.sub(numbered, _SPAN.sub("", text)), structural_hash


def find(name: str) -> Any:
    """Returns the library that was stored under `name`, or None."""
    library, store = _libraries.get(name), shared_store()
    if library is None and store is not None and store.read(f"{name}.so") is not None:
        with contextlib.suppress(Exception):  # The file may be gone, or its folder mounted noexec.
            path = str(store.folder / f"{name}.so")
            library = _libraries.put(name, tvm.runtime.load_module(path))
    return library


def keep(names: Sequence[str], library: Any) -> Any:
    """Stores a library under all of `names`. Without a linker or a usable store, it stays in this process alone."""
    if (store := shared_store()) is not None:
        with contextlib.suppress(Exception), tempfile.TemporaryDirectory() as folder:
            (getattr(library, "write_to_file", None) or library.save)(f"{folder}/kernels.o")
            # With `-z now`, a missing symbol makes loading fail instead of killing a later call.
            link = ["ld", "-shared", "-s", "-z", "now", "-z", "noexecstack", "kernels.o"]
            subprocess.run(link, cwd=folder, check=True, capture_output=True)
            store.write([f"{name}.so" for name in names], Path(folder, "a.out").read_bytes())
    stored = find(names[0])
    for name in names:
        _libraries.put(name, library if stored is None else stored)
    return _libraries.get(names[0])


def kernels_for(
    sources: Mapping[str, Source], build: Callable[[dict[str, Source]], Any]
) -> dict[str, Any]:
    """Returns the compiled kernels by name. `build` makes one library with a function for each source given."""
    missing = [name for name in sources if find(name) is None]
    for start in range(0, len(missing), _PER_LIBRARY):
        # Another worker may have stored some of them meanwhile.
        if some := [name for name in missing[start : start + _PER_LIBRARY] if find(name) is None]:
            keep(some, build({name: sources[name] for name in some}))
    return {name: find(name)[name] for name in sources}
