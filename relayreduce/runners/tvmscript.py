"""Holds what the runners of Relax and of TIR kernels have in common."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from relayreduce.graph import Graph
from relayreduce.oracle.sides import DEFAULT_TARGET, Side
from relayreduce.runners.base import Snippet
from relayreduce.runners.compiler import Compiler, keyword_arguments, pass_options
from relayreduce.runners.messages import TVMScriptSettings
from relayreduce.workers.remote.stand_ins import name_of


class TVMScriptCompiler(Compiler):
    """A Relax or TIR side runs a list of passes, and then builds through a pipeline."""

    def _common_settings(self, graph: Graph, side: Side) -> TVMScriptSettings:
        steps = [step.partition("=") for step in side.required]
        return TVMScriptSettings(
            entry=self.program.entry(graph),
            passes=[(name, json.loads(arguments or "[]")) for name, _, arguments in steps],
            pipeline=str(side.pipeline),
            target=side.target,
            options=pass_options(side),
        )

    def switch(self, side: Side, name: str, on: bool) -> Side:
        if on:
            return replace(side, required=(*side.required, name))
        return side.not_requiring(name) if name in side.required_names else side.disabling(name)

    @staticmethod
    def _building(
        loading: Snippet,
        settings: TVMScriptSettings,
        apply: Callable[..., Any],
        build: Callable[..., Any],
    ) -> Snippet:
        """Extends the `loading` snippet, which sets `module`, with the side's passes and its build."""
        lines, functions = [loading.code], list(loading.functions)
        if passes := settings["passes"]:
            options = keyword_arguments(settings["options"])
            lines.append(f"module = {name_of(apply).name}(module, {passes!a}{options})")
            functions.append(apply)
        usual = {"entry": "main", "pipeline": "default", "target": DEFAULT_TARGET}
        given = {name: value for name, value in settings.items() if usual.get(name, value) != value}
        arguments = keyword_arguments(settings["options"], **given)
        lines.append(f"return {name_of(build).name}(module{arguments})(INPUTS, times)")
        return Snippet("\n".join(lines), functions=[*functions, build])
