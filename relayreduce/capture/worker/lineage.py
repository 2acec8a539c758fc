"""Tracks where each IRModule of a script came from: its earlier snapshots, and the steps applied since."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from relayreduce.capture.messages import Attempt, Form, Stage
from relayreduce.capture.worker import record
from relayreduce.capture.worker.hooks import harmless
from relayreduce.runners.messages import is_own_step

# A writer returns a module's file content and its suffix.
Writer = Callable[[Any], "tuple[bytes, str]"]
# Each IR is identified by the package that defines its function class.
RELAY, RELAX, KERNELS = "tvm.relay", "tvm.relax", "tvm.tir"
WRITERS: dict[str, Writer] = {}  # Each IR has one module writer.
# A critic says what is wrong with a module, if anything.
CRITICS: dict[str, Callable[[Any], str]] = {}
RELAX_WORD = "pipeline=default"  # In a TVM with both Relay and Relax, this word selects Relax.
_known: dict[Hashable, tuple[list[Form], list[Any]]] = {}


def new_form(data: bytes, suffix: str, is_model: bool = False) -> Form:
    return Form(
        program=record.store(data, suffix),
        words=[],
        params={},
        left_out=[],
        is_model=is_model,
        has_reference=is_model,
        schedule="",
        is_channels_first=False,
        outputs=[],
        arity=0,
        remark="",
    )


def _functions(program: Any) -> list[Any]:
    return list(program.functions.values()) if hasattr(program, "functions") else [program]


def language_of(program: Any) -> str:
    """Returns the IR of a module. A module counts as TIR only if it has no Relay or Relax function."""
    packages = {type(function).__module__ for function in _functions(program)}
    found = (name for name in (RELAY, RELAX, KERNELS) if any(p.startswith(name) for p in packages))
    return next(found, "")


def _keys(program: Any) -> list[Hashable]:
    """Identifies a module by the addresses of its functions, which are immutable, whereas modules change in place.

    Scripts take Relay's main out of a module and put it back, so main is also a key by itself.
    """
    keys: list[Hashable] = [frozenset(map(hash, _functions(program)))]
    if hasattr(program, "functions") and language_of(program) == RELAY:
        mains = (f for var, f in program.functions.items() if var.name_hint == "main")
        keys += [frozenset([hash(main)]) for main in mains]
    return keys


def _recall(program: Any) -> list[Form]:
    return next((_known[key][0] for key in _keys(program) if key in _known), [])


def remember(program: Any, forms: list[Form], replaces: bool = False) -> None:
    """Records a module's history unless it is known. Its functions are kept alive so that no address is reused."""
    if replaces or not _recall(program):
        _known.update(dict.fromkeys(_keys(program), (forms, _functions(program))))


def follows_exactly(program: Any, earlier: list[Form]) -> bool:
    """Tells whether words are known for all that has made `program` of the last of the `earlier` snapshots."""
    if not earlier:
        return True
    same = (form for form in _recall(program) if form["program"] == earlier[-1]["program"])
    return any(form["left_out"] == earlier[-1]["left_out"] for form in same)


def own_form(program: Any) -> list[Form]:
    """Saves a snapshot of the module as it is now. The list is empty if no format can read the module."""
    if (language := language_of(program)) in WRITERS:
        with harmless("saving a module"):
            form = new_form(*WRITERS[language](program))
            remark = CRITICS[language](program) if language in CRITICS else ""
            return [{**form, "has_reference": language == KERNELS, "remark": remark}]
    return []


def _has_own_step(form: Form) -> bool:
    return any(map(is_own_step, form["words"]))


def forms_of(program: Any) -> list[Form]:
    """Returns a module's snapshots. Replaying the last snapshot's steps gives exactly this module."""
    forms = _recall(program)
    if not forms or forms[-1]["is_model"] or forms[-1]["left_out"] or _has_own_step(forms[-1]):
        forms = [*forms, *own_form(program)]
        _known.update(dict.fromkeys(_keys(program), (forms, _functions(program))))
    return forms


def forms_to_build(program: Any) -> list[Form]:
    """Returns a module's snapshots plus its current state, in case replaying the steps gives another module."""
    forms = forms_of(program)
    return [*forms, *own_form(program)] if forms and forms[-1]["words"] else forms


def after(forms: list[Form], words: Sequence[str] = (), left_out: Sequence[str] = ()) -> list[Form]:
    return [
        {**form, "words": [*form["words"], *words], "left_out": [*form["left_out"], *left_out]}
        for form in forms
    ]


def with_params(forms: list[Form], params: Mapping[str, Any] | None) -> list[Form]:
    """Binds `params` in each snapshot except a model's, whose weights are bound when the model is imported."""
    stored = record.store_named(params)
    return [f if f["is_model"] else {**f, "params": {**stored, **f["params"]}} for f in forms]


def attempt(
    stage: Stage, name: str, forms: list[Form], words: Sequence[str], device: str = ""
) -> Attempt:
    return Attempt(
        name=name,
        line=record.current_line(),
        stage=stage,
        forms=forms,
        words=list(words),
        device=device,
        inputs={},
        entry="",
    )
