"""Writes the imports of `repro.py`, from the names that its code uses."""

from __future__ import annotations

import sys
from collections.abc import Set

from relayreduce.runners.draft import Draft

_MODULES = "faulthandler importlib json math os runpy subprocess sys ml_dtypes onnx torch tvm"
_IMPORTS = {
    **{name: f"import {name}" for name in _MODULES.split()},
    "Path": "from pathlib import Path",
    "np": "import numpy as np",
    "F": "import torch.nn.functional as F",
    "tf": "import tensorflow.compat.v1 as tf",
    "text_format": "from google.protobuf import text_format",
    "keras": "import tf_keras as keras",
    "engine": "from tf_keras.src import engine",
    "relax": "from tvm import relax",
    "relay": "from tvm import relay",
    "graph_executor": "from tvm.contrib import graph_executor",
    "I": "from tvm.script import ir as I",
    "R": "from tvm.script import relax as R",
    "TypeVar": "from typing import TypeVar",
    "from_fx": "from tvm.relax.frontend.torch import from_fx",
    "from_source": "from tvm.script import from_source",
    "from_onnx": "from tvm.relax.frontend.onnx import from_onnx",
    "from_exported_program": "from tvm.relax.frontend.torch import from_exported_program",
}


def imports_for(names: Set[str], draft: Draft) -> str:
    package = "tirx" if draft.tvm_has("s_tir") else "tir"
    known = {**_IMPORTS, "T": f"from tvm.script import {package} as T"}
    lines = sorted((known[name] for name in names & known.keys()), key=_rank)
    standard = [line for line in lines if line.split()[1] in sys.stdlib_module_names]
    groups = standard, [line for line in lines if line not in standard]
    return "\n\n".join("\n".join(group) for group in groups if group)


def _rank(line: str) -> tuple[bool, list[str]]:
    return line.startswith("from"), line.split()
