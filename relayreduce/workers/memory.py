"""Determines how much memory the job may use."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Iterator
from pathlib import Path

import psutil


def _cgroup_limit_files(root: Path) -> Iterator[Path]:
    """Yields the memory limit files of the process's cgroup and its ancestors, as SLURM and containers limit those."""
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "memory" in controllers.split(","):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                own = Path(group.lstrip("/"))
                for folder in (own, *own.parents):
                    yield root / "sys/fs/cgroup" / controllers / folder / name


def available_bytes(root: Path = Path("/")) -> int:
    """Returns the least of the machine's memory and the cgroup limits, of which psutil knows nothing."""
    limits = [int(psutil.virtual_memory().total)]
    for path in _cgroup_limit_files(root):
        with contextlib.suppress(OSError, ValueError):  # A cgroup without a limit says "max".
            limits.append(int(path.read_text()))
    return min(limits)


def is_capped() -> bool:
    """Returns whether the user has limited the process's memory, as with `ulimit -v`."""
    limits = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    return any(limit != resource.RLIM_INFINITY for limit in limits)
