"""Holds what the runners of Relax and of TIR kernels have in common."""

from __future__ import annotations

import json
from dataclasses import replace

from relayreduce.graph import Graph
from relayreduce.oracle.sides import Side
from relayreduce.runners.compiler import Compiler, pass_options
from relayreduce.runners.messages import TVMScriptSettings


class TVMScriptCompiler(Compiler):
    """A Relax or TIR side runs a list of passes, and then builds through a pipeline."""

    def _common_settings(self, graph: Graph, side: Side) -> TVMScriptSettings:
        steps = [step.partition("=") for step in side.required]
        return TVMScriptSettings(
            entry=self.program.entry(graph),
            passes=[(name, json.loads(arguments or "[]")) for name, _, arguments in steps],
            passes_only=side.passes_only,
            pipeline=str(side.pipeline),
            target=side.target,
            options=pass_options(side),
        )

    def switch(self, side: Side, name: str, on: bool) -> Side:
        if on:
            return replace(side, required=(*side.required, name))
        return side.not_requiring(name) if name in side.required_names else side.disabling(name)
