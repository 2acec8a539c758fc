"""A side is one way to run a program, written as shell-style words such as `O4 vm -FastMath`."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from relayreduce.errors import InputError

DEFAULT_TARGET = "llvm"
EXECUTORS = ("graph", "vm", "debug")
SCHEDULE = "schedule"
PASSES_ONLY = "passes-only"
SCRIPT = "script"  # This runner runs a program that is itself a Python script.
# A side's runner is one of these names, `SCRIPT`, or the name of a framework.
TVM, INTERPRETER, REFERENCE, TEST, WITHOUT_TEST = "tvm", "interpreter", "reference", "test", ""
FRAMEWORKS = ("onnxruntime", "onnx.reference", "keras", "tensorflow", "torch")
_SETTINGS = ("pipeline", "target", "layout", "importer", "python", "tvm")
Value = bool | int | float | str
_PASS = re.compile(r"[+-][A-Za-z_][\w.]*")
_OWN_STEP = re.compile(
    r"(\+|importer=)(?P<file>[^=]+\.py):(?P<name>[A-Za-z_]\w*)(?P<arguments>=.*)?"
)
_OPTION = re.compile(r"[A-Za-z_]\w*(\.\w+)+")
_BARE_ARGUMENTS = re.compile(r"(?<!\S)(?:\+[\w./:-]+=(?=\[)|[\w.]+=(?=\{\s*\"))")


@dataclass(frozen=True)
class Side:
    runner: str = TVM
    level: int | None = None
    executor: str | None = None
    required: tuple[str, ...] = ()  # A required pass is `name` or `name=JSON list of arguments`.
    disabled: tuple[str, ...] = ()
    optimize_first: bool = False
    pipeline: str | None = None
    target: str | None = None
    layout: str | None = None
    importer: str | None = None  # A torch model has several importers.
    importer_options: tuple[tuple[str, Value], ...] = ()
    python: str | None = None
    tvm: str | None = None
    options: tuple[tuple[str, Value], ...] = ()
    is_scheduled: bool = False  # A scheduled side applies the kernel's schedule.
    # Such a side builds nothing, and checks each module that its passes make.
    passes_only: bool = False
    # The side lacks these attributes of this operator of Relay. Only relayreduce's own trials have such a side.
    without_rule: tuple[str, ...] = ()
    # The side's text spells out even the default target when the job's own target is a different one.
    names_target: bool = field(default=False, compare=False)

    @staticmethod
    def parse(text: str) -> Side:
        side = Side()
        for word in _words(text):
            side = side._with_word(word, text)
        if side.is_framework and replace(side, python=None) != Side(side.runner):
            raise InputError(f"side {text!r}: {side.runner} takes no other word but python=")
        if side.runner == INTERPRETER and replace(side, is_scheduled=False) != Side(INTERPRETER):
            raise InputError(f"side {text!r}: {INTERPRETER} takes no other word but {SCHEDULE}")
        if side.runner == REFERENCE and side != Side(REFERENCE):
            raise InputError(f"side {text!r}: {REFERENCE} takes no other word")
        return side

    def _with_word(self, word: str, text: str) -> Side:
        if own := _OWN_STEP.fullmatch(word):  # A file is known by its name, wherever it lies.
            word = f"{own[1]}{os.path.basename(own['file'])}:{own['name']}{own['arguments'] or ''}"
        name, has_value, value = word.partition("=")
        if re.fullmatch("O[0-4]", word):
            return self._set("level", int(word[1]), text)
        if word in EXECUTORS:
            return self._set("executor", word, text)
        if word in (*FRAMEWORKS, INTERPRETER, REFERENCE, SCRIPT):
            return self._set("runner", word, text)
        if word == SCHEDULE:
            return replace(self, is_scheduled=True)
        if word == "optimize-first":
            return replace(self, optimize_first=True)
        if word == PASSES_ONLY:
            return replace(self, passes_only=True)
        if (own or _PASS.fullmatch(name)) and word[0] == "+":
            arguments = f"={json.dumps(_argument_list(value, name))}" if has_value else ""
            return replace(self, required=(*self.required, name[1:] + arguments))
        if _PASS.fullmatch(word):
            return self.disabling(word[1:])
        if name in _SETTINGS and value:
            return self._set(name, value, text)
        if re.fullmatch(r"importer\.[a-z_]+", name) and value:
            option = {name.removeprefix("importer."): _option_value(value)}
            options = dict(self.importer_options) | option
            return replace(self, importer_options=tuple(options.items()))
        if _OPTION.fullmatch(name) and value:
            return self.with_option(name, _option_value(value))
        raise InputError(
            f"side {text!r}: unknown word {word!r}. A side is made of O0 to O4, graph, vm, debug, "
            "+Pass, +FILE.py:NAME, -Pass, optimize-first, target=..., or a PassContext option as a.b=VALUE"
        )

    def _set(self, name: str, value: Any, text: str) -> Side:
        if getattr(self, name) not in (getattr(Side(), name), value):
            raise InputError(f"side {text!r} names more than one {name}")
        return replace(self, **{name: value})

    @property
    def is_tvm(self) -> bool:
        return self.runner == TVM

    @property
    def is_framework(self) -> bool:
        """Tells whether the side runs a model in the model's own runtime."""
        return self.runner in FRAMEWORKS

    @property
    def has_own_pipeline(self) -> bool:
        """Tells whether the listed passes stand in place of TVM's pipeline."""
        return self.pipeline == "none" and bool(self.required) and not self.passes_only

    @property
    def names_tvm(self) -> bool:
        return bool(self.python or self.tvm)

    @property
    def required_names(self) -> tuple[str, ...]:
        return tuple(step.partition("=")[0] for step in self.required)

    @property
    def after_import(self) -> Side:
        """Returns the side for the module that this side's importer makes."""
        return replace(self, layout=None, importer=None, importer_options=())

    def disabling(self, name: str) -> Side:
        return replace(self, disabled=tuple(dict.fromkeys((*self.disabled, name))))

    def not_requiring(self, name: str) -> Side:
        kept = tuple(step for step in self.required if step.partition("=")[0] != name)
        return replace(self, required=kept)

    def with_option(self, name: str, value: Value) -> Side:
        return replace(self, options=tuple({**dict(self.options), name: value}.items()))

    @property
    def config(self) -> dict[str, Any]:
        """Returns the PassContext config. A side stores table values as JSON text, so that it can be hashed."""
        return {k: json.loads(str(v)) if str(v)[0] == "{" else v for k, v in self.options}

    def __str__(self) -> str:
        # Pass names stay unquoted, since quotes would nest in every command and message that shows the side.
        return " ".join(
            w if _PASS.fullmatch(w.removesuffix("=[]")) else shlex.quote(w) for w in self.words
        )

    @property
    def words(self) -> list[str]:
        words = [None if self.runner == TVM else self.runner]
        words += [None if self.level is None else f"O{self.level}", self.executor]
        words += [SCHEDULE if self.is_scheduled else None]
        words += ["optimize-first" if self.optimize_first else None]
        words += [f"+{step}" for step in self.required] + [f"-{name}" for name in self.disabled]
        words += [PASSES_ONLY if self.passes_only else None]
        settings = {name: getattr(self, name) for name in _SETTINGS}
        if self.target == DEFAULT_TARGET and not self.names_target:
            del settings["target"]
        words += [f"{name}={value}" for name, value in settings.items() if value is not None]
        for name, value in (
            *((f"importer.{k}", v) for k, v in self.importer_options),
            *self.options,
        ):
            words.append(f"{name}={value if isinstance(value, str) else json.dumps(value)}")
        return [word for word in words if word]


