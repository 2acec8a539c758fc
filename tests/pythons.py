"""Finds the other Pythons of this machine."""

import functools
import shutil
import subprocess
import sys
from pathlib import Path

_ASKING = "import ensurepip, sys; v = sys.version_info; assert v[3] == 'final'; print(*v[:2])"
_LAST_WITH_WHEELS = 14


@functools.cache
def pythons():
    """Maps each minor version to an interpreter: on PATH, or beside ours, as pyenv and uv keep them."""
    on_path = [shutil.which(f"python3.{minor}") for minor in range(9, _LAST_WITH_WHEELS + 1)]
    beside = sorted(Path(sys.base_prefix).parent.glob("*3.*/bin/python3"))
    found = {}
    for python in filter(None, [*on_path, *beside, sys.executable]):
        done = subprocess.run([python, "-c", _ASKING], capture_output=True, text=True)
        if done.returncode == 0 and (minor := int(done.stdout.split()[1])) <= _LAST_WITH_WHEELS:
            found[minor] = str(python)
    return found


def environment(python, folder, *packages):
    """Makes a virtual environment with these packages, and returns its interpreter."""
    subprocess.run([python, "-m", "venv", folder], check=True)
    inner = str(folder / "bin/python")
    options = ["--quiet", "--no-compile", "--prefer-binary"]
    subprocess.run([inner, "-m", "pip", "install", *options, *packages], check=True)
    return inner
