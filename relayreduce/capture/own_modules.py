"""Makes a script's own code into a module that workers can import, and whose functions a side can name."""

from __future__ import annotations

import os
import string
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from relayreduce.capture.messages import ScriptCall
from relayreduce.capture.observation import Observation
from relayreduce.capture.script import Script
from relayreduce.capture.slicing import OwnStep, sliced
from relayreduce.own_files import MAKES_A_CALL, needed_by
from relayreduce.workers import Workers

_WHOLE = "whole"  # The script itself lies in this subfolder.
_RUNNING_IT = Path(__file__).with_name("whole_script.py.txt")


def written(folder: Path, home: Path, texts: dict[str, str]) -> Path:
    """Writes files into `folder`, with links to what they need of `home`. Returns the path of the first."""
    for name, text in texts.items():
        (path := folder / name).parent.mkdir(exist_ok=True)
        path.write_text(text, "utf-8")
        for needed in needed_by(text, home):
            link = path.parent / needed.relative_to(home)
            link.parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(link):
                link.symlink_to(needed)
    return folder / next(iter(texts))


@dataclass(frozen=True)
class OwnModules:
    script: Script
    seen: Observation
    workers: Workers

    def cut(self, calls: Sequence[ScriptCall], until: ScriptCall) -> Iterator[Path]:
        """Yields a module with only the lines that the calls need, if they stand alone."""
        busy_lines = {line for call in self.seen.calls.values() for line in call["lines"]}
        busy_lines |= {step.attempt["line"] for step in self.seen.steps}
        steps = list(map(self._step, calls))
        text = sliced(
            self.script.code.text, steps, until["site"], busy_lines, self.seen.tvm_ran_own_code
        )
        if text is not None:
            yield written(self.workers.new_folder(), self.script.home, {self.script.file: text})

    def whole(self, calls: Sequence[ScriptCall], until: ScriptCall) -> Iterator[Path]:
        """Yields a module that runs the script up to the calls. That is always right, and slower."""

        def key(call: ScriptCall) -> tuple[tuple[int, ...], int]:
            return tuple(call["site"]), call["turn"]

        script = self.script
        copy = f"{_WHOLE}/{self.script.file}"
        text = string.Template(_RUNNING_IT.read_text()).substitute(
            script=repr(copy),
            tests=repr(script.pytest_arguments(self.seen.plugins)),
            calls=repr(sorted({key(call) for call in (*calls, until)})),
            mark=MAKES_A_CALL,
        )
        for call in calls:
            step = self._step(call)
            is_pipeline = call["takes"] == "pipeline"
            again = f"call_again({key(call)}, {call['position']!r}, {step.program}{', True' * is_pipeline})"
            text += f"\n\n{step.definition(again)}\n"
        yield written(
            self.workers.new_folder(), script.home, {script.file: text, copy: script.code.text}
        )

    def _step(self, call: ScriptCall) -> OwnStep:
        # A side runs Relay's listed passes at level 4, at which a Sequential may run more of its members.
        is_relay = not call["words"] and call["takes"] in ("module", "function")
        return OwnStep(
            call["step"].partition(":")[2],
            call["site"],
            call["position"],
            call["takes"],
            self.seen.results.get(call["step"]),
            call["opt_level"] if is_relay else None,
        )