class Pair(NamedTuple):
    good: Side
    bad: Side


def files_named(text: str | None) -> list[str]:
    """Returns the paths of the user's own files in a side's text."""
    return [own["file"] for own in filter(None, map(_OWN_STEP.fullmatch, _words(text or "")))]


def _words(text: str) -> list[str]:
    """Splits a side into words. JSON after `+Pass=` or `a.b=` needs no quotes around it."""
    try:
        while match := _BARE_ARGUMENTS.search(text):
            _, end = json.JSONDecoder().raw_decode(text, match.end())
            text = text[: match.end()] + shlex.quote(text[match.end() : end]) + text[end:]
        return shlex.split(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"side {text!r}: {error}") from None


def _argument_list(text: str, name: str) -> list[Any]:
    try:
        arguments = json.loads(text)
    except (ValueError, RecursionError):
        arguments = None
    if not isinstance(arguments, list):
        raise InputError(f"the arguments of {name} must be a JSON list, not {text!r}")
    return arguments


def _option_value(text: str) -> Value:
    if text.startswith("{"):
        try:
            return json.dumps(json.loads(text), sort_keys=True)
        except (ValueError, RecursionError):
            raise InputError(f"an option's table must be a JSON object, not {text!r}") from None
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if re.fullmatch(r"-?[0-9]{1,18}", text):
        return int(text)
    return float(text) if re.fullmatch(r"-?[0-9]{1,18}\.[0-9]+", text) else text
