"""A case of the corpus as a command line."""

import json
from pathlib import Path

CORPORA = Path(__file__).resolve().parent.parent / "corpora"


def key_of(case):
    return json.loads((case / "case.json").read_text())


def program_of(case):
    return next(path for path in case.iterdir() if path.stem in ("bug", "core"))


def side_words(side):
    if isinstance(side, str):
        return side
    words = [f"O{side['opt_level']}", side["executor"]] if "opt_level" in side else []
    words += [f"{name}={side[name]}" for name in ("pipeline", "layout") if name in side]
    words += [f"-{name}" for name in side.get("disabled_pass", ())]
    for step in [*side.get("required_pass", ()), *side.get("passes", ())]:
        is_plain = isinstance(step, str)
        words.append(f"+{step}" if is_plain else f"+{step['name']}={json.dumps(step['args'])}")
    return " ".join(words)


def arguments_for(case):
    key = key_of(case)
    sides = ["--good", side_words(key["good"]), "--bad", side_words(key["bad"])]
    return [program_of(case), "--inputs", case / "inputs.npz", *sides]
