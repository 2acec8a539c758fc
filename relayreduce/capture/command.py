"""Builds the `relayreduce shrink` command, and its input files, that repeat a job without the user's script."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from relayreduce import own_files
from relayreduce.capture.replay import FOLDER
from relayreduce.find.case import Case
from relayreduce.formats.base import Format
from relayreduce.formats.tensor_files import npz_bytes
from relayreduce.runners.frontend import RELAY
from relayreduce.workers.host import own_files_of


def plain_command(case: Case, form: Format, output: Path | None) -> tuple[str, dict[str, bytes]]:
    options = form.host.options
    base = output or Path()
    files = {case.source.name: case.source.data}
    words = ["relayreduce", "shrink", str(base / case.source.name)]
    for role, tensors in (("inputs", case.inputs), ("params", case.params)):
        if not isinstance(tensors, Mapping):
            words += [f"--{role}", str(tensors)]
        elif tensors or (role == "params" and form.name == RELAY):
            # Even an empty params.npz says that no other tensor is bound as a constant.
            name = f"{FOLDER}/{role}.npz"
            files[name] = npz_bytes({key: np.asarray(x) for key, x in tensors.items()})
            words += [f"--{role}", str(base / name)]
    schedule = options.schedule
    if isinstance(schedule, str) and "\n" in schedule:
        files[f"{FOLDER}/schedule.txt"] = schedule.encode()
        schedule = base / FOLDER / "schedule.txt"
    settings = {
        "schedule": schedule,
        "entry": options.entry,
        "good": case.good,
        "bad": case.bad,
        "rtol": options.rtol,
        "atol": options.atol,
        "test": options.test if isinstance(options.test, str) else None,
        "python": options.python,
        "tvm": options.tvm,
        "seed": options.seed or None,
    }
    words += [word for k, v in settings.items() if v is not None for word in (f"--{k}", str(v))]
    words += [word for name in options.outputs for word in ("--output-tensor", name)]
    for path in own_files_of(options):
        words += ["--import", str(base / own_files.FOLDER / os.path.basename(path))]
    files |= own_files.stored(own_files_of(options))
    return shlex.join([*words, "--trust"]), files
