"""Reads and writes a script whose own statements are shrunk."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from relayreduce.errors import InputError
from relayreduce.formats.base import Format, Program
from relayreduce.formats.script.statements import (
    SCRIPT_PASSES,
    STATEMENTS,
    Statements,
    statements_of,
)
from relayreduce.formats.source import Source
from relayreduce.graph import Graph, Kind, Node, OpaqueType, Region, Rules, Types
from relayreduce.own_files import needed_by
from relayreduce.runners.draft import Draft
from relayreduce.runners.frontend import PYTHON, Frontend
from relayreduce.runners.messages import Payload
from relayreduce.runners.worker import environment
from relayreduce.search.passes import Pass
from relayreduce.workers import request
from relayreduce.workers.host import Host
from relayreduce.workers.lending import pytest_folders
from relayreduce.workers.remote import scripts


@dataclass(frozen=True, eq=False)
class ScriptFormat(Format):
    name, language = PYTHON, "python"
    frontend = Frontend(environment.describe, {})
    home: Path  # The script runs in this folder.
    lent: dict[str, str]

    @classmethod
    def read(cls, source: Source, host: Host) -> Program:
        if not host.options.trust:
            raise InputError(f"{source.name}: it is a script, and running it needs --trust")
        code = Statements(source.text.text)
        try:
            code = code.without(())
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{source.name}: not Python: {error}") from None
        graph = Graph.of({0: Node(0, Kind.OTHER, "script", attrs={STATEMENTS: code})}, Region(0))
        home = Path(os.path.abspath(source.path)).parent if source.path else Path.cwd()
        lent = pytest_folders(host, host.tvm_runtime(cls.frontend.start))
        return Program(cls(host, ".py", Rules(), home, lent), graph)

    @property
    def passes(self) -> Sequence[Pass]:
        return SCRIPT_PASSES

    def infer(self, graph: Graph) -> Types | None:
        return {graph.main.result: OpaqueType("script")}

    def text(self, graph: Graph) -> str:
        return statements_of(graph).text

    def written_payload(self, graph: Graph) -> Payload:
        running = request(scripts.run_text, self.text(graph), str(self.home), self.lent)
        return Payload(load=running.call, inputs={}, params={}, key=graph.digest)

    def tensor_files(self, graph: Graph) -> dict[str, bytes]:
        return {}

    def script(self, draft: Draft) -> list[str]:
        for path in needed_by(self.text(draft.graph), self.home):
            draft.attach(path.relative_to(self.home).as_posix(), path.read_bytes())
        return [self.text(draft.graph)]


FORMAT = ScriptFormat
